"""All that a search knows before its first generation."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...fitting.pooled import curvatures
from ...protocol.dialogue import Dialogue, together
from .. import settings
from ..measuring import noisiness
from .regression import Reference
from .sketch import MOST_INPUTS, Sketch, may_hide_a_law, sketch
from .surrogate import Surrogate, surrogate


class Guide(NamedTuple):
    reference: Reference
    rows: Surrogate  # from the reference alone
    sketch: Sketch | None  # if waves clearly add to it
    unexplained: float  # by the better of the two, on new rows

    @property
    def shows_the_noise(self) -> bool:
        """Whether the reference's residuals are noise, and not its own errors near a law."""
        is_close = self.unexplained >= settings.WAVES_LEAVE * self.reference.unexplained
        return is_close and noisiness(self.unexplained, self.reference.problem.schema.rows) == 1


def guide(reference: Reference, with_waves: bool = True) -> Dialogue[Guide]:
    problem, point = reference.problem, reference.point
    rng = np.random.default_rng(problem.seed)
    plain = Guide(reference, rows := surrogate(reference, rng), None, reference.unexplained)
    if not (with_waves and may_hide_a_law(problem, reference.unexplained)):
        return plain
    clearly = settings.WAVES_LEAVE * reference.unexplained
    columns = sorted([*reference.strengths][:MOST_INPUTS])
    drawn, (errors,) = yield from together(
        sketch(problem, columns, point, [point.formula], rows, rng, clearly),
        curvatures(problem, [replace(point, effects=np.empty(0))]),
    )
    if not drawn:
        return plain
    # It rests on the reference, and so uses that one's degrees of freedom too.
    used = drawn.freedom + 2 * reference.fit.freedom.sum()
    unexplained = drawn.unexplained * math.exp(used / problem.schema.rows)
    # Where a handful of rows carry the reference's errors, waves gain by reaching for those.
    is_carried = errors and errors.rows / errors.kurtosis >= settings.CARRIERS
    if noisiness(unexplained, problem.schema.rows) < 1 or (unexplained < clearly and is_carried):
        return Guide(reference, rows, drawn, min(unexplained, reference.unexplained))
    return plain
