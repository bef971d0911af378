"""Normal noise of one size: y ~ N(formula, sigma^2)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from ..formulas.evaluation import Array
from ..statistics.mixtures import defined_share, normal_mixtures
from .family import PREDICTIVE
from .links import IDENTITY, Link
from .numeric import SIGMA, NumericFamily
from .observations import Observations

# Residuals below this share of the outcome's SD are rounding error. Counting that much as noise
# keeps sigma positive on exact data, and keeps formulas from competing for the last bits.
_RESOLUTION = 1e-6


@dataclass(frozen=True)
class Gaussian(NumericFamily):
    name: ClassVar[str] = "gaussian"
    links: ClassVar[tuple[Link, ...]] = (IDENTITY,)
    error_figure: ClassVar[str] = "rmse"
    has_scale: ClassVar[bool] = True
    is_least_squares: ClassVar[bool] = True
    least_deviance: ClassVar[float] = 0.0

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return (SIGMA,)

    def log_density(self, y: Array, mean: Array, parameters: Array) -> Array:
        return -(((y - mean) / np.exp(parameters)) ** 2 + math.log(math.tau)) / 2 - parameters

    def mean_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, Array]:
        return y - mean, np.ones_like(mean)

    def cdf(self, y: Array, mean: Array, parameters: Array) -> Array:
        return scipy.special.ndtr((y - mean) / np.exp(parameters))

    def quantile(self, level: float, mean: Array, parameters: Array) -> Array:
        return mean + scipy.special.ndtri(level) * np.exp(parameters)

    def deviances(self, predictor: Array, ancillary: Array, rows: Observations) -> Array:
        return rows.weighted((predictor - rows.y) ** 2)

    def _floored(self, deviance: Any, rows: float) -> Any:
        return deviance + rows * (_RESOLUTION * self.sd) ** 2

    def log_likelihood(self, deviance: Any, rows: float, log_scale: Array) -> Any:
        log_sigma = log_scale[..., 0]
        squares = self._floored(deviance, rows) * np.exp(-2 * log_sigma)
        return -rows * (log_sigma + math.log(math.tau) / 2) - squares / 2

    def dispersion(self, deviance: float, rows: float) -> float:
        return self._floored(deviance, rows) / rows

    def profile(self, deviance: Any, rows: float) -> Any:
        return rows * (np.log(math.tau * self._floored(deviance, rows) / rows) + 1)

    def error(self, deviance: Any) -> Any:
        return np.sqrt(deviance)

    def predictive(
        self, predictors: Array, parameters: Array, offset: Array | None
    ) -> dict[str, Array]:
        """Normal components give a bracket and a close start, which saves most of the steps."""
        means, sigmas = self._means(predictors, offset), np.exp(parameters[:, 0])
        found = normal_mixtures(means, sigmas, self.levels)
        return dict(zip(PREDICTIVE, [*found, defined_share(means)], strict=True))

    def width(self, mean: Array, parameters: Array) -> Array:
        return np.exp(parameters)

    def at_new_site(self, parameters: Array, between: Array, normal: Array) -> tuple[Array, Array]:
        """A normal effect only widens normal noise."""
        return np.log(np.hypot(np.exp(parameters), between[:, None])), np.zeros(len(between))
