"""A smooth sketch of how the outcome depends on the inputs, from pooled moments alone.

It is a Bayesian regression on the leading formula's terms and on random waves, each times a
product of powers that follows the outcome's size. Each round trip draws the waves anew, along the
directions and at the frequencies at which the last sketch changed. What comes out is made-up rows,
on which the coordinator can try thousands of formulas without asking anyone.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....formulas.evaluation import Array, Program, gather
from ....formulas.tree import ONE, Node, branch, input_, join, number, operands, with_numbers
from ....protocol.dialogue import Dialogue
from ....statistics.moments import Indices
from ....tables.schema import Schema
from ..measuring import Measured

_ROWS = 384
_FREQUENCIES = (0.25, 0.6, 1.4, 3.2, 7.0, 15.0)  # in radians for one SD of an input
_FIRST_SHARES = (3.0, 3.0, 2.0, 1.0, 0.6, 0.6)
_WIDEST_RATIO = 20  # of a logarithmic axis' ends
_ISOTROPIC = 0.004  # of the steepest direction's variance; keeps every direction in view
_FIRST_WAVES, _SPARE = 120, 4  # later there are so many for each that the last sketch used
_TRIPS = 9
_SETTLED = 0.93  # of the last noise
_CROWDED = 0.3  # of the waves; a sketch that uses more may yet gain from others
_WORTH_REFINING = 0.8  # of the outcome's variance
_NUDGE = 1e-4

Measurer = Callable[[Sequence[Node]], Dialogue[Measured]]  # crosses every term with every other


class Sketch(NamedTuple):
    columns: Sequence[int]  # the inputs that it follows
    x: Array  # made-up rows, with one row for each of the study's inputs
    y: Array
    variances: Array  # of y's errors
    slopes: Array  # of y by each of `columns`
    noise: Array | float  # the variance of a site's row about it
    explained: float  # the share of the outcome's variance
    deviance: float  # that a formula would have which leaves nothing but the noise
    freedom: float  # its effective number of constants


class _Fit(NamedTuple):
    terms: list[Node]
    means: Array
    level: float
    weights: Array
    root: Array  # of the weights' covariance
    rss: float  # that the noise alone would leave
    freedom: Array  # that each group of terms took


def sketch(
    schema: Schema,
    columns: Sequence[int],
    leader: Node,
    waves: int,
    measurer: Measurer,
    rng: np.random.Generator,
) -> Dialogue[Sketch | None]:
    """In as many trips as it keeps gaining. None if it has no value on its made-up rows."""
    leader = with_numbers(leader)
    known = [*map(input_, columns), *(own for own in operands(leader, "add") if own.args)]
    axes = [_axes(schema, columns, logarithmic) for logarithmic in (False, True)]
    tilts = [branch("mul", leader, *[axis] * power) for axis in axes[0] for power in (1, 2)]
    shares, envelope = np.tile(_FIRST_SHARES, (2, 1)), ONE
    metrics: list[Array | None] = [None, None]
    best: Sketch | None = None
    idle, count = 0, min(waves, _FIRST_WAVES)
    for trip in range(_TRIPS):
        trends = [join("mul", (envelope, own)) for own in (ONE, *axes[1])][trip == 0 :]
        groups = [known, trends, tilts]
        for own, metric, counts in zip(axes, metrics, shares * count / shares.sum(), strict=True):
            for frequency, share in zip(_FREQUENCIES, counts, strict=True):
                drawn = [_wave(own, metric, frequency, rng) for _ in range(math.ceil(share))]
                groups.append([join("mul", (envelope, wave)) for wave in drawn])
        group_of = {term: g for g, group in enumerate(groups) for term in group}
        measured = yield from measurer([*group_of])
        fit = _regression(measured, np.array([*group_of.values()]), len(groups), schema)
        if fit is None:
            break
        x = best.x if best else _made_up_rows(schema, columns, measured, rng)
        new = _drawn(fit, x, columns, schema, measured)
        if not (np.isfinite([new.y, new.variances, *new.slopes]).all() and new.slopes.any()):
            break
        idle += bool(best and new.noise > _SETTLED * best.noise)
        if best is None or new.variances.mean() < best.variances.mean() or new.noise < best.noise:
            best = new
        is_crowded = fit.freedom.sum() > _CROWDED * waves and best.explained > _WORTH_REFINING
        if idle > is_crowded or (trip and best.explained < _WORTH_REFINING and not _is_quick(fit)):
            break
        envelope = _envelope(best, schema)
        metrics = [_metric(best, envelope, own, schema) for own in axes]
        freedom = fit.freedom[-2 * len(_FREQUENCIES) :].reshape(shares.shape)
        count = min(waves, max(_FIRST_WAVES, round(_SPARE * freedom.sum())))
        shares = freedom + 0.02 * freedom.sum() + 1e-3
    return best


def _is_quick(fit: _Fit) -> bool:
    """Whether quick waves do most of the work. They take several trips to fall into step."""
    by_frequency = fit.freedom[-2 * len(_FREQUENCIES) :].reshape(2, -1).sum(axis=0)
    return bool(by_frequency[2:].sum() > 2 * by_frequency[:2].sum())


def _axes(schema: Schema, columns: Sequence[int], logarithmic: bool) -> list[Node]:
    """Each input on a scale on which its SD is about 1."""
    axes = []
    for column in columns:
        axis, low, high = input_(column), schema.lows[column], schema.highs[column]
        mean, spread = schema.means[column], schema.spreads[column]
        if logarithmic and low >= 0:
            shift = max(high - _WIDEST_RATIO * low, 0) / (_WIDEST_RATIO - 1)
            axis = branch("log", branch("add", axis, number(shift)))
            mean, spread = math.log(mean + shift), math.log1p((spread / (mean + shift)) ** 2) ** 0.5
        axes.append(branch("div", branch("sub", axis, number(mean)), number(spread)))
    return axes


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
def _regression(measured: Measured, groups: Indices, count: int, schema: Schema) -> _Fit | None:
    """Each group's weights share a prior variance, which MacKay's updates fit to the evidence."""
    from scipy.linalg import solve_triangular  # slow to import

    moments = measured.moments
    kept = np.flatnonzero(moments.defined[:-1] & (moments.crossed.diagonal()[:-1] > 0))
    scales, groups = np.sqrt(moments.crossed.diagonal()[kept]), groups[kept]
    gram = moments.crossed[np.ix_(kept, kept)] / np.outer(scales, scales)
    products, total = moments.crossed[-1, kept] / scales, moments.crossed[-1, -1]
    if not (len(kept) and moments.defined[-1] and total > 0):
        return None
    ridges = np.full(count, 1e-4)
    for _ in range(6):
        try:
            root = np.linalg.cholesky(gram + np.diag(ridges[groups]))
        except np.linalg.LinAlgError:  # moments within sites are differences, and lose digits
            return None
        inverse = solve_triangular(root, np.eye(len(root)), lower=True, check_finite=False)
        weights = inverse.T @ (inverse @ products)
        freedom = np.bincount(groups, 1 - ridges[groups] * (inverse**2).sum(axis=0), count).clip(
            1e-6
        )
        rss = max(total - weights @ (2 * products - gram @ weights), 1e-11 * total)
        noise = rss / max(schema.rows - 1 - freedom.sum(), 1)
        squares = np.bincount(groups, weights**2, count) + 1e-300
        ridges = np.clip(noise * freedom / squares, 1e-10, 1e3)
    return _Fit(
        [measured.terms[i] for i in kept],
        moments.means[kept],
        moments.means[-1],
        weights / scales,
        math.sqrt(noise) * inverse / scales,
        noise * schema.rows,
        freedom,
    )


@np.errstate(all="ignore")
def _made_up_rows(
    schema: Schema, columns: Sequence[int], measured: Measured, rng: np.random.Generator
) -> Array:
    """With the inputs' ranges, means, spreads and correlations: beta margins, a normal copula."""
    from scipy.special import betaincinv  # slow to import

    places = [measured.position[input_(column)] for column in columns]
    covariance = measured.moments.crossed[np.ix_(places, places)]
    spreads = np.sqrt(covariance.diagonal()) + 1e-300
    normal = _root(covariance / np.outer(spreads, spreads)) @ rng.normal(size=(len(places), _ROWS))
    levels = (normal.argsort().argsort() + 0.5) / _ROWS
    x = np.tile(np.array(schema.means)[:, None], _ROWS)
    for column, own in zip(columns, levels, strict=True):
        low, width = schema.lows[column], schema.highs[column] - schema.lows[column]
        if column in schema.two_valued:
            x[column] = math.floor(schema.means[column]) + (own > 1 - schema.means[column] % 1)
            continue
        mean = (schema.means[column] - low) / width
        size = max(mean * (1 - mean) * (width / schema.spreads[column]) ** 2 - 1, 0.1)
        shares = betaincinv(mean * size, (1 - mean) * size, own)
        x[column] = low + width * shares.clip(1e-3, 1 - 1e-3)
    return x


