"""How much a growing set of columns tells about each row.

A row's leverage is the share of its outcome's variance that the columns' sums with the outcome
explain. At 1, some combination of the columns is zero for every other row, and the outcome can be
read. Noise in the sums acts as a ridge penalty does, so each column gets a further coordinate of
its own that holds its noise. The leverages are then those of an orthonormal basis.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...formulas.evaluation import Array
from ...statistics.moments import Indices

_NEGLIGIBLE = 0.02  # a column that adds less leverage in all is counted, and not kept in the basis
_FINE = 1e-3  # with less noise, a projection is made twice to keep all digits
_BATCH = 64  # columns that are projected on the basis at once


class Leverages:
    def __init__(self, rows: int, groups: Indices | None = None) -> None:
        """`groups` numbers the rows from 0. Each group's mean then has a leverage too."""
        self._rows, self._groups, self._rank = rows, groups, 0
        self._sizes = np.empty(0) if groups is None else np.bincount(groups)
        self._basis = np.zeros((0, rows))
        self.values = np.zeros(rows + len(self._sizes))  # of the rows, and then of the groups

    def add(
        self, columns: Array, least: Sequence[float], most: float, room: Callable[[Array], Array]
    ) -> list[float]:
        """The SD of the noise that each column's sum needs, so that no leverage rises too far.

        `room` gives the rise that each leverage may take. A column gets its `least` noise or more.
        If it needs more than the `most`, it is left out, and its noise is infinite.
        """
        noises = []
        for start in range(0, len(columns), _BATCH):
            batch, first = columns[start : start + _BATCH], self._rank
            if first + len(batch) > len(self._basis):
                self._basis = np.pad(self._basis, (0, _BATCH + first // 2))
            passes = 2 if min(least[start : start + _BATCH]) < _FINE else 1
            batch = self._beyond(np.pad(batch, ((0, 0), (0, first + len(batch)))), 0, passes)
            for column, wanted in zip(batch, least[start:], strict=False):
                rest = self._beyond(column, first, passes)
                squares, size = self._squares(rest[: self._rows]), float(rest @ rest)
                needed = float((squares / room(self.values)).max()) - size
                noise = max(wanted, math.sqrt(max(needed, 0)))
                noises.append(noise if noise <= max(most, wanted) else math.inf)
                self._keep(rest, squares / (size + noises[-1] ** 2), noises[-1])
        return noises

    def _keep(self, rest: Array, rises: Array, noise: float) -> None:
        self.values += rises
        if rises[: self._rows].sum() > _NEGLIGIBLE:
            rest[self._rows + self._rank] = noise
            self._basis[self._rank, : len(rest)] = rest / np.linalg.norm(rest)
            self._rank += 1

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
