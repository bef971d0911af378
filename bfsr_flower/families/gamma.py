"""A positive outcome whose SD is a fixed share of its mean: 1/sqrt(shape)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from ..formulas.evaluation import Array
from .family import Normal
from .numeric import PositiveFamily

_LARGE = 1e4  # a shape beyond which Stirling's series keeps more digits than the exact forms
_RESOLUTION = 1e-6  # of the mean. Counting that much as noise keeps the shape finite on exact data.


def _half_deviance(y: Array, mean: Array) -> Array:
    return (y - mean) / mean - np.log(y / mean) + _RESOLUTION**2 / 2


@dataclass(frozen=True)
class Gamma(PositiveFamily):
    name: ClassVar[str] = "gamma"
    powers_of_width: ClassVar[tuple[float, ...]] = (-1.0,)

    @property
    def ancillary(self) -> Mapping[str, Normal]:
        return {"shape": (2 * math.log(self.mean / self.sd), 20.0)}

    def log_density(self, y: Array, mean: Array, parameters: Array) -> Array:
        shape = np.exp(parameters)
        series = (parameters - math.log(math.tau)) / 2 - 1 / (12 * shape)
        height = np.where(
            shape > _LARGE, series, shape * (parameters - 1) - scipy.special.gammaln(shape)
        )
        return height - shape * _half_deviance(y, mean) - np.log(y)

    def mean_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, Array]:
        information = np.exp(ancillary) / mean**2
        return information * (y - mean), information

    def ancillary_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, ...]:
        shape = np.exp(ancillary[0])
        usual, information = 0.5 + 1 / (12 * shape), 0.5 + 1 / (6 * shape)
        if shape <= _LARGE:
            usual = shape * (ancillary[0] - scipy.special.digamma(shape))
            information = shape * (shape * scipy.special.polygamma(1, shape) - 1)
        score = (usual - shape * _half_deviance(y, mean))[None]
        return score, np.zeros_like(score), np.full((1, 1, len(y)), information)

    def cdf(self, y: Array, mean: Array, parameters: Array) -> Array:
        shape = np.exp(parameters)
        return scipy.special.gammainc(shape, shape * np.maximum(y, 0) / mean)

    def quantile(self, level: float, mean: Array, parameters: Array) -> Array:
        shape = np.exp(parameters)
        return mean * scipy.special.gammaincinv(shape, level) / shape
