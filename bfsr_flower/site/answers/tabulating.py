"""A site's counts for the table of patients: each column's values in bins, by the outcome."""

import numpy as np

from ...formulas.evaluation import Array
from ...protocol.answers import Counts
from ...protocol.questions import Tabulate
from ...statistics.moments import Indices
from ..policy import Policy
from ..rows import Rows
from ..small_cells import in_runs, without_small_cells


def tabulate(question: Tabulate, rows: Rows, policy: Policy | None) -> Counts:
    own, encoding = rows.fitted, rows.encoding
    recorded = np.where(np.delete(rows.filled, rows.held, axis=1), np.nan, own.x)
    values = np.vstack([recorded, own.y, rows.grouped_in(held_out=False)])
    names = [*(x.column for x in encoding.inputs), encoding.target.name]
    names += [group.variable.name for group in encoding.subgroups]
    classes = np.zeros(len(own), int) if own.strata is None else own.strata.astype(int)
    fewest, tables = policy.min_category if policy else 1, dict[int, Array]()
    for name in dict.fromkeys(names):
        if lines := [i for i, e in enumerate(question.edges) if len(e) and names[i] == name]:
            edges = [question.edges[i] for i in lines]
            counted = _column(values[lines], edges, classes, encoding.strata, fewest)
            tables |= dict(zip(lines, counted, strict=True))
    return Counts(np.vstack([np.empty((0, encoding.strata)), *(tables[i] for i in sorted(tables))]))


def _column(
    values: Array, edges: list[Array], classes: Indices, count: int, fewest: int
) -> list[Array]:
    """A table (bins, classes) for each of one column's inputs, whose missing values are NaN.

    Inputs with one edge are levels. Those and the missing values come from one table, since each
    count is the class's size less the others.
    """
    pairs = list(zip(values, edges, strict=True))
    sides = [np.where(np.isnan(v), -1, (v > e[0]) & (len(e) == 1)) for v, e in pairs]
    kinds, kind = np.unique(sides, axis=1, return_inverse=True)
    table = np.zeros((kinds.shape[1], count))
    np.add.at(table, (kind.ravel(), classes), 1)
    table, found = without_small_cells(table, fewest), []
    for (own, cuts), side in zip(pairs, kinds, strict=True):
        if len(cuts) == 1:
            found.append(np.array([table[side == 0].sum(axis=0), table[side == 1].sum(axis=0)]))
            continue
        counts, known = np.zeros((len(cuts) + 1, count)), ~np.isnan(own)
        for i, size in enumerate(table[side == 0].sum(axis=0)):
            if size:
                chosen = known & (classes == i)
                standing = in_runs(
                    own[chosen if chosen.sum() >= fewest else known], int(size), fewest
                )
                counts[:, i] = np.bincount(np.searchsorted(cuts, standing), minlength=len(counts))
        found.append(counts)
    return found
