"""How predictions compare with observed outcomes, in figures that hold no row.

Most figures are functions of means over rows. Their standard errors follow by the delta method from
a `scatter`: the cross-products of each patient's sums of centred *measures*, such as the squared
error. The first measure is 1, so that the scatters of several parts can be centred anew and added.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...formulas.evaluation import Array
from .bins import Risks
from .intervals import BELOW_ONE, POSITIVE, SHARE, Figure

# `SPREAD` is the outcome's squared distance from its mean, and `RANK` a `Concordance`'s influence.
ONE, ERROR, OUTCOME, SPREAD, DEVIANCE, IN_50, IN_95, RANK = range(MEASURES := 8)
_NEEDS = {  # a scatter holds only the cross-products that some figure needs
    "r2": (ONE, ERROR, OUTCOME, SPREAD),
    "rmse": (ONE, ERROR),
    "brier": (ONE, ERROR),
    "log_loss": (ONE, DEVIANCE),
    "coverage_50": (ONE, IN_50),
    "coverage_95": (ONE, IN_95),
    "auc": (RANK,),
    "concordance": (RANK,),
}
_UNIFORM_SD = math.sqrt(1 / 12)
Figures = dict[str, Figure | None]


class Calibration(NamedTuple):
    value: float = 0.0
    weight: float = 0.0  # its precision if sigma were 1; 0 if it is undetermined
    error: float = 0.0


@dataclass(frozen=True)
class Joint:
    """Sums over sites that their performance together does not show."""

    trials: float
    unbinned: float


@dataclass(frozen=True)
class Performance:
    """Means over those of some rows at one site that have a prediction.

    If it is `joint`, it is of several sites' rows, and its concordance is that within sites.
    """

    rows: int
    rows_undefined: int
    patients: int
    events: int | None
    outcome_mean: float
    outcome_variance: float
    squared_error: float
    deviance: float
    concordance: float
    pairs: float  # of rows that it compares
    link: str  # on whose scale the calibration is
    calibration: Array  # the `intercept`, the `slope`, and the intercept that goes with that
    covered: tuple[int, ...]  # the rows within their 50% and 95% intervals, if there are any
    groups: Array  # by rising prediction: rows, mean prediction, mean outcome, and `covered`
    bins: Array  # of all the rows; see `bins`
    scatter: Array  # (measures, measures)
    has_stray: bool
    baseline: "Performance | None" = None  # on the same rows, in the same bins
    paired: Array | None = None  # with that, the scatter of the formula's measures less its
    joint: Joint | None = None
    subgroup_names: tuple[str, ...] = ()
    subgroups: "tuple[Performance | None, ...]" = ()  # for each name, if it has figures

    @property
    def trials(self) -> float:
        """How many coin tosses would tell as much as its pairs do."""
        return self.joint.trials if self.joint else self.pairs / self.rows

    @property
    def unbinned(self) -> float:
        """For a risk, how many more of its pairs are in the right order than its bins show."""
        if self.joint:
            return self.joint.unbinned
        return self.pairs * (self.concordance - Risks.of(self.bins).auc()[0])

    @property
    def intercept(self) -> Calibration:
        """With the slope held at 1."""
        return Calibration(*self.calibration[0].tolist())

    @property
    def slope(self) -> Calibration:
        return Calibration(*self.calibration[1].tolist())


class Concordance(NamedTuple):
    value: float
    pairs: float
    influences: Array  # their squares add up to its variance; NaN for a row that is in every pair


def concordance(
    scores: Array, times: Array, events: Array | None = None, entry: Array | None = None
) -> Concordance:
    """Harrell's C: the chance that the earlier event has the higher score.

    Tied scores count half. With minus a yes/no outcome as the times, it is the AUC, and its
    variance is that of DeLong and others (1988). A row is not compared with an event before its
    `entry`.
    """
    count, events = len(times), np.ones(len(times)) if events is None else events
    halves, pairs = sums = _pairs(scores, times, events)
    if entry is not None:  # those pairs are the ones that entries would make if they were censored
        cases = np.flatnonzero(events)
        both = np.append(np.arange(count), cases)
        found = _pairs(
            scores[both], np.append(entry, times[cases]), np.append(0 * events, events[cases])
        )
        sums -= found[:, :count]
        sums[:, cases] -= found[:, count:] - _pairs(scores[cases], times[cases], events[cases])
    total, influences = float(pairs.sum()) / 2, np.zeros(count)
    value = float(halves.sum()) / max(4 * total, 1)
    if total:
        without = np.where(pairs < total, total - pairs, np.nan)
        influences = (halves / 2 - value * pairs) / np.sqrt(total * without)
    return Concordance(value, total, influences)


def _pairs(scores: Array, times: Array, events: Array) -> Array:
    """For each row, twice the number of its pairs that are concordant, and all its pairs."""
    count = len(times)
    by_score = np.argsort(scores, kind="stable")  # which keeps the searches below in the cache
    ranks, events = np.unique(scores[by_score], return_inverse=True)[1], events[by_score]
    order = 2 * np.unique(times[by_score], return_inverse=True)[1] + (events == 0)
    halves, pairs = np.zeros((2, count))
    # Each pair is met once, at the highest bit in which their places in that order differ.
    for bit in range(int(order.max(initial=0)).bit_length()):
        block, is_late = (order >> bit + 1) * count, (order >> bit) % 2 == 1
        rows = np.argsort(block, kind="stable")
        late, early = rows[is_late[rows]], rows[(~is_late & (events > 0))[rows]]
        for own, other in (early, late), (late, early):
            keys, wanted = (block + ranks)[other], (block + ranks)[own]
            start, stop = keys.searchsorted(block[own]), keys.searchsorted(block[own] + count)
            middle = keys.searchsorted(wanted) + keys.searchsorted(wanted, "right")
            pairs[own] += stop - start
            halves[own] += middle - 2 * start if own is early else 2 * stop - middle
    found = np.empty((2, count))
    found[:, by_score] = halves, pairs
    return found


def class_counts(y: Array) -> list[int]:
    """The rows with each of two values. Of more values, those that are not zero if most are."""
    counts, others = np.unique(y, return_counts=True)[1], int(np.count_nonzero(y))
    return counts.tolist() if len(counts) <= 2 else [others] * (2 * others < len(y))


def by_patient(values: Array, patients: Array | None) -> Array:
    """Sums of the shape (count, patients), of values of the shape (count, rows)."""
    if patients is None:
        return values
    own = np.unique(patients, return_inverse=True)[1]
    return np.array([np.bincount(own, row) for row in values])


@np.errstate(all="ignore")
def scatter(measures: Array, patients: Array | None, figures: Collection[str]) -> Array:
    """Of measures of the shape (measures, rows). An only event could have had any rank."""
    centred = measures - measures.mean(axis=1, keepdims=True)
    centred[ONE], centred[RANK] = 1, np.nan_to_num(measures[RANK], nan=_UNIFORM_SD)
    sums = by_patient(centred, patients)
    return np.nan_to_num(np.where(needed(figures), sums @ sums.T, 0), posinf=0, neginf=0)


def needed(figures: Collection[str]) -> Array:
    """1 in the cells of a scatter that these figures need."""
    cells = np.zeros((MEASURES, MEASURES))
    for name in figures:
        cells[np.ix_(_NEEDS[name], _NEEDS[name])] = 1
    return cells


# The figures of several parts' rows together. No patient is in two parts.


def patients_in(parts: Sequence[Performance]) -> int:
    return sum(part.patients for part in parts)


def visits_in(parts: Sequence[Performance]) -> float:
    """How many rows count as one, if a patient's rows are all alike."""
    return max(sum(part.scatter[ONE, ONE] for part in parts) / sum(p.rows for p in parts), 1.0)


