"""Figures that compare rows across sites, from bins of rows with like predictions.

A table of bins has a row for each, with the columns below. A bin holds no row's value. Where the
prediction is a risk, its events and its other rows are each taken to be normal in the log odds,
with the bin's moments. So the bins of different sites, or formulas, need not share their edges.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from ...formulas.evaluation import Array
from ..moments import Indices
from .intervals import PLAIN, SHARE, Figure

# The last three are of the log odds, and zero unless the prediction is a risk.
ROWS, PREDICTED, OBSERVED, VARIANCE, ODDS_MEAN, ODDS_VARIANCE, COVARIANCE = range(COLUMNS := 7)
GROUPS = 10
FEWEST_IN_BIN = 10  # even without a policy, since means of bins go into the result files
THRESHOLDS = np.append(np.arange(1, 10) / 1000, np.arange(1, 100) / 100)
_RARE = 0.05  # an outcome whose decision curve needs the thresholds below one in a hundred
_SUREST = 1e-13  # a risk nearer to 0 or 1 counts as this near
_NORMAL = np.array([NormalDist().inv_cdf((i + 0.5) / 15) for i in range(15)])
_NEWTON_STEPS = 30
Allowed = Callable[[Indices], bool]


def _log_odds(risks: Array) -> Array:
    risks = np.clip(risks, _SUREST, 1 - _SUREST)
    return np.log(risks / (1 - risks))


def _cut(order: Indices, places: Indices, allowed: Allowed) -> list[Indices]:
    """At each of the places that leaves enough rows on both sides."""

    def enough(start: int, end: int) -> bool:
        return end - start >= FEWEST_IN_BIN and allowed(order[start:end])

    cuts = [0]
    for place in np.unique(places).tolist():
        if enough(cuts[-1], place) and enough(place, len(order)):
            cuts.append(place)
    return [order[a:b] for a, b in pairwise([*cuts, len(order)]) if enough(a, b)]


def calibration_groups(predictions: Array, allowed: Allowed, most: int = GROUPS) -> list[Indices]:
    """Up to so many groups of like size. Ties stay together, and one not allowed joins the next."""
    order, rows = np.argsort(predictions, kind="stable"), len(predictions)
    count, ordered = min(most, rows // FEWEST_IN_BIN), predictions[order]
    firsts = ordered[np.arange(count) * rows // max(count, 1)]
    return _cut(order, np.searchsorted(ordered, firsts), allowed)


def at_thresholds(group: Indices, risks: Array, allowed: Allowed) -> list[Indices]:
    """A group's bins. They never straddle two groups, whose difference could be one row."""
    if len(group) < 2 * FEWEST_IN_BIN:
        return [group]
    return _cut(group, np.searchsorted(risks[group], THRESHOLDS), allowed)


def binned(predictions: Array, observed: Array, bins: Sequence[Indices], risks: bool) -> Array:
    table, odds = [], _log_odds(predictions) if risks else np.zeros(len(predictions))
    for own in bins:
        y, x = observed[own], odds[own]
        moments = x.mean(), x.var(), (x - x.mean()) @ y / len(y)
        table.append([len(y), predictions[own].mean(), y.mean(), y.var(), *moments])
    return np.reshape(table, (-1, COLUMNS))