def _root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(values.clip(0)) @ vectors.T


def _values(terms: Sequence[Node], x: Array, columns: Sequence[int], schema: Schema) -> Array:
    """For each term: its values on the rows, and then with each input nudged in turn."""
    nudged = np.tile(x[:, None], (1, 1 + len(columns), 1))
    for i, column in enumerate(columns):
        nudged[column, 1 + i] += _NUDGE * schema.spreads[column]
    program = Program()
    registers = [program.value(term) for term in terms]
    values = gather(program.run(nudged.reshape(len(x), -1)), registers, nudged[0].size)
    return values.reshape(len(terms), -1, x.shape[1])


@np.errstate(all="ignore")
def _drawn(
    fit: _Fit, x: Array, columns: Sequence[int], schema: Schema, measured: Measured
) -> Sketch:
    values = _values(fit.terms, x, columns, schema) - fit.means[:, None, None]
    y = fit.level + np.tensordot(fit.weights, values, 1)
    variances = ((fit.root @ values[:, 0]) ** 2).sum(axis=0)
    slopes = (y[1:] - y[0]) / (_NUDGE * np.array(schema.spreads)[list(columns), None])
    noise, explained = (
        fit.rss / measured.moments.rows,
        1 - fit.rss / measured.moments.crossed[-1, -1],
    )
    figures = noise, explained, float(measured.deviance(fit.rss)), fit.freedom.sum()
    return Sketch(columns, x, y[0], variances + noise / schema.rows, slopes, *figures)