def _shares(parts: Sequence[Performance]) -> Array:
    rows = np.array([part.rows for part in parts])
    return rows / rows.sum()


@np.errstate(all="ignore")
def _figure(parts: Sequence[Performance], value: float, slopes: Mapping[int, Array]) -> Figure:
    """A figure whose influence on each part's rows has these slopes by the measures."""
    weights, patients = np.zeros((len(parts), MEASURES)), patients_in(parts)
    for measure, own in slopes.items():
        weights[:, measure] = own / sum(part.rows for part in parts)
    variance = np.einsum("pi,pij,pj", weights, np.array([part.scatter for part in parts]), weights)
    variance *= patients / max(patients - 1, 1)
    return Figure(value, math.sqrt(variance) if variance > 0 else 0.0, patients)


def _mean(parts: Sequence[Performance], measure: int, means: Sequence[float]) -> Figure:
    value = float(_shares(parts) @ means)
    return _figure(parts, value, {ONE: np.subtract(means, value), measure: np.ones(len(parts))})


def _squared_error(parts: Sequence[Performance]) -> Figure:
    return _mean(parts, ERROR, [part.squared_error for part in parts])._replace(scale=POSITIVE)


def brier(parts: Sequence[Performance]) -> Figure:
    return _squared_error(parts)._replace(scale=SHARE)


