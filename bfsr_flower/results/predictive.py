"""The posterior predictive distribution: for each row, an equal mixture of normals over draws.

Its quantiles are solved for, not sampled, so a row's interval depends on that row alone.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, expit, ndtr, ndtri

from ..formulas.evaluation import Array, Evaluator
from ..formulas.tree import Node, constant_names
from .records import PosteriorRecord

QUANTILES = {"lower_50": 0.25, "upper_50": 0.75, "lower_95": 0.025, "upper_95": 0.975}
_FIGURES = ("predictive_mean", *QUANTILES, "defined")
_MOST_DRAWS = 1000
_BLOCK_ROWS = 128
_MOST_STEPS = 200
CLOSE = 0.01  # in sigmas; Newton's error after a step this short is about its square


class Ensemble(NamedTuple):
    """The draws that predict one site's rows, or a new site's."""

    offset: float  # of the printed formula
    constants: Array
    shifts: Array
    sigmas: Array | None  # None for a yes/no outcome

    @classmethod
    def of(cls, chosen: PosteriorRecord, template: Node, site: str | None) -> "Ensemble":
        names = constant_names(template)
        constants = np.reshape([chosen.draws[name] for name in names], (-1, chosen.count)).T
        own, shifts = chosen.site_offsets.get(site or ""), np.zeros(chosen.count)
        between, sigmas = np.zeros(chosen.count), None
        if own:
            shifts = np.array(own.draws)
        elif chosen.site_offsets:
            between = between_sites(np.array([o.draws for o in chosen.site_offsets.values()]))
        if "sigma" in chosen.draws:
            sigmas = thinned(np.hypot(chosen.draws["sigma"], between))
        else:
            shifts += between * ndtri(spread_levels(chosen.count, stream=1))
        return cls(own.value if own else 0.0, thinned(constants), thinned(shifts), sigmas)


def thinned(draws: Array) -> Array:
    return draws[:: -(-len(draws) // _MOST_DRAWS)]


def spread_levels(count: int, stream: int) -> Array:
    """Evenly spread probabilities in a fixed, shuffled order."""
    return (np.random.default_rng(stream).permutation(count) + 0.5) / count


def between_sites(offsets: Array) -> Array:
    """For each draw (a column), the SD of a new site's intercept around the average.

    It follows from the K known sites' scatter, and is itself uncertain. Together the draws give
    the Student-t interval with K - 1 degrees of freedom.
    """
    count, levels = len(offsets), spread_levels(offsets.shape[1], stream=0)
    return np.sqrt(np.square(offsets).sum(axis=0) * (1 + 1 / count) / chdtri(count - 1, levels))


def _blocks(tree: Node, constants: Array, shifts: Array, x: Array) -> Iterator[tuple[slice, Array]]:
    """Some rows, and the formula's shifted values for them: one column for each draw."""
    for start in range(0, x.shape[1], _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        yield block, np.array(Evaluator(tree, x[:, block]).values(constants).T + shifts, order="C")


def probabilities(tree: Node, constants: Array, shifts: Array, x: Array) -> dict[str, Array]:
    """As `predictive`, for the probability of a yes/no outcome."""
    result = {name: np.empty(x.shape[1]) for name in _FIGURES}
    for block, values in _blocks(tree, constants, shifts, x):
        defined = np.isfinite(values)
        result["defined"][block] = defined.mean(axis=1)
        # Undefined draws sort last, so each row's quantiles lie among its first so many.
        chances = np.sort(np.where(defined, expit(values), np.nan), axis=1)
        counts = np.maximum(defined.sum(axis=1), 1)
        result["predictive_mean"][block] = np.nansum(chances, axis=1) / counts
        for name, level in QUANTILES.items():
            result[name][block] = chances[np.arange(len(counts)), (level * counts).astype(int)]
    return result


def predictive(
    tree: Node, constants: Array, shifts: Array, sigmas: Array, x: Array
) -> dict[str, Array]:
    """The mean, the `QUANTILES`, and the share of draws that are `defined`, for each row of x."""
    result = {name: np.empty(x.shape[1]) for name in _FIGURES}
    for block, centres in _blocks(tree, constants, shifts, x):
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
        remaining = np.where(inside, np.abs(step), (high[rows] - low[rows]) / CLOSE)
        rows = rows[remaining > CLOSE * sigmas.mean()]
    return point
