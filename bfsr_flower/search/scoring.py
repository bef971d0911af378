"""Scores additive formulas from pooled moments, and moves their inner constants between trips."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..bayes.moments import Moments
from ..bayes.regression import Design, Regressions, Solution
from ..formulas.evaluation import Array
from ..formulas.tree import Node, inputs, number
from ..protocol.dialogue import Dialogue, Phase
from ..protocol.messages import Measure
from .additive import Additive, extra_nodes, weighted_size
from .problem import Problem

FIRST_RADIUS = 0.6
_WIDEST_RADIUS = 3.0
_SHRINK = 0.3
_SUREST = 0.05  # the least weight of a row, as a share of its weight under a constant formula


@dataclass(eq=False, slots=True)
class Member:
    """A formula with its exact score, and the step that is predicted to improve it."""

    formula: Additive
    solution: Solution
    size: int
    constants: int
    bic: float
    score: float
    source: tuple[Regressions, int]
    radius: float = FIRST_RADIUS
    shift: Array | None = None  # of the inner constants
    length: float = 0.0
    outlook: float = math.inf  # the predicted score after the shift
    waived: float = 0.0  # of the penalty, for numbers that the data pin down precisely
    lean: bool = True  # no term or intercept is worth dropping
    snapped: int = 0  # 1 once snaps were tried, and 2 once thorough ones were
    confirmed: bool = False  # its constants have converged under its own weights

    def waive(self, amount: float) -> None:
        self.score -= amount - self.waived
        self.outlook -= amount - self.waived
        self.waived = amount

    def stepped(self) -> Additive:
        assert self.shift is not None
        return self.formula.with_inner((self.formula.inner()[0] + self.shift).tolist())

    def tree(self) -> Node:
        return self.formula.tree(self.solution.intercept, self.solution.weights)


class Measured:
    """The pooled moments of one round trip, and where each term stands in them."""

    def __init__(self, question: Measure, moments: Moments) -> None:
        self.terms, self.layout, self.moments = question.terms, question.layout, moments
        self.position = {term: i for i, term in enumerate(question.terms)}

    def spreads(self) -> dict[Node, float]:
        deviations = np.sqrt(np.abs(self.moments.squares(self.layout)) / self.moments.rows)
        return dict(zip(self.terms, deviations.tolist(), strict=True))

    def regressions(self, formulas: Sequence[Additive], derivatives: bool = True) -> Regressions:
        designs = []
        for formula in formulas:
            values, slots = formula.inner() if derivatives else ([], [])
            offset = None if formula.offset is None else self.position[formula.offset]
            terms = [self.position[term] for term in formula.terms]
            designs.append(Design(terms, formula.intercept, offset, slots, values))
        return Regressions(designs, self.moments, self.layout, derivatives)


class Scorer:
    def __init__(self, problem: Problem, penalty: float) -> None:
        self._problem, self._rows, self.penalty = problem, problem.schema.rows, penalty
        self._likelihood = problem.likelihood
        self.constant_price = math.log(self._rows)
        # With fewer rows for each constant, BIC rewards interpolating them.
        self.max_constants = max(2, self._rows // 3)
        if problem.most_constants is not None:
            self.max_constants = min(self.max_constants, problem.most_constants)
        self.reference: Node | None = None  # whose weights the moments take
        self._least_weight = 0.0
        if not self._likelihood.least_squares:
            self.reference = number(problem.schema.centre)
            # A row that the reference is sure of must not look free to get wrong.
            self._least_weight = _SUREST * problem.schema.target_spread**2

    def surcharge(self, term: Node) -> float:
        """What a term adds to the score beyond its constants and the penalty on its nodes.

        A plain weighted input hides no freedom, and BIC alone already drops more of them than
        prediction would. So its three nodes are refunded, up to a penalty of 1.
        """
        return self.penalty * extra_nodes(term) if term.args else -3 * min(self.penalty, 1.0)

    def surcharges(self, formula: Additive) -> float:
        return sum(map(self.surcharge, formula.parts))

    def load(self, term: Node) -> tuple[int, int, float]:
        """What a weighted term adds to a formula: nodes, constants and surcharge."""
        return weighted_size(term), term.free + 1, self.surcharge(term)

    def deviance_change(self, rss: float, change: float) -> float:
        return float(self._likelihood.deviance_change(rss, change, self._rows))

    def variance(self, rss: float) -> float:
        return rss / self._rows if self._likelihood.least_squares else 1.0

    def measure(
        self,
        formulas: Iterable[Additive],
        phase: Phase,
        base: Iterable[Node] = (),
        candidates: Iterable[Node] = (),
    ) -> Dialogue[Measured]:
        """One round trip. Each distinct term is sent once, however many formulas hold it."""
        position: dict[Node, int] = {}

        def place(terms: Iterable[Node]) -> tuple[int, ...]:
            return tuple([position.setdefault(term, len(position)) for term in terms])

        crossed = tuple(dict.fromkeys(place(base)))
        groups = tuple(dict.fromkeys(place(formula.parts) for formula in formulas))
        place(candidates)
        question = Measure(tuple(position), crossed, groups, self.reference, self._least_weight)
        return Measured(question, (yield from self._problem.federation.measure(question, phase)))

    def solve(self, formulas: Sequence[Additive], measured: Measured) -> list[Member | None]:
        """A member for each formula, or None if it is undefined on some row."""
        if not formulas:
            return []
        with np.errstate(all="ignore"):
            batch = measured.regressions(formulas)
            solutions = batch.solve()
        members: list[Member | None] = []
        for g, (formula, solution) in enumerate(zip(formulas, solutions, strict=True)):
            member = None
            if batch.defined[g] and math.isfinite(solution.rss):
                count = formula.constants
                bic, size = (
                    float(self._likelihood.bic(solution.rss, self._rows, count)),
                    formula.size,
                )
                score = bic + self.penalty * size + self.surcharges(formula)
                member = Member(formula, solution, size, count, bic, score, (batch, g))
                self.aim(member, FIRST_RADIUS)
            members.append(member)
        return members

    def aim(self, member: Member, radius: float) -> None:
        """Plan the member's next step within a trust radius."""
        member.radius, member.shift, member.outlook = radius, None, member.score
        if member.solution.step is not None and radius > 0:
            member.shift, member.length, gain = member.solution.step.within(radius)
            member.outlook += self.deviance_change(member.solution.rss, -gain)

    def retreat(self, member: Member) -> None:
        self.aim(member, _SHRINK * member.length if member.length > 1e-9 else 0.0)

    def follow(self, member: Member, trial: Member | None, slack: float = 0.0) -> bool:
        """Judge a member's step by its trial, set the next step of both, and say if it helped."""
        if trial is None or trial.score > member.score + slack:
            self.retreat(member)
            return False
        as_predicted = member.score - trial.score >= 0.4 * (member.score - member.outlook) - slack
        radius = max(member.radius, 2 * member.length) if as_predicted else member.length / 2
        self.aim(trial, min(radius, _WIDEST_RADIUS))
        self.aim(member, 0.0)
        return True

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
                parts[g, 1 : len(formula.terms) + 1] = list(map(self.load, formula.terms))
            for column in self._problem.required:
                holders = [(t.size, i) for i, t in enumerate(formula.terms) if column in inputs(t)]
                if holders:
                    kept[g, 1 + min(holders)[1]] = True
        kept[:, 0] = self._problem.needs_intercept
        prices = np.where(kept, np.nan, parts @ [self.penalty, self.constant_price, 1] * by_score)
        with np.errstate(all="ignore"):
            active, intercepts = measured.regressions(formulas, derivatives=False).prune(
                prices,
                parts[:, :, :2] / room[:, None, :],
                partial(self._likelihood.deviance_change, rows=self._rows),
            )
        pruned = []
        for formula, stays, intercept in zip(
            formulas, active.tolist(), intercepts.tolist(), strict=True
        ):
            terms = tuple([term for term, stay in zip(formula.terms, stays, strict=False) if stay])
            # A formula keeps its intercept rather than become nothing at all.
            pruned.append(
                Additive(terms, intercept or not (terms or formula.offset), formula.offset)
            )
        return pruned