def calibration_curve(bins: Array, visits: float, risks: bool) -> list[tuple[int, float, Figure]]:
    """Up to ten groups of whole bins: the rows, their mean prediction, and their mean outcome.

    So many `visits` count as one row.
    """
    bins = bins[np.argsort(bins[:, PREDICTED], kind="stable")]
    total, curve = bins[:, ROWS].sum(), []
    places = (np.cumsum(bins[:, ROWS]) - bins[:, ROWS] / 2) / total
    groups = (places * min(GROUPS, total // (2 * FEWEST_IN_BIN))).astype(int)
    for own in (bins[groups == group] for group in np.unique(groups)):
        if own[:, ROWS].sum() >= FEWEST_IN_BIN:
            curve.append(calibration_point(own, visits, risks))
    return curve


def calibration_point(bins: Array, visits: float, risks: bool) -> tuple[int, float, Figure]:
    """Of all these bins together."""
    rows = float(bins[:, ROWS].sum())
    shares, count = bins[:, ROWS] / rows, rows / visits
    predicted, mean = (shares @ bins[:, [PREDICTED, OBSERVED]]).tolist()
    variance = shares @ (bins[:, VARIANCE] + (bins[:, OBSERVED] - mean) ** 2)
    error = math.sqrt(variance / max(count - 1, 1))
    observed = Figure(mean, error, count, SHARE if risks else PLAIN, risks * count)
    return round(rows), predicted, observed


class Risks(NamedTuple):
    """Made-up rows that stand for those in some bins."""

    odds: Array  # distinct log odds, rising
    events: Array  # how many have each, as for the next
    others: Array

    @classmethod
    def of(cls, bins: Array) -> Self:
        rows, mean, covariance = bins[:, ROWS], bins[:, ODDS_MEAN], bins[:, COVARIANCE]
        share = np.clip(bins[:, OBSERVED], 0, 1)
        gap = covariance / np.maximum(share * (1 - share), 1e-9)  # between the classes' means
        sd = np.sqrt(np.maximum(bins[:, ODDS_VARIANCE] - gap * covariance, 0))
        centres = np.array([mean + gap * (1 - share), mean - gap * share])
        points = centres[..., None] + sd[:, None] * _NORMAL / _NORMAL.std()
        odds, places = np.unique(points.round(9).ravel(), return_inverse=True)  # ties stay ties
        events, others = (
            np.bincount(own, np.repeat(count / len(_NORMAL), len(_NORMAL)), len(odds)).astype(float)
            for own, count in zip(
                places.reshape(2, -1), (rows * share, rows * (1 - share)), strict=True
            )
        )
        return cls(odds, events, others)

    def auc(self) -> tuple[float, float]:
        """With the standard error of DeLong and others (1988)."""
        events, others = self.events.sum(), self.others.sum()
        if not min(events, others) > 1e-6:
            return 0.5, 0.0
        below = (np.cumsum(self.others) - self.others / 2) / others
        above = 1 - (np.cumsum(self.events) - self.events / 2) / events
        value = float(self.events @ below / events)
        if min(events, others) < 1.5:
            return value, 0.0
        variance = self.events @ (below - value) ** 2 / events / (events - 1)
        variance += self.others @ (above - value) ** 2 / others / (others - 1)
        return value, math.sqrt(variance)

    @np.errstate(all="ignore")
    def _regression(self, columns: Array, offset: Array) -> tuple[float, float] | None:
        """The last constant of a logistic regression, and its standard error."""
        rows, at = self.events + self.others, np.zeros(len(columns))
        for _ in range(_NEWTON_STEPS):
            risks = 1 / (1 + np.exp(-(predictor := offset + at @ columns)))
            information = columns * (rows * risks * (1 - risks)) @ columns.T
            if not np.linalg.eigvalsh(information)[0] > 1e-9 * np.trace(information) + 1e-6:
                break
            inverse = np.linalg.inv(information)
            step = inverse @ columns @ (self.events - rows * risks)
            if np.abs(step).max() < 1e-8:
                return float(at[-1]), math.sqrt(inverse[-1, -1])
            while self._misfit(predictor + step @ columns) > self._misfit(predictor) + 1e-9:
                step /= 2
            at += step
        return None

    def _misfit(self, odds: Array) -> float:
        return float(self.events @ np.logaddexp(0, -odds) + self.others @ np.logaddexp(0, odds))

    def calibration(self) -> dict[str, tuple[float, float] | None]:
        ones = np.ones_like(self.odds)
        return {
            "calibration_intercept": self._regression(ones[None], self.odds),
            "calibration_slope": self._regression(np.array([ones, self.odds]), 0 * ones),
        }

    @property
    def prevalence(self) -> float:
        return float(self.events.sum() / (self.events.sum() + self.others.sum()))

    @property
    def thresholds(self) -> Array:
        return THRESHOLDS if self.prevalence < _RARE else THRESHOLDS[THRESHOLDS >= 0.01]

    def net_benefit(self, thresholds: Array) -> Array:
        """Of treating those whose risk reaches each threshold (Vickers and Elkin, 2006)."""
        first = np.searchsorted(self.odds, _log_odds(thresholds).round(9))
        helped, harmed = (
            own.sum() - np.append(0, np.cumsum(own))[first] for own in (self.events, self.others)
        )
        rows = self.events.sum() + self.others.sum()
        return (helped - harmed * thresholds / (1 - thresholds)) / rows
