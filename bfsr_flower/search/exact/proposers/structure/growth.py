"""A beam search on a sketch's rows: from one product of powers, a graft at a time."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain, product
from typing import NamedTuple, TypeVar

import numpy as np

from .....formulas.evaluation import Array
from .....formulas.operators import EXTREMES
from .....formulas.tree import ONE, Node
from .bank import WAVES
from .draft import SUM, Draft, Factor, Fitter, fitted
from .ranking import grown
from .rounding import WORTH, rounded
from .spelling import spellings
from .variables import Variables

_BEAM = (2, 7, 6, 3, 2)  # how many drafts grow at each depth
_SHORT_BEAM = (2, 5)  # where the price is limited
_GRAFTS = 40  # for each of those, and three times as many at first
_THAWED = 4  # of the children that fit best, and twice as many of the simplest kinds
_ROUNDED = 28  # at each depth
_PRUNED = 2  # of the best at each depth
_LEAST_GAIN, _LEAST_PRICE = 8.0, 15.0  # of a graft
_EXACT = 1.5  # a misfit within so many times the sketch's own error may be the law's
T = TypeVar("T")
Price = Callable[[Node], float]  # in the score's units; infinite for what the search would refuse


class Proposal(NamedTuple):
    tree: Node
    misfit: float  # the mean square, in units of the noise
    price: float
    merit: float  # a score for rows whose errors are far from independent
    is_exact: bool


class _Parent(NamedTuple):
    merit: float
    price: float
    shape: str
    draft: Draft


@np.errstate(all="ignore")
def proposals(
    rows: Variables, ops: Collection[str], price: Price, most: float, exponent: Node = ONE
) -> list[Proposal]:
    """The best for each shape up to a price, best first. Once one fits, only shorter grow.

    The law is the rows' outcome to this `exponent`.
    """
    beam, starts = _Beam(rows, ops, price, most, exponent), list(_starts(rows))
    beam.judged(starts[:1])
    level = [_Parent(0, 0, str(i), start) for i, start in enumerate(starts)]
    for depth, width in enumerate(_BEAM if most == math.inf else _SHORT_BEAM):
        count = _GRAFTS * (1 if depth else 3)
        level = beam.judged(
            c
            for own in beam.parents(level, width if depth else len(starts))
            for c in beam.children(own, count)
        )
        level += beam.judged(c for own in level[:_PRUNED] for c in beam.pruned(own.draft))
    return sorted(beam.found.values(), key=lambda own: own.merit)


class _Beam:
    def __init__(
        self, rows: Variables, ops: Collection[str], price: Price, most: float, exponent: Node
    ) -> None:
        self._exponent = exponent
        self._rows, self._ops, self._price, self._most = rows, ops, price, most
        self.found: dict[str, Proposal] = {}
        self._grew: set[str] = set()

    def _merit(self, draft: Draft, price: float = 0.0, worth: float = WORTH) -> float:
        """To fit the sketch more closely than it fits the truth is worth little."""
        return worth * math.log(math.hypot(draft.misfit, self._rows.floor)) + price

    def _rough(self, draft: Draft, worth: float = WORTH) -> float:
        """With a guess at the price that it will have once it is rounded."""
        is_free = draft.free[: draft.table.size : len(self._rows.logs)]
        functions = sum(
            3 if own.op in WAVES and is_free[own.parts[0]] else own.op != SUM
            for own in draft.factors
        )
        scales = is_free.sum()
        written = np.sum(np.abs(draft.table[draft.signs != 0, 1:]) > 0.25)
        return self._merit(draft, 8.0 * scales + 5.0 * written + 6.0 * functions, worth)

    def parents(self, level: list[_Parent], width: int) -> list[Draft]:
        exact = (own.price for own in self.found.values() if own.is_exact)
        bound, chosen = min(exact, default=self._most), list[Draft]()
        by_merit = sorted(level, key=lambda own: own.merit)
        for _, price, shape, draft in _in_turn(
            by_merit, sorted(level, key=lambda own: own.merit + 3 * own.price)
        ):
            is_twin = any(math.isclose(draft.misfit, own.misfit, rel_tol=0.01) for own in chosen)
            if len(chosen) < width and price < bound and not (is_twin or shape in self._grew):
                self._grew.add(shape)
                chosen.append(draft)
        return chosen

    def children(self, parent: Draft, count: int) -> list[Draft]:
        """Each with its graft's exponents as they came, and the best with those free as well."""
        rows = self._rows
        own = [fitted(child, rows, 6) for child in grown(parent, rows, self._ops, count)]
        kinds = {child.factors: child for child in sorted(own, key=self._rough, reverse=True)}
        simplest = sorted(kinds.values(), key=partial(self._rough, worth=WORTH / 8))[: 2 * _THAWED]
        best = sorted(own, key=self._rough)[:_THAWED]
        for i, child in enumerate({id(child): child for child in (*simplest, *best)}.values()):
            own.append(thawed := fitted(child.thawed(rows), rows, 20))
            if i < 2:
                own.append(fitted(thawed.with_free_powers(rows), rows, 15))
        return [child for child in own if self._merit(child, _LEAST_GAIN) < self._merit(parent)]

    def pruned(self, draft: Draft) -> Iterator[Draft]:
        """Without one of its products, where the others can do that one's work."""
        for factor in draft.factors:
            parts = [part for part in factor.parts if draft.signs[part]]
            for part in parts if len(parts) > 2 or (len(parts) > 1 and factor.host < 0) else ():
                child = fitted(draft.without(part), self._rows, 8)
                if self._merit(child) < self._merit(draft, _LEAST_PRICE):
                    yield child

    def judged(self, drafts: Iterable[Draft]) -> list[_Parent]:
        """The most promising, rounded and priced; best first."""
        level, seen = list[_Parent](), list[float]()
        best = sorted(drafts, key=self._rough)
        for draft in _in_turn(best, sorted(best, key=partial(self._rough, worth=WORTH / 4))):
            is_twin = any(math.isclose(draft.misfit, own, rel_tol=1e-3) for own in seen)
            if len(seen) < _ROUNDED and not is_twin:
                seen.append(draft.misfit)
                level += filter(None, map(self._noted, rounded(draft, self._rows)))
        return sorted(level, key=lambda own: own.merit)

    def _noted(self, draft: Draft) -> _Parent | None:
        rows = self._rows
        priced = [(self._price(tree), tree) for tree in spellings(draft, rows, self._exponent)]
        if not (priced and draft.misfit < math.inf) or _has_an_idle_threshold(draft, rows):
            return None
        (price, tree), is_exact = min(priced), draft.misfit < _EXACT * rows.floor
        new = Proposal(tree, draft.misfit, price, self._merit(draft, price), is_exact)
        if price < self._most and new.merit <= self.found.get(tree.shape, new).merit:
            self.found[tree.shape] = new
        price = min(price, 8.0 * tree.size)  # an unsafe draft may lead to a safe one
        thawed = fitted(draft.thawed(rows), rows, 4)
        merit = (self._merit(draft) + self._merit(thawed)) / 2 + price
        return _Parent(merit, price, tree.shape, thawed)


