"""The score: a pure function of a formula, one set of moments and the prices.

It is minus twice the log likelihood, plus the ridge penalties of shrunk weights, plus the prices.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from ...fitting.level import with_level
from ...fitting.problem import Candidate, Problem
from ...formulas.evaluation import Array
from ...formulas.linear import linear_parts
from ...formulas.tree import Node, constant_names, inputs, join, labelled, operands
from ...sampling.blocks import Point
from ...statistics.regression import Design, Regressions, Solution
from .. import settings
from ..measuring import Measured, noisiness
from .additive import Additive, weighted_size
from .admissible import Rules
from .prices import Prices

_FIRST_RADIUS, _WIDEST_RADIUS = 0.6, 3.0  # a step of length 1 changes a term thoroughly
_RETREAT = 0.3


class Trial(NamedTuple):
    formula: Additive
    radius: float = _FIRST_RADIUS  # of the trust region for its inner constants' next step


@dataclass(frozen=True, eq=False)
class Fit:
    formula: Additive
    solution: Solution
    score: float
    unexplained: float  # once its price is paid, so that few rows cannot flatter it
    radius: float
    source: tuple[Regressions, int]
    promise: float  # what a step within that radius is predicted to gain
    is_lean: bool = True  # no part is worth dropping

    @property
    def outlook(self) -> float:
        return self.score - self.promise

    def tree(self) -> Node:
        return self.formula.tree(self.solution.intercept, self.solution.weights)

    def _moved(self, radius: float) -> tuple[Additive, float]:
        """After a step within the radius, and that step's length."""
        assert self.solution.step
        shift, length, _ = self.solution.step.within(radius)
        return self.formula.with_inner((self.formula.inner() + shift).tolist()), length

    def stepped(self, rules: Rules) -> list[Trial]:
        """The step, and the formula as it is with the radius that a failed step calls for."""
        radius = self.radius
        for _ in range(4):  # a step out of the safe ranges is shortened without asking
            formula, length = self._moved(radius)
            radius = _RETREAT * length
            if all(map(rules.in_range, formula.parts)):
                wider = min(max(2 * length, self.radius / 2), _WIDEST_RADIUS)
                return [Trial(formula, wider), Trial(self.formula, radius)]
        return [Trial(self.formula, radius)]

    def moved_terms(self, rules: Rules) -> list[Node]:
        """After a long and a short step. If a guard holds one term back, the others can move."""
        if not self.solution.step or self.solution.step.gains[0] < self.solution.rss / rules.rows:
            return []
        moved = (self._moved(radius)[0] for radius in (_FIRST_RADIUS, _FIRST_RADIUS / 4))
        return [term for own in moved for term in own.terms if term.free and rules.in_range(term)]


