"""All that a search knows before its first generation."""

import math
from typing import NamedTuple

import numpy as np

from ...protocol.dialogue import Dialogue
from .. import settings
from ..measuring import weighted_sum
from .regression import Reference
from .sketch import MOST_INPUTS, Sketch, may_hide_a_law, sketch
from .surrogate import Surrogate, surrogate


class Guide(NamedTuple):
    reference: Reference
    rows: Surrogate  # from the reference alone
    sketch: Sketch | None  # if waves clearly add to it
    unexplained: float  # by the better of the two, on new rows


def guide(reference: Reference, with_waves: bool = True) -> Dialogue[Guide]:
    problem = reference.problem
    rng = np.random.default_rng(problem.seed)
    rows, drawn = surrogate(reference, rng), None
    clearly = settings.WAVES_LEAVE * reference.unexplained
    if with_waves and may_hide_a_law(problem, reference.unexplained):
        columns, point = sorted([*reference.strengths][:MOST_INPUTS]), reference.point
        whole = weighted_sum(0.0, [point.formula], [1.0])
        drawn = yield from sketch(problem, columns, point, [whole], rows, rng, clearly)
    if drawn:  # it rests on the reference, and so uses that one's degrees of freedom too
        used = drawn.freedom + 2 * reference.fit.freedom.sum()
        unexplained = drawn.unexplained * math.exp(used / problem.schema.rows)
        if unexplained < max(clearly, settings.LAW_LEAVES):
            return Guide(reference, rows, drawn, min(unexplained, reference.unexplained))
    return Guide(reference, rows, None, reference.unexplained)
