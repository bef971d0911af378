"""The default method: genetic programming over terms, scored exactly from pooled moments.

A generation breeds in its fit phase. Its evaluate phase refines the most promising formulas or,
where the likelihood is not least squares, confirms their scores.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from ...families.family import Family
from ...fitting.problem import SUPPORT, Candidate, Findings, Problem, supported
from ...formulas.operators import DEFAULT_SPELLINGS, EXTREMES
from ...protocol.dialogue import Dialogue, together
from ..loop import Search
from ..method import Method
from .breeder import Breeder, Brood
from .ingredients import Ingredients
from .niches import USUAL_SIZE

_POLISHING_TRIPS = 5
_FIRST_LOOK, _BETWEEN_LOOKS = 1, 4  # in generations
_PATIENCE = 6  # generations without news, after which the search ends
_NEWS = 1.0  # a gain in the score
_LARGEST_SIZE = 120
STEERING = ("search.terms", "search.increasing", "search.decreasing", "search.form", "search.units")


class ExactSearch(Search[Brood, None]):
    def __init__(self, problem: Problem, ingredients: Ingredients | None = None) -> None:
        self._breeder, self._population = Breeder(problem, ingredients), problem.config.population
        self._family, self._scouts = problem.family, (ingredients or Ingredients()).structure
        self._generation = self._last_news = self._busy_until = 0

    def propose(self, generation: int) -> Brood:
        breeder, self._generation = self._breeder, generation
        if generation == 0:
            return breeder.first_brood()
        return breeder.brood(breeder.fittest(self._population), refines_later=breeder.is_exact)

    def score(self, brood: Brood) -> Dialogue[None]:
        yield from together(self._bred(brood), self._scouted())

    def _bred(self, brood: Brood) -> Dialogue[None]:
        yield from self._breeder.breed(brood)
        yield from self._breeder.refine() if self._breeder.is_exact else self._breeder.confirm()

    def _scouted(self) -> Dialogue[None]:
        scout, leader = self._breeder.scout, self._breeder.leader
        is_due = self._scouts and self._generation % _BETWEEN_LOOKS == _FIRST_LOOK
        if not (is_due and leader and scout.is_worth_a_look(leader)):
            return
        if found := (yield from scout.look(leader)):
            self._breeder.offer(found)
            self._busy_until = self._generation + 2  # they are tried, and then refined

    def select(self, scored: None) -> None:
        self._breeder.cull()
        if self._breeder.lead > _NEWS:
            self._last_news = self._generation

    def is_done(self) -> bool:
        """A long formula at the noise may be an imitation, so a shorter one gets more time."""
        if not (leader := self._breeder.leader) or self._generation < self._busy_until:
            return False
        patience = _PATIENCE
        scout = self._breeder.scout
        if scout.is_at_the_noise(leader) and not scout.is_worth_a_look(leader):
            patience = min(patience, 2 + leader.size // 10)
        return self._generation - self._last_news >= patience

    def best(self) -> Candidate | None:
        best = min(self._breeder.front(), key=lambda candidate: candidate.score, default=None)
        return best.finished(self._family) if best else None

    def finish(self, max_models: int) -> Dialogue[Findings]:
        breeder = self._breeder
        yield from breeder.polish(
            lambda: breeder.leaders(2 * SUPPORT)[: 3 * max_models], _POLISHING_TRIPS
        )
        ranked = [candidate.finished(self._family) for candidate in breeder.leaders(SUPPORT)]
        front = [candidate.finished(self._family) for candidate in breeder.front()]
        if plain := (yield from breeder.shrunk()):
            return Findings([plain], front)
        return Findings(supported(ranked, max_models), front)


class Exact(Method):
    name: ClassVar[str] = "exact"
    chooses_family: ClassVar[bool] = True
    needs_only_totals: ClassVar[bool] = True
    revises_findings: ClassVar[bool] = True
    defaults: ClassVar[Mapping[str, Any]] = {
        "population": 10,
        "offspring": 400,
        "generations": 17,
        "size_penalty": 1.0,
        "fusion": "exact",
        "operators": (*DEFAULT_SPELLINGS, "cos", *EXTREMES),
    }
    own_settings: ClassVar[tuple[str, ...]] = (
        *STEERING,
        "model.site_intercepts",
        "model.site_noise",
    )

    def size_limit(self, family: Family, rows: float) -> int:
        """More rows can support more terms. The score decides how many they do."""
        return min(max(round(4.4 * rows ** (1 / 3)), USUAL_SIZE), _LARGEST_SIZE)

    def search(self, problem: Problem) -> ExactSearch:
        return ExactSearch(problem)
