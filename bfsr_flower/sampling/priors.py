"""Priors and hand-offs over a posterior's points: coordinates of the located blocks, and a scale.

A prior is `mean + root @ z`. Samplers work on z, whose entries are independent and of unit scale
whatever the units of the data.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..families.family import Normal
from ..formulas.evaluation import Array
from ..statistics.curvature import Spectrum, lengths

Beliefs = Mapping[int, Normal]  # independent priors, by their position in a point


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
        scale = np.abs(self.root).max(axis=1, initial=0)
        return np.linalg.solve(self.root / scale[:, None], ((points - self.mean) / scale).T).T

    def log_density(self, z: Array) -> Array:
        return log_normal(z[:, :-1]).sum(axis=1) + self.log_last_density(z[:, -1])

    @np.errstate(over="ignore")
    def log_last_density(self, last: Array) -> Array:
        return -2 * last - np.exp(-last) if self.inverse_gamma else log_normal(last)

    def leading(self, count: int) -> "Prior":
        """The distribution of the first coordinates."""
        return Prior(self.mean[:count], self.root[:count, :count])

    def with_scale(self, log_scale: Array, sd: float, inverse_gamma: bool = False) -> "Prior":
        """With an independent coordinate more, unless `log_scale` is empty."""
        if not len(log_scale):
            return self
        root = np.pad(self.root, (0, 1))
        root[-1, -1] = sd
        return Prior(np.append(self.mean, log_scale), root, inverse_gamma)


def log_normal(z: Array) -> Array:
    return -(z * z + math.log(math.tau)) / 2


def lower_root(rows: Array) -> Array:
    """The lower triangular L with L L' = rows' rows, without the rounding error of that product.

    Its diagonal is not negative, so it depends on nothing else, and nor do draws through it.
    """
    root = np.asarray(np.linalg.qr(rows, mode="r")).T
    return root * np.where(root.diagonal() < 0, -1, 1)


def covariance_root(slopes: Array) -> Array:
    """The lower root of the inverse of slopes'slopes.

    A direction that the slopes do not see gets the variance of a typical one.
    """
    spectrum = Spectrum.of(slopes)
    rows = np.vstack([spectrum.right / spectrum.values[:, None], spectrum.unseen])
    return lower_root(rows) / spectrum.scale[:, None]


def informed_by(mean: Array, slopes: Array, beliefs: Beliefs) -> Prior:
    """The normal with the precision slopes'slopes, but for the coordinates that have beliefs.

    Those are independently normal, and the others keep their distribution given them. The precision
    may be singular: a direction that it does not inform is left to the beliefs.
    """
    chosen, rest = list(beliefs), [i for i in range(len(mean)) if i not in beliefs]
    means, deviations = np.reshape(list(beliefs.values()), (-1, 2)).T
    factor, regression = np.zeros((len(mean),) * 2), np.eye(len(mean))[:, chosen]
    factor[np.ix_(rest, rest)] = covariance_root(slopes[:, rest])
    regression[rest] = -Spectrum.of(slopes[:, rest]).solve(slopes[:, chosen])
    factor[:, chosen] = regression * deviations
    return Prior(mean + regression @ (means - mean[chosen]), lower_root(factor.T))


def unidentified(slopes: Array, chain: Array) -> list[int]:
    """The constants that the data cannot tell apart from some change in the others.

    `slopes` are by coordinates, and `chain` holds the constants' derivatives by them.
    """
    spectrum = Spectrum.of(slopes)
    moves = chain / spectrum.scale
    # Each constant's move, against the most that it could have moved along any direction.
    share = ((moves / lengths(moves.T)[:, None] @ spectrum.unseen.T) ** 2).sum(axis=1)
    return np.flatnonzero(share > 1e-3).tolist()


def fit_normal(points: Array, weights: Array | None = None) -> Prior:
    """The normal with the points' mean and covariance: what one site hands to the next."""
    weights = np.full(len(points), 1 / len(points)) if weights is None else weights
    mean = points[0] + weights @ (points - points[0])
    deviations = (points - mean) * np.sqrt(weights)[:, None]
    # The jitter keeps the root invertible when the points lie in a subspace.
    jitter = 1e-12 * np.hypot.reduce(deviations, axis=0) + np.spacing(np.abs(mean) + 1e-290)
    return Prior(mean, lower_root(np.vstack([deviations, np.diag(jitter)])))
