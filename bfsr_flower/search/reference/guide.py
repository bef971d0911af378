"""All that a search knows before its first generation."""

import math
from typing import NamedTuple

import numpy as np

from ...fitting.pooled import curvatures
from ...formulas.tree import number
from ...protocol.dialogue import Dialogue, together
from .. import settings
from ..measuring import fewest_carriers, noisiness
from .regression import Reference
from .sketch import MOST_INPUTS, Sketch, may_hide_a_law, sketch
from .surrogate import Surrogate, surrogate


class Guide(NamedTuple):
    reference: Reference
    rows: Surrogate  # from the reference alone
    sketch: Sketch | None  # if waves clearly add to it
    unexplained: float  # by the better of the two, on new rows
    shows_the_noise: bool  # its residuals are noise, and not its own errors near a law
    carriers: float = math.inf  # the rows that hold the outcome's variance, if that was asked


def guide(reference: Reference, with_waves: bool = True) -> Dialogue[Guide]:
    problem, point = reference.problem, reference.point
    rng = np.random.default_rng(problem.seed)
    rows, unexplained, count = surrogate(reference, rng), reference.unexplained, problem.schema.rows
    if not (with_waves and may_hide_a_law(problem, unexplained)):
        return Guide(reference, rows, None, unexplained, noisiness(unexplained, count) == 1)
    clearly = settings.WAVES_LEAVE * unexplained
    columns = sorted([*reference.strengths][:MOST_INPUTS])
    drawn, (outcome,) = yield from together(
        sketch(problem, columns, point, [point.formula], rows, rng, clearly),
        curvatures(problem, [problem.start(number(problem.family.centre))]),
    )
    # If a handful of outcomes hold nearly all the variance, reaching those passes for a close fit.
    carriers = count / outcome.kurtosis if outcome else count
    is_carried = carriers >= fewest_carriers(count)
    if drawn:  # it rests on the reference, and so uses that one's degrees of freedom too
        used = drawn.freedom + 2 * reference.fit.freedom.sum()
        closer = drawn.unexplained * math.exp(used / count)
        if noisiness(closer, count) < 1 or (closer < clearly and is_carried):
            return Guide(reference, rows, drawn, min(closer, unexplained), not is_carried, carriers)
    is_noisy = noisiness(unexplained, count) == 1
    return Guide(reference, rows, None, unexplained, is_noisy or not is_carried, carriers)
