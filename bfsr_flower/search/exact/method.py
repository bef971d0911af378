"""The default method: genetic programming over terms, screened against a reference model.

A generation breeds at the coordinator, and asks the sites about the few terms that promise. Where
a law may be found, its evaluate phase also refines the best formulas' constants.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from ...families.family import Family
from ...fitting.problem import SUPPORT, Candidate, Findings, Problem, supported
from ...formulas.operators import DEFAULT_SPELLINGS, EXTREMES
from ...protocol.dialogue import Dialogue
from .. import settings
from ..loop import Search
from ..method import Method
from ..reference.guide import Guide
from .breeder import Breeder, Brood
from .scoring import Fit
from .selection import little

_BETWEEN_LOOKS = 4  # generations
_SMALLEST_SIZE, _LARGEST_SIZE = 48, 120  # of the default limit; the first holds 15 plain terms
STEERING = ("search.terms", "search.increasing", "search.decreasing", "search.form", "search.units")


class ExactSearch(Search[Brood, None]):
    def __init__(self, guide: Guide) -> None:
        self._breeder, self._problem = Breeder(guide), guide.reference.problem
        self._generation = self._last_news = 0
        self._mark: Fit | None = None  # the leader at the last news

    def propose(self, generation: int) -> Brood:
        breeder, self._generation = self._breeder, generation
        if generation == 0:
            return breeder.first_brood()
        return breeder.brood(breeder.fittest(self._problem.config.population))

    def score(self, brood: Brood) -> Dialogue[None]:
        breeder = self._breeder
        yield from breeder.score(brood)
        is_due = self._generation % _BETWEEN_LOOKS == _BETWEEN_LOOKS - 1
        if is_due and (leader := breeder.leader) and self._is_worth_a_look(leader):
            yield from breeder.look(leader)
        if breeder.is_precise:
            yield from breeder.refine()

    def select(self, scored: None) -> None:
        """The breeder has chosen its survivors. This notes whether the leader is news."""
        if not (leader := self._breeder.leader):
            return
        news = 1 + little(leader, self._breeder.scorer)
        rows, mark = self._problem.schema.rows, self._mark
        if not mark or rows * math.log(mark.unexplained / leader.unexplained) > news:
            self._mark, self._last_news = leader, self._generation

    def _left_by(self, fit: Fit) -> float:
        """The share of the variance, as a sketch counts it."""
        return fit.solution.rss / max(self._breeder.scorer.measured.total, 1e-300)

    def _is_worth_a_look(self, leader: Fit) -> bool:
        return self._breeder.scout.is_worth_a_look(leader.formula, self._left_by(leader))

    def is_done(self) -> bool:
        """A long formula at the noise may be an imitation, so a shorter one gets more time."""
        if not (leader := self._breeder.leader):
            return False
        scout, left = self._breeder.scout, self._left_by(leader)
        patience = settings.PATIENCE_FOR_A_LAW if self._breeder.is_precise else settings.PATIENCE
        if left > 1.5 * scout.unexplained:  # a sketch shows that there is much to find
            patience *= 2
        elif scout.is_at_the_noise(left) and not self._is_worth_a_look(leader):
            patience = min(patience, 2 + leader.formula.size // 10)
        return self._generation - self._last_news >= patience

    def best(self) -> Candidate | None:
        leader = self._breeder.leader
        return self._breeder.scorer.candidate(leader) if leader else None

    def _rivals(self, within: float, count: int) -> list[Fit]:
        """The chosen formula, and others that it beats by little. A shrunk one stands for those."""
        best = self._breeder.best()
        if self._breeder.scorer.prices.shrinkage.keys() & {*best.formula.terms}:
            return [best]
        lean = (fit for fit in self._breeder.fits if fit.is_lean and fit is not best)
        return [best, *(fit for fit in lean if 0 <= fit.score - best.score <= within)][:count]

    def finish(self, max_models: int) -> Dialogue[Findings]:
        breeder = self._breeder
        breadth, trips = (2, 5) if breeder.is_precise else (1, 3)
        yield from breeder.polish(
            lambda: self._rivals(breadth * SUPPORT, breadth * max_models), trips
        )
        ranked = map(breeder.scorer.candidate, self._rivals(SUPPORT, 3 * max_models))
        front = map(breeder.scorer.candidate, breeder.front())
        return Findings(supported([*ranked], max_models), [*front])


class Exact(Method):
    name: ClassVar[str] = "exact"
    takes_a_guide: ClassVar[bool] = True
    chooses_family: ClassVar[bool] = True
    needs_only_totals: ClassVar[bool] = True
    keeps_to_a_limit: ClassVar[bool] = True
    revises_findings: ClassVar[bool] = True
    defaults: ClassVar[Mapping[str, Any]] = {
        "population": 10,
        "offspring": 200,
        "generations": 17,
        "size_penalty": 1.0,
        "fusion": "exact",
        "operators": (*DEFAULT_SPELLINGS, "cos", *EXTREMES),
    }
    own_settings: ClassVar[tuple[str, ...]] = (
        *STEERING,
        "model.site_intercepts",
        "model.site_noise",
        "model.site_baselines",
    )

    def size_limit(self, family: Family, rows: float) -> int:
        """More rows can support more terms. The score decides how many they do."""
        return min(max(round(4.4 * rows ** (1 / 3)), _SMALLEST_SIZE), _LARGEST_SIZE)

    def search(self, problem: Problem, guide: Guide | None) -> ExactSearch:
        assert guide
        return ExactSearch(guide)
