"""Counts whose variance is their mean. With an exposure, the formula gives the rate."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import scipy
from numpy.typing import NDArray

from ..formulas.evaluation import Array
from .links import IDENTITY, LOG, Link
from .numeric import NumericFamily
from .observations import Observations


@dataclass(frozen=True)
class Poisson(NumericFamily):
    name: ClassVar[str] = "poisson"
    links: ClassVar[tuple[Link, ...]] = (LOG, IDENTITY)
    roles: ClassVar[tuple[str, ...]] = (*NumericFamily.roles, "exposure")
    least_deviance: ClassVar[float] = 0.0
    is_positive: ClassVar[bool] = True
    is_count: ClassVar[bool] = True

    def invalid(self, outcomes: Array) -> NDArray[np.bool_]:
        return (outcomes[0] < 0) | (outcomes[0] % 1 > 0)

    def log_density(self, y: Array, mean: Array, parameters: Array) -> Array:
        return y * np.log(mean) - mean - scipy.special.gammaln(y + 1)

    def mean_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, Array]:
        return y / mean - 1, 1 / mean

    def cdf(self, y: Array, mean: Array, parameters: Array) -> Array:
        return scipy.special.pdtr(y, mean)

    def quantile(self, level: float, mean: Array, parameters: Array) -> Array:
        return np.ceil(scipy.special.pdtrik(level, mean))

    def residuals(self, y: Array, mean: Array) -> Array:
        return np.log1p(y) - np.log1p(mean)

    def least_deviances(self, rows: Observations) -> Array:
        return rows.weighted(-2 * self.log_density(rows.y, np.maximum(rows.y, 1e-300), np.empty(0)))

    def smoothed(self, rows: Observations) -> Observations:
        """With half an event more in all, if there is none."""
        return rows if rows.y.any() else replace(rows, outcomes=rows.outcomes + 0.5 / len(rows))