def log_loss(parts: Sequence[Performance]) -> Figure:
    value, error, patients, *_ = _mean(parts, DEVIANCE, [part.deviance for part in parts])
    return Figure(value / 2, error / 2, patients, POSITIVE)


def within_site_concordance(parts: Sequence[Performance]) -> Figure | None:
    pairs, patients = np.array([part.pairs for part in parts]), patients_in(parts)
    if not pairs.any():
        return None
    shares = pairs / pairs.sum()
    value = float(shares @ [part.concordance for part in parts])
    variance = shares**2 @ [part.scatter[RANK, RANK] for part in parts]
    trials = sum(part.trials for part in parts) / visits_in(parts)
    return Figure(value, math.sqrt(variance), patients, SHARE, trials)


def rmse(parts: Sequence[Performance]) -> Figure:
    squared = _squared_error(parts)
    root = math.sqrt(squared.value)
    return squared._replace(value=root, error=squared.error / (2 * root or 1))


POOLED: dict[str, Callable[[Sequence[Performance]], Figure | None]] = {
    **dict.fromkeys(("auc", "concordance"), within_site_concordance),
    "log_loss": log_loss,
    "brier": brier,
    "rmse": rmse,
}


def _spread_of_outcomes(parts: Sequence[Performance]) -> tuple[Array, Array, float, float]:
    """The parts' shares and centred mean outcomes, the variance, and its rounding error."""
    shares, means = _shares(parts), np.array([part.outcome_mean for part in parts])
    centred = means - shares @ means
    variance = float(shares @ ([part.outcome_variance for part in parts] + centred**2))
    return shares, centred, variance, (1e-13 * np.abs(means).max()) ** 2


@np.errstate(all="ignore")
def _r2(parts: Sequence[Performance]) -> Figure | None:
    shares, centred, variance, floor = _spread_of_outcomes(parts)
    if not variance > floor:
        return None
    errors = np.array([part.squared_error for part in parts])
    spreads = [part.outcome_variance for part in parts] + centred**2
    ratio, ones = float(shares @ errors) / variance, np.ones(len(parts))
    slopes = {
        ONE: errors - ratio * spreads,
        ERROR: ones,
        OUTCOME: -2 * ratio * centred,
        SPREAD: -ratio * ones,
    }
    found = _figure(parts, 1 - ratio, {measure: own / variance for measure, own in slopes.items()})
    return found._replace(scale=BELOW_ONE)


def accuracy(parts: Sequence[Performance]) -> Figures:
    return {"rmse": rmse(parts), "r2": _r2(parts)}


def coverage(parts: Sequence[Performance]) -> Figures:
    if not all(part.covered for part in parts):
        return {}
    figures, rows = Figures(), sum(part.rows for part in parts)
    for i, (name, measure) in enumerate((("coverage_50", IN_50), ("coverage_95", IN_95))):
        share = sum(part.covered[i] for part in parts) / rows
        found = _mean(parts, measure, [part.covered[i] / part.rows for part in parts])
        figures[name] = found._replace(value=share, scale=SHARE, trials=found.patients)
    return figures


