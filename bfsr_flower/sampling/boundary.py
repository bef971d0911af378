"""Laplace's method for a family whose last parameter may run off, as Student's degrees of freedom.

The rows then bound that parameter on one side only, which no normal distribution describes. But the
log likelihood is nearly quadratic in the `distance` from that boundary. So the linearisation is
taken in the distance, and the parameter is integrated on a grid.
"""

import math

import numpy as np

from ..families.family import Family
from ..formulas.evaluation import Array
from ..statistics.curvature import Curvature
from .laplace import Laplace, zoomed
from .limits import Region
from .priors import Prior, log_normal

_REACH = 10  # SDs of the prior, on either side of the estimate
_STEP = 1e-4  # for the distance's derivative


class BoundaryLaplace(Laplace):
    """For a family without a scale."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        prior: Prior,
        estimate: Array,
        curvature: Curvature,
        family: Family,
        region: Region | None = None,
    ) -> None:
        super().__init__(prior, estimate, curvature, family, region)
        means, deviations = self._given(np.empty((1, 0)))
        root = deviations.T * self._rotation @ prior.root.T
        self._estimate, self._prior_sd = estimate[-1], float(np.linalg.norm(prior.root[-1]))
        self._mean = prior.points(means @ self._rotation)[0, -1]
        self._sd = float(np.linalg.norm(root[:, -1]))
        self._regression = root[:, -1] @ root / self._sd**2

        def log_density(values: Array) -> Array:
            normal = log_normal((self._linear(values) - self._mean) / self._sd) - math.log(self._sd)
            return normal + self._prior_ratio(values)

        reach = _REACH * self._prior_sd
        self._values = zoomed(log_density, self._estimate - reach, self._estimate + reach)
        heights = log_density(self._values)
        mass = np.exp(heights - heights.max())
        self._below = (np.cumsum(mass) - mass / 2) / mass.sum()
        self.log_evidence += heights.max() + math.log(mass.sum() * np.diff(self._values)[0])

    def _linear(self, values: Array) -> Array:
        """The values that the plain linearisation would take to be as far from the boundary."""
        distance = self._family.distance_from_boundary
        below, at, above = distance(self._estimate + np.array([-_STEP, 0, _STEP]))
        return np.asarray(self._estimate + (distance(values) - at) * 2 * _STEP / (above - below))

    def _prior_ratio(self, values: Array) -> Array:
        z = (np.array([values, self._linear(values)]) - self._prior.mean[-1]) / self._prior_sd
        return np.asarray(log_normal(z[0]) - log_normal(z[1]))

    def placed(self, levels: Array, normal: Array) -> Array:
        """The last parameter is at these levels."""
        points = super().placed(levels, normal)
        values = np.interp(levels, self._below, self._values)
        points += np.outer(self._linear(values) - points[:, -1], self._regression)
        points[:, -1] = values
        return points

    @np.errstate(all="ignore")
    def log_density(self, points: Array) -> Array:
        linear = np.column_stack([points[:, :-1], self._linear(points[:, -1])])
        density = super().log_density(linear) + self._prior_ratio(points[:, -1])
        return np.where(np.isnan(density), -np.inf, density)
