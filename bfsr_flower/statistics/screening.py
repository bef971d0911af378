"""The RSS of every parent formula with every candidate term added, or put in place of a term.

Only the parents' columns need crossing with the candidates' for this. Each candidate is reduced
to what a parent's columns leave unexplained, and dropping one of the parent's terms gives a few
directions back. Derivatives count as columns, so inner constants take a Gauss-Newton step.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from ..formulas.evaluation import Array
from .moments import Layout, Moments

_COLLINEAR = 1e-9


def screen(
    parents: Sequence[Sequence[int]], moments: Moments, layout: Layout
) -> tuple[Array, Array]:
    """The RSS with each candidate's constants as they are, and with them free to move.

    Each has a column for every term of the layout, and for each parent (a list of base terms) a
    row that keeps all its terms, followed by one row for each term that is dropped.
    """
    by_width = defaultdict(list)
    for term, derivatives in enumerate(layout.derivatives):
        by_width[len(derivatives) + 2].append([term, *derivatives, layout.outcome])
    blocks = [np.array(by_width[width]).T for width in sorted(by_width)]
    cells = [list(combinations_with_replacement(range(len(block)), 2)) for block in blocks]
    crossed = [block[list(cell)] for block, own in zip(blocks, cells, strict=True) for cell in own]
    left, right = np.hstack(crossed)
    totals = moments.products(layout, left, right)
    residual = totals - np.vstack([_explained(p, left, right, moments, layout) for p in parents])

    fixed, moved = np.empty((2, len(residual), layout.terms))
    start = 0
    for block, pairs in zip(blocks, cells, strict=True):
        width, count = block.shape
        spans = {
            pair: slice(start + i * count, start + (i + 1) * count) for i, pair in enumerate(pairs)
        }
        start += len(pairs) * count
        gram = {pair: residual[:, span] for pair, span in spans.items()}
        for p in range(width - 1):
            pivot = np.where(gram[p, p] > _COLLINEAR * totals[spans[p, p]], gram[p, p], np.inf)
            for i in range(p + 1, width):
                ratio = gram[p, i] / pivot
                for j in range(i, width):
                    gram[i, j] -= ratio * gram[p, j]
            if p == 0:
                fixed[:, block[0]] = gram[width - 1, width - 1]
        moved[:, block[0]] = gram[width - 1, width - 1]
    return np.maximum(fixed, 0), np.maximum(moved, 0)


def _explained(
    parent: Sequence[int], left: Array, right: Array, moments: Moments, layout: Layout
) -> Array:
    """The part of each cross-product that a parent explains: whole, then without each term."""
    if not parent:
        return np.zeros((1, len(left)))
    groups = [layout.columns([term]) for term in parent]
    columns = np.concatenate(groups)
    crossed = moments.crossed[layout.base_row[columns]]
    squares = crossed[range(len(columns)), columns]
    scale = np.sqrt(np.where(squares > 0, squares, 1))
    values, vectors = np.linalg.eigh(crossed[:, columns] / np.outer(scale, scale))
    whiten = (vectors / np.sqrt(np.maximum(values, 0) + 1e-12)).T
    # A term's columns of `whiten` span what it alone adds to the others.
    starts = np.cumsum([0, *map(len, groups)])
    alone = np.hstack([np.linalg.qr(part)[0] for part in np.split(whiten, starts[1:-1], axis=1)])
    coordinates = np.vstack([whiten, alone.T @ whiten]) / scale @ crossed
    # Row 0 sums the whitened products; each further row takes one term's own products off again.
    sums = np.ones((len(groups) + 1, 2 * len(columns)))
    owner = np.repeat(np.arange(len(groups)), np.diff(starts))
    sums[:, len(columns) :] = -1.0 * (owner == np.arange(-1, len(groups))[:, None])
    return sums @ (coordinates.take(left, axis=1) * coordinates.take(right, axis=1))
