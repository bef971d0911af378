"""Where the reference leaves little unexplained, it takes on random waves and becomes a sketch.

Each wave is multiplied by a product of powers that follows the outcome's size. Each round trip
draws the waves anew, along the directions and at the frequencies at which the last sketch changed.
On made-up rows, a sketch is close enough to a law for the law's structure to show.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...families.numeric import NumericFamily
from ...fitting.problem import Problem
from ...formulas.evaluation import Array, evaluate
from ...formulas.tree import ONE, Node, branch, input_, join, number, with_numbers
from ...protocol.dialogue import Dialogue
from ...protocol.questions import ROUGH, Lens
from ...sampling.blocks import Point
from ...statistics.moments import Indices
from ...statistics.ridge import Loss, grouped_ridge
from ...tables.schema import Schema
from .. import settings
from ..measuring import Measured, measure
from .canvas import MOST_INPUTS, Canvas
from .surrogate import Surrogate, root, values

_FEWEST_WAVES = 20
_FREQUENCIES = (0.25, 0.6, 1.4, 3.2, 7.0, 15.0)  # in radians for one SD of an input
_FIRST_SHARES = (3.0, 3.0, 2.0, 1.0, 0.6, 0.6)
_ISOTROPIC = 0.004  # of the steepest direction's variance; keeps every direction in view
_FIRST_WAVES, _SPARE = 120, 4  # later there are so many for each that the last sketch used
_TRIPS = 9
_SETTLED = 0.93  # of the last noise
_CROWDED = 0.3  # of the waves; a sketch that uses more may yet gain from others
_WORTH_REFINING = 0.2  # of the outcome's variance, left unexplained
_FEWEST_OF_A_SIGN = 0.03  # of the rows
_DOUBT = 20  # a sketch's errors are smooth, so each counts as many rows' noise


class Sketch(NamedTuple):
    columns: Sequence[int]  # the inputs that it follows
    x: Array  # made-up rows, with one row for each of the study's inputs
    y: Array
    variances: Array  # of y's errors
    slopes: Array  # of y by each of `columns`
    noise: Array | float  # the variance of a site's row about it
    unexplained: float  # the share of the outcome's variance
    freedom: float  # its effective number of constants
    weight: float  # of the sites' rows
    loss: Loss
    total: float = 0.0  # the RSS of a constant
    height: float = 0.0  # minus twice its log likelihood, as in AIC
    wide: frozenset[int] | None = None  # through a lens, the inputs that span orders of magnitude

    @property
    def weights(self) -> Array:
        """For each row, the inverse of the error that a law may have there."""
        return (self.noise / 2 + _DOUBT * self.variances) ** -0.5

    @property
    def _shares(self) -> Array:
        return self.weight * self.weights**2 / np.sum(self.weights**2)

    @property
    def rss(self) -> float:
        """That a formula would have which leaves nothing but the noise."""
        return float(np.sum(self._shares * self.noise))

    def surrogate(self) -> Surrogate:
        return Surrogate(self.x, self.y, self._shares, self.rss, self.loss)

    @property
    def crosses_zero(self) -> bool:
        return bool(min(np.mean(self.y > 0), np.mean(self.y < 0)) > _FEWEST_OF_A_SIGN)

    def of_group(self, column: int) -> "Sketch":
        """The rows in which a level is 0."""
        rows, others = self.x[column] == 0, np.array(self.columns) != column
        return self._replace(
            columns=[own for own in self.columns if own != column],
            x=self.x[:, rows],
            y=self.y[rows],
            variances=self.variances[rows],
            slopes=self.slopes[others][:, rows],
            noise=np.broadcast_to(self.noise, rows.shape)[rows],
        )

    def cube_root(self) -> "Sketch":
        slope = (self.y**2 + 4 * self.variances + self.noise) ** (-1 / 3) / 3
        variances, noise = slope**2 * self.variances, slope**2 * self.noise
        return self._replace(
            y=np.cbrt(self.y), slopes=slope * self.slopes, variances=variances, noise=noise
        )

    def exponential(self, signs: Array | float = 1.0) -> "Sketch":
        y = signs * np.exp(self.y)
        return self._replace(
            y=y, slopes=y * self.slopes, variances=y**2 * self.variances, noise=y**2 * self.noise
        )


class _Fit(NamedTuple):
    terms: list[Node]
    means: Array
    level: float
    weights: Array
    root: Array  # of the weights' covariance
    rss: float  # that the noise alone would leave
    freedom: Array  # that each group of terms took


def most_waves(problem: Problem) -> int:
    """A sketch is a fit like any other, so a policy's limit on constants holds for it too."""
    most = min(settings.MOST_WAVES, problem.schema.rows / settings.ROWS_FOR_A_COLUMN)
    if problem.lens:  # on few rows the product of powers is itself worth a look
        return max(int(most), 1)
    others = 4 * min(len(problem.varying), MOST_INPUTS)  # its inputs, trends and tilts
    waves = int(min(most, (problem.most_constants or math.inf) - others))
    return waves if waves >= _FEWEST_WAVES else 0


