"""The posterior and evidence of a formula linearised at its estimate. Needs no sampling.

Given sigma the posterior is normal, and sigma is integrated on a grid, so for a formula that is
linear in its constants the result is exact.
"""

import numpy as np

from ..formulas.evaluation import Array
from .curvature import Curvature
from .likelihood import Likelihood
from .priors import Prior

_GRID = 400


def laplace_posterior(
    prior: Prior,
    estimate: Array,
    curvature: Curvature,
    likelihood: Likelihood,
    draws: int,
    rng: np.random.Generator,
) -> tuple[Array, float]:
    """Points and the log evidence. Under the prior, sigma is independent of the rest."""
    _, lengths, rotation = np.linalg.svd(curvature.root()[:, :-1] @ prior.root[:-1, :-1])
    values, pull = lengths**2, rotation @ prior.root[:-1, :-1].T @ curvature.gradient
    centre = rotation @ prior.standardise(np.append(estimate, prior.mean[-1])[None])[0, :-1]

    def log_joint(last: Array) -> Array:
        log_sigma = prior.mean[-1] + prior.root[-1, -1] * last
        variance = likelihood.variance(log_sigma)[:, None]
        gains = pull**2 - variance * centre * (2 * pull + values * centre)
        rss = np.maximum(curvature.rss - (gains / (values + variance)).sum(axis=1), 0)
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
    variance = likelihood.variance(prior.mean[-1] + prior.root[-1, -1] * last)[:, None]
    noise = balanced_normal(draws, len(values), rng)
    precision = values + variance
    z = (pull + values * centre + noise * np.sqrt(variance * precision)) / precision
    return prior.points(np.column_stack([z @ rotation, last])), float(log_evidence)


def balanced_normal(count: int, size: int, rng: np.random.Generator) -> Array:
    """Normal draws whose mean and covariance are exact, so that summaries carry no noise."""
    z = rng.standard_normal((count, size))
    if count <= 2 * size:
        return z
    z -= z.mean(axis=0)
    return np.linalg.solve(np.linalg.cholesky(z.T @ z / count), z.T).T
