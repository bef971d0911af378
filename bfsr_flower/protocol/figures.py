"""Validation figures as one additive vector, and back, for sites that give none of their own.

Outcomes and predictions are taken about an agreed centre. A site's bins and calibration groups fall
into the cells of an agreed grid, by their mean prediction, and a cell's are added up.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from ..families.family import Family
from ..formulas.evaluation import Array
from ..statistics.follow_up import RISK_GROUPS, OverTime
from ..statistics.judging import bins, performance
from ..statistics.judging.performance import MEASURES, ONE, RANK, Joint, Performance, needed
from .answers import Validation
from .questions import Appraise

Sums = dict[str, Any]
KINDS = "in_sample", "held_out", "left_out"
_COUNTS = ("rows", "rows_undefined", "patients")
_NUMBERS = (
    *(*_COUNTS, "events", "sites", "strays", "with_intervals", "with_intercept"),
    *("outcome", "squares", "squared_error", "deviance", "in_50", "in_95"),
    *("pairs", "concordant", "trials", "unbinned"),
    *("predicted", "predicted_squares", "products", "shift_doubt", "slope_doubt"),
)
_SQUARE = (MEASURES, MEASURES)


def _blank(question: Appraise) -> Sums:
    cells = len(question.edges) + 1
    tables = {"bins": (cells, bins.COLUMNS), "groups": (cells, 5), "scatter": _SQUARE}
    return dict.fromkeys(_NUMBERS, 0.0) | {name: np.zeros(own) for name, own in tables.items()}


def _in_cells(question: Appraise, predictions: Array, table: Array) -> Array:
    sums = np.zeros((len(question.edges) + 1, table.shape[1]))
    np.add.at(sums, np.searchsorted(question.edges - question.centre, predictions, "right"), table)
    return sums


def _uncentring(own: Performance, other: Performance | None = None) -> Array:
    """Takes a patient's centred measures to plain ones. Those are less the `other`'s, if any."""
    matrix, gap = np.eye(MEASURES), own.outcome_mean
    matrix[performance.ERROR, ONE] = own.squared_error - (other.squared_error if other else 0)
    matrix[performance.DEVIANCE, ONE] = own.deviance - (other.deviance if other else 0)
    if own.covered and not other:
        matrix[[performance.IN_50, performance.IN_95], ONE] = np.divide(own.covered, own.rows)
    matrix[performance.OUTCOME, ONE], matrix[performance.SPREAD, performance.OUTCOME] = gap, 2 * gap
    matrix[performance.SPREAD, ONE], matrix[RANK, RANK] = (
        own.outcome_variance + gap * gap,
        own.pairs,
    )
    return matrix


def _plain(scatter: Array, matrix: Array, family: Family) -> Array:
    return matrix @ scatter @ matrix.T * needed(family.figures)


def _centred(scatter: Array, matrix: Array, family: Family) -> Array:
    matrix[RANK, RANK] = matrix[RANK, RANK] or 1
    found = _plain(
        scatter, scipy.linalg.solve_triangular(matrix, np.eye(MEASURES), lower=True), family
    )
    np.fill_diagonal(found, np.abs(found.diagonal()))
    return found


def _sums(question: Appraise, family: Family, own: Performance) -> Sums:
    """Of a performance that has been moved to the question's centre."""
    rows, y, shift, slope = own.rows, own.outcome_mean, own.intercept, own.slope
    count, predicted, seen, variance, odds, odds_variance, covariance = own.bins.T
    seconds = variance + seen**2, odds, odds_variance + odds**2, covariance + odds * seen
    groups = np.pad(own.groups, ((0, 0), (0, 5 - own.groups.shape[1])))
    groups[:, 1:3] *= groups[:, :1]
    binned = np.transpose(count * np.array([np.ones(len(count)), predicted, seen, *seconds]))
    sums = _blank(question) | {name: getattr(own, name) for name in (*_COUNTS, "pairs")}
    sums |= {"events": own.events or 0, "sites": 1, "strays": own.has_stray}
    sums |= {"outcome": rows * y, "squares": rows * (own.outcome_variance + y * y)}
    sums |= {"squared_error": rows * own.squared_error, "deviance": rows * own.deviance}
    sums |= {"concordant": own.pairs * own.concordance, "trials": own.pairs / rows}
    sums |= {
        "bins": _in_cells(question, predicted, binned),
        "groups": _in_cells(question, own.groups[:, 1], groups),
        "scatter": _plain(own.scatter, _uncentring(own), family),
    }
    if own.covered:
        sums |= {"with_intervals": 1, "in_50": own.covered[0], "in_95": own.covered[1]}
    if family.predicts_risk:
        sums["unbinned"] = own.unbinned
    if family.is_least_squares:
        mean = y - shift.value
        sums |= {
            "with_intercept": shift.weight > 0,
            "predicted": rows * mean,
            "predicted_squares": slope.weight + rows * mean * mean,
            "products": slope.weight * slope.value + rows * mean * y,
            "shift_doubt": (rows * shift.error) ** 2,
            "slope_doubt": (slope.weight * slope.error) ** 2,
        }
    return sums


def _calibration(sums: Sums) -> Array:
    """The least squares line of the pooled rows. No other line follows from sums."""
    found, rows = np.zeros((3, 3)), sums["rows"]
    if sums["with_intercept"] == sums["sites"]:
        shift = (sums["outcome"] - sums["predicted"]) / rows
        found[0] = shift, rows, sums["shift_doubt"] ** 0.5 / rows
        weight = sums["predicted_squares"] - sums["predicted"] ** 2 / rows
        if weight > 1e-12 * sums["predicted_squares"]:
            products = sums["products"] - sums["predicted"] * sums["outcome"] / rows
            found[1] = products / weight, weight, sums["slope_doubt"] ** 0.5 / weight
    return found


