"""A formula whose exponents can all move: products of powers, nested in sums and functions.

A product is a scale, times a power of each variable, times the factors that it hosts. A factor is
a power of a sum of products, or of a function of one. Factor 0 is the whole formula. A factor's
products and all that they host come after it, so one pass backwards gives every value.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .....formulas.evaluation import Array
from .....formulas.operators import FUNCTIONS, STEPS
from .variables import Variables

SUM = "add"
_LONGEST_STEP = 2.0
_SETTLED = 3e-3  # a fit ends at a step that gains less than this share


class Factor(NamedTuple):
    op: str
    host: int
    parts: tuple[int, ...]


class Values(NamedTuple):
    products: Array
    sums: list[Array]  # of each factor's products
    bases: list[Array]  # each factor without its power
    total: Array


class _Place(NamedTuple):
    numbers: Array
    values: Values
    residuals: Array
    rss: float


@dataclass(frozen=True)
class Draft:
    factors: tuple[Factor, ...]
    signs: Array  # of each product
    numbers: Array  # each product's log scale and exponents, and then each factor's power
    free: NDArray[np.bool_]  # which of those may move
    odd: Array  # for each product, 1 for the variables whose signs it has
    misfit: float = np.inf  # the mean square, in units of the noise

    @property
    def table(self) -> Array:
        """A row for each product: its log scale where the variables are typical, and exponents."""
        return self.numbers[: -len(self.factors)].reshape(len(self.signs), -1)

    @property
    def powers(self) -> Array:
        return self.numbers[-len(self.factors) :]

    def copy(self) -> Self:
        arrays = ("signs", "numbers", "free", "odd")
        return replace(self, **{name: getattr(self, name).copy() for name in arrays})

    def with_product(self, factor: int, sign: float, row: Array, free: NDArray[np.bool_]) -> Self:
        factors, end = list(self.factors), self.table.size
        factors[factor] = factors[factor]._replace(parts=(*factors[factor].parts, len(self.signs)))
        return replace(
            self,
            factors=tuple(factors),
            signs=np.append(self.signs, sign),
            odd=np.vstack([self.odd, row[1:] % 2 == 1]),
            numbers=np.concatenate([self.numbers[:end], row, self.powers]),
            free=np.concatenate([self.free[:end], free, self.free[end:]]),
        )

    def with_factor(self, op: str, host: int, power: float) -> Self:
        """It needs a product before it has a value."""
        return replace(
            self,
            factors=(*self.factors, Factor(op, host, ())),
            numbers=np.append(self.numbers, power),
            free=np.append(self.free, False),
        )

    def freed(self, positions: Sequence[int] | NDArray[np.intp]) -> Self:
        free = self.free.copy()
        free[positions] = True
        return replace(self, free=free)

    def thawed(self, rows: Variables) -> Self:
        """With every scale and exponent free, but for the 1 that starts a sum."""
        movable = np.tile(np.append(True, ~rows.whole), (len(self.signs), 1))
        for factor in self.factors[1:]:
            movable[factor.parts[0]] &= factor.op != SUM
        hosts = [own.host for own in self.factors[1:] if not self.table[own.host, 1:].any()]
        movable[hosts, 1:] &= self.free[: self.table.size].reshape(movable.shape)[hosts, :1]
        return self.freed(np.flatnonzero(movable & (self.signs != 0)[:, None]))

    def with_free_powers(self, rows: Variables) -> Self:
        """Of each sum that is positive on every row."""
        bases = Fitter(self, rows).values(self.numbers).bases
        sums = [i for i, own in enumerate(self.factors) if own.op == SUM and own.parts[1:]]
        return self.freed([self.table.size + i for i in sums if bases[i].min() > 0])

    def without(self, product: int) -> Self:
        signs, free, width = self.signs.copy(), self.free.copy(), self.table.shape[1]
        signs[product], free[product * width : (product + 1) * width] = 0, False
        return replace(self, signs=signs, free=free)

    def fixed(self, position: int, value: float) -> Self:
        numbers, free = self.numbers.copy(), self.free.copy()
        numbers[position], free[position] = value, False
        return replace(self, numbers=numbers, free=free)


class Fitter:
    """One draft's structure on a sketch's rows, at many values of its free numbers."""

    def __init__(self, draft: Draft, rows: Variables) -> None:
        self._draft, self._rows = draft, rows
        self._signs = draft.signs[:, None] * rows.signs_of(draft.odd)
        self._end = draft.table.size
        self._product, self._column = np.divmod(
            np.flatnonzero(draft.free[: self._end]), len(rows.logs)
        )
        self._logs = rows.logs[self._column]
        self._bent = np.flatnonzero(draft.free[self._end :]).tolist()

    def values(self, numbers: Array) -> Values:
        factors = self._draft.factors
        products = np.exp(numbers[: self._end].reshape(len(self._signs), -1) @ self._rows.logs)
        products *= self._signs
        sums, bases = [], []
        for (op, host, parts), power in zip(factors[::-1], numbers[::-1].tolist(), strict=False):
            total = products[parts[0]]
            for part in parts[1:]:
                total = total + products[part]
            sums.append(total)
            bases.append(total := total if op == SUM else applied(op, total))
            total = total if power == 1 else total**power
            if host >= 0:
                products[host] *= total
        return Values(products, sums[::-1], bases[::-1], total)

    def pulls(self, numbers: Array, values: Values) -> tuple[Array, list[Array]]:
        """The formula's slopes by the logarithm of each product, and by each factor's sum."""
        by_product, by_sum = np.empty_like(values.products), []
        powers = numbers[self._end :].tolist()
        for i, (op, host, parts) in enumerate(self._draft.factors):
            outer = by_product[host] if host >= 0 else values.total
            slope = powers[i] * outer / (values.bases[i] + 1e-300)
            if op != SUM:
                operands = (values.sums[i], 1.0)[: FUNCTIONS[op].arity]
                slope *= FUNCTIONS[op].partials[0](_at_once, values.bases[i], *operands)
            by_sum.append(slope)
            for part in parts:
                np.multiply(slope, values.products[part], out=by_product[part])
        return by_product, by_sum

    def jacobian(self, numbers: Array, values: Values) -> Array:
        """In units of the noise, with a row for each free number."""
        pulls = self.pulls(numbers, values)[0] * self._rows.weights
        slopes = pulls[self._product] * self._logs
        bends = [
            (
                pulls[host]
                if (host := self._draft.factors[i].host) >= 0
                else values.total * self._rows.weights
            )
            * np.log(np.abs(values.bases[i]) + 1e-300)
            for i in self._bent
        ]
        return np.vstack([slopes, *bends]) if bends else slopes

    def residuals(self, values: Values) -> Array:
        return (self._rows.y - values.total) * self._rows.weights

    def fit(self, steps: int) -> Draft:
        """By Levenberg and Marquardt's method. The numbers are all of about one size."""
        here, damping = self._place(self._draft.numbers), 1e-2
        for _ in range(steps if here.rss < np.inf and self._draft.free.any() else 0):
            slopes, before = self.jacobian(here.numbers, here.values), here.rss
            gram = slopes @ slopes.T
            for _ in range(5 if np.isfinite(ridge := 1e-14 * gram.trace() + 1e-300) else 0):
                damped = gram + (damping * here.rss + ridge) * np.eye(len(gram))
                there = self._stepped(here, damped, slopes)
                if here.rss / 2 < there.rss < np.inf:  # back down to the floor of a curved valley
                    there = min(there, self._stepped(there, damped, slopes), key=lambda p: p.rss)
                if there.rss < here.rss:
                    here, damping = there, damping / 5
                    break
                damping *= 8
            if before - here.rss < _SETTLED * here.rss:
                break
        return replace(self._draft, numbers=here.numbers, misfit=here.rss / len(here.residuals))

    def _place(self, numbers: Array) -> _Place:
        residuals = self.residuals(values := self.values(numbers))
        rss = float(residuals @ residuals)
        return _Place(numbers, values, residuals, rss if rss < np.inf else np.inf)

    def _stepped(self, start: _Place, damped: Array, slopes: Array) -> _Place:
        step, numbers = np.linalg.solve(damped, slopes @ start.residuals), start.numbers.copy()
        numbers[self._draft.free] += step * _LONGEST_STEP / max(np.abs(step).max(), _LONGEST_STEP)
        return self._place(numbers)


def applied(op: str, values: Array) -> Array:
    """A function of one operand, or of that and 1, as in min(u, 1)."""
    return FUNCTIONS[op].value(*(values, 1.0)[: FUNCTIONS[op].arity])


def _at_once(step: str | float, *operands: Array) -> Array | float:
    """Runs a derivative's rule on arrays, where a program would append its steps."""
    return STEPS[step](*operands) if isinstance(step, str) else step


def fitted(draft: Draft, rows: Variables, steps: int) -> Draft:
    return Fitter(draft, rows).fit(steps)
