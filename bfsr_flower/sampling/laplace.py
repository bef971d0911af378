"""The posterior and evidence of a formula linearised at its estimate. Needs no sampling.

Given the scale the posterior is normal, and the scale is integrated on a grid. So under least
squares, for a formula that is linear in its constants, the result is exact.
"""

import math
from collections.abc import Callable

import numpy as np

from ..families.family import Family
from ..formulas.evaluation import Array
from ..statistics.curvature import Curvature
from .limits import Region, Truncation
from .priors import Prior, log_normal

_GRID = 400
_WIDEST = 60.0  # how far the log scale may lie from its prior's mean


class Laplace:
    """It takes the prior's scale as independent of the rest.

    It works on the prior's z, rotated so that the rows inform each coordinate on its own. With a
    `region` of the located coordinates, the posterior is truncated to it, and the evidence is that
    region's part.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        prior: Prior,
        estimate: Array,
        curvature: Curvature,
        family: Family,
        region: Region | None = None,
    ) -> None:
        self._prior, self._located = prior, prior.leading(len(estimate))
        self._family, self._rows = family, curvature.rows
        slopes = curvature.slopes @ self._located.root
        left, self._sizes, self._rotation = np.linalg.svd(slopes, full_matrices=False)
        pull = left.T @ curvature.residuals
        self._least = curvature.excess + float(np.square(curvature.residuals - left @ pull).sum())
        origin = self._rotation @ self._located.standardise(estimate[None])[0]
        self._pull = pull + self._sizes * origin  # at the prior's mean
        self._region, self._truncation = region, None
        if region:
            rotated = region.before(self._located.mean, self._located.root @ self._rotation.T)
            variance = family.dispersion(curvature.deviance, curvature.rows)
            means, deviations = self._given(np.log([[variance]]) / 2)
            self._truncation = Truncation(rotated, means[0], deviations[0])
        self._grid, cell = np.empty((1, 0)), 1.0
        if family.has_scale:
            self._grid = self._zoomed_grid()
            cell = self._grid[1, 0] - self._grid[0, 0]
        heights = self._log_joint_within(self._grid)
        self._mass = np.exp(heights - heights.max())
        self.log_evidence = float(heights.max() + math.log(self._mass.sum() * cell))

    def _zoomed_grid(self) -> Array:
        reach = min(30 * float(np.linalg.norm(self._prior.root[-1])), _WIDEST)
        ends = self._prior.mean[-1] - reach, self._prior.mean[-1] + reach
        return zoomed(lambda grid: self._log_joint_within(grid[:, None]), *ends)[:, None]

    def _log_joint(self, log_scale: Array) -> Array:
        """Of the rows and each log scale (count, 0 or 1), with the rest integrated out."""
        gains = self._sizes**2 / _variance(log_scale)
        deviance = self._least + (self._pull**2 / (1 + gains)).sum(axis=1)
        height = self._family.log_likelihood(deviance, self._rows, log_scale)
        if self._family.has_scale:
            sd = float(np.linalg.norm(self._prior.root[-1]))
            last = (log_scale[:, 0] - self._prior.mean[-1]) / sd
            height += self._prior.log_last_density(last) - math.log(sd)
        return height - np.log1p(gains).sum(axis=1) / 2

    def _log_joint_within(self, log_scale: Array) -> Array:
        heights, truncation = self._log_joint(log_scale), self._truncation
        return heights + truncation.log_mass(*self._given(log_scale)) if truncation else heights

    def _given(self, log_scale: Array) -> tuple[Array, Array]:
        """The means and SDs of the rotated z."""
        variance = _variance(log_scale)
        total = self._sizes**2 + variance
        return self._sizes * self._pull / total, np.sqrt(variance / total)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Evenly spread over the scale, and balanced, so that summaries carry little noise."""
        levels = (rng.permutation(count) + 0.5) / count
        return self.placed(levels, balanced_normal(count, len(self._sizes), rng))

    def placed(self, levels: Array, normal: Array) -> Array:
        """Draws from levels of the scale and normal numbers. Like posteriors give like draws."""
        rotated, log_scale = normal @ self._rotation.T, np.empty((len(levels), 0))
        if self._family.has_scale:
            below = (np.cumsum(self._mass) - self._mass / 2) / self._mass.sum()
            log_scale = np.interp(levels, below, self._grid[:, 0])[:, None]
        means, deviations = self._given(log_scale)
        if self._truncation:
            rotated = self._truncation.moved_inside(means, deviations, rotated)
        z = (means + deviations * rotated) @ self._rotation
        return np.hstack([self._located.points(z), log_scale])

    @np.errstate(all="ignore")
    def log_density(self, points: Array) -> Array:
        located, log_scale = np.split(points, [len(self._sizes)], axis=1)
        means, deviations = self._given(log_scale)
        z = (self._located.standardise(located) @ self._rotation.T - means) / deviations
        given = (log_normal(z) - np.log(deviations)).sum(axis=1) - self._located.log_volume
        density = given + self._log_joint(log_scale) - self.log_evidence
        if self._region:
            density[~self._region.holds(points)] = -np.inf
        return np.where(np.isnan(density), -np.inf, density)


def zoomed(log_density: Callable[[Array], Array], low: float, high: float) -> Array:
    """An even grid over the part of a range that holds a density's mass."""
    grid = np.linspace(low, high, _GRID)
    for _ in range(3):
        heights = log_density(grid)
        inside = np.flatnonzero(heights > heights.max() - 25)
        ends = max(inside[0] - 1, 0), min(inside[-1] + 1, _GRID - 1)
        grid = np.linspace(grid[ends[0]], grid[ends[1]], _GRID)
    return grid


def _variance(log_scale: Array) -> Array:
    """As a column, which without a scale holds ones."""
    return np.exp(2 * log_scale.sum(axis=1, keepdims=True))


def balanced_normal(count: int, size: int, rng: np.random.Generator) -> Array:
    """Normal draws whose mean and covariance are exact."""
    z = rng.standard_normal((count, size))
    if count <= 2 * size:
        return z
    z -= z.mean(axis=0)
    return np.linalg.solve(np.linalg.cholesky(z.T @ z / count), z.T).T