def may_hide_a_law(problem: Problem, unexplained: float) -> bool:
    """Any measurement may, since a quick wave looks like noise. Other outcomes show it."""
    is_measurement = isinstance(family := problem.family, NumericFamily) and not family.is_count
    return is_measurement or unexplained < _WORTH_REFINING


def sketch(
    problem: Problem,
    canvas: Canvas,
    at: Point,
    parts: Sequence[Node],
    rng: np.random.Generator,
    to_beat: float = _WORTH_REFINING,
) -> Dialogue[Sketch | None]:
    """Around the best predictor so far and its `parts`, in as many trips as it keeps gaining.

    None if there is no room for one, or if it has no value on the made-up rows.
    """
    if not (problem.lens and canvas.sign):
        return (yield from _sketch(problem, canvas, at, parts, rng, to_beat))
    size = branch("log", branch("abs", at.formula))
    in_logs, unit = replace(problem, lens=Lens("sizes")), problem.lens.unit
    drawn = yield from _sketch(in_logs, canvas, at.of(size), [size, *canvas.sizes], rng, to_beat)
    if not drawn:
        return None
    rows, total = problem.schema.rows, canvas.total
    share, loss = drawn.rss * unit**2 / total, Loss(0.0, rows, 1e-12 * total)
    with np.errstate(all="ignore"):
        drawn = drawn.exponential(evaluate(canvas.sign, canvas.x))
        weight = rows * float(np.mean((unit / drawn.y) ** 2))
    is_finite = np.isfinite(drawn.weights * drawn.noise).all() and weight < math.inf
    return (
        drawn._replace(unexplained=share, weight=weight, loss=loss, total=total)
        if is_finite
        else None
    )


