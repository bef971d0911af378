"""Predictive distributions: for each row, an equal mixture over the posterior's draws.

Their quantiles are solved for and not sampled, so a row's interval depends on that row alone.
Arrays of draws have the shape (draws, rows), and are NaN where a draw gives a row no value.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ..formulas.evaluation import Array

_NORMAL_TOLERANCE = 0.01  # in sigmas; Newton's error after a step this short is about its square
_MISSED_LEVEL = 1e-6  # likewise, as a probability
_MOST_STEPS = 200
Curve = Callable[[Array, Array], Array]  # of outcomes (rows,) and means (draws, rows)


def spread_levels(count: int, stream: int) -> Array:
    """Evenly spread probabilities in a fixed, shuffled order."""
    return (np.random.default_rng(stream).permutation(count) + 0.5) / max(count, 1)


def _average(values: Array, means: Array) -> Array:
    defined = ~np.isnan(means)
    return values.sum(axis=0, where=defined) / defined.sum(axis=0)


@dataclass(frozen=True)
class Mixtures:
    means: Array
    cdf_of_draws: Curve
    density_of_draws: Curve

    def mean(self) -> Array:
        by_row = np.ascontiguousarray(self.means.T)  # so that each is summed as it is alone
        return np.nansum(by_row, axis=1) / (~np.isnan(by_row)).sum(axis=1)

    def typical(self) -> Array:
        """The median of the draws' means, which one wild draw cannot move."""
        return credible(self.means.copy(), [0.5])[1]

    def cdf(self, y: Array, rows: Any = slice(None)) -> Array:
        return _average(self.cdf_of_draws(y, self.means[:, rows]), self.means[:, rows])

    def quantile(self, level: float, start: Array) -> Array:
        """Newton's method, within a bracket that grows until it holds the quantile."""
        point, rows = start.copy(), np.flatnonzero(np.isfinite(start))
        low, high = np.full(len(start), -np.inf), np.full(len(start), np.inf)
        for steps in range(_MOST_STEPS):
            if not len(rows):
                break
            here, means = point[rows], self.means[:, rows]
            excess = np.nan_to_num(self.cdf(here, rows)) - level
            low[rows] = np.where(excess <= 0, here, low[rows])
            high[rows] = np.where(excess >= 0, here, high[rows])
            moved = here - excess / _average(self.density_of_draws(here, means), means)
            middle = (low[rows] + high[rows]) / 2
            outward = here - np.sign(excess) * (np.abs(here) + 1e-300) * 2.0 ** (steps - 1)
            inside = (low[rows] <= moved) & (moved <= high[rows]) & np.isfinite(moved)
            point[rows] = np.where(inside, moved, np.where(np.isfinite(middle), middle, outward))
            rows = rows[~(inside & (np.abs(excess) < _MISSED_LEVEL))]
        return point

    def count_quantile(self, level: float, start: Array) -> Array:
        """The least whole number that reaches the level: strides that double, then bisection."""
        point, rows = np.maximum(start, 0), np.flatnonzero(np.isfinite(start))
        low, high = np.full(len(start), -1.0), np.where(np.isfinite(start), np.inf, np.nan)
        for steps in range(_MOST_STEPS):
            if not len(rows):
                break
            reaches = self.cdf(point[rows], rows) >= level
            high[rows[reaches]], low[rows[~reaches]] = point[rows[reaches]], point[rows[~reaches]]
            rows = rows[high[rows] - low[rows] > np.maximum(1, 1e-15 * low[rows])]
            middle, stride = np.floor((low[rows] + high[rows]) / 2), 2.0**steps
            down = np.where(low[rows] < 0, np.maximum(high[rows] - stride, middle), middle)
            point[rows] = np.where(np.isinf(high[rows]), low[rows] + stride, down)
        return high


@np.errstate(all="ignore")
def normal_mixtures(means: Array, sigmas: Array, levels: Sequence[float]) -> list[Array]:
    """Each row's mean and then its quantiles, where each draw has a normal distribution."""
    defined = ~np.isnan(means.T)
    weights = np.ascontiguousarray(defined / defined.sum(axis=1, keepdims=True))
    centres = np.ascontiguousarray(np.where(defined, means.T, 0))
    mean = (weights * centres).sum(axis=1)
    centres = np.where(defined, centres - mean[:, None], 0)
    return [mean, *(mean + _normal_quantile(centres, sigmas, weights, level) for level in levels)]


def _normal_quantile(centres: Array, sigmas: Array, weights: Array, level: float) -> Array:
    """Newton's method on each row's mixture, which has mean zero, within a shrinking bracket."""
    z = scipy.special.ndtri(level)
    each = centres + z * sigmas
    low, high = each.min(axis=1), each.max(axis=1)
    point = z * np.sqrt((weights * (centres**2 + sigmas**2)).sum(axis=1))
    point, rows = np.clip(point, low, high), np.flatnonzero(np.isfinite(point))
    for _ in range(_MOST_STEPS):
        if not len(rows):
            break
        u = (point[rows, None] - centres[rows]) / sigmas
        excess = np.einsum("ij,ij->i", weights[rows], scipy.special.ndtr(u)) - level
        density = np.einsum("ij,ij->i", weights[rows], np.exp(-0.5 * u * u) / sigmas)
        step = excess * np.sqrt(2 * np.pi) / density
        high[rows] = np.where(excess >= 0, point[rows], high[rows])
        low[rows] = np.where(excess <= 0, point[rows], low[rows])
        moved = point[rows] - step
        inside = (low[rows] <= moved) & (moved <= high[rows])
        point[rows] = np.where(inside, moved, (low[rows] + high[rows]) / 2)
        remaining = np.where(inside, np.abs(step), (high[rows] - low[rows]) / _NORMAL_TOLERANCE)
        rows = rows[remaining > _NORMAL_TOLERANCE * sigmas.mean()]
    return point


def defined_share(values: Array) -> Array:
    """Of each row's draws."""
    return (~np.isnan(values)).mean(axis=0)


def credible(values: Array, levels: Sequence[float]) -> list[Array]:
    """Each row's mean, quantiles and `defined_share`, of the draws themselves, which it sorts."""
    # Undefined draws sort last, so each row's quantiles lie among its first so many.
    ordered = np.ascontiguousarray(values.T)
    ordered.sort()
    totals, counts = ordered.sum(axis=1), np.full(len(ordered), len(values))
    if (partial := np.isnan(totals)).any():
        totals[partial] = np.nansum(ordered[partial], axis=1)
        counts[partial] = (~np.isnan(ordered[partial])).sum(axis=1)
    quantiles = ordered[np.arange(len(counts)), np.outer(levels, counts).astype(int)]
    return [totals / np.maximum(counts, 1), *quantiles, counts / len(values)]
