"""All that a search knows before its first generation."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ...fitting.pooled import curvatures
from ...fitting.problem import Problem
from ...formulas.tree import Node, branch, number
from ...protocol.dialogue import Dialogue, together
from .. import settings
from ..measuring import fewest_carriers, noisiness
from .canvas import MOST_INPUTS, ROWS, Canvas
from .regression import Reference
from .sizes import sizes
from .sketch import Sketch, may_hide_a_law, sketch
from .surrogate import Surrogate, surrogate

_ABOVE_THE_NOISE = 30  # times; where an additive part is as large as a proportional one of 3%


class Guide(NamedTuple):
    reference: Reference
    rows: Surrogate  # from the reference alone
    sketch: Sketch | None  # if waves clearly add to it
    unexplained: float  # by the better of the two, on new rows
    shows_the_noise: bool  # its residuals are noise, and not its own errors near a law
    carriers: float = math.inf  # the rows that hold the outcome's variance, if that was asked
    canvas: Canvas | None = None  # for every sketch, if the rows are seen through a lens
    seeds: tuple[Node, ...] = ()  # formulas that an earlier search found

    @property
    def height(self) -> float:
        """Minus twice the log likelihood of its best model, as in AIC."""
        own = math.inf if self.canvas else self.reference.aic
        return min(own, self.sketch.height if self.sketch else math.inf)


def guide(reference: Reference, with_waves: bool = True) -> Dialogue[Guide]:
    problem, point = reference.problem, reference.point
    rng = np.random.default_rng(problem.seed)
    rows, unexplained, count = surrogate(reference, rng), reference.unexplained, problem.schema.rows
    if not (with_waves and may_hide_a_law(problem, unexplained)):
        return Guide(reference, rows, None, unexplained, noisiness(unexplained, count) == 1)
    clearly = settings.WAVES_LEAVE * unexplained
    columns = sorted([*reference.strengths][:MOST_INPUTS])
    canvas = Canvas.plain(problem.schema, columns, rows.sample(ROWS))
    drawn, (outcome,) = yield from together(
        sketch(problem, canvas, point, [point.formula], rng, clearly),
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


def in_proportion(
    reference: Reference, problem: Problem, to_beat: float, turn: float
) -> Dialogue[Guide | None]:
    """For a law whose noise grows with its size, if the rows may follow one.

    The `problem` is the reference's, but of least squares.
    """
    rng = np.random.default_rng(problem.seed)
    rows = surrogate(reference, rng)
    if not (found := (yield from sizes(problem, rows.x[:, :ROWS], to_beat, turn))):
        return None
    problem, canvas = found.problem, found.canvas
    assert canvas.level
    first = branch("mul", branch("exp", canvas.level), canvas.sign or canvas.patterns[0])
    if not (drawn := (yield from sketch(problem, canvas, problem.start(first), [], rng))):
        return None
    reference = replace(reference, problem=problem)
    return Guide(reference, drawn.surrogate(), drawn, drawn.unexplained, False, canvas=canvas)


def likely_turn(found: Guide) -> float:
    """Supposing that what a sketch leaves is the share of rows that are mere noise; or 0."""
    canvas, lens = found.canvas, found.reference.problem.lens
    if not (canvas and lens) or canvas.sign or not 0.003 < found.unexplained < 0.8:
        return 0.0
    return _ABOVE_THE_NOISE * lens.unit * math.exp(canvas.spread * ndtri(found.unexplained))