def _sketch(
    problem: Problem,
    canvas: Canvas,
    at: Point,
    parts: Sequence[Node],
    rng: np.random.Generator,
    to_beat: float,
) -> Dialogue[Sketch | None]:
    if not (canvas.columns and (waves := most_waves(problem))):
        return None
    schema, leader, axes = problem.schema, with_numbers(at.formula), canvas.axes
    known = [*map(input_, canvas.columns), *map(with_numbers, parts)]
    tilts = [branch("mul", leader, *[axis] * power) for axis in axes[0] for power in (1, 2)]
    envelope = branch("exp", canvas.level) if canvas.level and not canvas.sign else ONE
    if canvas.sign:
        known, tilts = known[len(canvas.columns) :], [*known[: len(canvas.columns)]]
    shares = np.tile(_FIRST_SHARES, (len(canvas.patterns), 2, 1))
    is_bare = schema.rows < 2 * shares.size  # a wave of each kind would go through every row
    metrics: list[Array | None] = [None, None]
    best: Sketch | None = None
    rough = problem.with_blur(ROUGH) if problem.is_limited else problem
    idle, count = 0, min(waves, _FIRST_WAVES)
    for trip in range(_TRIPS):
        carriers = [[own for own in (envelope, signs) if own != ONE] for signs in canvas.patterns]
        trends = [join("mul", (*c, own)) for c in carriers for own in (ONE, *axes[1])]
        groups = [known, trends[trends[0] == ONE :], tilts]
        for place, share in np.ndenumerate(shares * count / shares.sum()):
            own, metric, frequency = axes[place[1]], metrics[place[1]], _FREQUENCIES[place[2]]
            drawn = [
                _wave(own, metric, frequency, rng) for _ in range(math.ceil(share) * (not is_bare))
            ]
            groups.append([join("mul", (*carriers[place[0]], wave)) for wave in drawn])
        group_of = {term: g for g, group in enumerate(groups) for term in group}
        measured = yield from measure(rough, [*group_of], at)
        fit = _regression(measured, np.array([*group_of.values()]), len(groups))
        if fit is None:
            break
        new = _drawn(fit, canvas, problem, measured)
        if not (np.isfinite([new.y, new.variances, *new.slopes]).all() and new.slopes.any()):
            break
        idle += bool(best and new.unexplained > _SETTLED * best.unexplained)
        if best is None or _doubt(new) < _doubt(best) or new.unexplained < best.unexplained:
            best = new
        is_noisy = best.unexplained > max(_WORTH_REFINING, to_beat)
        is_crowded = fit.freedom.sum() > _CROWDED * waves and not is_noisy
        freedom = fit.freedom[-shares.size :].reshape(shares.shape)
        if is_bare or idle > is_crowded or (is_noisy and not _may_be_quick(freedom, trip)):
            break
        envelope = envelope if problem.lens else _envelope(best, schema)
        metrics = [_metric(best, canvas, envelope, own, schema) for own in axes]
        count = min(waves, max(_FIRST_WAVES, round(_SPARE * freedom.sum())))
        shares = freedom + 0.02 * freedom.sum() / len(shares) + 1e-3
    return best


def _doubt(drawn: Sketch) -> float:
    return float(np.mean(drawn.variances / drawn.noise)) * drawn.unexplained


def _may_be_quick(freedom: Array, trip: int) -> bool:
    """Whether quick waves do most of the work. They take several trips to fall into step."""
    by_frequency = freedom.sum(axis=(0, 1))
    slow, quick = by_frequency[:2].sum(), by_frequency[2:].sum()
    return bool(quick > 2 * slow if trip else quick > _FEWEST_WAVES / 4)


def _wave(
    axes: Sequence[Node], metric: Array | None, frequency: float, rng: np.random.Generator
) -> Node:
    direction = rng.normal(size=len(axes))
    if metric is not None:
        direction = metric @ direction
        if frequency > 1 and rng.random() < 0.5:  # nearer to the steepest direction
            direction = metric @ metric @ direction / np.linalg.norm(metric, 2) ** 2
    else:  # a quick wave in many inputs would meet nothing
        count = min(len(axes), max(1, round(4 / frequency)))
        direction[rng.permutation(len(axes))[count:]] = 0
        direction *= rng.uniform(0.6, 1.4) / np.linalg.norm(direction)
    parts = [
        branch("mul", number(frequency * own), axis)
        for own, axis in zip(direction.tolist(), axes, strict=True)
        if own
    ]
    return branch("sin", join("add", (number(rng.uniform(0, math.tau)), *parts)))


@np.errstate(all="ignore")
def _regression(measured: Measured, groups: Indices, count: int) -> _Fit | None:
    kept, loss, means = measured.usable, measured.loss, measured.moments.means
    if not (len(kept) and measured.moments.defined[-1] and measured.total > 0):
        return None
    scales, groups = np.sqrt(measured.squares[kept]), groups[kept]
    variances = np.full(len(kept), 1e4 * loss.noise(measured.total))
    fit = grouped_ridge(measured.products(kept), loss, variances, groups, np.arange(count), 0, 6)
    noise = fit.rss / max(loss.rows - 1 - fit.freedom.sum(), 1)
    terms = [measured.terms[i] for i in kept]
    freedom = np.bincount(groups, fit.freedom, count).clip(1e-6)
    weights, errors = fit.weights / scales, math.sqrt(noise) * fit.root / scales
    return _Fit(terms, means[kept], means[-1], weights, errors, noise * loss.rows, freedom)


