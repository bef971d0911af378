"""The search's round trip: pooled moments of terms, and what they say of a formula."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...fitting.problem import Problem
from ...fitting.site_effects import SiteLevels
from ...formulas.evaluation import Array
from ...formulas.tree import Node
from ...protocol.answers import Measurement
from ...protocol.dialogue import Dialogue, Phase
from ...protocol.questions import Measure, Terms
from ...statistics.regression import Design, Regressions, Solution
from .additive import Additive

_NO_EFFECTS = np.empty(0)


class Measured:
    """The pooled moments of some terms, and where each term stands in them."""

    def __init__(
        self, problem: Problem, part: Terms, total: Measurement, levels: SiteLevels | None = None
    ) -> None:
        self.terms, self.layout, self.moments = part.terms, part.layout, total.moments
        self.position = {term: i for i, term in enumerate(part.terms)}
        self.reference_deviance, self._levels, self._family = total.deviance, levels, problem.family
        self._scatter = total.scatter and (total.scatter, part.alone)
        # The family's own parameters take a Newton step too, which every formula shares.
        before = part.reference.ancillary if part.reference else np.empty(0)
        means, deviations = np.reshape([*problem.family.ancillary.values()], (-1, 2)).T
        score, information = total.ancillary_score, total.ancillary_information
        step = np.linalg.solve(
            information + np.diag(deviations**-2), score + (means - before) / deviations**2
        )
        self.ancillary = before + problem.family.ancillary_change(step, before)
        step /= max(1.0, np.abs(step).max(initial=0))  # the quadratic holds no further
        self.excess = total.excess - float(step @ (2 * score - information @ step))

    def deviance(self, rss: Any) -> Any:
        return np.maximum(rss + self.excess, self._family.least_deviance)

    def effects(self, formula: Additive, solution: Solution) -> Array:
        if self._levels is None:
            return _NO_EFFECTS
        columns = [self.position[part] for part in formula.parts]
        weights = [*solution.weights, 1.0][: len(columns)]  # a fixed part comes last
        return self._levels.effects(solution.intercept, columns, weights)

    def means(self) -> dict[Node, float]:
        return dict(zip(self.terms, self.moments.means.tolist(), strict=False))

    def spreads(self) -> dict[Node, float]:
        deviations = np.sqrt(np.abs(self.moments.squares(self.layout)) / self.moments.rows)
        return dict(zip(self.terms, deviations.tolist(), strict=True))

    @np.errstate(all="ignore")
    def inflations(self) -> dict[Node, float]:
        """For each term, the sandwich variance of its weight over the variance that is assumed.

        It is large where the rows that carry the term are also those that the leader fits worst.
        """
        if not self._scatter:
            return {}
        (scatter, alone), count = self._scatter, len(self.terms)
        apart = scatter.means[:count] - self.moments.means[:count]
        assumed = self.moments.squares(self.layout) / self.moments.rows
        ratios = (scatter.squares(alone) / scatter.rows + apart**2) / assumed
        return dict(zip(self.terms, np.nan_to_num(ratios, posinf=0).tolist(), strict=True))

    def regressions(self, formulas: Sequence[Additive], derivatives: bool = True) -> Regressions:
        designs = []
        for formula in formulas:
            values, slots = formula.inner() if derivatives else ([], [])
            fixed = None if formula.fixed is None else self.position[formula.fixed]
            terms = [self.position[term] for term in formula.terms]
            designs.append(Design(terms, formula.intercept, fixed, slots, values))
        return Regressions(designs, self.moments, self.layout, derivatives)


def measure(problem: Problem, parts: Sequence[Terms], phase: Phase) -> Dialogue[list[Measured]]:
    """One round trip. Only site effects need each site's own moments."""
    question = Measure(tuple(parts))
    if not problem.effects:
        totals = (yield from problem.federation.total(question, phase)).parts
        return [Measured(problem, part, total) for part, total in zip(parts, totals, strict=True)]
    answers, results = (yield from problem.federation.each(question, phase)), []
    for i, part in enumerate(parts):
        by_site = [answers[site].parts[i] for site in problem.federation.encoding.sites]
        # Without a reference the problem is least squares, where no level can run off.
        before = part.reference.effects if part.reference else _NO_EFFECTS
        before = before if len(before) else np.zeros(problem.effects)
        prior_sd = problem.effect_sd if part.reference else math.inf
        levels = SiteLevels(by_site, (part.layout, part.alone), before, prior_sd)
        results.append(Measured(problem, part, levels.within, levels))
    return results
