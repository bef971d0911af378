"""The default method: genetic programming over terms, scored exactly from pooled moments.

In a generation's fit phase, new terms are crossed with the parents' terms, which scores every
child that adds a term to a parent or replaces one. The evaluate phase scores the Gauss-Newton
steps of the most promising, and their simpler variants. Survivors refine in both phases.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import BFSRError
from ..formulas.canonical import UndefinedError, bare_terms, canonical, multiply, power
from ..formulas.tree import Node, anonymous, constant, inputs, labelled
from ..protocol.dialogue import Dialogue, Phase
from .additive import Additive, weighted_size
from .children import best_children
from .confirming import Confirmer
from .guards import Guards
from .niches import EVERYONE, Niche, choose, niches_for
from .problem import SUPPORT, Candidate, Findings, Problem, supported
from .scoring import Measured, Member, Scorer
from .snapping import Variant, snapped
from .starts import starts
from .terms import TermMaker

_MOST_INNER_CONSTANTS = 6  # in one term
_GUESS_STARTS = 16
_RUNNERS_UP = 0.25  # of the offspring
_POLISHING_TRIPS = 5
_ROUGH = 0.3  # an approximate score must gain this much to displace a confirmed one


@dataclass(frozen=True)
class Ingredients:
    """Switches for the benchmark, which measures what each part of the method is worth."""

    range_guard: bool = True
    carrier_guard: bool = True
    steps: bool = True
    pruning: bool = True
    snapping: bool = True
    niches: bool = True
    seeding: bool = True


class Trial(NamedTuple):
    formula: Additive
    stepped_from: Member | None = None
    waived: float = 0.0


class Brood(NamedTuple):
    trials: list[Trial]
    parents: Sequence[Member] = ()
    terms: Sequence[Node] = ()


class ExactMethod:
    def __init__(self, problem: Problem, ingredients: Ingredients | None = None) -> None:
        self._problem, self._config, self._use = (
            problem,
            problem.config,
            ingredients or Ingredients(),
        )
        self._rng = Random(problem.seed)
        self._scorer = Scorer(problem, self._config.size_penalty)
        self._guards = Guards(problem.schema, self._config.ops)
        self._maker = TermMaker(
            problem.schema, problem.varying, self._config.ops, self._guards.box, self._rng
        )
        self._archive: dict[str, Member] = {}  # the best constants yet for each shape
        self._front: dict[int, Member] = {}
        self._tried: dict[str, float] = {}  # the best score of each shape ever solved
        self._runners_up: list[Node] = []  # new terms that get a second chance with new parents
        self._niches: Sequence[Niche] = EVERYONE
        self._confirmer = (
            None if problem.likelihood.least_squares else Confirmer(problem, self._scorer)
        )
        self._waiting: list[Additive] = []  # children that need the next fit phase
        self._effort = max(8, self._config.offspring // 8)  # formulas in a trip
        self._refines_twice = self._confirmer is None  # else the evaluate phase has other work

    def propose(self, generation: int) -> Brood:
        if generation == 0:
            return Brood([Trial(formula) for formula in self._seeds()])
        parents = self._parents()
        self._maker.learn(parents)
        terms = dict.fromkeys(
            self._rng.sample(self._maker.inputs, min(len(self._maker.inputs), 30))
        )
        terms |= dict.fromkeys(self._runners_up)
        for _ in range(4 * self._config.offspring if parents else 0):
            if len(terms) >= self._config.offspring:
                break
            with contextlib.suppress(ArithmeticError):
                for term in self._maker.make(self._rng.choice(parents)):
                    if term not in terms and self._acceptable(term):
                        terms[term] = None
        trials = self._refinements((1 if self._refines_twice else 3) * self._effort // 2)
        return Brood([*trials, *map(Trial, self._waiting)], parents, list(terms))

    def _parents(self) -> list[Member]:
        return self._fittest(self._config.population)

    def _fittest(self, count: int) -> list[Member]:
        lean = [m for m in self._archive.values() if m.lean and m.formula.offset is None]
        return self._choose(lean, lambda m: m.score, count)

    def score(self, brood: Brood) -> Dialogue[None]:
        """Members enter the archive as they are scored, since each phase builds on the last."""
        crowded = yield from self._breed(brood)
        if not self._refines_twice:
            self._waiting = crowded
            yield from self._confirm()
        elif trials := self._refinements(self._effort) + [Trial(child) for child in crowded]:
            yield from self._try(trials, "evaluate")

    def _confirm(self) -> Dialogue[None]:
        """Where shared moments only approximate a score, only this lets a formula on the front."""
        if self._confirmer is None:
            return
        members = [m for m in self._archive.values() if m.lean and not m.confirmed]
        if not (members := self._choose(members, lambda m: m.score, self._effort)):
            return
        for old, new in zip(members, (yield from self._confirmer.confirm(members)), strict=True):
            del self._archive[old.formula.shape]
            if new:
                self._archive[new.formula.shape] = new
                self._enter_front(new)

    def _enter_front(self, member: Member) -> None:
        holder = self._front.get(member.size)
        if member.lean and (holder is None or member.score < holder.score):
            self._front[member.size] = member

    def _breed(self, brood: Brood) -> Dialogue[list[Additive]]:
        """The fit phase. Returns the children that need another trip."""
        base = [term for parent in brood.parents for term in parent.formula.terms]
        measured = yield from self._try(brood.trials, "fit", base, brood.terms)
        crowded: list[Additive] = []
        if brood.parents:
            usable = measured.moments.defined[: len(measured.terms)] & self._well_carried(measured)
            parents = [parent.formula for parent in brood.parents]
            children, crowded, ranked = best_children(
                parents,
                measured,
                usable,
                self._is_news,
                self._niches,
                2 * self._effort,
                self._scorer,
                self._problem,
            )
            self._admit([Trial(child) for child in children], measured)
            fresh = set(brood.terms).difference(base, self._runners_up)
            self._runners_up = [t for t in ranked if t in fresh][
                : int(_RUNNERS_UP * self._config.offspring)
            ]
        return crowded

    def select(self, scored: None) -> None:
        if self._use.niches and self._front:
            schema, best = self._problem.schema, min(self._front.values(), key=lambda m: m.score)
            total = schema.rows * schema.likelihood.null_misfit(schema.target_mean)
            self._niches = niches_for(1 - best.solution.rss / total)
        members, room = list(self._archive.values()), 4 * max(self._effort, self._config.population)
        kept = self._choose(members, lambda m: m.outlook, room)
        kept += self._choose([m for m in members if m.lean], lambda m: m.score, room)
        self._archive = {member.formula.shape: member for member in kept}

    def best(self) -> Candidate | None:
        best = min(self._front.values(), key=lambda member: member.score, default=None)
        return as_candidate(best) if best else None

    def finish(self, max_models: int) -> Dialogue[Findings]:
        yield from self._polish(
            lambda: self._leaders(3 * max_models, 2 * SUPPORT), _POLISHING_TRIPS
        )
        ranked = [as_candidate(member) for member in self._leaders(len(self._archive), SUPPORT)]
        return Findings(
            supported(ranked, max_models), list(map(as_candidate, self._front.values()))
        )

    def _polish(self, leading: Callable[[], list[Member]], trips: int) -> Dialogue[None]:
        """Converge the leading formulas, and snap their constants."""
        if self._confirmer or self._problem.federation.encoding.profiled:
            trips = 1  # the rest are needed to settle the constants exactly
        for trip in range(trips):
            leaders = leading()
            members = list(dict.fromkeys([*leaders, *self._front.values()]))
            trials = self._steps([m for m in members if m.score - m.outlook > 1e-3])
            if trip < max(trips - 1, 1):
                trials += self._snaps(leaders, thorough=True)
            if not trials:
                break
            yield from self._try(trials, "evaluate")
        yield from self._confirm()
        if not self._front:
            raise BFSRError(
                "No formula with the required inputs fits within the limits. Raise "
                "search.max_size, or require fewer inputs."
            )

    def _seeds(self) -> list[Additive]:
        """The constant, the linear model, a product of powers, and the user's guesses."""
        every = self._maker.inputs
        required = [x for x in every if x.label in self._problem.required]
        seeds = [Additive.of_terms(required)]
        if self._use.seeding:
            seeds += [
                Additive.of_terms(every),
                *(Additive.of_terms([*required, x]) for x in every[:30]),
            ]
            positive = [x for x in every if self._problem.schema.lows[x.label] > 0]
            product = multiply(power(x, constant(0.1)) for x in positive)
            if positive and self._acceptable(product):
                seeds.append(Additive((product,), intercept=False))
        for position, guess in enumerate(self._problem.guesses):
            variants = []
            for start in starts(
                guess, self._problem.schema, self._config.initial_values, _GUESS_STARTS
            ):
                with contextlib.suppress(UndefinedError):
                    terms = bare_terms(canonical(anonymous(start)))
                    if all(map(self._in_range, terms)):
                        variants.append(Additive.of_terms([*required, *terms]))
            if not variants:
                self._problem.warnings.append(
                    f"The guess {self._config.guesses[position]!r} was left out: it may be "
                    "undefined near the inputs' ranges. It can be fitted as a given formula."
                )
            seeds += variants
        return list(dict.fromkeys(seeds))

    def _choose(
        self, members: list[Member], key: Callable[[Member], float], count: int
    ) -> list[Member]:
        return choose(members, key, count, self._niches, self._config.max_size)

    def _is_news(self, shape: str, predicted: float) -> bool:
        """False for a shape that was already fitted about as well as is predicted now."""
        return predicted < self._tried.get(shape, math.inf) - 1

    def _leaders(self, count: int, within: float) -> list[Member]:
        members = dict.fromkeys([*self._front.values(), *self._archive.values()])
        sure = {*self._front.values(), *(m for m in members if m.confirmed or not self._confirmer)}
        ranked = sorted((m for m in members if m.lean and m in sure), key=lambda m: m.score)[:count]
        return [member for member in ranked if member.score <= ranked[0].score + within]

    def _in_range(self, term: Node) -> bool:
        return not self._use.range_guard or self._guards.in_range(term)

    def _well_carried(self, measured: Measured) -> NDArray[np.bool_]:
        return self._guards.well_carried(measured) | (not self._use.carrier_guard)

    def _acceptable(self, term: Node) -> bool:
        return (
            weighted_size(term) <= self._config.max_size + 1
            and term.free <= _MOST_INNER_CONSTANTS
            and self._in_range(term)
            and self._guards.spelt_with_operators(term)
        )

    def _refinements(self, count: int) -> list[Trial]:
        members = list(self._archive.values())
        moving = [member for member in members if member.score - member.outlook > 0.2]
        trials = self._steps(self._choose(moving, lambda m: m.outlook, count))
        leaders = self._choose([m for m in members if m.lean], lambda m: m.score, count // 5)
        return trials + self._snaps(leaders, thorough=False)

    def _steps(self, members: list[Member]) -> list[Trial]:
        trials = []
        for member in members if self._use.steps else ():
            for _ in range(4):  # a step out of the safe ranges is shortened without asking
                if member.shift is None:
                    break
                if all(map(self._in_range, (formula := member.stepped()).parts)):
                    trials.append(Trial(formula, member, member.waived))
                    break
                self._scorer.retreat(member)
        return trials

    def _snaps(self, members: list[Member], thorough: bool) -> list[Trial]:
        variants: list[Variant] = []
        for member in members if self._use.snapping else ():
            if member.snapped < 1 + thorough:
                member.snapped = 1 + thorough
                variants += snapped(member, self._scorer, thorough)
        return [
            Trial(formula, waived=waived)
            for formula, waived in dict(variants).items()
            if (formula.parts or formula.intercept) and all(map(self._in_range, formula.parts))
        ]

    def _try(
        self,
        trials: list[Trial],
        phase: Phase,
        base: Sequence[Node] = (),
        terms: Sequence[Node] = (),
    ) -> Dialogue[Measured]:
        measured = yield from self._scorer.measure([t.formula for t in trials], phase, base, terms)
        self._admit(trials, measured)
        return measured

    def _admit(self, trials: list[Trial], measured: Measured) -> None:
        """Solve each trial, and its pruned form too, and keep those that improve on their shape."""
        formulas = [trial.formula for trial in trials]
        pruned = self._scorer.prune(formulas, measured, self._use.pruning)
        # A formula that pruning changes is still followed while its constants have further to go.
        moving = [f for f in formulas if any(part.free for part in f.parts)]
        distinct = list(dict.fromkeys([*pruned, *moving]))
        carried, spreads = self._well_carried(measured).tolist(), measured.spreads()
        members = {
            formula: member
            for formula, member in zip(
                distinct, self._scorer.solve(distinct, measured), strict=True
            )
            if member and self._within_limits(member)
            if all(carried[measured.position[term]] for term in formula.terms)
            if not (self._use.carrier_guard and self._guards.cancels(member, spreads))
        }
        for trial, lean in zip(trials, pruned, strict=True):
            member = members.get(trial.formula)
            if member and trial.waived:
                member.waive(trial.waived)
            if trial.stepped_from:
                self._scorer.follow(trial.stepped_from, member)
            if member and lean != trial.formula:
                member.lean = False
                if (rival := members.get(lean)) and rival.outlook <= member.outlook:
                    del members[trial.formula]
        for member in members.values():
            known = self._archive.get(shape := member.formula.shape)
            self._tried[shape] = min(member.score, self._tried.get(shape, math.inf))
            if known is None or member.score < known.score - (_ROUGH if known.confirmed else 1e-7):
                self._archive[shape] = member
                if self._confirmer is None:
                    self._enter_front(member)

    def _within_limits(self, member: Member) -> bool:
        required = self._problem.required
        return (
            member.size <= self._config.max_size
            and (member.formula.intercept or not self._problem.needs_intercept)
            and member.constants <= self._scorer.max_constants
            and (not required or required <= set().union(*map(inputs, member.formula.parts)))
        )


def as_candidate(member: Member) -> Candidate:
    tree = labelled(member.tree())
    return Candidate(tree, member.solution.rss, member.bic, member.score - member.bic)
