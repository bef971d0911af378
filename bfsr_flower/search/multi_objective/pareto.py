"""The ranking of NSGA-II (Deb, Pratap, Agarwal and Meyarivan, 2002). Lower losses are better."""

import numpy as np

from ...formulas.evaluation import Array
from ...statistics.moments import Indices


def fronts(losses: Array) -> Indices:
    """Each row's front: 0 if no row dominates it, 1 if only those of front 0 do, and so on."""
    no_worse = np.ones((len(losses),) * 2, bool)
    for column in losses.T:
        no_worse &= column[:, None] <= column
    dominates = no_worse & ~no_worse.T
    beaten, result = dominates.sum(axis=0), np.full(len(losses), -1)
    while (current := (beaten == 0) & (result < 0)).any():
        result[current] = result.max() + 1
        beaten -= dominates[current].sum(axis=0)
    return result


def crowding(losses: Array) -> Array:
    """For each row of one front, the gap between its neighbours, averaged over the objectives."""
    distances = np.zeros(len(losses))
    for column in losses.T:
        if width := np.ptp(column):
            order = np.argsort(column, kind="stable")
            distances[order[1:-1]] += (column[order[2:]] - column[order[:-2]]) / width
            distances[order[[0, -1]]] = np.inf
    return distances / losses.shape[1]


def ranking(losses: Array, preference: Array) -> list[int]:
    """The rows from best to worst: by front, then in turns the most preferred and least crowded.

    With many objectives nearly all rows share the first front. Crowding alone would then keep
    just the extremes, which are good at one site and poor at the rest.
    """
    levels, order = fronts(losses), list[int]()
    for level in range(levels.max(initial=-1) + 1):
        rows = np.flatnonzero(levels == level)
        rows = rows[np.argsort(preference[rows], kind="stable")]
        spread = rows[np.argsort(-crowding(losses[rows]), kind="stable")]
        order += dict.fromkeys(np.column_stack([rows, spread]).ravel().tolist())
    return order
