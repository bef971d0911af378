"""Moves draws a little, so that their quantiles carry hardly any sampling noise.

Among 1,000 independent draws, a 95% limit is off by 2% of its interval. So the draws are made to
have quantiles that are known better, along each of some `directions`: those of the published
parameters, as (directions, coordinates).
"""

import numpy as np
import scipy

from ..formulas.evaluation import Array
from .priors import fit_normal

_SWEEPS = 3  # over the directions, since a move along one disturbs the others
_DEGREE = 3  # of a polynomial that changes the centre, the width, the skewness and the tails


def _levels(count: int) -> Array:
    return (np.arange(count) + 0.5) / count


def quantiles(points: Array, directions: Array, count: int, weights: Array | None = None) -> Array:
    """At so many even levels, as (directions, count). The weights sum to one."""
    found = []
    for values in directions @ points.T:
        if weights is None:
            ordered, below = np.sort(values), _levels(len(values))
        else:
            order = np.argsort(values)
            ordered, below = values[order], np.cumsum(weights[order]) - weights[order] / 2
        found.append(np.interp(_levels(count), below, ordered))
    return np.reshape(found, (len(directions), count))


@np.errstate(all="ignore")
def matched(draws: Array, directions: Array, wanted: Array) -> Array:
    """Each draw goes to the quantile of its rank. Its coordinates follow by their regression."""
    draws = draws.copy()
    for _ in range(_SWEEPS):
        for direction, targets in zip(directions, wanted, strict=True):
            values, deviations = draws @ direction, draws - draws.mean(axis=0)
            along = deviations @ direction
            unit = along / np.abs(along).max()
            slopes = unit @ deviations / (unit @ along)
            moves = np.outer(targets[values.argsort().argsort()] - values, slopes)
            if np.isfinite(moves).all():
                draws += moves
    return draws


def transported(
    draws: Array, directions: Array, points: Array, before: Array, after: Array
) -> Array:
    """Draws of the distribution that `points` have under the weights `before`, moved to `after`.

    If the two are alike, the points' noise is nearly the same in both, and cancels.
    """
    count = len(draws)
    old, new = (quantiles(points, directions, count, weights) for weights in (before, after))
    powers = np.vander(scipy.special.ndtri(_levels(count)), _DEGREE + 1)
    shifts = (new - old) @ np.linalg.pinv(powers).T @ powers.T
    wanted = np.sort(quantiles(draws, directions, count) + shifts)
    moved = fit_normal(points, after).points(fit_normal(points, before).standardise(draws))
    return matched(moved, directions, wanted)
