"""The evolutionary loop. Methods differ in how they propose, score and select."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from ..fitting.problem import Candidate, Findings
from ..protocol.dialogue import Dialogue

Batch = TypeVar("Batch")
Scored = TypeVar("Scored")


class Search(Protocol[Batch, Scored]):
    def propose(self, generation: int) -> Batch:
        """The first population in generation 0, and offspring after that."""

    def score(self, batch: Batch) -> Dialogue[Scored]:
        """One round: at most a fit phase and an evaluate phase."""

    def select(self, scored: Scored) -> None: ...

    def is_done(self) -> bool:
        """Whether more generations would be in vain."""
        return False

    def best(self) -> Candidate | None: ...

    def finish(self, max_models: int) -> Dialogue[Findings]: ...


def evolve(
    search: Search[Batch, Scored],
    generations: int,
    max_models: int,
    go_on: Callable[[int, Candidate | None], bool],
) -> Dialogue[Findings]:
    """Run until the search is done, its generations are spent, or `go_on` says to stop."""
    for generation in range(generations + 1):
        search.select((yield from search.score(search.propose(generation))))
        if not go_on(generation, search.best()) or search.is_done():
            break
    return (yield from search.finish(max_models))
