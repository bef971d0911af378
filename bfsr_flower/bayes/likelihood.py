"""Likelihoods: how an outcome scatters around a formula's value.

Each has a misfit that adds up over rows and sites, called `rss` throughout. It is the residual sum
of squares for the Gaussian, and the deviance for any other. Near given values, a misfit is that of
a weighted least squares problem, which is all that the search needs to know. So counts or survival
times would need only one more subclass.

A posterior's points always end in log sigma. A likelihood without a noise level ignores it.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..formulas.evaluation import Array

# Residuals below this share of the outcome's spread are rounding error. Counting that much as
# noise keeps sigma positive on exact data, and keeps formulas from competing for the last bits.
_RESOLUTION = 1e-6


@dataclass(frozen=True)
class Likelihood(ABC):
    spread: float  # how much a formula's values typically vary
    power: float = 1.0  # of a fractional likelihood: how many rows each row counts as

    least_squares: ClassVar[bool] = False  # the misfit is a sum of squares, with a noise level

    @abstractmethod
    def link(self, mean: float) -> float:
        """The formula's value that gives this expected outcome."""

    @abstractmethod
    def mean(self, values: Array) -> Array:
        """The expected outcomes. The link is canonical, so the misfit's slope is 2 (mean - y)."""

    @abstractmethod
    def weights(self, values: Array) -> Array:
        """Half the misfit's second derivative, for each row."""

    @abstractmethod
    def misfits(self, values: Array, y: Array) -> Array: ...

    @abstractmethod
    def null_misfit(self, mean: float) -> float:
        """A row's average misfit under the best constant."""

    def floored(self, rss: Any, rows: float) -> Any:
        return rss

    def variance(self, log_sigma: Any) -> Any:
        return np.ones_like(log_sigma)

    def sigma(self, rss: float, rows: float) -> float:
        """The maximum likelihood estimate."""
        return 1.0

    def log_likelihood(self, rss: Any, rows: float, log_sigma: Any) -> Any:
        return -self.power * rss / 2

    def deviance(self, rss: Any, rows: float) -> Any:
        """Minus twice the log likelihood, at the best sigma."""
        return rss

    def deviance_change(self, rss: Any, change: Any, rows: float) -> Any:
        return np.maximum(change, -rss)

    def bic(self, rss: Any, rows: float, constants: Any) -> Any:
        return constants * math.log(rows) + self.deviance(rss, rows)


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """y ~ N(value, sigma^2), and `spread` is the outcome's pooled standard deviation."""

    least_squares: ClassVar[bool] = True

    def link(self, mean: float) -> float:
        return mean

    def mean(self, values: Array) -> Array:
        return values

    def weights(self, values: Array) -> Array:
        return np.ones_like(values)

    def misfits(self, values: Array, y: Array) -> Array:
        return (values - y) ** 2

    def null_misfit(self, mean: float) -> float:
        return self.spread**2

    def floored(self, rss: Any, rows: float) -> Any:
        return rss + rows * (_RESOLUTION * self.spread) ** 2

    def variance(self, log_sigma: Any) -> Any:
        return np.exp(2 * log_sigma)

    def sigma(self, rss: float, rows: float) -> float:
        return math.sqrt(self.floored(rss, rows) / rows)

    def log_likelihood(self, rss: Any, rows: float, log_sigma: Any) -> Any:
        misfit = self.floored(rss, rows) * np.exp(-2 * log_sigma)
        return self.power * (-rows * (log_sigma + math.log(math.tau) / 2) - misfit / 2)

    def deviance(self, rss: Any, rows: float) -> Any:
        return rows * (np.log(math.tau * self.floored(rss, rows) / rows) + 1)

    def deviance_change(self, rss: Any, change: Any, rows: float) -> Any:
        return rows * np.log1p(np.maximum(change, -rss) / self.floored(rss, rows))


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """y is 1 or 0, and the formula gives the log odds of 1."""

    spread: float = math.pi / math.sqrt(3)  # of the logistic distribution

    def link(self, mean: float) -> float:
        return math.log(mean / (1 - mean))

    def mean(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-values))

    def weights(self, values: Array) -> Array:
        odds = np.exp(-np.abs(values))
        return odds / (1 + odds) ** 2

    def misfits(self, values: Array, y: Array) -> Array:
        return 2 * (np.log1p(np.exp(-np.abs(values))) + np.maximum(values, 0) - y * values)

    def null_misfit(self, mean: float) -> float:
        return -2 * (mean * math.log(mean) + (1 - mean) * math.log1p(-mean))
