"""The second paper's method: NSGA-II, with each site's losses as objectives.

Children are bred and their constants fitted as in `exact`, under the sites' fractional
likelihoods. That takes the fit phase. In the evaluate phase every site scores every child.
"""

import math

import numpy as np

from ..protocol.dialogue import Dialogue
from .exact import Brood, ExactMethod, as_candidate
from .objectives import Assessed, assess, preference
from .pareto import fronts, ranking
from .problem import SUPPORT, Candidate, Findings, Problem
from .scoring import Member

_PARENTS = 0.25  # of the population, in each generation
_POLISHING_TRIPS = 3


class MultiObjectiveMethod(ExactMethod):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._population: dict[Member, Assessed] = {}  # best first
        self._seen: dict[str, float] = {}  # the score at which each shape was last assessed
        self._refines_twice = False

    def _parents(self) -> list[Member]:
        """The winners of binary tournaments, after the formulas that fit all sites best."""
        count = math.ceil(_PARENTS * self._config.population)
        ranked = [member for member in self._population if member.formula.offset is None]
        winners = [
            ranked[min(self._rng.choices(range(len(ranked)), k=2))] for _ in range(count) if ranked
        ]
        leaders = self._fittest(math.ceil(count / 2))
        return list(dict.fromkeys([*leaders, *ranked[:1], *winners]))

    def score(self, brood: Brood) -> Dialogue[None]:
        yield from super().score(brood)
        yield from self._assess()

    def _assess(self) -> Dialogue[None]:
        """Have the sites score what is new in the archive, and let it join the population."""
        new = [
            member
            for shape, member in self._archive.items()
            if member.lean and (member.confirmed or not self._confirmer)
            if member.score < self._seen.get(shape, math.inf)
        ]
        if not new:
            return
        self._seen |= {member.formula.shape: member.score for member in new}
        assessed = yield from assess(self._problem, list(map(as_candidate, new)))
        pairs = [*self._population.items(), *zip(new, assessed, strict=True)]
        by_shape = {member.formula.shape: (member, found) for member, found in pairs if found}
        # Two spellings of one fit are one formula, and the smaller stays.
        ordered = sorted(by_shape.values(), key=lambda pair: -pair[0].score)
        self._survive(dict({round(m.bic, 3): (m, found) for m, found in ordered}.values()))

    def _survive(self, everyone: dict[Member, Assessed]) -> None:
        if not everyone:
            return
        members, assessed = list(everyone), list(everyone.values())
        losses = np.array([found.vector() for found in assessed])
        order = ranking(losses, preference(assessed, self._config))
        self._population = {members[i]: assessed[i] for i in order[: self._config.population]}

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
        yield from self._polish(lambda: self._current()[: 3 * max_models], _POLISHING_TRIPS)
        yield from self._assess()
        front = self._pareto_front()
        return Findings(front[:1], front)

    def _current(self) -> list[Member]:
        """The population at the best constants yet, and the formulas that fit all sites best."""
        members = [self._archive.get(member.formula.shape, member) for member in self._population]
        return list(dict.fromkeys([*self._leaders(3, SUPPORT), *members]))
