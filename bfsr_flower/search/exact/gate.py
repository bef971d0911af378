"""Which terms may be asked about, and which of the formulas that were tried may be kept."""

from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...fitting.problem import Problem
from ...formulas.tree import Node
from .additive import Additive, weighted_size
from .guards import Guards
from .ingredients import Ingredients
from .measuring import Measured
from .scoring import AdditiveCandidate, Scorer

_UNSAFE, _UNSAFE_FOR_A_ROW = 30.0, 0.05  # added to the score of a formula that is not safe
_MOST_INNER_CONSTANTS = 6  # in one term


class Trial(NamedTuple):
    formula: Additive
    stepped_from: AdditiveCandidate | None = None
    waived: float = 0.0


class Gate:
    def __init__(self, problem: Problem, guards: Guards, scorer: Scorer, use: Ingredients) -> None:
        self._problem, self._config, self._use = problem, problem.config, use
        self._guards, self._scorer, self._form = guards, scorer, scorer.form

    def in_range(self, term: Node) -> bool:
        return not self._use.range_guard or self._guards.in_range(term)

    def well_carried(self, measured: Measured) -> NDArray[np.bool_]:
        return self._guards.well_carried(measured) | (not self._use.carrier_guard)

    def acceptable(self, term: Node) -> bool:
        """As a new term whose constants are guesses, of which too many would never converge."""
        return term.free <= _MOST_INNER_CONSTANTS and self.allows(term)

    def allows(self, term: Node) -> bool:
        return (
            weighted_size(term) <= self._config.max_size + 1
            and self._form.allows(term)
            and self.in_range(term)
            and self._guards.spelt_with_operators(term)
        )

    def passed(self, trials: list[Trial], measured: Measured) -> list[AdditiveCandidate]:
        """Solve each trial, and its pruned form too."""
        formulas = [trial.formula for trial in trials]
        pruned = self._pruned(formulas, measured)
        # A formula that pruning changes is still followed while its constants have further to go.
        moving = [f for f in formulas if any(part.free for part in f.parts)]
        distinct = list(dict.fromkeys([*pruned, *moving]))
        carried, spreads = self.well_carried(measured).tolist(), measured.spreads()
        candidates = {
            formula: candidate
            for formula, candidate in zip(
                distinct, self._scorer.solve(distinct, measured), strict=True
            )
            if candidate and self._within_limits(candidate)
            if all(carried[measured.position[term]] for term in formula.terms)
            if not (self._use.carrier_guard and self._guards.cancels(candidate, spreads))
        }
        means = measured.means()
        for solved in candidates.values():
            self.judge(solved, means)
        for trial, lean in zip(trials, pruned, strict=True):
            candidate = candidates.get(trial.formula)
            if candidate and trial.waived:
                candidate.waive(trial.waived)
            if trial.stepped_from:
                self._scorer.follow(trial.stepped_from, candidate)
            if candidate and lean != trial.formula:
                candidate.lean = False
                if (rival := candidates.get(lean)) and rival.outlook <= candidate.outlook:
                    del candidates[trial.formula]
        return list(candidates.values())

    def _pruned(self, formulas: list[Additive], measured: Measured) -> list[Additive]:
        """Also without terms that go against a trend, and main effects that are needed no more."""
        pruned, open_ = list(formulas), list(range(len(formulas)))
        while open_:
            before = [pruned[i] for i in open_]
            after = self._scorer.prune(before, measured, self._use.pruning)
            solved = self._scorer.solve(after, measured) if self._problem.trends else []
            again = []
            for i, old, new, candidate in zip_longest(open_, before, after, solved):
                wrong = set()
                if candidate:
                    wrong = self._form.against_the_trend(new, candidate.solution.weights)
                    wrong &= {*new.terms} - self._form.needed(new)
                pruned[i] = new._replace(terms=tuple(t for t in new.terms if t not in wrong))
                if wrong or self._form.needed(old) != self._form.needed(new):
                    again.append(i)
            open_ = again
        return pruned

    def judge(self, candidate: AdditiveCandidate, means: dict[Node, float]) -> None:
        """One that is not safe may still lead to one that is, but starts well behind."""
        formula, explained = candidate.formula, self._scorer.earned(candidate)
        wild = self._use.range_guard and not self._guards.is_safe(candidate, means, explained)
        if wild or self._form.against_the_trend(formula, candidate.solution.weights):
            handicap = _UNSAFE + _UNSAFE_FOR_A_ROW * self._problem.schema.rows
            candidate.safe = False
            candidate.score += handicap
            candidate.outlook += handicap

    def _within_limits(self, candidate: AdditiveCandidate) -> bool:
        return (
            candidate.size <= self._config.max_size
            and (candidate.formula.intercept or not self._problem.needs_intercept)
            and candidate.constants <= self._scorer.max_constants
            and not self._form.missing(candidate.formula.parts)
            and self._form.is_sound(candidate.formula)
        )
