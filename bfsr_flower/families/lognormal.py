"""A positive outcome whose logarithm has normal noise. The formula gives its mean."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from ..formulas.evaluation import Array
from .family import Normal
from .links import LOG
from .numeric import PositiveFamily


def _standardised(y: Array, mean: Array, parameters: Array) -> tuple[Array, Array]:
    sdlog = np.exp(parameters)
    return np.log(np.maximum(y, 0) / mean) / sdlog + sdlog / 2, sdlog


@dataclass(frozen=True)
class LogNormal(PositiveFamily):
    name: ClassVar[str] = "lognormal"
    steadier: ClassVar[str] = "gamma"
    powers_of_width: ClassVar[tuple[float, ...]] = (2.0,)

    @property
    def ancillary(self) -> Mapping[str, Normal]:
        return {"sdlog": (math.log(LOG.spread(self.mean, self.sd)), 10.0)}

    def log_density(self, y: Array, mean: Array, parameters: Array) -> Array:
        z, sdlog = _standardised(y, mean, parameters)
        return -z * z / 2 - np.log(y) - np.log(sdlog * math.sqrt(math.tau))

    def mean_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, Array]:
        z, sdlog = _standardised(y, mean, ancillary)
        return z / (sdlog * mean), (sdlog * mean) ** -2

    def ancillary_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, ...]:
        z, sdlog = _standardised(y, mean, ancillary)
        information = np.broadcast_to(2 + sdlog**2, (1, 1, len(y)))
        return (z * (z - sdlog) - 1)[None], -1 / mean[None], information

    def cdf(self, y: Array, mean: Array, parameters: Array) -> Array:
        return scipy.special.ndtr(_standardised(y, mean, parameters)[0])

    def quantile(self, level: float, mean: Array, parameters: Array) -> Array:
        sdlog = np.exp(parameters)
        return mean * np.exp(sdlog * (scipy.special.ndtri(level) - sdlog / 2))
