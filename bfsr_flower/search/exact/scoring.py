"""Scores additive formulas from pooled moments, and moves their inner constants between trips."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from ...families.family import Family
from ...fitting.level import with_level
from ...fitting.problem import Candidate, Problem
from ...formulas.evaluation import Array
from ...formulas.tree import Node, join, labelled, number, operands, with_numbers
from ...protocol.dialogue import Dialogue, Phase
from ...protocol.questions import Terms
from ...sampling.blocks import Point
from ...statistics.regression import Regressions, Solution
from .additive import Additive
from .form import Form
from .measuring import Measured, measure
from .prices import Prices

# A formula may take a law's short form if it leaves no more than this share unexplained, in all and
# for each row. The second says that its level is known to a fiftieth of the outcome's SD.
_LAW_LEAVES, _LAW_LEAVES_FOR_A_ROW = 0.1, 0.02**2
_FEWEST_CARRIERS = 4
FIRST_RADIUS = 0.6
_WIDEST_RADIUS = 3.0
_SHRINK = 0.3
# A row that the reference is sure of must not look free to get wrong. So its weight is at least
# this share of what it is under a constant formula.
_SUREST = 0.05


@dataclass(eq=False, slots=True)
class AdditiveCandidate:
    """A formula with its exact score, and the step that is predicted to improve it."""

    formula: Additive
    solution: Solution
    effects: Array
    ancillary: Array
    size: int
    constants: int
    deviance: float
    bic: float
    score: float
    surcharge: float  # within the score, at the prices of the moment
    source: tuple[Regressions, int]
    radius: float = FIRST_RADIUS
    shift: Array | None = None  # of the inner constants
    length: float = 0.0
    outlook: float = math.inf  # the predicted score after the shift
    waived: float = 0.0  # of the penalty, for numbers that the data pin down precisely
    lean: bool = True  # no term or intercept is worth dropping
    safe: bool = True  # no term can take the prediction far beyond the outcomes
    snapped: int = 0  # 1 once snaps were tried, and 2 once thorough ones were
    confirmed: bool = False  # its constants have converged under its own weights

    def waive(self, amount: float) -> None:
        self.score -= amount - self.waived
        self.outlook -= amount - self.waived
        self.waived = amount

    @property
    def is_final(self) -> bool:
        """Whether it could be a result, and not only a parent."""
        return self.lean and self.safe

    def stepped(self) -> Additive:
        assert self.shift is not None
        return self.formula.with_inner((self.formula.inner()[0] + self.shift).tolist())

    def tree(self) -> Node:
        return self.formula.tree(self.solution.intercept, self.solution.weights)

    def point(self) -> Point:
        return Point(self.tree(), self.effects, self.ancillary)

    def finished(self, family: Family) -> Candidate:
        """As the later stages take it."""
        tree = self.tree()
        if family.has_level:  # the printed constants still start at c0
            terms = join("add", operands(tree, "add")[1:])
            tree = with_level(labelled(terms), family, self.solution.intercept)
        point = self.point().of(labelled(tree))
        return Candidate(point, self.deviance, self.bic, self.score - self.bic)


class Scorer:
    def __init__(self, problem: Problem, form: Form) -> None:
        self._problem, self._rows, self.form = problem, problem.schema.rows, form
        self._family = problem.family
        self.prices = Prices(
            self._rows, len(problem.varying), problem.config.size_penalty, form.units
        )
        self.lawlike = 1 - min(_LAW_LEAVES, _LAW_LEAVES_FOR_A_ROW * self._rows)
        self._probes: dict[Node, str] = {}  # each with its term's shape
        self._leader: Point | None = None
        # With fewer rows for each constant, BIC rewards interpolating them.
        self.max_constants = max(2, self._rows // 3)
        if problem.most_constants is not None:
            self.max_constants = min(self.max_constants, problem.most_constants)
        # Under least squares one set of moments scores every formula exactly. Otherwise they are
        # weighted as this point weights the rows, and score the others approximately.
        self.is_exact = self._family.is_least_squares
        self.reference = None if self.is_exact else problem.start(number(self._family.centre))
        self.least_share = 0 if self.is_exact else _SUREST
        self._null_deviance: float | None = None

    def lead(self, best: AdditiveCandidate) -> None:
        """Prices and form follow the best formula so far."""
        self._leader = best.point()
        self.prices.follow(best.formula, self._gain(best.deviance))
        self.form.is_law |= self.earned(best) > self.lawlike

    def audit(self, candidates: Iterable[AdditiveCandidate]) -> None:
        """The next trip counts the rows that carry what each term adds to its formula's others.

        Two terms that are well carried can still single out a row between them.
        """
        if self.form.is_law:
            self.prices.unearned.clear()
            return
        for candidate in candidates:
            terms, (batch, g) = candidate.formula.terms, candidate.source
            for term, mix in zip(terms, batch.own_parts(g).tolist(), strict=True):
                if term.args and term not in self._problem.terms and len(terms) > 1:
                    pairs = zip(map(number, mix), map(with_numbers, terms), strict=True)
                    self._probes[join("add", (join("mul", pair) for pair in pairs))] = term.shape

    def reprice(self, candidate: AdditiveCandidate) -> None:
        change = self.prices.surcharges(candidate.formula) - candidate.surcharge
        candidate.surcharge += change
        candidate.score += change
        candidate.outlook += change

    def change(self, deviance: Any, change: Any) -> Any:
        """Of the score, when a deviance changes by so much."""
        return self._family.profile_change(deviance, change, self._rows)

    def dispersion(self, deviance: float) -> float:
        return self._family.dispersion(deviance, self._rows)

    def _gain(self, deviance: Any) -> Any:
        """Over a constant formula, in twice the log likelihood."""
        assert self._null_deviance is not None
        return np.maximum(-self.change(self._null_deviance, deviance - self._null_deviance), 0)

    def explained(self, deviance: Any) -> Any:
        """Cox and Snell's R-squared, which under least squares is the usual one."""
        return -np.expm1(-self._gain(deviance) / self._rows)

    def earned(self, candidate: AdditiveCandidate) -> float:
        """The share that it explains once its price is paid, which few rows cannot flatter."""
        price = (
            self.prices.constant * (candidate.constants - 1) + self.prices.penalty * candidate.size
        )
        return -math.expm1(-max(self._gain(candidate.deviance) - price, 0) / self._rows)

    def measure(
        self,
        formulas: Iterable[Additive],
        phase: Phase,
        base: Iterable[Node] = (),
        others: Iterable[Node] = (),
    ) -> Dialogue[Measured]:
        """One round trip. Each distinct term is sent once, however many formulas hold it."""
        position: dict[Node, int] = {}

        def place(terms: Iterable[Node]) -> tuple[int, ...]:
            return tuple([position.setdefault(term, len(position)) for term in terms])

        crossed = tuple(dict.fromkeys(place(base)))
        groups = tuple(dict.fromkeys(place(formula.parts) for formula in formulas))
        place(others)
        least = self.least_share
        part = Terms(tuple(position), crossed, groups, self.reference, least, self._leader)
        probes, self._probes = self._probes, {}
        parts = [part, *[Terms(tuple(probes), (), (), self.reference, least)] * bool(probes)]
        measured, *audited = yield from measure(self._problem, parts, phase)
        for own in audited:
            carriers = own.moments.effective_rows(own.layout) * self._rows / own.moments.rows
            few = carriers < min(_FEWEST_CARRIERS, self._rows / 20)
            self.prices.unearned.update(compress(probes.values(), few))
        self.prices.doubt(measured.inflations())
        if self._null_deviance is None:
            self._null_deviance = float(measured.deviance(measured.moments.crossed[-1, -1]))
        return measured

    def solve(
        self, formulas: Sequence[Additive], measured: Measured
    ) -> list[AdditiveCandidate | None]:
        """A candidate for each formula, or None if it is undefined on some row."""
        if not formulas:
            return []
        with np.errstate(all="ignore"):
            batch = measured.regressions(formulas)
            solutions = batch.solve()
        candidates: list[AdditiveCandidate | None] = []
        for g, (formula, solution) in enumerate(zip(formulas, solutions, strict=True)):
            candidate = None
            if batch.defined[g] and math.isfinite(solution.rss):
                count, size = formula.constants, formula.size
                deviance = float(measured.deviance(solution.rss))
                bic = float(self._problem.bic(deviance, count))
                surcharge = self.prices.surcharges(formula)
                score = bic + self.prices.penalty * size + surcharge
                others = measured.effects(formula, solution), measured.ancillary
                candidate = AdditiveCandidate(
                    formula,
                    solution,
                    *others,
                    size,
                    count,
                    deviance,
                    bic,
                    score,
                    surcharge,
                    (batch, g),
                )
                self.aim(candidate, FIRST_RADIUS)
            candidates.append(candidate)
        return candidates

    def aim(self, candidate: AdditiveCandidate, radius: float) -> None:
        """Plan the candidate's next step within a trust radius."""
        candidate.radius, candidate.shift, candidate.outlook = radius, None, candidate.score
        if candidate.solution.step is not None and radius > 0:
            candidate.shift, candidate.length, gain = candidate.solution.step.within(radius)
            candidate.outlook += float(self.change(candidate.deviance, -gain))

    def retreat(self, candidate: AdditiveCandidate) -> None:
        self.aim(candidate, _SHRINK * candidate.length if candidate.length > 1e-9 else 0.0)

    def follow(self, candidate: AdditiveCandidate, trial: AdditiveCandidate | None) -> None:
        """Judge a step by its trial, and set the next step of both."""
        if trial is None or trial.score > candidate.score:
            self.retreat(candidate)
            return
        as_predicted = candidate.score - trial.score >= 0.4 * (candidate.score - candidate.outlook)
        radius = (
            max(candidate.radius, 2 * candidate.length) if as_predicted else candidate.length / 2
        )
        self.aim(trial, min(radius, _WIDEST_RADIUS))
        self.aim(candidate, 0.0)

    def prune(
        self, formulas: Sequence[Additive], measured: Measured, by_score: bool
    ) -> list[Additive]:
        """Each formula cut to the limits, and without parts that cost more than they explain."""
        if not formulas:
            return []
        width = 1 + max(len(formula.terms) for formula in formulas)
        parts = np.zeros((len(formulas), width, 3))  # nodes, constants and surcharge
        parts[:, 0, :2] = 1
        room = np.tile(
            [self._problem.config.max_size - 1.0, self.max_constants], (len(formulas), 1)
        )
        kept = np.zeros((len(formulas), width), bool)
        for g, formula in enumerate(formulas):
            if formula.terms:
                parts[g, 1 : len(formula.terms) + 1] = list(map(self.prices.load, formula.terms))
            needed = self.form.needed(formula)
            kept[g, 1 : len(formula.terms) + 1] = [term in needed for term in formula.terms]
            kept[g, 0] = self.form.lacks_a_reference(formula)
        kept[:, 0] |= self._problem.needs_intercept or not self.form.is_law

        def cost(rss: Array, rises: Array) -> Array:
            costs = self.change(rss + measured.excess, rises)
            # Only a law pins an intercept down so closely that it can go.
            costs[self.explained(rss + measured.excess)[:, 0] < self.lawlike, 0] = np.inf
            return costs

        prices = np.where(
            kept, np.nan, parts @ [self.prices.penalty, self.prices.constant, 1] * by_score
        )
        with np.errstate(all="ignore"):
            active, intercepts = measured.regressions(formulas, derivatives=False).prune(
                prices,
                parts[:, :, :2] / room[:, None, :],
                cost,
            )
        pruned = []
        for formula, stays, intercept in zip(
            formulas, active.tolist(), intercepts.tolist(), strict=True
        ):
            terms = tuple([term for term, stay in zip(formula.terms, stays, strict=False) if stay])
            # A formula keeps its intercept rather than become nothing at all.
            pruned.append(Additive(terms, intercept or not (terms or formula.fixed), formula.fixed))
        return pruned