def _in_turn(best: list[T], simplest: list[T]) -> Iterator[T]:
    """A long imitation often fits better than the first steps to a law, so both get their turn."""
    return chain.from_iterable(zip(best, simplest, strict=True))


def _has_an_idle_threshold(draft: Draft, rows: Variables) -> bool:
    """With nearly all rows on one side, it only hides a constant or its own operand."""
    sums = Fitter(draft, rows).values(draft.numbers).sums
    pairs = zip(draft.factors, sums, strict=True)
    return any(own.op in EXTREMES and abs(np.mean(u > 1) - 0.5) > 0.46 for own, u in pairs)


def _starts(rows: Variables) -> Iterator[Draft]:
    """The product of powers that fits best, and the one that follows the outcome's size."""
    free = np.append(True, ~rows.whole)
    size = np.hypot(rows.y, 0.3 / rows.weights)
    trust = np.minimum(size * rows.weights, 10)
    row = np.zeros(len(free))
    row[free] = np.linalg.lstsq((rows.logs[free] * trust).T, np.log(size) * trust)[0]
    is_one_sided = (rows.y > 0).all() or (rows.y < 0).all()
    for odd in _patterns(rows, row):
        signs = np.array([1.0 if rows.y * rows.signs_of(odd) @ rows.weights >= 0 else -1.0])
        numbers, factors = np.append(row, 1.0), (Factor(SUM, -1, (0,)),)
        start = Draft(factors, signs, numbers, np.append(free, False), odd[None])
        yield fitted(start, rows, 20)
        if not is_one_sided and (signs * rows.y * rows.signs_of(odd)).min() < 0:
            yield fitted(start, rows, 0)
    if len(rows.whole) == 1 and not rows.whole[0]:  # a curve that levels off has no power in it
        yield fitted(start.fixed(1, 0.0), rows, 3)


def _patterns(rows: Variables, row: Array) -> Array:
    """The signs that go best with the outcome's, and those of the odd powers in this product."""
    places = np.flatnonzero(rows.signed & ~rows.whole)
    every = np.zeros((2 ** len(places), len(rows.whole)))
    every[:, places] = [*product((0, 1), repeat=len(places))]
    agreements = np.abs(rows.signs_of(every) @ np.sign(rows.y)) / len(rows.y)
    best, odd = every[agreements.argmax()], np.round(row[1:]) % 2 * every[-1]
    return np.array([best] if agreements.max() == 1 or (best == odd).all() else [best, odd])