class Scorer:
    def __init__(self, problem: Problem, rules: Rules, prices: Prices, measured: Measured) -> None:
        self.problem, self.rules, self.form = problem, rules, rules.forms[prices.is_law]
        self.prices = replace(prices, inflations=measured.inflations)
        self._unshrunk, self.loss = measured, measured.loss
        self.measured = measured.penalised(prices.shrinkage)
        self._usable = {measured.terms[i] for i in measured.usable}

    def knows(self, formula: Additive) -> bool:
        return self._usable.issuperset(formula.parts)

    def _uncrossed(self, formula: Additive) -> int:
        rows, position = self.measured.layout.base_row, self.measured.position
        return sum(rows[position[term]] < 0 for term in formula.parts)

    def is_crossed(self, formula: Additive) -> bool:
        """Whether its terms were crossed with all others, so that it can have children."""
        return self.knows(formula) and not self._uncrossed(formula)

    def can_solve(self, formula: Additive) -> bool:
        """Though it was not asked about as a whole."""
        return self.knows(formula) and self._uncrossed(formula) < 2

    def least_score(self, formulas: Sequence[Additive]) -> float:
        return min((fit.score for fit in self.solved([*map(Trial, formulas)])), default=math.inf)

    def fits(self, trials: Sequence[Trial]) -> list[Fit]:
        """The admissible ones after pruning, and before it where a step promises more."""
        if not (radii := {formula: radius for formula, radius in trials if self.knows(formula)}):
            return []
        pruned = dict(zip(radii, self._pruned([*radii]), strict=True))
        lean = {after: radii.get(after, radii[before]) for before, after in pruned.items()}
        moving = {own: radius for own, radius in radii.items() if own.inner()}
        solved = self.solved([*map(Trial._make, (moving | lean).items())])
        found = {fit.formula: fit for fit in solved if self.is_admissible(fit)}
        kept = []
        for formula, fit in found.items():
            if formula in lean:
                kept.append(fit)
            elif not (rival := found.get(pruned[formula])) or fit.outlook < rival.outlook:
                kept.append(replace(fit, is_lean=False))
        return kept

    def solved(self, trials: Sequence[Trial]) -> list[Fit]:
        """As they are, and admissible or not."""
        if not trials:
            return []
        batch, fits = self._regressions([trial.formula for trial in trials]), []
        for g, ((formula, radius), solution) in enumerate(zip(trials, batch.solve(), strict=True)):
            price, rss = self.prices.of(formula), solution.rss
            if math.isfinite(score := float(self.loss(rss)) + price):
                fall = solution.step.within(radius)[2] if solution.step and radius > 1e-9 else 0.0
                left = self.measured.unexplained(rss, price - self.prices.constant)
                share = self.measured.unexplained(rss) + 1e-300
                score += self.prices.for_precision(formula, share)
                promise = -float(self.loss.change(rss, -fall))
                fits.append(Fit(formula, solution, score, left, radius, (batch, g), promise))
        return fits

    def is_admissible(self, fit: Fit) -> bool:
        is_law = self.prices.is_law or noisiness(fit.unexplained, self.prices.rows) < 1
        return (
            self.rules.is_within_limits(fit.formula, is_law)
            and (is_law or not self._has_an_input_twice(fit.formula))
            and self.is_safe(fit)
            and not self.form.against_the_trend(fit.formula, fit.solution.weights)
            and self.rules.predicts_every_row(fit.formula, fit.solution)
        )

    def _has_an_input_twice(self, formula: Additive) -> bool:
        """As it is and by its logarithm. Those would cancel, and make a curve at no price."""
        chosen = self.prices.plain.intersection(formula.terms).difference(self.problem.terms)
        return len(chosen) > len(set().union(*map(inputs, chosen)))

    def is_safe(self, fit: Fit, last: int = 0) -> bool:
        """By the rules of range and of influence: all its parts, or so many of the last."""
        noisy, rules = noisiness(fit.unexplained, self.prices.rows), self.rules
        loose = min(noisy, fit.unexplained / settings.LAW_LEAVES)
        parts = [*zip(fit.formula.parts, (*fit.solution.weights, 1.0), strict=False)][-last:]
        return all(
            rules.is_in_reach(term, weight, self._unshrunk, loose)
            and (noisy < 1 or rules.is_carried(term, fit.formula, self._unshrunk))
            for term, weight in parts
        )

    def _regressions(self, formulas: Sequence[Additive], derivatives: bool = True) -> Regressions:
        position, designs = self.measured.position, []
        for formula in formulas:
            fixed = None if formula.fixed is None else position[formula.fixed]
            terms = [position[term] for term in formula.terms]
            designs.append(Design(terms, formula.intercept, fixed, formula.inner()))
        return Regressions(designs, self.measured.moments, self.measured.layout, derivatives)

    def _pruned(self, formulas: list[Additive]) -> list[Additive]:
        """Also without terms that go against a trend, and main effects that are needed no more."""
        pruned, trends, needed = self._eliminated(formulas), self.problem.trends, self.form.needed
        for i, solution in enumerate(self._regressions(pruned).solve() if trends else ()):
            wrong = self.form.against_the_trend(pruned[i], solution.weights)
            pruned[i] = pruned[i].without(wrong - needed(pruned[i]))
        for i, (old, new) in enumerate(zip(formulas, pruned, strict=True)):
            if old != new and (trends or needed(old) != needed(new)):
                (pruned[i],) = self._pruned([new])
        return pruned

    @np.errstate(all="ignore")
    def _eliminated(self, formulas: Sequence[Additive]) -> list[Additive]:
        """Each formula cut to the limits, and without parts that cost more than they explain."""
        width = 1 + max(len(formula.terms) for formula in formulas)
        prices, loads = np.full((len(formulas), width), np.nan), np.zeros((len(formulas), width, 2))
        loads[:, 0] = 1
        for g, formula in enumerate(formulas):
            needed = self.form.needed(formula)
            if not (self.problem.needs_intercept or self.form.lacks_a_reference(formula)):
                prices[g, 0] = self.prices.constant + self.prices.penalty
            for i, term in enumerate(formula.terms, 1):
                prices[g, i] = np.nan if term in needed else self.prices.of_term(term)
                loads[g, i] = weighted_size(term), term.free + 1

        def cost(rss: Array, rises: Array) -> Array:
            costs = self.loss.change(rss, rises)
            # Only a law pins an intercept down so closely that it can go.
            shares = (self.measured.unexplained(own) for own in rss[:, 0].tolist())
            costs[[noisiness(share, self.prices.rows) == 1 for share in shares], 0] = np.inf
            return costs

        room = np.array([self.problem.config.max_size - 1, self.rules.most_constants])
        active, intercepts = self._regressions(formulas, False).prune(prices, loads / room, cost)
        pruned = []
        for formula, stays, intercept in zip(formulas, active, intercepts.tolist(), strict=True):
            terms = tuple(compress(formula.terms, stays))
            # A formula keeps its intercept rather than become nothing at all.
            pruned.append(Additive(terms, intercept or not (terms or formula.fixed), formula.fixed))
        return pruned

    def point(self, fit: Fit) -> Point:
        return Point(fit.tree(), ancillary=self.measured.ancillary)

    def candidate(self, fit: Fit) -> Candidate:
        """As the later stages take it. Each ridge penalty becomes a prior on its weight."""
        family, tree, shrinkage = self.problem.family, labelled(fit.tree()), self.prices.shrinkage
        if family.has_level:  # the printed constants still start at c0
            terms = join("add", operands(fit.tree(), "add")[1:])
            tree = with_level(labelled(terms), family, fit.solution.intercept)
        rss, priors = fit.solution.rss, {}
        noise, names = self.loss.noise(rss), constant_names(tree)
        weighted = zip(fit.formula.terms, fit.solution.weights, strict=True)
        for i, (term, weight) in zip(linear_parts(tree).weights, weighted, strict=False):
            if term in shrinkage:
                precision = shrinkage[term] * self._unshrunk.squares[self.measured.position[term]]
                priors[names[i]] = 0.0, math.sqrt(noise / precision)
                rss -= precision * weight**2
        deviance = rss if family.is_least_squares else float(self.loss(rss))
        bic = float(self.problem.bic(deviance, fit.formula.constants))
        penalty = fit.score - float(self.loss(rss)) - self.prices.constant * fit.formula.constants
        return Candidate(self.point(fit).of(tree), deviance, bic, penalty, priors=priors)
