"""Breeds new terms at the coordinator, and picks the few that the sites should be asked about."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from random import Random

from ....formulas.tree import Node, inputs, with_numbers
from ... import settings
from ...reference.guide import Guide
from ...reference.surrogate import Surrogate
from ..additive import Additive, arranged
from ..admissible import Rules
from ..niches import Niche
from ..pairing import Child, Pairings
from ..prices import Prices
from ..scoring import Fit, Scorer, Trial
from .seeds import outlines
from .terms import TermMaker

_NEAR_MISSES = 8  # terms that evolve on their own, until they pay their way
_TUNED = 2  # times as many as are asked about
_ALIKE = 3  # terms of the same inputs that are asked about at once


class Screener:
    def __init__(self, guide: Guide, columns: Sequence[int], rules: Rules, rng: Random) -> None:
        self._problem, self._rules, self._rng = guide.reference.problem, rules, rng
        self._maker = TermMaker(guide, columns or rules.columns, rules.box, rng)
        allowed = (term for term in outlines(guide.reference) if rules.accepts(term, False))
        self._outlines = list(islice(allowed, self._problem.config.offspring // 3))
        self._misses: list[Node] = []
        self._asked: set[tuple[str, str]] = set()  # the shapes of a first parent and of a term

    def thresholds(self, rows: Surrogate, prices: Prices) -> list[Node]:
        """The reference's, each with the knot that suits it as a formula's only term."""
        alone = [Child(0.0, (), term) for term in self._outlines if term.free]
        return [child.term for child in self._tuned(alone, rows, prices)]

    def promising(
        self,
        parents: Sequence[Fit],
        known: Sequence[Node],
        rows: Surrogate,
        prices: Prices,
        niches: Sequence[Niche],
        count: int,
        is_precise: bool,
    ) -> list[Node]:
        """At most so many terms that promise a better formula on the made-up `rows`.

        Near a law those cannot tell the best terms apart, so all `count` of them go.
        """
        if not parents:
            return []
        formulas = [Additive(parent.formula.terms) for parent in parents]
        held = [term for formula in formulas for term in formula.terms]
        old, lead = {*known, *held}, formulas[0].shape
        terms = [term for term in self._bred(parents, prices.is_law) if term not in old]
        if not is_precise:
            terms = [term for term in terms if (lead, term.shape) not in self._asked]
        scorer = self._scorer(rows, prices, held, terms, ())
        pairings = Pairings(formulas := [*filter(scorer.knows, formulas)], scorer)
        self._misses, picked = pairings.near_misses(_NEAR_MISSES), dict[str, Child]()
        for niche in niches:
            ranked = (own for own in pairings.best(niche, moving=True) if own.term not in old)
            new = (child for child in ranked if child.term.shape not in picked)
            wanted = math.ceil(niche.share * count * (1 if is_precise else _TUNED))
            for child in islice(new, wanted):
                picked[child.term.shape] = child
        if is_precise:
            return [child.term for child in picked.values()]
        best, alike, asked = scorer.least_score(formulas), Counter[frozenset[int]](), []
        for score, _, term in sorted(self._tuned([*picked.values()], rows, prices)):
            alike[columns := frozenset(inputs(term))] += 1
            if alike[columns] <= _ALIKE and score < best + settings.HOPE * prices.of_term(term):
                asked.append(term)
        self._asked |= {(lead, term.shape) for term in asked[:count]}
        return asked[:count]

    def _bred(self, parents: Sequence[Fit], is_law: bool) -> list[Node]:
        self._maker.learn(parents, [] if is_law else self._misses, self._rules.forms[is_law].units)
        terms = dict.fromkeys([*self._misses, *self._outlines])
        count = self._problem.config.offspring
        for _ in range(4 * count):
            with contextlib.suppress(ArithmeticError):
                for term in self._maker.make(self._rng.choice(parents)):
                    if term not in terms and self._rules.accepts(term, is_law):
                        terms[term] = None
            if len(terms) >= count:
                break
        return list(terms)

    def _scorer(
        self,
        rows: Surrogate,
        prices: Prices,
        crossed: Iterable[Node],
        others: Iterable[Node],
        formulas: Iterable[Additive],
    ) -> Scorer:
        measured = rows.measure(*arranged(crossed, others, formulas))
        return Scorer(self._problem, self._rules, prices, measured)

    def _tuned(self, children: Sequence[Child], rows: Surrogate, prices: Prices) -> list[Child]:
        """The safe ones, each with its new term's constants moved to suit the made-up rows."""
        stems, best = {own.term.shape: own.stem for own in children}, dict[str, Child]()
        held = {term: with_numbers(term) for stem in stems.values() for term in stem}
        shrunk = [term for term in held if term in prices.shrinkage]
        trials = [Trial(Additive((*map(held.__getitem__, own.stem), own.term))) for own in children]
        for _ in range(1 + settings.TUNING_STEPS):
            if not trials:
                break
            scorer = self._scorer(rows, prices, shrunk, (), [trial.formula for trial in trials])
            fits, trials = scorer.solved([t for t in trials if scorer.knows(t.formula)]), []
            for fit in fits:
                term, known = fit.formula.terms[-1], best.get(fit.formula.terms[-1].shape)
                price = prices.of(Additive((*stems[term.shape], term)))
                child = Child(float(scorer.loss(fit.solution.rss)) + price, stems[term.shape], term)
                if scorer.is_safe(fit, last=1) and not (known and known.score < child.score):
                    best[term.shape] = child
                if fit.promise > 1:
                    trials.append(fit.stepped(self._rules)[0])
        return list(best.values())
