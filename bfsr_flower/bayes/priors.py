"""Priors and hand-offs over points (coordinates of the constants, log sigma).

A prior is `mean + root @ z`. Samplers work on z, whose entries are independent and of unit scale
whatever the units of the data.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..formulas.evaluation import Array
from .curvature import spectrum

_UNIDENTIFIED = 1e-11  # an eigenvalue of the information's correlation matrix


@dataclass(frozen=True)
class Prior:
    mean: Array
    root: Array  # lower triangular
    inverse_gamma: bool = False  # exp(z[-1]) is InverseGamma(2, 1); otherwise z[-1] is normal too

    @property
    def log_volume(self) -> float:
        """A point's log density is that of its z, less this."""
        return float(np.log(np.abs(self.root.diagonal())).sum())

    def points(self, z: Array) -> Array:
        return self.mean + z @ self.root.T

    def standardise(self, points: Array) -> Array:
        scale = np.abs(self.root).max(axis=1)
        return np.linalg.solve(self.root / scale[:, None], ((points - self.mean) / scale).T).T

    def log_density(self, z: Array) -> Array:
        return _log_normal(z[:, :-1]).sum(axis=1) + self.log_noise_density(z[:, -1])

    def slopes(self, z: Array) -> tuple[Array, Array]:
        """The first derivatives of the log density at one z, and minus the second."""
        gradient, curvature = -z, np.ones(len(z))
        if self.inverse_gamma:
            curvature[-1] = np.exp(-z[-1])
            gradient[-1] = curvature[-1] - 2
        return gradient, curvature

    def log_noise_density(self, last: Array) -> Array:
        with np.errstate(over="ignore"):
            return -2 * last - np.exp(-last) if self.inverse_gamma else _log_normal(last)


def _log_normal(z: Array) -> Array:
    return -(z * z + math.log(math.tau)) / 2


def paper_prior(estimate: Array, ranges: Array, units: Array, spread: float) -> Prior:
    """The paper's prior on a standardised scale.

    Each constant is normal around its estimate, with the variance max(range over sites, 1) in
    its `units`. Sigma, as a share of the outcome's `spread`, is InverseGamma(2, 1).
    """
    deviations = units * np.sqrt(np.maximum(ranges / units, 1))
    return Prior(np.append(estimate, math.log(spread)), np.diag(np.append(deviations, 1.0)), True)


def lower_root(rows: Array) -> Array:
    """The lower triangular L with L L' = rows' rows, without the rounding error of that product."""
    return np.asarray(np.linalg.qr(rows, mode="r")).T


def unidentified(information: Array, chain: Array) -> list[int]:
    """The constants that the data cannot tell apart from some change in the others.

    `information` is on coordinates, and `chain` holds the constants' derivatives by them.
    """
    scale, values, vectors = spectrum(information)
    directions = vectors[:, values < _UNIDENTIFIED] / scale[:, None]
    # Each constant's move, against the most that it could have moved along any direction.
    reach = np.hypot.reduce(chain / scale, axis=1)
    share = ((chain @ directions / reach[:, None]) ** 2).sum(axis=1)
    return np.flatnonzero(share > 1e-3).tolist()


def covariance_root(information: Array) -> Array:
    """The lower root of the inverse. A direction without information gets that of a typical one."""
    scale, values, vectors = spectrum(information)
    root = vectors / np.sqrt(np.where(values < _UNIDENTIFIED, 1, values))
    return lower_root(root.T) / scale[:, None]


def unit_information_prior(estimate: Array, information: Array, sigma: float, rows: float) -> Prior:
    """A normal around the estimate that holds as much information as one average row.

    `information` is J'J over all rows. One row's information on log sigma is 2.
    """
    root = np.zeros((len(estimate) + 1,) * 2)
    root[:-1, :-1] = sigma * math.sqrt(rows) * covariance_root(information)
    root[-1, -1] = math.sqrt(0.5)
    return Prior(np.append(estimate, math.log(sigma)), root)


def with_beliefs(
    prior: Prior, precision: Array, beliefs: Mapping[int, tuple[float, float]]
) -> Prior:
    """The prior with some coordinates independently normal, each of a given mean and SD.

    The others keep their distribution given those. That comes from the prior's `precision`, which
    unlike its root may be singular: a direction that no row informs is left to the beliefs.
    """
    if not beliefs:
        return prior
    chosen, (means, deviations) = list(beliefs), np.array(list(beliefs.values())).T
    rest = [i for i in range(len(precision)) if i not in beliefs]
    factor, slopes = np.zeros_like(precision), np.eye(len(precision))[:, chosen]
    if rest:
        factor[np.ix_(rest, rest)] = own = covariance_root(precision[np.ix_(rest, rest)])
        slopes[rest] = -own @ (own.T @ precision[np.ix_(rest, chosen)])
    factor[:, chosen] = slopes * deviations
    mean, root = prior.mean.copy(), prior.root.copy()
    mean[:-1] += slopes @ (means - mean[chosen])
    root[:-1, :-1] = lower_root(factor.T)
    return replace(prior, mean=mean, root=root)


def fit_normal(points: Array, weights: Array | None = None) -> Prior:
    """The normal with the points' mean and covariance: what one site hands to the next."""
    weights = np.full(len(points), 1 / len(points)) if weights is None else weights
    mean = points[0] + weights @ (points - points[0])
    deviations = (points - mean) * np.sqrt(weights)[:, None]
    # The jitter keeps the root invertible when the points lie in a subspace.
    jitter = 1e-7 * np.hypot.reduce(deviations, axis=0) + np.spacing(np.abs(mean) + 1e-100)
    return Prior(mean, lower_root(np.vstack([deviations, np.diag(jitter)])))