@np.errstate(all="ignore")
def _envelope(drawn: Sketch, schema: Schema) -> Node:
    """The product of powers that is nearest to the outcome's size."""
    columns = [c for c in drawn.columns if schema.lows[c] > 0]
    design = np.vstack([np.ones(_ROWS), np.log(drawn.x[columns])]).T
    size = np.hypot(drawn.y, 2 * np.sqrt(drawn.variances))
    weights = np.minimum(size / np.sqrt(drawn.variances), 30)
    exponents = np.linalg.lstsq(design * weights[:, None], np.log(size) * weights)[0][1:]
    factors = [
        branch("pow", branch("div", input_(column), number(schema.means[column])), number(exponent))
        for column, exponent in zip(columns, exponents.clip(-6, 6).tolist(), strict=True)
    ]
    return join("mul", factors)


@np.errstate(all="ignore")
def _metric(drawn: Sketch, envelope: Node, axes: Sequence[Node], schema: Schema) -> Array | None:
    """The root of the covariance of the slopes that the envelope leaves, with a trace of 1."""
    size, *along = _values([envelope, *axes], drawn.x, drawn.columns, schema)
    steps = _NUDGE * np.array(schema.spreads)[list(drawn.columns), None]
    slopes = drawn.slopes * steps - drawn.y * (size[1:] / size[0] - 1)
    slopes /= np.array([own[1 + i] - own[0] for i, own in enumerate(along)])
    slopes /= np.sqrt(drawn.variances + np.median(drawn.variances))
    scaled = size[0] / np.sqrt(drawn.variances + np.median(drawn.variances))
    slopes -= np.outer(slopes @ scaled / (scaled @ scaled), scaled)
    covariance = slopes @ slopes.T + 1e-300 * np.eye(len(axes))
    if not np.isfinite(covariance).all():
        return None
    return _root(covariance / covariance.trace() + _ISOTROPIC * np.eye(len(axes)))
