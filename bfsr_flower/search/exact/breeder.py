"""Breeds formulas from terms, and keeps the best constants yet for each. A method steers it.

To `breed`, new terms are crossed with the parents' terms, which scores every child that adds a term
to a parent or replaces one. To `refine` is to score the Gauss-Newton steps of the most promising,
and their simpler variants. Survivors refine in both.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

from ...errors import BFSRError
from ...fitting.problem import Candidate, Problem
from ...formulas.canonical import bare_terms, canonical
from ...formulas.tree import Node
from ...protocol.dialogue import Dialogue, Phase
from .additive import Additive, is_periodic
from .confirming import Confirmer
from .earning import best_earned
from .form import Form
from .gate import Gate, Trial
from .guards import Guards
from .ingredients import Ingredients
from .measuring import Measured
from .niches import EVERYONE, Niche, choose, niches_for
from .scoring import AdditiveCandidate, Scorer
from .seeds import seeds
from .shrinking import shrunk
from .structure.scout import Scout
from .variation.children import best_children
from .variation.levels import by_level
from .variation.phases import without_a_phase
from .variation.snapping import Variant, snapped
from .variation.tangent import tangent_product
from .variation.terms import TermMaker

_AUDITED = 20  # of the best formulas, in each generation
_LONGEST_STRAY = 6  # generations in a row in which an unsafe formula may lead
_RUNNERS_UP = 0.25  # of the offspring
_ROUGH = 0.3  # an approximate score must gain this much to displace a confirmed one


class Brood(NamedTuple):
    trials: list[Trial]
    parents: Sequence[AdditiveCandidate] = ()
    terms: Sequence[Node] = ()


class Breeder:
    def __init__(self, problem: Problem, ingredients: Ingredients | None = None) -> None:
        self._problem, self._config = problem, problem.config
        self._use, self.rng = ingredients or Ingredients(), Random(problem.seed)
        self._guards = Guards(problem)
        self._form = Form(problem, self._guards.box)
        self._scorer = Scorer(problem, self._form)
        self._gate = Gate(problem, self._guards, self._scorer, self._use)
        self._maker = TermMaker(
            problem.schema,
            self._guards.columns,
            self._config.ops,
            self._guards.box,
            self.rng,
            self._form.units,
        )
        self._archive: dict[str, AdditiveCandidate] = {}  # the best constants yet for each shape
        self._front: dict[int, AdditiveCandidate] = {}
        self._tried: dict[str, float] = {}  # the best score of each shape ever solved
        self._runners_up: list[Node] = []  # new terms that get a second chance with new parents
        self._stones: list[Node] = []  # terms that evolve on their own, until they pay their way
        self._niches: Sequence[Niche] = EVERYONE
        self._confirmer = (
            None if self._scorer.is_exact else Confirmer(problem, self._scorer, self._gate.judge)
        )
        self._waiting: list[Additive] = []  # children that need another round trip
        self._effort = max(8, self._config.offspring // 8)  # formulas in a trip
        self.scout = Scout(problem, self._scorer, self._guards.columns, self._gate.acceptable)
        self.leader: AdditiveCandidate | None = None  # at the end of the last generation
        self._strayed = 0  # generations in a row that an unsafe formula has led
        self.lead = 0.0  # how far that was ahead of the one before it

    @property
    def is_exact(self) -> bool:
        """Whether shared moments give exact scores. If not, a formula counts once confirmed."""
        return self._scorer.is_exact

    def first_brood(self) -> Brood:
        first = seeds(self._problem, self._maker.inputs, self._gate, self._use)
        return Brood(list(map(Trial, dict.fromkeys(map(self._form.completed, first)))))

    def brood(self, parents: Sequence[AdditiveCandidate], refines_later: bool) -> Brood:
        """If no trip to `refine` follows in this generation, the brood takes on that work too."""
        self._maker.learn(parents, self._stones)
        terms = dict.fromkeys(self.rng.sample(self._maker.inputs, min(len(self._maker.inputs), 30)))
        terms |= dict.fromkeys([*self._runners_up, *self._stones])
        for _ in range(4 * self._config.offspring if parents else 0):
            if len(terms) >= self._config.offspring:
                break
            with contextlib.suppress(ArithmeticError):
                for term in self._maker.make(self.rng.choice(parents)):
                    if term not in terms and self._gate.acceptable(term):
                        terms[term] = None
        trials = self._refinements((1 if refines_later else 3) * self._effort // 2)
        return Brood([*trials, *self._take_waiting()], parents, list(terms))

    def offer(self, formulas: Sequence[Additive]) -> None:
        """They are tried in the next round trip."""
        self._waiting += formulas

    def _take_waiting(self) -> list[Trial]:
        waiting, self._waiting = self._waiting, []
        return list(map(Trial, waiting))

    def fittest(self, count: int) -> list[AdditiveCandidate]:
        """Of those that can be parents."""
        lean = [m for m in self._archive.values() if m.lean and m.formula.fixed is None]
        return self._choose(lean, lambda m: m.score, count)

    def finalists(self) -> list[AdditiveCandidate]:
        """Those whose scores are exact, and of which no part is worth dropping."""
        return [m for m in self._archive.values() if m.is_final and (m.confirmed or self.is_exact)]

    def latest(self, candidate: AdditiveCandidate) -> AdditiveCandidate:
        """The same formula at the best constants yet."""
        return self._archive.get(candidate.formula.shape, candidate)

    def front(self) -> list[AdditiveCandidate]:
        """The best at each size."""
        return list(self._front.values())

    def refine(self) -> Dialogue[None]:
        if trials := self._refinements(self._effort) + self._take_waiting():
            yield from self._try(trials, "evaluate")

    def confirm(self) -> Dialogue[None]:
        """Where shared moments only approximate a score, only this lets a formula on the front."""
        if self._confirmer is None:
            return
        candidates = [m for m in self._archive.values() if m.lean and not m.confirmed]
        if not (candidates := self._choose(candidates, lambda m: m.score, self._effort)):
            return
        for old, new in zip(
            candidates, (yield from self._confirmer.confirm(candidates)), strict=True
        ):
            del self._archive[old.formula.shape]
            if new:
                self._archive[new.formula.shape] = new
                self._enter_front(new)

    def _enter_front(self, candidate: AdditiveCandidate) -> None:
        holder = self._front.get(candidate.size)
        if candidate.is_final and (holder is None or candidate.score < holder.score):
            self._front[candidate.size] = candidate

    def breed(self, brood: Brood) -> Dialogue[None]:
        """Candidates enter the archive as they are scored, since each trip builds on the last."""
        base = [term for parent in brood.parents for term in parent.formula.terms]
        measured = yield from self._try(brood.trials, "fit", base, brood.terms)
        if brood.parents:
            usable = measured.moments.defined[: len(measured.terms)] & self._gate.well_carried(
                measured
            )
            parents = [parent.formula for parent in brood.parents]
            children, crowded, ranked, stones = best_children(
                parents,
                measured,
                usable,
                self._is_news,
                self._niches,
                2 * self._effort,
                self._scorer,
                self._problem,
            )
            self.offer(crowded)
            self._admit([Trial(child) for child in children], measured)
            self._stones = [] if self._form.is_law else stones
            fresh = set(brood.terms).difference(base, self._runners_up)
            self._runners_up = [t for t in ranked if t in fresh][
                : int(_RUNNERS_UP * self._config.offspring)
            ]

    def cull(self) -> None:
        """Ends a generation."""
        self._return_to_safety()
        if scored := [m for m in self._archive.values() if m.confirmed or self.is_exact]:
            best, *others = sorted(scored, key=lambda m: m.score)[:_AUDITED]
            was_law = self._form.is_law
            self._scorer.lead(best)
            if self._form.is_law and not was_law:  # these may now do without their intercepts
                self.offer([own.formula for own in (best, *others)])
            if self._use.carrier_guard:
                self._scorer.audit([best, *others])
            self._reprice()
            before, self.leader = self.leader, best
            if before:
                self._scorer.reprice(before)
            self.lead = before.score - best.score if before else math.inf
            if self._form.is_law and self._use.seeding:
                self._offer_a_product(best)
            is_new = not before or before.formula.shape != best.formula.shape
            if self._form.is_law and self._use.levels and is_new:
                self._offer_by_level(best)
            if self._use.niches:
                self._niches = niches_for(self._scorer.explained(best.deviance))
        candidates, room = (
            list(self._archive.values()),
            4 * max(self._effort, self._config.population),
        )
        kept = self._choose(candidates, lambda m: m.outlook, room)
        kept += self._choose([m for m in candidates if m.lean], lambda m: m.score, room)
        self._archive = {candidate.formula.shape: candidate for candidate in kept}

    @property
    def _keeps_unsafe(self) -> bool:
        return self._strayed < _LONGEST_STRAY or self._form.is_law

    def _return_to_safety(self) -> None:
        """Unsafe formulas that stay ahead crowd out all that could be a result, so they must go."""
        if self._front and self._archive and self._strayed < _LONGEST_STRAY:
            best = min(self._archive.values(), key=lambda m: m.score)
            self._strayed = 0 if best.safe or self._form.is_law else self._strayed + 1
            if not self._keeps_unsafe:
                kept = *self._front.values(), *self._archive.values()
                self._archive = {own.formula.shape: own for own in kept if own.safe}
                self.leader = None  # so the next one counts as news, and the search goes on

    def _offer_a_product(self, leader: AdditiveCandidate) -> None:
        product = tangent_product(leader.tree(), self._problem.schema)
        for term in bare_terms(product) if product else ():
            formula = self._form.completed(Additive((term,)))
            if formula.shape not in self._tried and self._gate.acceptable(term):
                self._waiting.append(formula)

    def _offer_by_level(self, leader: AdditiveCandidate) -> None:
        """Shapes that were tried before too, since another leader gives them another start."""
        terms = filter(self._gate.allows, by_level(leader.tree(), self._problem.schema))
        self.offer([self._form.completed(Additive((term,))) for term in terms])

    def _reprice(self) -> None:
        for candidate in {*self._archive.values(), *self._front.values()}:
            self._scorer.reprice(candidate)

    def polish(self, leading: Callable[[], list[AdditiveCandidate]], trips: int) -> Dialogue[None]:
        """Converge the leading formulas, and snap their constants."""
        if not self.is_exact:
            trips = 1  # further steps on approximate scores would gain nothing
        elif not self._form.is_law:
            trips = min(trips, 3)  # the rest go to the tests of the gain and of shrinking
        for trip in range(trips):
            leaders = leading()
            candidates = list(dict.fromkeys([*leaders, *self._front.values()]))
            trials = self._steps([m for m in candidates if m.score - m.outlook > 1e-3])
            if trip < max(trips - 1, 1):
                trials += self._snaps(leaders, thorough=True)
            if not trials:
                break
            yield from self._try(trials, "evaluate")
        yield from self.confirm()
        if not self._front:
            raise BFSRError(
                "No formula with the required inputs and terms fits within the limits and trends. "
                "Raise search.max_size, or require less."
            )
        if self._use.carrier_guard and not self._form.is_law:
            least = (yield from best_earned(self._problem, self._front.values())).score
            self._front = {size: m for size, m in self._front.items() if m.score >= least}
            self._archive = {shape: m for shape, m in self._archive.items() if m.score >= least}

    def shrunk(self) -> Dialogue[Candidate | None]:
        return shrunk(self._problem, self._scorer, self.leaders(0)[0])

    def _choose(
        self,
        candidates: list[AdditiveCandidate],
        key: Callable[[AdditiveCandidate], float],
        count: int,
    ) -> list[AdditiveCandidate]:
        return choose(candidates, key, count, self._niches, self._config.max_size)

    def _is_news(self, shape: str, predicted: float) -> bool:
        """False for a shape that was already fitted about as well as is predicted now."""
        return predicted < self._tried.get(shape, math.inf) - 1

    def leaders(self, within: float) -> list[AdditiveCandidate]:
        """The finalists whose scores are so near the best, best first."""
        candidates = dict.fromkeys([*self._front.values(), *self._archive.values()])
        sure = {*self._front.values(), *self.finalists()}
        ranked = sorted((m for m in candidates if m in sure), key=lambda m: m.score)
        return [candidate for candidate in ranked if candidate.score <= ranked[0].score + within]

    def _refinements(self, count: int) -> list[Trial]:
        candidates = list(self._archive.values())
        moving = [
            candidate for candidate in candidates if candidate.score - candidate.outlook > 0.2
        ]
        trials = self._steps(self._choose(moving, lambda m: m.outlook, count))
        leaders = self._choose([m for m in candidates if m.lean], lambda m: m.score, count // 5)
        return trials + self._snaps(leaders, thorough=False)

    def _steps(self, candidates: list[AdditiveCandidate]) -> list[Trial]:
        trials = []
        for candidate in candidates if self._use.steps else ():
            for _ in range(4):  # a step out of the safe ranges is shortened without asking
                if candidate.shift is None:
                    break
                if all(map(self._gate.in_range, (formula := candidate.stepped()).parts)):
                    trials.append(Trial(formula, candidate, candidate.waived))
                    break
                self._scorer.retreat(candidate)
        return trials

    def _snaps(self, candidates: list[AdditiveCandidate], thorough: bool) -> list[Trial]:
        variants: list[Variant] = []
        for candidate in candidates if self._use.snapping else ():
            if candidate.snapped < 1 + thorough:
                candidate.snapped = 1 + thorough
                variants += snapped(candidate, self._scorer, thorough)
                if any(map(is_periodic, candidate.formula.terms)):
                    turned = without_a_phase(canonical(candidate.tree()), self._config.ops)
                    variants += [Variant(Additive.of_tree(tree), 0.0) for tree in turned]
        return [
            Trial(formula, waived=waived)
            for formula, waived in dict(variants).items()
            if (formula.parts or formula.intercept) and all(map(self._gate.in_range, formula.parts))
        ]

    def _try(
        self,
        trials: list[Trial],
        phase: Phase,
        base: Sequence[Node] = (),
        terms: Sequence[Node] = (),
    ) -> Dialogue[Measured]:
        measured = yield from self._scorer.measure([t.formula for t in trials], phase, base, terms)
        self._reprice()
        self._admit(trials, measured)
        return measured

    def _admit(self, trials: list[Trial], measured: Measured) -> None:
        """Keep those that improve on their shape."""
        for candidate in self._gate.passed(trials, measured):
            known = self._archive.get(shape := candidate.formula.shape)
            self._tried[shape] = min(candidate.score, self._tried.get(shape, math.inf))
            if not (candidate.safe or self._keeps_unsafe):
                continue
            if known is None or candidate.score < known.score - (
                _ROUGH if known.confirmed else 1e-7
            ):
                self._archive[shape] = candidate
                if self.is_exact:
                    self._enter_front(candidate)
