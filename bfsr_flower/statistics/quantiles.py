"""Quantiles of rows that lie at several sites, from their counts in agreed bins.

A coarse grid finds the bins that hold the quantiles, and a second one cuts up only those. Bin `i`
holds the values above edge `i - 1` and up to edge `i`, and the last one those above all edges.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..formulas.evaluation import Array
from .moments import Indices

QUARTILES = (0.25, 0.5, 0.75)
_ABOUT_THE_MEAN = np.linspace(-3, 3, 25)  # in SDs; a quartile lies within 1.8 of the mean
# Of a typical size. In a skewed column the quartiles may lie far below both mean and SD.
_ABOUT_ZERO = 2.0 ** np.arange(-30, 8)
_STEPS = 128  # in a bin that holds a quantile, which makes a fine one 1/512 of an SD or less
_MOST_COUNTS = 3000  # in the fine bins of all groups, which bounds an answer's size


def coarse_edges(mean: float, sd: float, low: float = -math.inf, high: float = math.inf) -> Array:
    sizes = (abs(mean) + sd) * _ABOUT_ZERO
    edges = np.concatenate([mean + sd * _ABOUT_THE_MEAN, -sizes, [0.0], sizes])
    return np.unique(np.clip(edges, low, high))


def _bins_of(counts: Array, shares: Sequence[float]) -> tuple[Indices, Array]:
    """The bins of the two rows on either side of each quantile, and the second's weight."""
    ranks = (counts.sum() - 1) * np.array(shares)
    return np.searchsorted(np.cumsum(counts), [np.floor(ranks), np.ceil(ranks)], "right"), ranks % 1


def fine_edges(edges: Array, groups: Sequence[Array], shares: Sequence[float]) -> Array:
    """For the quantiles of each group, whose counts are in the bins of these `edges`."""
    wanted = {int(i) for own in groups if own.any() for i in _bins_of(own, shares)[0].flat}
    inner = [i for i in wanted if 0 < i < len(edges)]
    steps = min(max(_MOST_COUNTS // max(len(groups) * len(inner), 1), 2), _STEPS)
    cuts = (np.linspace(edges[i - 1], edges[i], steps + 1) for i in inner)
    return np.unique(np.concatenate([edges[[0, -1]], *cuts]))


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits above `low` and up to `high`. Values are often such."""
    if low < 0 <= high:
        return 0.0
    candidates = (float(f"{(low + high) / 2:.{digits}e}") for digits in range(16))
    return next((own for own in candidates if low < own <= high), high)


def values_in(edges: Array, bins: Indices) -> Array:
    """What the values in each of these bins are taken to be."""
    ends = np.concatenate([edges[:1], edges, edges[-1:]]).tolist()
    return np.array([_roundest(*ends[i : i + 2]) for i in bins])


def quantiles(edges: Array, counts: Array, shares: Sequence[float]) -> list[float]:
    """Between two rows they are interpolated, as by default in NumPy and R."""
    bins, weights = _bins_of(counts, shares)
    below, above = (values_in(edges, own) for own in bins)
    return [float(f"{value:.14g}") for value in below + weights * (above - below)]
