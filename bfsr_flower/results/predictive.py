"""The posterior predictive distribution: for each row, an equal mixture of normals over draws.

Its quantiles are solved for, not sampled, so a row's interval depends on that row alone.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from ..formulas.evaluation import Array, Evaluator
from ..formulas.tree import Node

QUANTILES = {"lower_50": 0.25, "upper_50": 0.75, "lower_95": 0.025, "upper_95": 0.975}
_MOST_DRAWS = 1000
_BLOCK_ROWS = 128
_MOST_STEPS = 200
_CLOSE = 0.01  # in sigmas; Newton's error after a step this short is about its square


def predictive(tree: Node, constants: Array, sigmas: Array, x: Array) -> dict[str, Array]:
    """The mean, the `QUANTILES`, and the share of draws that are `defined`, for each row of x."""
    stride = -(-len(sigmas) // _MOST_DRAWS)
    constants, sigmas = constants[::stride], sigmas[::stride]
    result = {name: np.empty(x.shape[1]) for name in ("predictive_mean", *QUANTILES, "defined")}
    for start in range(0, x.shape[1], _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        centres = np.array(Evaluator(tree, x[:, block]).values(constants).T, order="C")
        defined = np.abs(centres) < 1e150
        with np.errstate(all="ignore"):
            weights = defined / defined.sum(axis=1, keepdims=True)
            centres = np.where(defined, centres, 0)
            mean = (weights * centres).sum(axis=1)
            centres = np.where(defined, centres - mean[:, None], 0)
            for name, level in QUANTILES.items():
                result[name][block] = mean + _quantile(centres, sigmas, weights, level)
        result["predictive_mean"][block], result["defined"][block] = mean, defined.mean(axis=1)
    return result


def _quantile(centres: Array, sigmas: Array, weights: Array, level: float) -> Array:
    """Newton's method on each row's mixture, which has mean zero, within a shrinking bracket."""
    z = ndtri(level)
    each = centres + z * sigmas
    low, high = each.min(axis=1), each.max(axis=1)
    point = z * np.sqrt((weights * (centres**2 + sigmas**2)).sum(axis=1))
    point, rows = np.clip(point, low, high), np.flatnonzero(np.isfinite(point))
    for _ in range(_MOST_STEPS):
        if not len(rows):
            break
        u = (point[rows, None] - centres[rows]) / sigmas
        excess = np.einsum("ij,ij->i", weights[rows], ndtr(u)) - level
        density = np.einsum("ij,ij->i", weights[rows], np.exp(-0.5 * u * u) / sigmas)
        step = excess * np.sqrt(2 * np.pi) / density
        high[rows] = np.where(excess >= 0, point[rows], high[rows])
        low[rows] = np.where(excess <= 0, point[rows], low[rows])
        moved = point[rows] - step
        inside = (low[rows] <= moved) & (moved <= high[rows])
        point[rows] = np.where(inside, moved, (low[rows] + high[rows]) / 2)
        remaining = np.where(inside, np.abs(step), (high[rows] - low[rows]) / _CLOSE)
        rows = rows[remaining > _CLOSE * sigmas.mean()]
    return point