def _performance(family: Family, sums: Sums) -> Performance:
    rows, y = sums["rows"], sums["outcome"] / sums["rows"]
    count, *totals = sums["bins"][sums["bins"][:, 0] > 0].T
    predicted, seen, squares, odds, odds_squares, products = totals / count
    variances = np.maximum([squares - seen**2, odds_squares - odds**2], 0)
    covered = (round(sums["in_50"]), round(sums["in_95"]))
    covered = covered[: 2 * (sums["with_intervals"] == sums["sites"])]
    groups = sums["groups"][sums["groups"][:, 0] > 0, : 3 + len(covered)]
    groups[:, 1:3] /= groups[:, :1]
    table = count, predicted, seen, variances[0], odds, variances[1], products - odds * seen
    found = Performance(
        **{name: round(sums[name]) for name in _COUNTS},
        events=round(sums["events"]) if family.predicts_risk else None,
        outcome_mean=y,
        outcome_variance=max(sums["squares"] / rows - y * y, 0),
        squared_error=sums["squared_error"] / rows,
        deviance=sums["deviance"] / rows,
        concordance=sums["concordant"] / (sums["pairs"] or 1),
        pairs=sums["pairs"],
        link=family.link_name,
        calibration=_calibration(sums),
        covered=covered,
        groups=groups,
        bins=np.transpose(table),
        scatter=sums["scatter"],
        has_stray=sums["strays"] > 0,
        joint=Joint(sums["trials"], sums["unbinned"]),
    )
    return replace(found, scatter=_centred(found.scatter, _uncentring(found), family))


def _moved(own: Performance, by: float) -> Performance:
    """As if `by` were added to each outcome and prediction."""
    table, groups = own.bins.copy(), own.groups.copy()
    table[:, [bins.PREDICTED, bins.OBSERVED]] += by
    groups[:, 1:3] += by
    baseline = own.baseline and _moved(own.baseline, by)
    mean = own.outcome_mean + by
    parts = tuple(part and _moved(part, by) for part in own.subgroups)
    return replace(
        own, outcome_mean=mean, bins=table, groups=groups, baseline=baseline, subgroups=parts
    )


def _vector(question: Appraise, family: Family, own: Performance | str) -> Array:
    """A site without figures adds zeros. One without a baseline voids the baseline's."""
    sums, others, paired, lacks = _blank(question), _blank(question), np.zeros(_SQUARE), False
    if not isinstance(own, str):
        own = _moved(own, -question.centre)
        sums, lacks = _sums(question, family, own), own.baseline is None
        if own.baseline and own.paired is not None:
            others = _sums(question, family, own.baseline)
            paired = _plain(own.paired, _uncentring(own, own.baseline), family)
    tables = [_flat(sums), np.where(lacks, np.nan, _flat(others | {"paired": paired}))]
    for part in [None] * len(question.subgroups) if isinstance(own, str) else own.subgroups:
        tables.append(_flat(_sums(question, family, part) if part else _blank(question)))
    return np.concatenate(tables)


def _flat(sums: Sums) -> Array:
    return np.concatenate([np.ravel(own) for own in sums.values()])


def _take(numbers: Iterator[float], shape: tuple[int, ...]) -> Array:
    return np.fromiter(numbers, float, math.prod(shape)).reshape(shape)


def _named(numbers: Iterator[float], like: Sums) -> Sums | None:
    found = {name: _take(numbers, np.shape(own)) for name, own in like.items()}
    if np.isnan(_flat(found)).any() or not found["rows"] > 0:
        return None
    return {name: own if own.ndim else own.item() for name, own in found.items()}


def _read(numbers: Iterator[float], question: Appraise, family: Family) -> Performance | str:
    sums = _named(numbers, _blank(question))
    others = _named(numbers, _blank(question) | {"paired": np.zeros(_SQUARE)})
    parts = [_named(numbers, _blank(question)) for _ in question.subgroups]
    if not sums:
        return "the figures are too large to add up"
    found = replace(
        _performance(family, sums),
        subgroup_names=question.subgroups,
        subgroups=tuple(_performance(family, own) if own else None for own in parts),
    )
    if others:
        baseline = _performance(family, others)
        paired = _centred(others["paired"], _uncentring(found, baseline), family)
        found = replace(found, baseline=baseline, paired=paired)
    return _moved(found, question.centre)


def _shapes_over_time(question: Appraise) -> list[tuple[int, ...]]:
    point = question.about.model.point
    count = len(point.ancillary) + 1
    return [(5, point.blocks.constants.stop), (RISK_GROUPS, 4, count), (count,), (1,)]


def figures_vector(question: Appraise, family: Family, own: Validation) -> Array:
    tables = [_vector(question, family, getattr(own, kind)) for kind in question.kinds]
    if family.is_timed and "in_sample" in question.kinds:
        if timed := own.over_time:
            tables += timed.schoenfeld, timed.life_tables, timed.ends, np.ones(1)
        else:
            tables += map(np.zeros, _shapes_over_time(question))
    return np.concatenate(tables, axis=None)


def figures_of(question: Appraise, family: Family, total: Array) -> Validation:
    numbers, timed = iter(total), None
    found = {kind: _read(numbers, question, family) for kind in question.kinds}
    if family.is_timed and "in_sample" in question.kinds:
        *sums, ends, sites = (_take(numbers, shape) for shape in _shapes_over_time(question))
        if sites[0]:  # all have the same ends, which are round times
            timed = OverTime(sums[0], sums[1], np.array([float(f"{t:.13g}") for t in ends / sites]))
    in_sample, held_out, left_out = (found.get(kind, "") for kind in KINDS)
    return Validation(in_sample, held_out, left_out, None, timed)
