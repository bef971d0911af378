"""The product of powers that follows the outcome's size, and each input's own scale.

Where outcomes span orders of magnitude, least squares sees only the largest. Two round trips show
how to look at such rows instead: a regression of log|y| on each log|x|, and then which signs of the
inputs go with the outcome's.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from ...fitting.problem import Problem
from ...formulas.evaluation import Array
from ...formulas.tree import ONE, ZERO, Node, branch, input_, join, number
from ...protocol.dialogue import Dialogue, together
from ...protocol.questions import Lens
from ...statistics.ridge import FLAT, ridge
from .. import settings
from ..measuring import Measured, measure
from .canvas import MOST_INPUTS, Canvas, plain_axes

_WIDE = 1.2  # from the mean of an input's logarithms to its largest; 1 for a uniform one from 0
_EVEN = 0.9  # the largest skewness of those logarithms
_MOST_SIGNED = 6  # inputs, of whose signs every product is tried
_PATTERNS = 3  # products of signs that a sketch has, besides that of the odd powers
_SURE = 1e-6  # the share of the rows that may have another sign than a pattern's
_FLOOR = 0.3  # of the product of powers; an outcome that crosses zero counts as no smaller


class Sizes(NamedTuple):
    problem: Problem  # with the lens through which terms are measured
    canvas: Canvas


class _Scale(NamedTuple):
    """Of the logarithm of an input's size."""

    mean: float
    spread: float
    top: float
    is_wide: bool


def _size(tree: Node) -> Node:
    return branch("abs", tree)


def log_size(tree: Node) -> Node:
    return branch("log", _size(tree))


def _signs(columns: Sequence[int]) -> Node:
    return join("mul", [branch("div", input_(i), _size(input_(i))) for i in columns])


def _scales(problem: Problem, measured: Measured) -> dict[int, _Scale]:
    """Of the inputs that are never zero."""
    schema, moments, found = problem.schema, measured.moments, {}
    for i in problem.varying:
        if (place := measured.position.get(log_size(input_(i)))) in measured.usable:
            mean = float(moments.means[place])
            spread = math.sqrt(measured.squares[place] / moments.rows)
            top = math.log(max(-schema.lows[i], schema.highs[i]))
            is_even = float(moments.cubes[place]) / moments.rows > -_EVEN * spread**3
            found[i] = _Scale(mean, spread, top, top - mean > _WIDE and is_even)
    return found


def _rows(problem: Problem, rows: Array, scales: dict[int, _Scale]) -> Array:
    """Made-up ones in the same order, with each wide input spread over its logarithms."""
    rows, schema = rows.copy(), problem.schema
    for i, (mean, spread, top, is_wide) in scales.items():
        rows[i, rows[i] == 0] = math.copysign(math.exp(mean), schema.means[i])
        if is_wide and schema.lows[i] < 0:
            shares = (rows[i].argsort().argsort() + 0.5) / rows.shape[1]
            signs = np.where(shares < 0.5, -1, 1) if schema.highs[i] > 0 else -1
            shares = np.abs(2 * shares - 1) if schema.highs[i] > 0 else 1 - shares
            shape = max((((top - mean) / spread) ** 2 - 1) / 2, 0.5)
            logs = mean + (top - mean) * (2 * betaincinv(shape, shape, shares) - 1)
            rows[i] = signs * np.exp(logs)
    return rows


