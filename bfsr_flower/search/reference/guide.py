"""All that a search knows before its first generation."""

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

    @property
    def unexplained(self) -> float:
        return (self.sketch or self.reference).unexplained


def guide(reference: Reference, with_waves: bool = True) -> Dialogue[Guide]:
    problem = reference.problem
    rng = np.random.default_rng(problem.seed)
    rows, drawn = surrogate(reference, rng), None
    clearly = settings.WAVES_LEAVE * reference.unexplained
    if with_waves and may_hide_a_law(problem, reference.unexplained):
        columns, point = sorted([*reference.strengths][:MOST_INPUTS]), reference.point
        whole = weighted_sum(0.0, [point.formula], [1.0])
        drawn = yield from sketch(problem, columns, point, [whole], rows, rng, clearly)
    if drawn and drawn.unexplained > max(clearly, settings.LAW_LEAVES):
        drawn = None
    return Guide(reference, rows, drawn)
