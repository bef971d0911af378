"""What a sketch is drawn on: made-up rows, and the inputs on the scales along which waves run."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ...formulas.evaluation import Array
from ...formulas.tree import ONE, Node, branch, input_, number
from ...tables.schema import Schema

MOST_INPUTS = 10
ROWS = 384
_WIDEST_RATIO = 20  # of a logarithmic axis' ends
_NUDGE = 1e-4


class Canvas(NamedTuple):
    """All from `wide` on are for rows that are seen through a lens."""

    columns: Sequence[int]
    x: Array  # with one row for each of the study's inputs
    axes: tuple[list[Node], list[Node]]  # of the columns: straight, and logarithmic
    wide: frozenset[int] = frozenset()  # the columns whose sizes span orders of magnitude
    level: Node | None = None  # about the logarithm of the outcome's size
    sizes: tuple[Node, ...] = ()  # the terms of that
    patterns: tuple[Node, ...] = (ONE,)  # products of the inputs' signs, which multiply the waves
    sign: Node | None = None  # of every outcome. Then the sketch is of the logarithm of its size.
    total: float = 0.0  # with that, the RSS of a constant through the lens
    spread: float = 0.0  # of the logarithms of the outcome's sizes

    @classmethod
    def plain(cls, schema: Schema, columns: Sequence[int], x: Array) -> Self:
        return cls(
            columns, x, (plain_axes(schema, columns, False), plain_axes(schema, columns, True))
        )

    def steps(self, schema: Schema) -> Array:
        """For each column and row, a small one."""
        sizes = (np.abs(self.x[i]) if i in self.wide else schema.spreads[i] for i in self.columns)
        return _NUDGE * np.array([own * np.ones(self.x.shape[1]) for own in sizes])


def plain_axes(schema: Schema, columns: Sequence[int], logarithmic: bool) -> list[Node]:
    """Each input on a scale on which its SD is about 1."""
    axes = []
    for column in columns:
        axis, low, high = input_(column), schema.lows[column], schema.highs[column]
        mean, spread = schema.means[column], schema.spreads[column]
        if logarithmic and low >= 0:
            shift = max(high - _WIDEST_RATIO * low, 0) / (_WIDEST_RATIO - 1)
            axis = branch("log", branch("add", axis, number(shift)))
            mean, spread = math.log(mean + shift), math.log1p((spread / (mean + shift)) ** 2) ** 0.5
        axes.append(branch("div", branch("sub", axis, number(mean)), number(spread)))
    return axes
