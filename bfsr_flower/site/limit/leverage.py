"""How much a growing set of columns tells about each row, and the blur that limits it.

A row's leverage is the share of its outcome's variance that the columns' sums with the outcome
explain. At 1, some combination of the columns is zero for every other row, and the outcome can be
read. Noise in the sums acts as a ridge penalty does, so each column gets a further coordinate of
its own that holds its noise. The leverages are then those of an orthonormal basis.

Only the part of a column that the earlier ones do not explain is new. That part gets noise, and is
then shrunk as a Kalman filter would shrink it. So where no room is left, a column is replaced by
its regression on the earlier ones, which tells nothing.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...formulas.evaluation import Array
from ...statistics.moments import Indices

_EXACT = 1e-7  # the noise that an exact sum is taken to have
_NEGLIGIBLE = 0.02  # a column that adds less leverage in all is counted, and not kept in the basis
_FINE = 1e-3  # with less noise, a projection is made twice to keep all digits
_BATCH = 64  # columns that are projected on the basis at once


class Blur(NamedTuple):
    error: float  # the SD of what it adds to the column's sum with an outcome of SD 1
    change: Array  # to each row


class Leverages:
    def __init__(self, rows: int, groups: Indices | None, rng: np.random.Generator) -> None:
        """`groups` numbers the rows from 0. Each group's mean then has a leverage too.

        The constant column is there from the start.
        """
        self._rows, self._groups, self._rng = rows, groups, rng
        self._sizes = np.empty(0) if groups is None else np.bincount(groups)
        self._basis, self._rank = np.zeros((0, rows)), 0
        self._noises = np.zeros((0, rows))  # that were drawn for each further coordinate
        self.values = np.zeros(rows + len(self._sizes))  # of the rows, and then of the groups
        self._reserve(1)
        constant = np.append(np.ones(rows), 0)
        self._keep(constant, self._squares(constant[:rows]) / rows, 0.0, np.zeros(rows))

    def add(
        self, columns: Array, least: float, most: float, room: Callable[[Array], Array]
    ) -> Iterator[Blur | None]:
        """Each column's blur, under which no leverage rises by more than `room` gives for it.

        It gets at least the `least` noise. If its error would pass the `most`, it is left out.
        """
        passes = 2 if least < _FINE else 1
        for start in range(0, len(columns), _BATCH):
            batch, first = columns[start : start + _BATCH], self._rank
            self._reserve(first + len(batch))
            for column in self._beyond(np.pad(batch, ((0, 0), (0, first + len(batch)))), 0, passes):
                rest = self._beyond(column, first, passes)
                squares, size = self._squares(rest[: self._rows]), float(rest @ rest)
                needed = float((squares / room(self.values)).max()) - size
                variance = max(least**2, _EXACT**2, needed)
                share = size / (size + variance)
                if (error := math.sqrt(share * variance)) > max(most, least, _EXACT):
                    yield None
                    continue
                noise = self._rng.standard_normal(self._rows) / math.sqrt(self._rows)
                change = share * math.sqrt(variance) * noise - (1 - share) * self._realised(rest)
                self._keep(rest, squares / (size + variance), variance, noise)
                yield Blur(error, change) if least else Blur(0.0, np.zeros(self._rows))

    def _realised(self, rest: Array) -> Array:
        """With the noise that was drawn for each further coordinate."""
        rows, rank = self._rows, self._rank
        return rest[:rows] + rest[rows : rows + rank] @ self._noises[:rank]

    def _keep(self, rest: Array, rises: Array, variance: float, noise: Array) -> None:
        self.values += rises
        if rises[: self._rows].sum() > _NEGLIGIBLE:
            rest[self._rows + self._rank] = math.sqrt(variance)
            self._basis[self._rank, : len(rest)] = rest / np.linalg.norm(rest)
            self._noises[self._rank] = noise
            self._rank += 1

    def _reserve(self, rank: int) -> None:
        if rank > len(self._basis):
            self._basis = np.pad(self._basis, (0, more := _BATCH + rank // 2))
            self._noises = np.pad(self._noises, ((0, more), (0, 0)))

    def _beyond(self, columns: Array, first: int, passes: int) -> Array:
        """Less their projection on the basis from that position on."""
        basis = self._basis[first : self._rank, : columns.shape[-1]]
        for _ in range(passes):
            columns = columns - columns @ basis.T @ basis
        return columns

    def _squares(self, column: Array) -> Array:
        if self._groups is None:
            return column**2
        return np.append(column**2, np.bincount(self._groups, column) ** 2 / self._sizes)
