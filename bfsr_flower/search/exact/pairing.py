"""Scores every child that adds a term to a parent, or puts it in place of one of the parent's."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...formulas.evaluation import Array
from ...formulas.tree import Node, inputs
from ...statistics.screening import screen
from .additive import Additive, weighted_size
from .niches import Niche
from .scoring import Scorer


class Child(NamedTuple):
    score: float  # predicted
    stem: tuple[Node, ...]
    term: Node

    @property
    def formula(self) -> Additive:
        return Additive.of_terms((*self.stem, self.term))


class Pairings:
    """The parents' terms must have been crossed with all that were measured."""

    @np.errstate(all="ignore")
    def __init__(self, parents: Sequence[Additive], scorer: Scorer) -> None:
        measured, prices, self._scorer = scorer.measured, scorer.prices, scorer
        lineages = list(dict.fromkeys([*(parent.terms for parent in parents), ()]))
        self._stems = [
            stem
            for terms in lineages
            for stem in (terms, *(terms[:i] + terms[i + 1 :] for i in range(len(terms))))
        ]
        terms = measured.terms
        loads = np.array([(weighted_size(t), t.free + 1, prices.of_term(t)) for t in terms])
        loads = loads.reshape(-1, 3)
        places = [[measured.position[term] for term in stem] for stem in self._stems]
        stem_loads = np.array([loads[own].sum(axis=0) for own in places])
        stem_loads += 2, 1, prices.constant + 2 * prices.penalty  # the intercept and the sum
        self._sizes, constants, price = (stem_loads[:, i, None] + loads[:, i] for i in range(3))
        allowed = np.isin(np.arange(len(loads)), measured.usable)
        allowed = allowed & (constants <= scorer.rules.most_constants)
        for row, own in enumerate(places):
            allowed[row, own] = False
        self._term_prices = loads[:, 2]
        price = np.where(allowed, price + self._prices_of_missing(), np.inf)
        positions = [[measured.position[term] for term in terms] for terms in lineages]
        # With each new term's constants as they are, and after a step.
        self._fixed, self._moved = (
            np.nan_to_num(scorer.loss(rss) + price, nan=np.inf, posinf=np.inf)
            for rss in screen(positions, measured.moments, measured.layout)
        )

    def best(self, niche: Niche, moving: bool) -> Iterator[Child]:
        """Each term with the stem that suits it best within the niche, in order."""
        inside = np.flatnonzero([len(stem) < niche.terms for stem in self._stems])
        small = self._sizes[inside] <= niche.nodes(self._scorer.problem.config.max_size) + 1
        scores = np.where(small, (self._moved if moving else self._fixed)[inside], np.inf)
        least, stems = scores.min(axis=0).tolist(), inside[scores.argmin(axis=0)].tolist()
        for i in np.argsort(least, kind="stable").tolist():
            if least[i] == math.inf:
                return
            yield Child(least[i], self._stems[stems[i]], self._scorer.measured.terms[i])

    def near_misses(self, count: int) -> list[Node]:
        """The terms that add most to the first parent, though perhaps less than their price."""
        gains = self._moved[0] - 0.75 * self._term_prices
        best = np.argsort(gains, kind="stable")[:count].tolist()
        return [self._scorer.measured.terms[i] for i in best if gains[i] < math.inf]

    def _prices_of_missing(self) -> Array:
        """For each stem and further term, what the terms cost that they would need as well."""
        scorer, terms = self._scorer, self._scorer.measured.terms
        prices = np.zeros((len(self._stems), len(terms)))
        needs = [(i, mains) for i, t in enumerate(terms) if (mains := scorer.form.main_effects(t))]
        for row, stem in enumerate(self._stems):
            if missing := scorer.form.missing(stem):  # only a term that may stand for those will do
                columns = set().union(*map(inputs, missing))
                prices[row] = [0 if columns <= inputs(term) else np.inf for term in terms]
            for i, mains in needs:
                prices[row, i] += sum(scorer.prices.of_term(m) for m in mains if m not in stem)
        return prices
