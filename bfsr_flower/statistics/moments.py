"""Moments of terms: a site's local Gaussian posterior in information form, and their exact sum.

For two sets of rows with counts a and b and means that differ by d, the centred cross-products of
the union are C_a + C_b + d d' a b / (a + b). No raw sum of squares is formed, so a column with a
large offset loses nothing, and the result does not depend on how the rows were split.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..formulas.evaluation import Array

Indices = NDArray[np.intp]
_LARGEST = 1e70  # a column's fourth moment must fit in a float


class Layout:
    """Which cross-products are wanted.

    The columns are the terms, then each term's derivatives, then the outcome. The columns of the
    `base` terms, and the outcome, are crossed with every column. The columns of each group of
    terms are crossed with each other, and so are those of each single term.
    """

    def __init__(
        self, derivatives: Sequence[int], base: Sequence[int], groups: Iterable[Sequence[int]]
    ) -> None:
        self.terms = len(derivatives)
        starts = np.cumsum([self.terms, *derivatives]).tolist()
        self.derivatives = [list(range(starts[i], starts[i + 1])) for i in range(self.terms)]
        self.outcome: int = starts[-1]
        self.width = self.outcome + 1
        self.base = np.array([*self.columns(base), self.outcome])
        self.base_row = np.full(self.width, -1)
        self.base_row[self.base] = np.arange(len(self.base))

        covered, by_width = set(base), defaultdict(list)
        for group in groups:
            covered.update(group)
            if len(columns := self.columns(set(group).difference(base))) > 1:
                by_width[len(columns)].append(columns)
        for term, count in enumerate(derivatives):
            if count and term not in covered:
                by_width[count + 1].append(self.columns([term]))
        self.blocks = [np.array(by_width[width]) for width in sorted(by_width)]
        # Every square, then each block's cells; a pair that occurs twice is sent once.
        diagonal = np.arange(self.width)
        cells = [self.pair(block[:, :, None], block[:, None, :]).ravel() for block in self.blocks]
        self.pairs, self.first_cell = np.unique(
            np.concatenate([self.pair(diagonal, diagonal), *cells]), return_index=True
        )

    def columns(self, terms: Iterable[int]) -> list[int]:
        return [column for term in sorted(terms) for column in (term, *self.derivatives[term])]

    def pair(self, i: Indices, j: Indices) -> Indices:
        return np.minimum(i, j) * self.width + np.maximum(i, j)


@dataclass(frozen=True)
class Moments:
    """Centred sums over rows. A column that is not `defined` on every row holds zeros."""

    rows: float  # their total weight
    defined: NDArray[np.bool_]
    means: Array
    crossed: Array  # base columns by all columns
    paired: Array  # in the order of `Layout.pairs`
    cubes: Array  # of the terms alone
    fourths: Array

    def weighted(self, weight: float) -> "Moments":
        """As if each row counted `weight` times."""
        if weight == 1:
            return self
        sums = ("rows", "crossed", "paired", "cubes", "fourths")
        return replace(self, **{name: weight * getattr(self, name) for name in sums})

    def products(self, layout: Layout, i: Indices, j: Indices) -> Array:
        """The centred cross-products of columns i and j, which the layout must have asked for."""
        i, j = np.broadcast_arrays(i, j)
        swap = layout.base_row[i] < 0
        row, column = layout.base_row[np.where(swap, j, i)], np.where(swap, i, j)
        result, rest = self.crossed[row, column], row < 0
        result[rest] = self.paired[np.searchsorted(layout.pairs, layout.pair(i[rest], j[rest]))]
        return result

    def squares(self, layout: Layout) -> Array:
        """Each term's centred sum of squares."""
        terms = np.arange(layout.terms)
        return self.products(layout, terms, terms)

    def effective_rows(self, layout: Layout) -> Array:
        """(sum z^2)^2 / sum z^4 of each centred term z: how many rows carry it."""
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.squares(layout) ** 2 / self.fourths, posinf=self.rows)


def measure(columns: Array, layout: Layout, weights: Array | None = None) -> Moments:
    """The moments of a matrix with one row for each column of the layout, which is overwritten."""
    with np.errstate(all="ignore"):
        means = np.average(columns, axis=1, weights=weights)
        # A derivative may be infinite where its term is fine, as that of sqrt(x - c) at x = c.
        for i in layout.terms + np.flatnonzero(~np.isfinite(means[layout.terms :])):
            np.nan_to_num(columns[i], copy=False, posinf=0, neginf=0)
            means[i] = np.average(columns[i], weights=weights)
        columns -= means[:, None]
        if weights is not None:
            columns *= np.sqrt(weights)
        squares = np.einsum("ij,ij->i", columns, columns)
        defined = (squares < _LARGEST**2) & (np.abs(means) < _LARGEST)
    columns[~defined], means[~defined], squares[~defined] = 0, 0, 0
    cells = [squares]
    for block in layout.blocks:
        gathered = columns[block]
        cells.append((gathered @ gathered.transpose(0, 2, 1)).ravel())
    terms = columns[: layout.terms]
    squared = terms * terms
    if weights is not None:  # one factor of each higher power goes without its weight
        terms = terms / np.sqrt(weights)
    return Moments(
        rows=columns.shape[1] if weights is None else float(weights.sum()),
        defined=defined,
        means=means,
        crossed=columns[layout.base] @ columns.T,
        paired=np.concatenate(cells)[layout.first_cell],
        cubes=np.einsum("ij,ij->i", squared, terms),
        fourths=np.einsum("ij,ij->i", squared, squared if weights is None else terms * terms),
    )


def pool(parts: Iterable[Moments], layout: Layout) -> Moments:
    """The moments of all the parts' rows together."""
    left, right = np.divmod(layout.pairs, layout.width)
    parts = iter(parts)
    total = next(parts)
    for part in parts:
        rows = total.rows + part.rows
        a, b = total.rows / rows, part.rows / rows
        gap, weight = part.means - total.means, rows * a * b
        crossed = np.outer(weight * gap[layout.base], gap)
        crossed += total.crossed
        crossed += part.crossed
        d, old, new = gap[: layout.terms], total.squares(layout), part.squares(layout)
        cubes = weight * (a - b) * d**3 + 3 * d * (a * new - b * old)
        fourths = (
            weight * (a * a - a * b + b * b) * d**4
            + 6 * d * d * (a * a * new + b * b * old)
            + 4 * d * (a * part.cubes - b * total.cubes)
        )
        total = Moments(
            rows=rows,
            defined=total.defined & part.defined,
            means=total.means + b * gap,
            crossed=crossed,
            paired=total.paired + part.paired + weight * gap[left] * gap[right],
            cubes=total.cubes + part.cubes + cubes,
            fourths=total.fourths + part.fourths + fourths,
        )
    return total