def difference_errors(parts: Sequence[Performance]) -> dict[str, float]:
    """The standard errors of figures less the baseline's, for parts that all have one."""
    others = [part.baseline for part in parts if part.baseline]
    gaps = [
        replace(
            part,
            squared_error=part.squared_error - other.squared_error,
            deviance=part.deviance - other.deviance,
            scatter=np.asarray(part.paired),
        )
        for part, other in zip(parts, others, strict=True)
    ]
    ranked = within_site_concordance(gaps)
    found = {"r2": _r2(gaps), "log_loss": log_loss(gaps), "auc": ranked, "concordance": ranked}
    errors = {name: own.error for name, own in found.items() if own}
    roots = math.sqrt(_squared_error(parts).value) + math.sqrt(_squared_error(others).value)
    squared = _squared_error(gaps).error
    return errors | {"brier": squared, "rmse": squared / (roots or 1)}


def _average(estimates: Sequence[Calibration], patients: int) -> Figure | None:
    values, weights, errors = np.array(estimates).T
    if not weights.any():
        return None
    shares = weights / weights.sum()
    return Figure(float(shares @ values), math.hypot(*(shares * errors)), patients)


def averaged_calibration(parts: Sequence[Performance]) -> Figures:
    """Not for many sites, since an average of small sites' nonlinear estimates is badly biased."""
    line = [Calibration(*parts[0].calibration[2].tolist())]
    return {
        "recalibration_intercept": _average(line, parts[0].patients) if len(parts) == 1 else None,
        "calibration_intercept": _average([part.intercept for part in parts], patients_in(parts)),
        "calibration_slope": _average([part.slope for part in parts], patients_in(parts)),
    }


def linear_calibration(parts: Sequence[Performance]) -> Figures:
    """That of the pooled rows, where it is a least squares line: within parts, and between them.

    Its errors are at least those that a regression on the pooled rows prints.
    """
    shares, outcomes, variance, floor = _spread_of_outcomes(parts)
    intercepts, _, errors = np.array([part.intercept for part in parts]).T
    predictions, rows = outcomes - (intercepts - shares @ intercepts), sum(p.rows for p in parts)
    slopes = [part.slope for part in parts]
    if (between := float(shares @ predictions**2)) > max(floor, 1e-20 * variance):
        pull = shares * predictions / between
        slopes.append(Calibration(pull @ outcomes, rows * between, math.hypot(*(pull * errors))))
    shift = _average([part.intercept for part in parts], patients_in(parts))
    slope, weight = _average(slopes, patients_in(parts)), sum(own.weight for own in slopes)
    if shift and rows > 2:
        squares = max(rows * (_squared_error(parts).value - shift.value**2), 0)
        shift = shift._replace(error=max(shift.error, math.sqrt(squares / (rows - 1) / rows)))
        if slope:
            squares = max(squares - (slope.value - 1) * weight * (slope.value - 1), 0)
            slope = slope._replace(error=max(slope.error, math.sqrt(squares / (rows - 2) / weight)))
    return {"calibration_intercept": shift, "calibration_slope": slope}


def pooled_bins(parts: Sequence[Performance]) -> Array:
    return np.vstack([part.bins for part in parts])


def across_parts(parts: Sequence[Performance]) -> Figures:
    """For yes/no: the AUC over all pairs of rows, and the calibration of the pooled rows.

    Pairs within a part are counted exactly, and only those across parts come from the bins.
    """
    if len(parts) == 1 and not parts[0].joint:
        return {"auc_pooled": within_site_concordance(parts)}
    rows, events = sum(part.rows for part in parts), sum(part.events or 0 for part in parts)
    if not (pairs := events * (rows - events)):
        return {}
    risks, patients, visits = Risks.of(pooled_bins(parts)), patients_in(parts), visits_in(parts)
    auc, error = risks.auc()
    auc += sum(part.unbinned for part in parts) / pairs
    pooled = Figure(
        min(max(auc, 0), 1), error * visits**0.5, patients, SHARE, pairs / rows / visits
    )
    return {"auc_pooled": pooled} | {
        name: own and Figure(own[0], own[1] * visits**0.5, patients)
        for name, own in risks.calibration().items()
    }
