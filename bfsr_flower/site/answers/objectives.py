"""Figures that compare a formula's values with a site's outcomes. Each is a single number."""

from collections.abc import Callable

import numpy as np
import scipy

from ...formulas.evaluation import Array

_BINS = 10


def weighted_error(values: Array, y: Array) -> float:
    """The root mean squared error, with each occupied tenth of the outcome's range as one vote."""
    bins = np.minimum(((y - y.min()) / (np.ptp(y) or 1) * _BINS).astype(int), _BINS - 1)
    return float(np.sqrt(np.average((values - y) ** 2, weights=1 / np.bincount(bins)[bins])))


def kendall(values: Array, y: Array) -> float:
    """Kendall's tau-b, and 0 where either side is constant."""
    if not (np.ptp(values) and np.ptp(y)):
        return 0.0
    return float(scipy.stats.kendalltau(values, y).statistic)


def wasserstein(values: Array, y: Array) -> float:
    """For two samples of one size, the earth mover's distance pairs them off in order."""
    return float(np.abs(np.sort(values) - np.sort(y)).mean())


FIGURES: dict[str, Callable[[Array, Array], float]] = {
    figure.__name__: figure for figure in (weighted_error, kendall, wasserstein)
}
