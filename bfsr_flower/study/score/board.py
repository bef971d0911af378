"""The sites' sums for a score's possible items, and the formulas that scores of them make."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ...errors import BFSRError
from ...fitting.level import with_level
from ...fitting.pooled import fit_pooled, objective_of, undefined
from ...fitting.problem import Candidate, Problem
from ...formulas.tree import constant, constant_name, join, number
from ...protocol.dialogue import Dialogue
from ...results.evidence.records import StabilityRecord
from ...results.score_record import ItemRecord, total_of
from ...sampling.blocks import Point
from ...search.measuring import Measured, measure
from ...search.points.climbing import VALUES, Landscape, Score
from ...search.points.items import Item
from ...search.points.optimism import Repeats
from ..steering import required_groups, trends_of

_FEWEST_WITH_AN_ITEM = 5  # patients, and as many without it
_MOST_SHRUNK = 0.9  # of the worth of a point
_TOLERANCE = 1e-3  # of a deviance


@dataclass(frozen=True, eq=False)
class Board:
    problem: Problem
    items: Sequence[Item]
    measured: Measured

    @classmethod
    def at(cls, problem: Problem, items: Sequence[Item], point: Point) -> Dialogue[Self]:
        """With the rows weighted by that point, or by a constant if a site cannot use it."""
        terms = [item.term for item in items]
        for at in (point, problem.start(number(problem.family.centre))) if items else ():
            if len((measured := (yield from measure(problem, terms, at))).usable):
                return cls(problem, items, measured)
        raise BFSRError(
            "No input gives an item: none varies, or the sites' policies refuse them all."
        )

    @cached_property
    def landscape(self) -> Landscape:
        problem, measured, count = self.problem, self.measured, len(self.items)
        shares, rows = measured.moments.means[:count], problem.schema.rows
        is_usable = np.isin(np.arange(count), measured.usable)
        is_usable &= rows * np.minimum(shares, 1 - shares) >= _FEWEST_WITH_AN_ITEM
        table = measured.moments.products(measured.layout, *np.ix_(*[np.arange(count + 1)] * 2))
        table *= np.outer(kept := np.append(is_usable, True), kept)
        trends, places = trends_of(problem), np.array([item.input for item in self.items])
        signs = np.array([trends.get(i, 0) for i in places])
        required = np.array([np.isin(places, own) for own in required_groups(problem)], bool)
        # An item costs what a constant does in BIC, with a prior that is worth ten rows.
        # Imputed values repeat what the recorded ones say, and so multiply an item's gain.
        price = math.log1p(rows / 10)
        prices = [(price + x.price) / problem.recorded.get(x.input, 1) for x in self.items]
        allowed = is_usable[:, None] & (signs[:, None] * VALUES >= 0)
        gram, pulls = table[:-1, :-1], table[-1, :-1]
        return Landscape(gram, pulls, np.array(prices), allowed, required.reshape(-1, count))

    def records(self, score: Score) -> list[ItemRecord]:
        """As the card has them. An item with negative points is reversed, if that has a name."""
        found, encoding = [], self.problem.federation.encoding
        for item, points in zip(
            map(self.items.__getitem__, score.items), score.points, strict=True
        ):
            reverse = item.condition(encoding, is_reversed=True) if points < 0 else ""
            condition = reverse or item.condition(encoding, is_reversed=False)
            found.append(
                ItemRecord(
                    condition=condition,
                    points=-points if reverse else points,
                    input=self.problem.schema.inputs[item.input],
                    cut=item.cut,
                    is_reversed=bool(reverse),
                )
            )
        return found

    def point(self, score: Score) -> Point:
        """At the best worth of a point on this board."""
        family, means, weight = (
            self.problem.family,
            self.measured.moments.means,
            self.landscape.weight(score),
        )
        records = self.records(score)
        reversed_points = sum(own.points for own in records if own.is_reversed)
        level = means[-1] - weight * (self.landscape.dense(score) @ means[:-1] + reversed_points)
        tree = (
            join("mul", [constant(weight, 1), total_of(records, self.problem.schema.inputs)])
            if score.items
            else number(0.0)
        )
        tree = (
            with_level(tree, family, level)
            if family.has_level
            else join("add", [constant(level, 0), tree])
        )
        return Point(tree, ancillary=self.measured.ancillary)

    def fitted(
        self, scores: Sequence[Score], constants: float, spread: float
    ) -> Dialogue[tuple[Score, Candidate]]:
        """The best of these by the sites' own likelihoods.

        The search is worth so many `constants`, and a prior takes back what they gained by chance.
        """
        problem, landscape = self.problem, self.landscape
        if not scores[0].items:
            raise BFSRError(
                f"No item tells enough about {problem.schema.target!r} to be worth a point."
            )
        scores = [own for own in scores if landscape.gain(own) > 0]
        shrunk = min(max(constants - 1, 1e-6) / landscape.gain(scores[0]), _MOST_SHRUNK)
        candidates = []
        for score in scores:
            error = landscape.weight(score) / math.sqrt(landscape.gain(score))
            priors = {constant_name(1): (0.0, error * math.sqrt(1 / shrunk - 1))}
            price = landscape.price(score)
            candidates.append(
                Candidate(self.point(score), penalty=price, priors=priors, spread=spread)
            )
        objectives = [
            replace(objective_of(problem, own), tolerance=_TOLERANCE) for own in candidates
        ]
        fits = yield from fit_pooled(problem, candidates, objectives)
        found = [(score, fit.candidate) for score, fit in zip(scores, fits, strict=True) if fit]
        if not found:
            raise (yield from undefined(problem, candidates[0].point))
        score, candidate = min(found, key=lambda own: own[1].score)
        if not landscape.required[:, score.items].any(axis=1).all():
            raise BFSRError(
                "A required input has no item: ask for more items, or require fewer inputs."
            )
        return score, candidate

    def stability(self, score: Score, repeats: Repeats) -> StabilityRecord:
        names, count = self.problem.schema.inputs, len(repeats.scores)
        inputs = Counter(
            names[i] for own in repeats.scores for i in {self.items[j].input for j in own.items}
        )
        items = Counter(i for own in repeats.scores for i in own.items)
        pairs = zip(self.records(score), score.items, strict=True)
        return StabilityRecord(
            inputs={
                name: round(inputs[name] / count, 2)
                for name in sorted(names, key=lambda n: -inputs[n])
            },
            terms={own.condition: round(items[i] / count, 2) for own, i in pairs},
            formulas=[],
        )
