"""Changes a site's counts and values as little as it can, so that none is of a few rows."""

import numpy as np
import scipy

from ..formulas.evaluation import Array
from ..statistics.moments import Indices

_MOST_NODES = 200  # of the solver, which bounds its work in the same way on any machine
_MOST_CELLS = 400  # a larger table can take the solver a minute
_MOST_DIGITS = 7  # after the point, of a column that counts as rounded


def without_small_cells(table: Array, fewest: int) -> Array:
    """The nearest table in which each count is 0 or at least `fewest`. All zeros if none is found.

    Its rows and columns keep their sums, so that no difference from those gives a small count
    back. Only a row with a small sum is lost, to the largest one.
    """
    table, sums = table.astype(float), table.sum(axis=1)
    if (rare := (sums < fewest) & (np.arange(len(sums)) != sums.argmax())).any():
        table[sums.argmax()] += table[rare].sum(axis=0)
        table[rare] = 0
    if not ((table > 0) & (table < fewest)).any():
        return table
    if table.size > _MOST_CELLS:
        return 0 * table
    # The unknowns are the cells, and then each one's distance from its true count.
    (rows, columns), cells, one = table.shape, table.ravel(), np.eye(table.size)
    summing = np.vstack([np.repeat(np.eye(rows), columns, axis=1), np.tile(np.eye(columns), rows)])
    found = scipy.optimize.milp(
        np.repeat([0, 1], table.size),
        integrality=np.repeat([3, 0], table.size),  # 3: zero, or a whole number within its bounds
        bounds=(np.repeat([fewest, 0], table.size), max(cells.sum(), fewest)),
        constraints=[
            (np.hstack([summing, 0 * summing]), summing @ cells, summing @ cells),
            (np.block([[one, one], [-one, one]]), np.append(cells, -cells), np.inf),
        ],
        options={"node_limit": _MOST_NODES},
    )
    return 0 * table if found.x is None else np.abs(found.x[: table.size].round()).reshape(rows, -1)


def _run_sizes(count: int, fewest: int) -> Indices:
    return np.diff(np.linspace(0, count, max(count // fewest, 1) + 1).round()).astype(int)


def in_runs(values: Array, count: int, fewest: int) -> Array:
    """So many stand-ins for the values, each the mean of a run of at least `fewest` neighbours.

    Each is repeated at least that often, and has no more digits than the values.
    """
    values, sizes = np.sort(values), _run_sizes(len(values), fewest)
    means = np.add.reduceat(values, np.cumsum(sizes) - sizes) / sizes
    for digits in range(_MOST_DIGITS):
        if np.array_equal(values.round(digits), values):
            means = means.round(digits)
            break
    wanted = _run_sizes(count, fewest)
    middles = (np.cumsum(wanted) - wanted / 2) * len(values) / count
    return np.repeat(means[np.searchsorted(np.cumsum(sizes), middles)], wanted)
