"""Fits the imputation model from totals, in a fixed number of round trips.

The first gives all columns' correlations, by which each column with gaps gets its predictors. Each
further one is a step of the chained equations, for all columns at once.
"""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ..errors import BFSRError
from ..formulas.evaluation import Array
from ..formulas.tree import Node, inputs
from ..protocol.dialogue import Dialogue, Federation
from ..protocol.questions import Regress
from ..statistics.imputation import (
    OUTCOME_COLUMNS,
    Column,
    Imputation,
    Regression,
    Scale,
    packed,
    unpacked,
)
from ..tables.columns import level_value
from ..tables.encoding import MISSING_LEVEL
from ..tables.schema import Schema
from .handshake.stage import Introductions

_STEPS = 6  # a logistic regression needs four or five
_MOST_PREDICTORS = 30
_ROWS_FOR_A_PREDICTOR = 5
_FEWEST_ROWS = 3
_FIRST_BETWEEN = 0.1  # of the sites' levels; it stays if only one site has the column
_MOST_BETWEEN = 10.0
_SKEWED = 2.0  # times as far from the mean to the highest value as to the lowest
_WIDE = 0.25  # a smaller SD over the mean makes a logarithm all but straight
_OPEN = 4  # SDs beyond the recorded values, that a straight input's imputed ones may lie


def straight_inputs(tree: Node) -> set[int]:
    """Those that a formula only adds and multiplies. It is defined for any value of them."""

    def curved(node: Node) -> set[int]:
        is_straight = node.op in ("add", "mul", "input")
        return set().union(*map(curved, node.args)) if is_straight else inputs(node)

    return inputs(tree) - curved(tree)


def _scale(schema: Schema, i: int, is_straight: bool) -> Scale:
    """An input is imputed on the scale on which it is likely to act."""
    figures = schema.means, schema.spreads, schema.lows, schema.highs
    mean, spread, low, high = (float(own[i]) for own in figures)
    if i in schema.two_valued:
        return Scale(mean, spread, math.floor(mean), math.floor(mean) + 1.0)
    if is_straight:
        return Scale(mean, spread or 1.0, low - _OPEN * spread, high + _OPEN * spread)
    if is_whole := i in schema.whole:
        low, high = float(math.ceil(low)), float(math.floor(high))
    if not (low >= 0 and spread > _WIDE * mean and high - mean > _SKEWED * (mean - low)):
        return Scale(mean, spread or 1.0, low, high, None, is_whole)
    shift = 0.0 if low else 1.0 if is_whole else mean / 4
    variance = math.log1p((spread / (mean + shift)) ** 2)
    return Scale(math.log(mean + shift) - variance / 2, variance**0.5, low, high, shift, is_whole)


def with_imputation(
    federation: Federation,
    met: Introductions,
    schema: Schema,
    straight: Collection[int] = (),
    kept: float = 1.0,
) -> Dialogue[Federation]:
    """`schema` is of all rows. In an update, the stored model counts by the share `kept`."""
    encoding, old = federation.encoding, federation.encoding.imputation
    recorded = met.recorded
    names = dict.fromkeys(
        x.column for x, own in zip(encoding.inputs, recorded, strict=True) if own < 1
    )
    if not (names or (encoding.fills_predictions and not old)):
        return federation
    outcome = old.outcome if old else (schema.target_mean, schema.target_spread)
    blank = np.zeros(2 * [1 + len(schema.inputs) + OUTCOME_COLUMNS])
    scales = tuple(_scale(schema, i, i in straight) for i in range(len(schema.inputs)))
    model = Imputation(old.scales if old else scales, outcome, (), packed(blank))
    earlier = {own.input: own for own in old.regressions} if old else {}

    def stepped(model: Imputation) -> Dialogue[Imputation]:
        asked = replace(federation, encoding=replace(encoding, imputation=model))
        total = (yield from asked.total(question := Regress(), "fit")).values
        products, *parts = np.split(total, np.cumsum(question.sizes(model))[:-1])
        products = products.reshape(blank.shape) + (kept * unpacked(old.products) if old else 0)
        sums = {r.input: part for r, part in zip(model.regressions, parts, strict=True)}

        def refitted(own: Regression) -> Regression:
            most = recorded[own.input] * met.schema.rows
            return _refitted(own, sums[own.input], most, earlier.get(own.input), kept)

        columns = (
            replace(c, regressions=tuple(map(refitted, c.regressions))) for c in model.columns
        )
        return replace(model, columns=tuple(columns), products=packed(products))

    model = yield from stepped(model)
    stored = {encoding.inputs[c.regressions[0].input].column: c for c in old.columns} if old else {}
    columns = [
        stored.pop(name, None) or _column(name, model, met, schema, recorded) for name in names
    ]
    model = replace(model, columns=tuple(filter(None, columns)))
    for _ in range(_STEPS if model.columns else 0):
        model = yield from stepped(model)
    for column in model.columns:
        if (first := column.regressions[0]).rows < _FEWEST_ROWS:
            raise BFSRError(
                f"Too few values of {encoding.inputs[first.input].column!r} are recorded at any "
                "one site to impute the others. Leave the column out, or the rows that lack it."
            )
    model = replace(model, columns=(*model.columns, *stored.values()))
    return replace(federation, encoding=replace(encoding, imputation=model))


