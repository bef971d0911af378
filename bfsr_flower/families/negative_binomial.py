"""Counts that vary more than Poisson's: their variance is mean + alpha*mean^2."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from ..formulas.evaluation import Array
from .family import Normal
from .poisson import Poisson


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    name: ClassVar[str] = "negative_binomial"
    powers_of_width: ClassVar[tuple[float, ...]] = (0.0,)
    has_boundary: ClassVar[bool] = True

    @property
    def ancillary(self) -> Mapping[str, Normal]:
        """Where counts are Poisson's the rows only bound alpha from above, and the prior stands."""
        extra = max(self.sd**2 - self.mean, 0.1 * self.mean) / self.mean**2
        return {"alpha": (math.log(extra), 4.0)}

    def distance_from_boundary(self, last: Array) -> Array:
        """The logarithm of a typical count's variance over Poisson's."""
        return np.logaddexp(0, last + math.log(self.mean))

    def log_density(self, y: Array, mean: Array, parameters: Array) -> Array:
        size = np.exp(-parameters)
        ways = -scipy.special.betaln(size, y + 1) - np.log(size + y)
        return ways - size * np.log1p(mean / size) - y * np.log1p(size / mean)

    def mean_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, Array]:
        variance = mean * (1 + np.exp(ancillary) * mean)
        return (y - mean) / variance, 1 / variance

    def ancillary_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, ...]:
        """The information has no closed form, so the squared score stands for it."""
        size = np.exp(-ancillary)
        by_size = (
            scipy.special.digamma(y + size) - scipy.special.digamma(size) - np.log1p(mean / size)
        )
        score = (-size * (by_size + (mean - y) / (size + mean)))[None]
        return score, np.zeros_like(score), score[None] ** 2

    def cdf(self, y: Array, mean: Array, parameters: Array) -> Array:
        size = np.exp(-parameters)
        return scipy.special.betainc(size, y + 1, size / (size + mean))

    def quantile(self, level: float, mean: Array, parameters: Array) -> Array:
        size = np.exp(-parameters)
        return np.ceil(scipy.special.nbdtrik(level, size, size / (size + mean)))
