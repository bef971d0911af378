"""The posterior with site effects, which are integrated out, and drawn afterwards.

Given their spread it is `Laplace`'s, and the spread is integrated on a grid. So under least
squares, for a formula that is linear in its constants, it is exact.
"""

import math
from functools import cache

import numpy as np

from ...fitting.problem import Problem
from ...fitting.spread import SpreadPrior, quantiles
from ...formulas.evaluation import Array
from ...sampling.laplace import Laplace, balanced_normal
from ...sampling.priors import Prior
from ...statistics.site_curvatures import SiteCurvatures
from .inference import Inference


class SpreadMixture:
    """Its points are the spread's logarithm, and then an inference's own."""

    def __init__(self, problem: Problem, inference: Inference) -> None:
        assert inference.sites is not None
        sites, chain = inference.sites, inference.coordinates.jacobian()
        self.spread_prior, self._size = SpreadPrior(problem.family, sites), len(chain)

        @cache
        def given(spread: float) -> Laplace:
            return inference.laplace(curvature=sites.marginal(spread).through(chain))

        def log_likelihood(spread: float) -> float:
            return given(spread).log_evidence - sites.volume(spread) / 2

        self._logs, self._heights = self.spread_prior.grid(log_likelihood)
        self._cell = float(self._logs[1] - self._logs[0])
        self._parts = [given(math.exp(own)) for own in self._logs]
        self.log_evidence = float(np.logaddexp.reduce(self._heights)) + math.log(self._cell)

    def _cells(self, logs: Array) -> Array:
        return np.rint((logs - self._logs[0]) / self._cell)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        of_spread, of_scale = ((rng.permutation(count) + 0.5) / count for _ in range(2))
        logs = quantiles(self._logs, self._heights, of_spread)
        normal, cells = balanced_normal(count, self._size, rng), self._cells(logs)
        drawn = [
            part.placed(of_scale[cells == i], normal[cells == i])
            for i, part in enumerate(self._parts)
        ]
        places = np.argsort(np.argsort(cells, kind="stable"))
        return np.column_stack([logs, np.vstack(drawn)[places]])

    def log_density(self, points: Array) -> Array:
        cells, result = self._cells(points[:, 0]), np.full(len(points), -np.inf)
        for i, (part, height) in enumerate(zip(self._parts, self._heights, strict=True)):
            if (own := cells == i).any():
                result[own] = height - self.log_evidence + part.log_density(points[own, 1:])
        return result


def with_spread(prior: Prior) -> Prior:
    """With a standard normal first coordinate, which stands in for a `SpreadPrior`."""
    root = np.pad(prior.root, (1, 0))
    root[0, 0] = 1.0
    return Prior(np.append(0.0, prior.mean), root, prior.inverse_gamma)


def drawn_effects(
    sites: SiteCurvatures, steps: Array, spreads: Array, scales: Array, rng: np.random.Generator
) -> Array:
    """Each site's effect (draws, sites), given each draw's step from the sites' point."""
    means, sds = sites.effects(sites.levels(steps), spreads[:, None])
    normal = rng.standard_normal(means.shape)
    if len(normal) > 2:
        normal = (normal - normal.mean(axis=0)) / normal.std(axis=0)
    return means + scales[:, None] * sds * normal