def _column(
    name: str, model: Imputation, met: Introductions, schema: Schema, recorded: Array
) -> Column | None:
    """None if all its recorded values are the same, which is then its placeholder too."""
    every = met.encoding.inputs
    varying = [i for i, x in enumerate(every) if x.level != MISSING_LEVEL and schema.spreads[i]]
    if not (places := [i for i in varying if every[i].column == name]):
        return None
    others = [i for i in varying if i not in places]
    predictors = _predictors(model, places, others, _most_predictors(met, recorded[places[0]]))

    def regression(i: int) -> Regression:
        products = packed(np.zeros(2 * [len(predictors) + 2]))
        return Regression(i, i in schema.two_valued, predictors, products, 0.0, _FIRST_BETWEEN)

    if plain := [i for i in places if every[i].level is None]:
        variable = next(own for own in met.encoding.variables if own.name == name)
        levels = ((i, level_value(variable, level)) for i in places if (level := every[i].level))
        return Column((regression(plain[0]),), None, tuple(levels))
    places.sort(key=lambda i: schema.means[i])
    last = places.pop() if schema.means[places].sum() > 1 - 1e-3 and places[1:] else None
    return Column(tuple(map(regression, places)), last)


def _most_predictors(met: Introductions, recorded: float) -> int:
    """With more, even the largest site's policy would keep its sums back."""
    most = min(_MOST_PREDICTORS, recorded * met.schema.rows / _ROWS_FOR_A_PREDICTOR)
    limits = [
        site.most_constants - 1
        for site in met.sites.values()
        if site.most_constants is not None and not (site.is_rounded and site.counts_all_rows)
    ]
    return int(min(most, max(limits)) if len(limits) == len(met.sites) else most)


def _predictors(model: Imputation, own: list[int], others: list[int], most: int) -> tuple[int, ...]:
    """The outcome's columns, and the inputs that go most closely with the column."""
    covariances = model.moments[1]
    variances, count = covariances.diagonal(), len(model.scales)
    outcome = [i for i in range(count, count + OUTCOME_COLUMNS) if variances[i] > 1e-12]
    closeness = np.square(covariances[own]).sum(axis=0) / np.maximum(variances, 1e-12)
    closest = sorted(others, key=lambda i: -closeness[i])[: max(most - len(outcome), 0)]
    return tuple(sorted([*closest, *outcome]))


def _refitted(
    regression: Regression, sums: Array, most: float, old: Regression | None, kept: float
) -> Regression:
    """Imputed values may have counted, so the sums are scaled to the `most` rows that can tell.

    The sites' spread takes a step of Paule and Mandel's method. In an update it stays.
    """
    products, (sites, precision, pull, squares, rows) = sums[:-5], sums[-5:].tolist()
    share = min(most / rows, 1.0) if rows else 0.0
    products, rows = share * products.reshape(2 * [math.isqrt(len(products))]), share * rows
    if old:
        products, rows = products + kept * unpacked(old.products), rows + kept * old.rows
    found = replace(regression, products=packed(products), rows=rows)
    if old or sites < 1.5 or not regression.rows:  # the first levels were taken at no weights
        return found
    scatter = (squares - pull**2 / precision) / found.estimate.noise**2 / (sites - 1)
    between = regression.between + (scatter - 1) * sites / precision
    return replace(found, between=min(max(between, 0.0), _MOST_BETWEEN))
