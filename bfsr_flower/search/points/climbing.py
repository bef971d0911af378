"""Chooses items and their whole points together, on a weighted least squares problem.

With the items' centred cross-products G and their products b with the working outcome, the points p
lower the deviance by (b'p)^2 / p'Gp, whatever one point turns out to be worth. So every way to
change, add, drop or exchange one item is scored at once, and a climb takes the best in turn.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...formulas.evaluation import Array

MOST_POINTS = 5
VALUES = np.array([own for own in range(-MOST_POINTS, MOST_POINTS + 1) if own], float)
_POINT = 0.5  # the price of one point, so that of two scores that fit alike the plainer wins
_LACKING = 1e7  # the price of a required input that has no item
_BEAM = 60  # sets of items of each size, with free weights, from which climbs start
_FEW = 6  # of those, at the sizes below the one that is wanted
_DISTINCT = 1e-6  # of an item's variance, that the others must leave
_KEPT = 30  # scores of each size, since the sites' own likelihoods may put them in another order


class Score(NamedTuple):
    """Its items are in order."""

    items: tuple[int, ...] = ()
    points: tuple[int, ...] = ()

    @classmethod
    def of(cls, points: Array) -> "Score":
        """From those of every item, divided by any common factor."""
        items = np.flatnonzero(points)
        whole = points[items].astype(int)
        return cls(tuple(items.tolist()), tuple((whole // max(np.gcd.reduce(whole), 1)).tolist()))


@dataclass(frozen=True, eq=False)
class Landscape:
    gram: Array
    pulls: Array
    prices: Array  # of each item
    allowed: NDArray[np.bool_]  # (items, `VALUES`)
    required: NDArray[np.bool_]  # (inputs that need an item, items)

    def dense(self, score: Score) -> Array:
        points = np.zeros(len(self.pulls))
        points[[*score.items]] = score.points
        return points

    def weight(self, score: Score) -> float:
        """Of one point."""
        points = self.dense(score)
        return max(float(points @ self.pulls), 0.0) / max(
            float(points @ self.gram @ points), 1e-300
        )

    def gain(self, score: Score) -> float:
        return self.weight(score) * float(self.dense(score) @ self.pulls)

    def price(self, score: Score) -> float:
        lacking = (~self.required[:, score.items].any(axis=1)).sum()
        own = self.prices[[*score.items]].sum() + _POINT * np.abs(score.points).sum()
        return float(own + _LACKING * lacking)

    def value(self, score: Score) -> float:
        return self.gain(score) - self.price(score)

    @cached_property
    def _costs(self) -> Array:
        return np.where(self.allowed, self.prices[:, None] + _POINT * np.abs(VALUES), np.inf)

    def _best_move(self, score: Score, most: int) -> Score:
        """One item or none is dropped, and then one or none is added."""
        points, count = self.dense(score), len(score.items)
        bases = np.tile(points, (count + 1, 1))
        bases[np.arange(count), score.items] = 0
        bases = bases[: count + (count < most)]
        crossed, chosen = bases[:, score.items] @ self.gram[[*score.items]], bases != 0
        pulls, squares = bases @ self.pulls, (bases * crossed).sum(axis=1)
        lacking = ~(chosen @ self.required.T)
        paid = chosen @ self.prices + _POINT * np.abs(bases).sum(axis=1) + _LACKING * lacking.sum(1)
        alone = np.maximum(pulls, 0) ** 2 / np.maximum(squares, 1e-300) - paid
        pulled = np.maximum(pulls[:, None, None] + self.pulls[:, None] * VALUES, 0)
        spread = squares[:, None, None] + 2 * crossed[..., None] * VALUES
        spread += self.gram.diagonal()[:, None] * VALUES**2
        values = pulled**2 / np.maximum(spread, _DISTINCT * self.gram.max()) - self._costs
        values += (_LACKING * (lacking @ self.required) - paid[:, None])[..., None]
        values[chosen] = -np.inf
        base, item, value = np.unravel_index(values.argmax(), values.shape)
        if alone.max() >= values[base, item, value]:
            return Score.of(bases[alone.argmax()])
        bases[base, item] = VALUES[value]
        return Score.of(bases[base])

    def _rounded(self, items: tuple[int, ...]) -> Iterator[Score]:
        """Their free weights, with the largest at each number of points."""
        at = np.array(items, int)
        weights = np.linalg.lstsq(self.gram[np.ix_(at, at)], self.pulls[at])[0]
        for largest in range(1, MOST_POINTS + 1) if weights.any() else ():
            points = np.zeros(len(self.pulls))
            signs = self.allowed[at, np.where(weights > 0, -1, 0)]
            points[at] = signs * np.round(weights * largest / np.abs(weights).max())
            yield Score.of(points)

    def climbed(self, score: Score, most: int, seen: dict[Score, float]) -> Score:
        """To a peak among the scores of at `most` so many items, or to one that was `seen`."""
        while score not in seen:
            seen[score] = self.value(score)
            best = self._best_move(score, most)
            if self.value(best) <= seen[score]:
                best = max(self._rounded(score.items), key=self.value, default=score)
            if self.value(best) > seen[score]:
                score = best
        return score

    def _widened(self, sets: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """The best sets with one more item, by their free weights."""
        found, squares = dict[tuple[int, ...], float](), self.gram.diagonal()
        for items in sets:
            at = np.array(items, int)
            through = np.linalg.lstsq(self.gram[np.ix_(at, at)], self.gram[at])[0]
            left, pulls = (
                squares - (through * self.gram[at]).sum(axis=0),
                self.pulls - self.pulls[at] @ through,
            )
            may = (left > _DISTINCT * squares) & self.allowed[
                np.arange(len(left)), np.where(pulls > 0, -1, 0)
            ]
            gains = np.divide(pulls**2, left, out=np.full(len(left), -np.inf), where=may)
            gains += self.pulls[at] @ np.linalg.lstsq(self.gram[np.ix_(at, at)], self.pulls[at])[0]
            gains -= self.prices + self.prices[at].sum()
            for i in np.argsort(-gains)[:_BEAM].tolist():
                if may[i]:
                    found[tuple(sorted((*items, i)))] = float(gains[i])
        return sorted(found, key=lambda items: -found[items])[:_BEAM]

    def search(self, most: int, known: Iterable[Score] = ()) -> list[list[Score]]:
        """For each limit on the items from 1 on, the best scores in order."""
        sets: list[tuple[int, ...]] = [()]
        found, known = [[Score()]], list(known)
        for size in range(1, most + 1):
            sets, seen = self._widened(sets), dict[Score, float]()
            best = sets if size == most else sets[:_FEW]
            starts = [*found[-1][:_FEW], *(own for own in known if len(own.items) <= size)]
            for start in (*starts, *(score for items in best for score in self._rounded(items))):
                self.climbed(start, size, seen)
            found.append(sorted(seen, key=lambda score: -seen[score])[:_KEPT])
        return found[1:]

    def shaken(self, noise: Array) -> "Landscape":
        """As if the outcomes had come out a little otherwise."""
        return replace(self, pulls=self.pulls + noise)