def sizes(problem: Problem, rows: Array, to_beat: float, turn: float) -> Dialogue[Sizes | None]:
    """None unless the sizes follow the inputs closely, and about reach the height `to_beat`.

    The `problem` is one of least squares, and the `rows` are made up. The noise stops shrinking at
    outcomes below the `turn`, if that is known.
    """
    schema, in_logs = problem.schema, replace(problem, lens=Lens("sizes", number(turn)))
    numbers = [i for i in problem.varying if i not in schema.two_valued]
    terms = [*(log_size(input_(i)) for i in numbers), *map(input_, problem.varying)]
    measured = yield from measure(in_logs, terms, None)
    if not (len(measured.usable) and measured.moments.defined[-1] and measured.total > 0):
        return None
    scales = _scales(problem, measured)
    axes = {i: log_size(input_(i)) if i in scales else input_(i) for i in problem.varying}
    axes = {i: own for i, own in axes.items() if measured.position[own] in measured.usable}
    places = np.array([measured.position[own] for own in axes.values()], int)
    if not 0 < len(places) < schema.rows - 2:
        return None
    fit, every = (
        ridge(measured.products(own), np.full(len(own), FLAT), measured.loss)
        for own in (places, measured.usable)
    )
    height = float(measured.loss(every.rss)) + 2 * len(every.weights)
    is_close = every.rss < settings.SIZES_LEAVE * measured.total
    if height > to_beat + schema.rows * (settings.SIZES_LAG if is_close else -1):
        return None
    weights, means = fit.weights / np.sqrt(measured.squares[places]), measured.moments.means
    exponents = dict(zip(axes, weights.tolist(), strict=True))
    columns = sorted(np.array([*axes])[np.argsort(-np.abs(fit.weights))[:MOST_INPUTS]].tolist())
    addends = [branch("mul", number(exponents[i]), axes[i]) for i in axes]
    level = join("add", [number(float(means[-1] - weights @ means[places])), *addends])
    signed = [i for i in columns if i in scales and schema.lows[i] < 0 < schema.highs[i]]
    signed = sorted(signed, key=lambda i: -abs(exponents[i]))[:_MOST_SIGNED]
    odd = _signs([i for i in signed if round(exponents[i]) % 2])
    unit, envelope = math.exp(means[-1]), branch("exp", level)
    patterns, sign, total = yield from _patterns(problem, signed, unit, None if turn else level)
    linear, logarithmic = (plain_axes(schema, columns, own) for own in (False, True))
    for place, i in enumerate(columns):
        if i in scales and scales[i].is_wide:
            centred = branch("sub", axes[i], number(scales[i].mean))
            logarithmic[place] = branch("div", centred, number(scales[i].spread))
    floor = branch("add", number(turn), branch("mul", number(_FLOOR), envelope))
    lens = Lens("values", ZERO if sign else floor, unit)
    canvas = Canvas(
        columns,
        _rows(problem, rows, scales),
        (linear, logarithmic),
        frozenset(i for i in columns if i in scales and scales[i].is_wide),
        level,
        tuple(axes[i] for i in columns),
        tuple(dict.fromkeys([ONE, *patterns] if sign else [*patterns, odd])),
        sign,
        total,
        math.sqrt(measured.total / measured.moments.rows),
    )
    return Sizes(replace(problem, lens=lens), canvas)


def _patterns(
    problem: Problem, signed: Sequence[int], unit: float, level: Node | None
) -> Dialogue[tuple[list[Node], Node | None, float]]:
    """The products of signs that matter, the one that every outcome has if any, and the RSS.

    With such a sign the products are those that tell of the outcome's size, and else of its sign.
    Without the `level` of the sizes, none is looked for.
    """
    sets = [own for count in range(len(signed) + 1) for own in combinations(signed, count)]
    signs = list(map(_signs, sets))
    plain, logged = yield from together(
        measure(replace(problem, lens=Lens("values", ZERO, unit)), [], None),
        measure(replace(problem, lens=Lens("signs")), signs[1:], None, crossed=()),
    )
    moments = logged.moments
    agreements = moments.crossed[-1, :-1] / moments.rows + moments.means[-1] * moments.means[:-1]
    agreements = np.append(moments.means[-1], agreements)
    best = int(np.abs(agreements).argmax())
    if abs(agreements[best]) < 1 - _SURE or not level:
        return _clearest(signs, agreements, problem.schema.rows), None, plain.total
    sign = branch("mul", number(np.sign(agreements[best])), signs[best])
    if not signed:
        return [], sign, plain.total
    logged = yield from measure(
        replace(problem, lens=Lens("sizes")), [level, *signs[1:]], None, crossed=(0,)
    )
    pulls = logged.moments.crossed[-1, :-1] - logged.moments.crossed[0, :-1]
    left = max(logged.total - logged.moments.crossed[-1, 0], 1e-300)
    shares = pulls[1:] / math.sqrt(left * logged.moments.rows)
    return _clearest(signs[1:], shares, problem.schema.rows), sign, plain.total


def _clearest(signs: Sequence[Node], correlations: Array, rows: float) -> list[Node]:
    order = np.argsort(-np.abs(correlations))[:_PATTERNS]
    return [signs[i] for i in order if abs(correlations[i]) * math.sqrt(rows) > 3.5]
