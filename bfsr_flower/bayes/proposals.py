"""A heavy-tailed proposal fitted to points, for Metropolis moves and importance sampling."""

import math

import numpy as np

from ..formulas.evaluation import Array
from .priors import fit_normal

_DEGREES = 10.0


class StudentT:
    def __init__(self, points: Array, weights: Array | None = None) -> None:
        self.normal = fit_normal(points, weights)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        stretch = np.sqrt(_DEGREES / rng.chisquare(_DEGREES, size=(count, 1)))
        return self.normal.points(self.normal.draw(count, rng) * stretch)

    def log_density(self, points: Array) -> Array:
        size, z = len(self.normal.mean), self.normal.standardise(points)
        half = (_DEGREES + size) / 2
        constant = (
            math.lgamma(half)
            - math.lgamma(_DEGREES / 2)
            - size / 2 * math.log(_DEGREES * math.pi)
            - self.normal.log_volume
        )
        return constant - half * np.log1p((z * z).sum(axis=1) / _DEGREES)
