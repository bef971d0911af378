"""A heavy-tailed proposal, for Metropolis moves and importance sampling."""

import math

import numpy as np

from ..formulas.evaluation import Array
from .laplace import balanced_normal
from .priors import Prior, fit_normal

_DEGREES = 10.0


class SamplingError(ArithmeticError):
    """The likelihood is zero nearly everywhere that sampling starts."""


class StudentT:
    """Centred and scaled as the given normal."""

    def __init__(self, normal: Prior) -> None:
        self.normal = normal

    @classmethod
    def fit(cls, points: Array, weights: Array | None = None) -> "StudentT":
        return cls(fit_normal(points, weights))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Balanced, so that averages over them carry little noise."""
        stretch = np.sqrt(_DEGREES / rng.chisquare(_DEGREES, size=(count, 1)))
        return self.normal.points(balanced_normal(count, len(self.normal.mean), rng) * stretch)

    def log_density(self, points: Array) -> Array:
        size, z = len(self.normal.mean), self.normal.standardise(points)
        half = (_DEGREES + size) / 2
        constant = math.lgamma(half) - math.lgamma(_DEGREES / 2)
        constant = constant - size / 2 * math.log(_DEGREES * math.pi) - self.normal.log_volume
        return constant - half * np.log1p((z * z).sum(axis=1) / _DEGREES)
