"""Grafts: a few layers, such as 1 - exp(.), around a product of powers u with round exponents."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from .....formulas.evaluation import Array
from .....formulas.operators import EXTREMES, FUNCTIONS
from .draft import applied
from .variables import Variables

Layers = tuple[str, ...]  # from the inside out; "+" is 1 + . and "-" is 1 - .
WAVES = ("sin", "cos")
_SIZES = (0.1, 0.3, 1.0, 3.0)  # of u, where it is typical
_MORE_SIZES = (0.01, 0.03, *_SIZES, 10.0)
_REACH = (0.03, 0.1, 0.25, 0.5, 0.8, 0.97)  # of u, where it is largest
_LARGEST_ANGLE = 2.0  # the logarithm of a variable that may be one, where it is typical
_KNOTS = np.linspace(0.08, 0.92, 10)  # quantiles of a variable
_SLOW, _QUICK = np.arange(0.5, 5, 0.8), np.arange(5, 80, 0.8)  # a wave's largest phase


class Graft(NamedTuple):
    layers: Layers
    sign: float  # of u
    row: Array  # u's log scale and exponents
    is_bare: bool = False  # u is in the inputs' own units, and has no scale to fit

    def values(self, rows: Variables) -> Array:
        """Of one graft, or with a table in place of the row, of one for each of its rows."""
        values = self.sign * np.exp(self.row @ rows.logs)
        if rows.signed.any():
            values *= rows.signs_of(self.row[..., 1:])
        for layer in self.layers:
            if layer in "+-":
                values = 1 + values if layer == "+" else 1 - values
            else:  # a sine is far quicker in single precision
                precision = np.float32 if layer in WAVES else float
                values = applied(layer, values.astype(precision)).astype(float)
        return values


def grafts(
    rows: Variables, steep: Sequence[Array], bent: Sequence[Array], ops: Collection[str]
) -> list[Graft]:
    """A table for each kind. Quick waves go only along the `steep` directions."""
    single, leading = np.eye(len(rows.whole)), np.array([*steep, *bent])
    plain = _allowed([*leading, *-leading, *single], rows)
    every = _allowed([*plain, *2 * plain, *-single], rows)
    swept = _allowed([*steep, *-np.array(steep), *(single if len(single) < 4 else ())], rows)

    def sized(directions: Array, scales: Array | float, sizes: Sequence[float] | Array) -> Array:
        first = np.zeros(len(directions)) + scales
        return np.vstack([np.column_stack([first + math.log(own), directions]) for own in sizes])

    def typical(directions: Array, sizes: Sequence[float] = _SIZES) -> Array:
        return sized(directions, 0.0, sizes)

    def largest(directions: Array, sizes: Sequence[float] | Array) -> Array:
        return sized(directions, -(directions @ rows.logs[1:]).max(axis=1), sizes)

    def as_measured(sizes: Sequence[float]) -> Array:
        return sized(plain, plain @ rows.centres, sizes)

    products = np.vstack([0 * single[0], _allowed([*every, *plain / 2], rows)])
    found = [
        Graft((), 1.0, typical(products, [1])),
        Graft(("+",), 1.0, typical(every, _MORE_SIZES)),
        Graft(("-",), 1.0, largest(every, _REACH)),
    ]
    for op in sorted({*ops} & {*FUNCTIONS}):
        if op == "exp":
            for sign in (1.0, -1.0):
                found.append(Graft((op,), sign, typical(every)))
                found += [Graft((op, layer), sign, typical(plain)) for layer in "+-"]
        elif op == "log":
            found += [Graft((op,), 1.0, as_measured([1])), Graft(("+", op), 1.0, typical(plain))]
        elif op in WAVES:
            tables = as_measured([0.5, 1, 2]), largest(plain, _SLOW), largest(swept, _QUICK)
            found.append(Graft((op,), 1.0, np.vstack(tables)))
            angles = single[~rows.levels & (rows.centres < _LARGEST_ANGLE) & (rows.centres > -2)]
            found += (
                [Graft((op,), 1.0, sized(angles, angles @ rows.centres, [1, 0.5]), True)]
                if len(angles)
                else []
            )
        elif op in EXTREMES:
            knots = np.quantile(rows.logs[1:], _KNOTS, axis=1)[:, ~rows.levels]
            table = [np.column_stack([-own, single[~rows.levels]]) for own in knots]
            found.append(Graft((op,), 1.0, np.vstack(table)))
        else:
            found.append(Graft((op,), 1.0, np.vstack([typical(plain), largest(plain, _REACH)])))
    return found


def _allowed(directions: Sequence[Array], rows: Variables) -> Array:
    """The distinct ones, in halves, that give no pole and no root of a negative number."""
    table = np.unique(np.reshape(directions, (-1, len(rows.whole))) + 0.0, axis=0)
    whole = table[:, rows.whole]
    wrong = ((whole < 0) | (whole % 1 > 0)).any(axis=1) | (table[:, rows.levels] > 1).any(axis=1)
    wrong |= (table[:, rows.signed] % 1 > 0).any(axis=1)
    return table[table.any(axis=1) & ~wrong & ~(2 * table % 1).any(axis=1)]
