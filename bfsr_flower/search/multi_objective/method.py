"""The second paper's method: NSGA-II, with each site's losses as objectives.

Children are bred and their constants fitted as in `exact`, under the sites' fractional
likelihoods. That takes the fit phase. In the evaluate phase every site scores every child.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ...config import SearchConfig
from ...fitting.problem import Candidate, Findings, Priors, Problem
from ...formulas.evaluation import Array
from ...formulas.tree import Node
from ...protocol.dialogue import Dialogue
from ...statistics.tempering import site_powers
from ..exact.breeder import Breeder, Brood
from ..exact.method import STEERING, Exact
from ..exact.scoring import Fit
from ..loop import Search
from ..method import Method
from ..reference.guide import Guide
from .objectives import Assessed, assess, preference
from .pareto import fronts, ranking

_WASTEFUL = 0.2  # a share of the rows, below which tempering gets a warning
_PARENTS = 0.25  # of the population, in each generation
_POLISHING_TRIPS = 3


class MultiObjectiveSearch(Search[Brood, None]):
    def __init__(self, guide: Guide) -> None:
        self._problem, self._config = guide.reference.problem, guide.reference.problem.config
        self._breeder = Breeder(guide, shrinks=False)
        self._population: dict[Fit, Assessed] = {}  # best first
        self._seen: dict[str, float] = {}  # the score at which each shape was last assessed

    def propose(self, generation: int) -> Brood:
        if generation == 0:
            return self._breeder.first_brood()
        return self._breeder.brood(self._parents())

    def _parents(self) -> list[Fit]:
        """The winners of binary tournaments, after the formulas that fit all sites best."""
        count = math.ceil(_PARENTS * self._config.population)
        ranked = [candidate for candidate in self._population if candidate.formula.fixed is None]
        winners = [
            ranked[min(self._breeder.rng.choices(range(len(ranked)), k=2))]
            for _ in range(count)
            if ranked
        ]
        leaders = self._breeder.fittest(math.ceil(count / 2))
        return list(dict.fromkeys([*leaders, *ranked[:1], *winners]))

    def score(self, brood: Brood) -> Dialogue[None]:
        yield from self._breeder.score(brood)
        yield from self._assess()

    def select(self, scored: None) -> None:
        """The sites' scores have chosen the population already."""

    def _assess(self) -> Dialogue[None]:
        """Have the sites score what is new in the archive, and let it join the population."""
        new = [
            fit
            for fit in self._breeder.fits
            if fit.is_lean and fit.score < self._seen.get(fit.formula.shape, math.inf) - 1e-6
        ]
        if not new:
            return
        self._seen |= {candidate.formula.shape: candidate.score for candidate in new}
        assessed = yield from assess(self._problem, list(map(self._breeder.scorer.candidate, new)))
        pairs = [*self._population.items(), *zip(new, assessed, strict=True)]
        by_shape = {
            candidate.formula.shape: (candidate, found) for candidate, found in pairs if found
        }
        # Two spellings of one fit are one formula, and the smaller stays.
        ordered = sorted(by_shape.values(), key=lambda pair: -pair[0].score)
        by_bic = {round(found.candidate.bic, 3): (fit, found) for fit, found in ordered}
        self._survive(dict(by_bic.values()))

    def _survive(self, everyone: dict[Fit, Assessed]) -> None:
        if not everyone:
            return
        candidates, assessed = list(everyone), list(everyone.values())
        losses = np.array([found.vector() for found in assessed])
        order = ranking(losses, preference(assessed, self._config))
        self._population = {candidates[i]: assessed[i] for i in order[: self._config.population]}

    def _pareto_front(self) -> list[Candidate]:
        """The recommended formula first."""
        assessed = list(self._population.values())
        if not assessed:
            return []
        levels = fronts(np.array([found.vector() for found in assessed]))
        front = [found for found, level in zip(assessed, levels, strict=True) if level == 0]
        order = np.argsort(preference(front, self._config), kind="stable")
        return [front[i].candidate for i in order]

    def best(self) -> Candidate | None:
        return next(iter(self._pareto_front()), None)

    def finish(self, max_models: int) -> Dialogue[Findings]:
        """Only the recommended formula gets a posterior, since evidence does not choose it."""
        yield from self._breeder.polish(lambda: self._current()[: 3 * max_models], _POLISHING_TRIPS)
        yield from self._assess()
        front = self._pareto_front()
        return Findings(front[:1], front)

    def _current(self) -> list[Fit]:
        """The population at the best constants yet, and the formulas that fit all sites best."""
        latest = {fit.formula.shape: fit for fit in self._breeder.fits}
        shapes = (fit.formula.shape for fit in self._population)
        fits = [latest[shape] for shape in shapes if shape in latest]
        return list(dict.fromkeys([*self._breeder.fittest(1)[:3], *fits]))


class MultiObjective(Method):
    name: ClassVar[str] = "multi_objective"
    takes_a_guide: ClassVar[bool] = True
    defaults: ClassVar[Mapping[str, Any]] = {**Exact.defaults, "population": 40, "generations": 19}
    own_settings: ClassVar[tuple[str, ...]] = (
        *STEERING,
        "search.objectives",
        "search.temperature",
        "search.recommend",
    )

    def search(self, problem: Problem, guide: Guide | None) -> MultiObjectiveSearch:
        assert guide
        return MultiObjectiveSearch(guide)

    def powers(self, rows: Array, config: SearchConfig) -> Array:
        return site_powers(rows, config.temperature)

    def prepared(self, problem: Problem, rows: Array) -> Problem:
        """Under the sites' fractional likelihoods."""
        powers = self.powers(rows, problem.config)
        counted, federation = round(float(powers @ rows)), problem.federation
        if counted < _WASTEFUL * rows.sum():
            problem.warn(
                "few_effective_rows",
                f"With sites this unequal, their {rows.sum():.0f} rows count as {counted}, so the "
                "formula is simple and its intervals are wide. A lower search.temperature uses "
                "more of them.",
            )
        by_site = dict(zip(federation.sites, powers.tolist(), strict=True))
        schema = replace(problem.schema, rows=counted)
        return replace(problem, federation=replace(federation, powers=by_site), schema=schema)

    def fit(self, problem: Problem, tree: Node, priors: Priors) -> Dialogue[Candidate]:
        fitted = yield from super().fit(problem, tree, priors)
        (assessed,) = yield from assess(problem, [fitted])
        return assessed.candidate if assessed else fitted