def _values(terms: Sequence[Node], canvas: Canvas, schema: Schema) -> Array:
    """For each term: its values on the rows, and then with each input nudged in turn."""
    x, count = canvas.x, len(canvas.columns)
    nudged = np.tile(x[:, None], (1, 1 + count, 1))
    nudged[canvas.columns, 1 + np.arange(count)] += canvas.steps(schema)
    return values(terms, nudged.reshape(len(x), -1)).reshape(len(terms), -1, x.shape[1])


@np.errstate(all="ignore")
def _drawn(fit: _Fit, canvas: Canvas, problem: Problem, measured: Measured) -> Sketch:
    schema, lens, weight = problem.schema, problem.lens, measured.moments.rows
    table = _values(fit.terms, canvas, schema) - fit.means[:, None, None]
    y = fit.level + np.tensordot(fit.weights, table, 1)
    noise: Array | float = fit.rss / weight
    variances = ((fit.root @ table[:, 0]) ** 2).sum(axis=0) + noise / schema.rows
    if lens and lens.shows == "values":
        sizes = np.hypot(y[0], evaluate(lens.floor, canvas.x)) / lens.unit
        noise = fit.rss / schema.rows * sizes**2
    slopes, freedom = (y[1:] - y[0]) / canvas.steps(schema), float(fit.freedom.sum())
    figures = noise, fit.rss / measured.total, freedom, weight, measured.loss, measured.total
    height, wide = float(measured.loss(fit.rss)) + freedom, canvas.wide if lens else None
    return Sketch(canvas.columns, canvas.x, y[0], variances, slopes, *figures, height, wide)


@np.errstate(all="ignore")
def _envelope(drawn: Sketch, schema: Schema) -> Node:
    """The product of powers that is nearest to the outcome's size."""
    columns = [c for c in drawn.columns if schema.lows[c] > 0]
    design = np.vstack([np.ones(len(drawn.y)), np.log(drawn.x[columns])]).T
    size = np.hypot(drawn.y, 2 * np.sqrt(drawn.variances))
    weights = np.minimum(size / np.sqrt(drawn.variances), 30)
    exponents = np.linalg.lstsq(design * weights[:, None], np.log(size) * weights)[0][1:]
    factors = [
        branch("pow", branch("div", input_(column), number(schema.means[column])), number(exponent))
        for column, exponent in zip(columns, exponents.clip(-6, 6).tolist(), strict=True)
    ]
    return join("mul", factors)


@np.errstate(all="ignore")
def _metric(
    drawn: Sketch, canvas: Canvas, envelope: Node, axes: Sequence[Node], schema: Schema
) -> Array | None:
    """The root of the covariance of the slopes that the envelope leaves, with a trace of 1."""
    size, *along = _values([envelope, *axes], canvas, schema)
    slopes = drawn.slopes * canvas.steps(schema) - drawn.y * (size[1:] / size[0] - 1)
    slopes /= np.array([own[1 + i] - own[0] for i, own in enumerate(along)])
    errors = np.sqrt(drawn.variances + np.median(drawn.variances / drawn.noise) * drawn.noise)
    slopes, scaled = slopes / errors, size[0] / errors
    slopes -= np.outer(slopes @ scaled / (scaled @ scaled), scaled)
    covariance = slopes @ slopes.T + 1e-300 * np.eye(len(axes))
    if not np.isfinite(covariance).all():
        return None
    return root(covariance / covariance.trace() + _ISOTROPIC * np.eye(len(axes)))
