"""Puts a graft into a draft, at values from which a fit can start."""

import math
from typing import Literal, NamedTuple

import numpy as np

from .....formulas.evaluation import Array
from .....formulas.operators import EXTREMES
from .bank import Graft, Layers
from .draft import SUM, Draft
from .variables import Variables

Use = Literal["addend", "times", "power", "scale", "exponent"]


class Option(NamedTuple):
    gain: float
    use: Use
    place: int  # a product, or for an addend a factor
    graft: Graft
    amount: float  # the graft's weight or power, to first order
    power: float = 1.0


def grafted(draft: Draft, option: Option, rows: Variables) -> Draft:
    _, use, place, graft, amount, power = option
    builder, column = _Builder(draft, graft, rows), graft.values(rows)
    if use == "addend":
        builder.add(place, graft.layers, amount)
    elif use == "times":
        builder.shift(place, builder.scale(amount) + graft.row * (not graft.layers), amount)
        if graft.layers:
            builder.multiply(place, graft.layers)
    elif use == "power":
        change = amount / power  # while u is small, its scale can stand in for the power
        if graft.layers[-1] in EXTREMES:  # the slope beyond a threshold is seldom round
            power = amount
        elif graft.layers in (("+",), ("-",)) and np.abs(column - 1).max() < 0.6:
            builder.graft = graft._replace(row=graft.row + builder.scale(change))
            column = builder.graft.values(rows)
        builder.undo(place, power * np.log(np.abs(column)))
        side = float(np.sign(column[0]))
        builder.multiply(place, graft.layers, power, side)
        builder.shift(
            place, 0 * graft.row, 1 if graft.layers[-1] in "+-" else side ** (power % 2 == 1)
        )
        if graft.layers[-1] in EXTREMES:
            return builder.draft.freed([len(builder.draft.numbers) - 1])
    elif use == "exponent":
        builder.undo(place, amount * column)
        builder.draft = builder.draft.with_factor("exp", place, 1.0)
        builder.add(len(builder.draft.factors) - 1, graft.layers, amount)
    else:
        amount /= max(1.0, np.median(np.abs(amount * column)) / 3)
        builder.undo(place, np.log(np.maximum(1 + amount * column, 0.3)))
        builder.bend(place, amount)
    return builder.draft


class _Builder:
    def __init__(self, draft: Draft, graft: Graft, rows: Variables) -> None:
        self.draft = draft.copy()
        self.graft, self._rows = graft, rows
        self._scaled = np.arange(len(rows.logs)) == 0
        self._still, self._loose = self._scaled & False, np.append(True, ~rows.whole)

    def scale(self, size: float) -> Array:
        return self._scaled * math.log(abs(size))

    def shift(
        self, product: int, change: Array, sign: float = 1.0, odd: Array | None = None
    ) -> None:
        self.draft.table[product] += change
        self.draft.odd[product] = self.draft.odd[product] != (
            change[1:] % 2 == 1 if odd is None else odd
        )
        self.draft.signs[product] *= np.sign(sign)

    def undo(self, product: int, logs: Array) -> None:
        """Moves a product's free numbers to make up for a new factor, as far as they can."""
        free = self.draft.free[: self.draft.table.size].reshape(self.draft.table.shape)[product]
        if free.any() and np.isfinite(logs).all():
            self.draft.table[product, free] -= np.linalg.lstsq(self._rows.logs[free].T, logs)[0]

    def add(self, factor: int, layers: Layers, weight: float, is_pinned: bool = False) -> None:
        """Puts the layers around u, times a weight, into a factor's sum."""
        sign, row = np.sign(weight), self.scale(weight)
        if layers:
            free = self._still if is_pinned else self._loose
            self.draft = self.draft.with_product(factor, sign, row, free)
            self.multiply(len(self.draft.signs) - 1, layers)
        else:
            sign, row = sign * self.graft.sign, row + self.graft.row
            self.draft = self.draft.with_product(
                factor, sign, row, self._still if is_pinned and self.graft.is_bare else self._scaled
            )

    def multiply(self, host: int, layers: Layers, power: float = 1.0, side: float = 1.0) -> None:
        """A sum that is negative on every row has the `side` -1, and is turned round."""
        *inner, outer = layers
        if outer in "+-":
            new = self._sum(host, power, side)
            self.add(new, tuple(inner), side if outer == "+" else -side, is_pinned=True)
        else:
            self.draft = self.draft.with_factor(outer, host, power)
            self.add(len(self.draft.factors) - 1, tuple(inner), 1.0, is_pinned=True)

    def bend(self, product: int, weight: float) -> None:
        """Multiplies it by 1 + weight*graft; for a plain product in a sum, that is one more."""
        factors, layers, added = self.draft.factors, self.graft.layers, len(self.draft.signs)
        owner = next(i for i, own in enumerate(factors) if product in own.parts)
        if owner and all(own.host != product for own in factors):
            self.add(owner, layers, weight)
            self.shift(
                added, self.draft.table[product], self.draft.signs[product], self.draft.odd[product]
            )
            if self.draft.table[product].any():
                self.draft = self.draft.thawed(self._rows)
        else:
            self.add(self._sum(product, 1.0, 1.0), layers, weight)

    def _sum(self, host: int, power: float, first: float) -> int:
        new = len(self.draft.factors)
        self.draft = self.draft.with_factor(SUM, host, power)
        self.draft = self.draft.with_product(new, first, self.scale(1), self._still)
        return new
