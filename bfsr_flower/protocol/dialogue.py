"""How the coordinator talks, whatever the transport.

Code that needs the sites is a generator: it yields an `Ask`, and is sent the answers by site name.
A runtime only has to carry each `Ask` to the sites, so there is one code path for all of them.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from ..bayes.moments import Moments, pool
from .messages import Measure, Question, Request, Selection

Phase = Literal["fit", "evaluate"]
T = TypeVar("T")


@dataclass(frozen=True)
class Ask:
    request: Request
    phase: Phase
    site: str | None = None  # None: every site


Dialogue = Generator[Ask, dict[str, Any], T]


@dataclass(frozen=True)
class Federation:
    """The sites of a study after the handshake. Answers come in the order of `sites`."""

    sites: tuple[str, ...]
    selection: Selection
    powers: tuple[float, ...]  # of each site's likelihood

    def ask(self, question: Question, phase: Phase) -> Dialogue[list[Any]]:
        answers = yield Ask(Request(self.selection, question), phase)
        return [answers[site] for site in self.sites]

    def ask_one(self, site: str, question: Question) -> Dialogue[Any]:
        answers = yield Ask(Request(self.selection, question), "fit", site)
        return answers[site]

    def measure(self, question: Measure, phase: Phase) -> Dialogue[Moments]:
        """The moments of all sites' rows together, each row weighted by its site's power."""
        answers = yield from self.ask(question, phase)
        return pool(map(Moments.weighted, answers, self.powers), question.layout)
