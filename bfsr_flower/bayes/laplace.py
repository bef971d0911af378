"""The posterior and evidence of a formula linearised at its estimate. Needs no sampling.

Given sigma the posterior is normal, and sigma is integrated on a grid, so for a formula that is
linear in its constants the result is exact.
"""

from dataclasses import dataclass

import numpy as np

from ..formulas.evaluation import Array
from .likelihood import Gaussian
from .moments import Layout, Moments
from .priors import Prior

_GRID = 400


@dataclass(frozen=True)
class Curvature:
    """RSS(estimate + d) is about rss - 2 gradient'd + d' information d."""

    rows: int
    rss: float
    gradient: Array
    information: Array

    @classmethod
    def of(cls, term: int, moments: Moments, layout: Layout, chain: Array) -> "Curvature":
        """From the moments of a whole formula, with `chain` the derivative of its constants."""
        columns = np.array([*layout.derivatives[term], term, layout.outcome])
        mix = np.zeros((len(columns), len(chain) + 1))
        mix[:-2, :-1], mix[-2:, -1] = chain, (-1, 1)
        means = moments.means[columns] @ mix
        centred = mix.T @ moments.products(layout, columns[:, None], columns[None, :]) @ mix
        gram = centred + moments.rows * np.outer(means, means)
        return cls(moments.rows, max(float(gram[-1, -1]), 0.0), gram[-1, :-1], gram[:-1, :-1])


def laplace_posterior(
    prior: Prior, curvature: Curvature, likelihood: Gaussian, draws: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """Points and the log evidence. The prior is centred on the estimate, with sigma independent."""
    root = prior.root[:-1, :-1]
    values, vectors = np.linalg.eigh(root.T @ curvature.information @ root)
    values, pull = np.maximum(values, 0), vectors.T @ root.T @ curvature.gradient

    def log_joint(last: Array) -> Array:
        log_sigma = prior.mean[-1] + prior.root[-1, -1] * last
        variance = np.exp(2 * log_sigma)[:, None]
        rss = np.maximum(curvature.rss - (pull**2 / (values + variance)).sum(axis=1), 0)
        volume = np.log1p(values / variance).sum(axis=1) / 2
        fit = likelihood.log_likelihood(rss, curvature.rows, log_sigma)
        return fit - volume + prior.log_noise_density(last)

    grid = np.linspace(-30, 30, _GRID)
    for _ in range(3):  # zoom in on the mass
        heights = log_joint(grid)
        inside = np.flatnonzero(heights > heights.max() - 25)
        grid = np.linspace(grid[max(inside[0] - 1, 0)], grid[min(inside[-1] + 1, _GRID - 1)], _GRID)
    heights = log_joint(grid)
    mass = np.exp(heights - heights.max())
    log_evidence = heights.max() + np.log(mass.sum() * (grid[1] - grid[0]))

    quantiles = (rng.permutation(draws) + 0.5) / draws
    last = np.interp(quantiles, (np.cumsum(mass) - mass / 2) / mass.sum(), grid)
    variance = np.exp(2 * (prior.mean[-1] + prior.root[-1, -1] * last))[:, None]
    noise = _balanced_normal(draws, len(values), rng)
    z = (pull + noise * np.sqrt(variance * (values + variance))) / (values + variance)
    return prior.points(np.column_stack([z @ vectors.T, last])), float(log_evidence)


def _balanced_normal(count: int, size: int, rng: np.random.Generator) -> Array:
    """Normal draws whose mean and covariance are exact, so that summaries carry no noise."""
    z = rng.standard_normal((count, size))
    if count <= 2 * size:
        return z
    z -= z.mean(axis=0)
    return np.linalg.solve(np.linalg.cholesky(z.T @ z / count), z.T).T
