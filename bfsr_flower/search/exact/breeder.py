"""The generations of a search. A method chooses the parents, and says when to stop.

Each round trip scores all that survives anew, so no score depends on the search's history.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

import numpy as np

from ...errors import BFSRError
from ...formulas.tree import Node, input_, inputs
from ...protocol.dialogue import Dialogue, Phase
from .. import settings
from ..measuring import measure
from ..reference.guide import Guide
from ..reference.regression import kept_positive
from ..reference.sketch import MOST_INPUTS, Sketch, sketch
from .additive import Additive
from .admissible import Rules
from .niches import FOR_A_LAW, FOR_A_REGRESSION, choose
from .pairing import Child
from .prices import Prices, noisiness
from .proposers.screening import bred, promising
from .proposers.seeds import imitated, outlines, seeds
from .proposers.snapping import snapped
from .proposers.structure.scout import laws
from .proposers.terms import TermMaker
from .scoring import Fit, Scorer, Trial
from .selection import by_shape, children, chosen, climbed, is_parent, shortened

_MOST_PLAIN = 60  # inputs that every generation may choose from; the weaker ones are bred
_BENCH = 30  # of the terms that were last asked about, so many are asked about again


class Brood(NamedTuple):
    trials: Sequence[Trial]
    parents: Sequence[Additive] = ()
    terms: Sequence[Node] = ()


class Breeder:
    def __init__(self, guide: Guide, shrinks: bool = True) -> None:
        self._guide = guide
        self._reference = reference = guide.reference
        self._problem = problem = reference.problem
        self.rng, self._rules = Random(problem.seed), Rules(problem)
        self._rows = guide.sketch.surrogate() if guide.sketch else guide.rows
        self.sketches = [guide.sketch] if guide.sketch else []
        self._columns = [i for i in reference.strengths if i in self._rules.columns]
        self._prices = self._first_prices(shrinks)
        usable = {*self._columns[:_MOST_PLAIN]}
        self._plain = [t for t in sorted(self._prices.plain) if inputs(t) <= usable]
        self._maker = TermMaker(
            guide, self._columns or self._rules.columns, self._rules.box, self.rng
        )
        self._at, self._least_unexplained = reference.point, guide.unexplained
        shown = (t for t in outlines(reference) if inputs(t) <= {*self._columns})
        self._outlines = [t for t in shown if self._rules.accepts(t, False)][
            : problem.config.offspring // 3
        ]
        self._waiting: list[Additive] = []
        self._misses: list[Node] = []
        self._bench: list[Node] = []
        self._asked: set[tuple[str, ...]] = set()  # the shapes of a stem's terms and a new one's
        self._snapped: set[tuple[str, bool]] = set()
        self.fits: list[Fit] = []  # of the last round trip, best first
        self.scorer: Scorer

    def _first_prices(self, shrinks: bool) -> Prices:
        reference, problem = self._reference, self._problem
        axes = reference.columns.inputs.axes
        forms = {axis.column: {input_(axis.column), axis.term} for axis in axes}
        plain = {t for own in forms.values() for t in own if self._rules.allows(t, False)}
        strong = set().union(*(inputs(term) for term in reference.strong if term in plain))
        ordinary = {}
        if shrinks and reference.variance:
            penalty = reference.noise / reference.variance
            ordinary = {
                t: penalty / reference.columns.shares.get(t, 1)
                for t in plain
                if not inputs(t) & strong
            }
        rarity = 2 * math.log(max(len(axes) / (1 + len(strong)), 1))
        units, config = self._rules.forms[True].units, problem.config
        return Prices(
            problem.schema.rows, config.size_penalty, rarity, frozenset(plain), ordinary, units
        )

    @property
    def leader(self) -> Fit | None:
        return next((fit for fit in self.fits if fit.is_lean), None)

    @property
    def is_precise(self) -> bool:
        """Whether a law may be found, so that more questions are worth asking."""
        return bool(self.sketches) or self._least_unexplained < settings.LAW_LEAVES

    @property
    def _effort(self) -> int:
        """How many new terms a generation asks about."""
        share = settings.ASKED_FOR_A_LAW if self.is_precise else settings.ASKED
        return max(math.ceil(share * self._problem.config.offspring), 8)

    def _choose(self, fits: Iterable[Fit], key: Callable[[Fit], float], count: int) -> list[Fit]:
        niches = (
            FOR_A_LAW if self._prices.unexplained < settings.LAW_LEAVES / 2 else FOR_A_REGRESSION
        )
        return choose(fits, key, count, niches, self._problem.config.max_size)

    def fittest(self, count: int) -> list[Fit]:
        """The best formulas of each niche that can be parents."""
        return self._choose(filter(is_parent, self.fits), lambda fit: fit.score, count)

    def first_brood(self) -> Brood:
        first = seeds(self._problem, self._plain, self._rules, self.is_precise)
        first += self._laws(self.sketches[0]) if self.sketches else []
        return Brood(list(map(Trial, dict.fromkeys(first))), [first[0]])

    def brood(self, parents: Sequence[Fit]) -> Brood:
        is_law, units = self._prices.is_law, self.scorer.form.units
        self._maker.learn(parents, [] if is_law else self._misses, units)
        terms: list[Node] = []
        if parents:
            count = self._problem.config.offspring - len(self._outlines)
            terms = bred(
                self._maker, parents, lambda t: self._rules.accepts(t, is_law), count, self.rng
            )
            known = [*self._plain, *self._bench]
            terms = [t for t in [*self._misses, *self._outlines, *terms] if t not in known]
            niches = (
                FOR_A_LAW
                if self._prices.unexplained < settings.LAW_LEAVES / 2
                else FOR_A_REGRESSION
            )
            terms, self._misses = promising(
                terms,
                parents,
                self._foretelling,
                niches,
                self._effort,
                self._was_asked,
                self.is_precise,
            )
            self._asked |= {(parents[0].formula.shape, term.shape) for term in terms}
        return Brood(self._trials(parents), [parent.formula for parent in parents], terms)

    def _was_asked(self, child: Child) -> bool:
        return (
            not self.is_precise
            and bool(self.leader)
            and (self.leader.formula.shape, child.term.shape) in self._asked
        )

    def _foretelling(
        self, crossed: Sequence[Node], others: Sequence[Node], formulas: Iterable[Additive]
    ) -> Scorer:
        """On the made-up rows."""
        formulas = list(formulas)
        shrunk = [t for own in formulas for t in own.terms if t in self._prices.shrinkage]
        measured = self._rows.measure(*_arranged([*crossed, *shrunk], others, formulas))
        return Scorer(self._problem, self._rules, self._prices, measured)

    def _trials(self, parents: Sequence[Fit] = ()) -> list[Trial]:
        """The survivors, the steps and simpler variants of the best, and all that waits."""
        population, effort = self._problem.config.population, self._effort
        lean = [fit for fit in self.fits if fit.is_lean]
        moving = [fit for fit in self.fits if fit.promise > (0.2 if self.is_precise else 1.0)]
        moving = (
            self._choose(moving, lambda fit: fit.outlook, effort // 2)
            if self.is_precise
            else [fit for fit in moving if fit in lean[:1]]
        )
        kept = [*parents, *lean[:1], *self._choose(lean, lambda fit: fit.score, 2 * population)]
        best = (
            self._choose(lean, lambda fit: fit.score, effort // 10) if self.is_precise else lean[:1]
        )
        return self._variants(kept, moving, best, thorough=False)

    def _variants(
        self, kept: Sequence[Fit], moving: Sequence[Fit], best: Sequence[Fit], thorough: bool
    ) -> list[Trial]:
        trials = [Trial(fit.formula, fit.radius) for fit in kept]
        trials += [trial for fit in moving for trial in fit.stepped(self._rules)]
        formulas, self._waiting = self._waiting, []
        for fit in best:
            # Where its constants still have far to go, it gets another turn later.
            if (key := (fit.formula.shape, thorough)) not in self._snapped:
                self._snapped |= {key} if fit.promise < 1 else set()
                formulas += snapped(fit, self.scorer, thorough)
        return list({trial.formula: trial for trial in [*map(Trial, formulas), *trials]}.values())

    def score(self, brood: Brood, phase: Phase = "fit") -> Dialogue[None]:
        """One round trip, after which `fits` holds the trials and the best children."""
        formulas = [trial.formula for trial in brood.trials]
        held = [term for formula in brood.parents for term in formula.terms]
        crossed = [*self._plain, *held, *self._problem.terms]
        others = [*self._bench, *brood.terms]
        if not self.is_precise:  # so that children can have children
            crossed += [*others, *(term for formula in formulas for term in formula.parts)]
        terms, places, groups = _arranged(crossed, others, formulas)
        measured = yield from measure(self._problem, terms, self._at, phase, places, groups, True)
        if not measured.moments.defined[-1] and self.fits:
            self._at = self._reference.point
            return
        self.scorer = scorer = Scorer(self._problem, self._rules, self._prices, measured)
        fits = scorer.fits(brood.trials)
        if parents := [own for own in brood.parents if scorer.knows(own)]:
            niches = (
                FOR_A_LAW
                if self._prices.unexplained < settings.LAW_LEAVES / 2
                else FOR_A_REGRESSION
            )
            born = children(parents, scorer, niches, self._effort)
            is_ready = [len({*own.terms} - {*crossed}) < 2 and scorer.knows(own) for own in born]
            self._waiting += [own for own, ready in zip(born, is_ready, strict=True) if not ready][
                : self._effort // 4
            ]
            fits += scorer.fits(
                [Trial(own) for own, ready in zip(born, is_ready, strict=True) if ready]
            )
            for start in self._choose(filter(is_parent, by_shape(fits)), lambda fit: fit.score, 1)[
                :3
            ]:
                fits += climbed(start, scorer)
            used = {term for fit in by_shape(fits)[: self._effort] for term in fit.formula.terms}
            self._bench = sorted(
                dict.fromkeys([*brood.terms, *self._bench]), key=lambda t: t not in used
            )[:_BENCH]
        self._follow(by_shape(fits))

    def _follow(self, fits: list[Fit]) -> None:
        """Prices follow the leader. So do the rows' weights, once it is better than the reference."""
        before, self.fits = self.leader, fits
        if not (leader := self.leader):
            return
        self._least_unexplained = min(self._least_unexplained, leader.unexplained)
        self._prices = replace(self._prices, unexplained=leader.unexplained, lag=self._lag(leader))
        if leader.unexplained < self._reference.unexplained:
            self._move_to(leader)
        if self._prices.is_law and not (before and before.formula.shape == leader.formula.shape):
            self._waiting += imitated(self._problem, leader, self._rules)

    def _lag(self, fit: Fit) -> float:
        """By how much the reference should predict new rows better, in the score's units."""
        own = self.scorer.measured.unexplained(fit.solution.rss, 2 * fit.formula.constants)
        return max(self._prices.rows * math.log(own / self._reference.unexplained), 0.0)

    def _move_to(self, fit: Fit) -> None:
        point = self.scorer.point(fit)
        self._at = point.of(kept_positive(self._problem, point.formula))

    def refine(self) -> Dialogue[None]:
        yield from self.score(Brood(self._trials()), "evaluate")

    def look(self) -> Dialogue[None]:
        """A sketch around the leader is sharper than the last, and may show what that could not."""
        assert self.leader
        held, rng = inputs(self.leader.tree()), np.random.default_rng(self.rng.getrandbits(32))
        columns = sorted(sorted(self._columns, key=lambda c: c not in held)[:MOST_INPUTS])
        point, parts = (
            self.scorer.point(self.leader),
            [t for t in self.leader.formula.parts if t.args],
        )
        if drawn := (
            yield from sketch(self._problem, columns, point, parts, self._guide.rows, rng)
        ):
            if (
                drawn.unexplained
                <= min((own.unexplained for own in self.sketches), default=1) * 1.05
            ):
                self._rows = drawn.surrogate()
            self.sketches.append(drawn)
            self._waiting += self._laws(drawn)

    def _laws(self, drawn: Sketch) -> list[Additive]:
        others = [own for i, own in self._reference.strengths.items() if i not in drawn.columns]
        if noisiness(drawn.unexplained, self._prices.rows) == 1 or sum(others) > drawn.rss:
            return []
        prices = replace(self._prices, unexplained=drawn.unexplained)
        return laws(self._problem, drawn, self._rules, prices)

    def polish(self, leading: Callable[[], list[Fit]], trips: int) -> Dialogue[None]:
        """Converges the leading formulas and snaps their constants, beside the front's others."""
        if not (leader := self.leader):
            raise BFSRError(
                "No formula with the required inputs and terms fits within the limits and trends. "
                "Raise search.max_size, or require less."
            )
        self.fits = by_shape([*self.fits, *shortened(leader, self.scorer)])
        self._waiting = []
        for trip in range(trips):
            leaders = leading()
            moving = [fit for fit in leaders if fit.promise > 1e-3 + 0.05 * self._prices.noisiness]
            kept = list(dict.fromkeys([*leaders, *self.front()]))
            trials = self._variants(
                kept, moving, leaders if trip < trips - 1 else [], thorough=True
            )
            if len(trials) == len(kept) and (trip or self._problem.family.is_least_squares):
                break
            self._move_to(self.best())
            yield from self._rescore(trials)

    def _rescore(self, trials: Sequence[Trial]) -> Dialogue[None]:
        formulas = [trial.formula for trial in trials]
        shrunk = [t for own in formulas for t in own.terms if t in self._prices.shrinkage]
        terms, crossed, groups = _arranged(shrunk, (), formulas)
        measured = yield from measure(
            self._problem, terms, self._at, "evaluate", crossed, groups, True
        )
        scorer = Scorer(self._problem, self._rules, self._prices, measured)
        fits = scorer.fits(trials)
        if any(fit.is_lean for fit in fits):
            self.scorer, self.fits = scorer, by_shape(fits)

    def best(self) -> Fit:
        return chosen(self.fits, self.scorer)

    def front(self) -> list[Fit]:
        """Each formula that no smaller one beats in its fit, smallest first."""
        front: list[Fit] = []
        for fit in sorted(self.fits, key=lambda fit: (fit.formula.size, fit.score)):
            if fit.is_lean and not (front and fit.score >= front[-1].score):
                front.append(fit)
        return front


def _arranged(
    crossed: Iterable[Node], others: Iterable[Node], formulas: Iterable[Additive]
) -> tuple[list[Node], list[int], list[tuple[int, ...]]]:
    """Each distinct term once, the positions of the crossed ones, and those of each formula's."""
    position: dict[Node, int] = {}

    def place(terms: Iterable[Node]) -> tuple[int, ...]:
        return tuple([position.setdefault(term, len(position)) for term in terms])

    base = list(dict.fromkeys(place(crossed)))
    groups = list(dict.fromkeys(place(formula.parts) for formula in formulas))
    place(others)
    return list(position), base, groups
