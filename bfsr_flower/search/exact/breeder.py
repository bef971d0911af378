"""The generations of a search. A method chooses the parents, and says when to stop.

Each round trip scores all that survives anew, so no score depends on the search's history.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from ...errors import NoFormulaError
from ...fitting.problem import SUPPORT
from ...formulas.canonical import bare_terms, canonical
from ...formulas.tree import Node, anonymous, inputs
from ...protocol.dialogue import Dialogue, Phase
from .. import settings
from ..measuring import measure
from ..reference.guide import Guide
from ..reference.regression import kept_positive
from .additive import Additive, arranged
from .admissible import Rules
from .niches import FOR_A_LAW, FOR_A_REGRESSION, Niche, choose
from .prices import first_prices
from .proposers.screening import Screener
from .proposers.seeds import imitated, seeds
from .proposers.snapping import snapped
from .proposers.structure.scout import Scout
from .scoring import Fit, Scorer, Trial
from .selection import by_shape, children, chosen, climbed, is_parent, shortened

_MOST_PLAIN = 60  # inputs that every generation may choose from; the weaker ones are bred
_BENCH = 30  # of the terms that were last asked about, so many are asked about again
_CLIMBS = 2  # in a generation, from the leaders of so many niches
_CONVERGED = 1e-3  # a smaller gain is not worth a polishing step, even for a law


class Brood(NamedTuple):
    trials: Sequence[Trial]
    parents: Sequence[Additive] = ()
    terms: Sequence[Node] = ()  # new ones, to be paired with the parents


class Breeder:
    def __init__(self, guide: Guide, shrinks: bool = True) -> None:
        self._guide, self._problem = guide, guide.reference.problem
        self.rng, self._rules = (
            Random(self._problem.seed),
            Rules(guide),
        )
        self._prices = first_prices(guide.reference, self._rules, shrinks)
        columns = [i for i in guide.reference.strengths if i in self._rules.columns]
        strongest = {*columns[:_MOST_PLAIN]}
        self._plain = [term for term in sorted(self._prices.plain) if inputs(term) <= strongest]
        self._screener = Screener(guide, columns, self._rules, self.rng)
        self.scout = Scout(guide, columns, self._rules)
        self._at = guide.reference.point  # which weights the rows
        self._waiting: list[Additive] = []  # for the next round trip
        self._bench: list[Node] = []
        self._snapped: set[tuple[str, bool]] = set()
        # Where a law may be found, many more questions are worth asking.
        self.is_precise = bool(guide.sketch) or guide.unexplained < settings.LAW_LEAVES
        self.is_precise |= self._problem.schema.rows < settings.FEWEST_FOR_KNOTS
        self.fits: list[Fit] = []  # of the last round trip, best first
        self.scorer: Scorer  # likewise

    @property
    def leader(self) -> Fit | None:
        return next((fit for fit in self.fits if fit.is_lean), None)

    def best(self) -> Fit:
        return chosen(self.fits, self.scorer)

    def fittest(self, count: int) -> list[Fit]:
        """The best formulas of each niche that can be parents."""
        return self._choose(filter(is_parent, self.fits), count)

    def front(self) -> list[Fit]:
        """Each formula that no smaller one beats, smallest first."""
        front: list[Fit] = []
        for fit in sorted(self.fits, key=lambda fit: (fit.formula.size, fit.score)):
            if fit.is_lean and not (front and fit.score >= front[-1].score):
                front.append(fit)
        return front

    @property
    def _asked(self) -> int:
        """The most new terms in a generation's question."""
        share = settings.ASKED_FOR_A_LAW if self.is_precise else settings.ASKED
        if self._problem.is_limited:
            share = min(share, settings.ASKED_UNDER_A_LIMIT)
        return max(math.ceil(share * self._problem.config.offspring), 8)

    @property
    def _niches(self) -> Sequence[Niche]:
        is_sharp = self._prices.unexplained < settings.LAW_LEAVES / 2
        return FOR_A_LAW if is_sharp else FOR_A_REGRESSION

    def _choose(
        self, fits: Iterable[Fit], count: int, key: Callable[[Fit], float] = lambda fit: fit.score
    ) -> list[Fit]:
        return choose(fits, key, count, self._niches, self._problem.config.max_size)

    def first_brood(self) -> Brood:
        first = seeds(self._problem, self._plain, self._rules, self.is_precise)
        first += [
            Additive.of_terms(bare_terms(canonical(anonymous(own)))) for own in self._guide.seeds
        ]
        first += self.scout.laws(self._prices)
        rows = self.scout.rows()
        terms = self._screener.thresholds(rows, self._prices) if self.is_precise else []
        return Brood(list(map(Trial, dict.fromkeys(first))), first[:1], terms)

    def brood(self, parents: Sequence[Fit]) -> Brood:
        known, rows = [*self._plain, *self._bench], self.scout.rows()
        terms = self._screener.promising(
            parents, known, rows, self._prices, self._niches, self._asked, self.is_precise
        )
        if parents and not self.is_precise:
            terms += parents[0].moved_terms(self._rules)
        return Brood(self._survivors(parents), [parent.formula for parent in parents], terms)

    def _survivors(self, parents: Sequence[Fit] = ()) -> list[Trial]:
        """With steps and simpler variants: of the best near a law, and else of the leader."""
        lean = [fit for fit in self.fits if fit.is_lean]
        kept = [*parents, *lean[:1], *self._choose(lean, 2 * self._problem.config.population)]
        moving, best = [fit for fit in lean[:1] if fit.promise > 1], lean[:1]
        if self.is_precise:
            moving = [fit for fit in self.fits if fit.promise > 0.2]
            moving = self._choose(moving, self._asked // 2, lambda fit: fit.outlook)
            best = self._choose(lean, self._asked // 10)
        return self._trials(kept, moving, best, thorough=False)

    def _trials(
        self, kept: Sequence[Fit], moving: Sequence[Fit], best: Sequence[Fit], thorough: bool
    ) -> list[Trial]:
        formulas, self._waiting = self._waiting, []
        for fit in best:
            if (key := (fit.formula.shape, thorough)) not in self._snapped:
                formulas += snapped(fit, self.scorer, thorough)
                if fit.promise < 1:  # or else it gets another turn, nearer to its best constants
                    self._snapped.add(key)
        trials = [*map(Trial, formulas), *(Trial(fit.formula, fit.radius) for fit in kept)]
        trials += [trial for fit in moving for trial in fit.stepped(self._rules)]
        return list({trial.formula: trial for trial in trials}.values())

    def score(self, brood: Brood, phase: Phase = "fit") -> Dialogue[None]:
        """One round trip, after which `fits` holds the trials and the parents' best children."""
        formulas, others = [trial.formula for trial in brood.trials], list[Node]()
        tried = [term for formula in formulas for term in formula.parts]
        crossed = [term for term in tried if term in self._prices.shrinkage]
        if brood.parents:
            others = [*self._bench, *brood.terms]
            crossed += [*self._plain, *(term for own in brood.parents for term in own.terms)]
            if not self.is_precise:  # the terms are few, so children can have children
                crossed += [*others, *tried]
        terms, places, groups = arranged(crossed, others, formulas)
        problem = self._problem.bearing(min(self._prices.unexplained, self.scout.unexplained))
        if (lens := problem.lens) and (leader := self.leader):
            noise = leader.solution.rss / lens.unit**2 / problem.schema.rows
            problem = replace(problem, lens=replace(lens, noise=min(noise, settings.LAW_LEAVES)))
        measured = yield from measure(problem, terms, self._at, phase, places, groups, True)
        scorer = Scorer(self._problem, self._rules, self._prices, measured)
        fits = scorer.fits(brood.trials)
        if parents := [own for own in brood.parents if scorer.knows(own)]:
            fits = by_shape([*fits, *self._children(parents, scorer)])
            for start in self._choose(filter(is_parent, fits), 1)[:_CLIMBS]:
                fits += climbed(start, scorer)
            used = {term for fit in by_shape(fits)[: self._asked] for term in fit.formula.terms}
            recent = dict.fromkeys([*brood.terms, *self._bench])
            self._bench = sorted(recent, key=lambda term: term not in used)[:_BENCH]
        if self.fits and not any(fit.is_lean for fit in fits):
            self._at = self._guide.reference.point  # the leader was no point to weight rows by
        else:
            self._follow(scorer, by_shape(fits))

    def _children(self, parents: Sequence[Additive], scorer: Scorer) -> list[Fit]:
        """One whose main effects were not measured with it has to wait."""
        born = children(parents, scorer, self._niches, self._asked)
        self._waiting += [own for own in born if not scorer.can_solve(own)][: self._asked // 4]
        return scorer.fits([Trial(own) for own in born if scorer.can_solve(own)])

    def _follow(self, scorer: Scorer, fits: list[Fit]) -> None:
        """Prices follow the leader. So do the rows' weights, once it beats the reference."""
        before, self.scorer, self.fits = self.leader, scorer, fits
        if not (leader := self.leader):
            return
        lag = leader.score - self._prices.constant - self._guide.reference.fit.height
        self._prices = replace(self._prices, unexplained=leader.unexplained, lag=lag)
        self.is_precise |= leader.unexplained < settings.LAW_LEAVES
        if lag < -SUPPORT:
            self._weight_by(leader)
        if self._prices.is_law and not (before and before.formula.shape == leader.formula.shape):
            self._waiting += imitated(self._problem, leader, self._rules)

    def _weight_by(self, fit: Fit) -> None:
        point = self.scorer.point(fit)
        self._at = point.of(kept_positive(self._problem, point.formula))

    def refine(self) -> Dialogue[None]:
        yield from self.score(Brood(self._survivors()), "evaluate")

    def look(self, leader: Fit) -> Dialogue[None]:
        parts = [term for term in leader.formula.parts if term.args]
        if (yield from self.scout.look(self.scorer.point(leader), parts)):
            self._waiting += self.scout.laws(self._prices)

    def polish(self, leading: Callable[[], list[Fit]], trips: int) -> Dialogue[None]:
        """Converges the leading formulas and snaps their constants, beside the front's others."""
        if not (leader := self.leader):
            raise NoFormulaError(
                "No formula with the required inputs and terms fits within the limits and trends. "
                "Raise search.max_size or require less. Site intercepts rule out a site's traits."
            )
        self.fits = by_shape([*self.fits, *shortened(leader, self.scorer)])
        for trip in range(trips):
            leaders, self._waiting = leading(), []
            least = _CONVERGED + 0.1 * self._prices.noisiness
            moving = [fit for fit in leaders if fit.promise > least]
            kept = list(dict.fromkeys([*leaders, *self.front()]))
            trials = self._trials(kept, moving, leaders if trip < trips - 1 else [], thorough=True)
            best = self.best()
            terms = [] if self.is_precise else best.moved_terms(self._rules)
            if len(trials) == len(kept) and not terms:
                break
            self._weight_by(best)
            yield from self.score(Brood(trials, [best.formula] if terms else [], terms), "evaluate")
