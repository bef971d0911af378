"""How the coordinator talks, whatever the transport.

Code that needs the sites is a generator: it yields an `Ask`, and is sent the answers by site name.
A runtime only has to carry each `Ask` to the sites, so there is one code path for all of them.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from ..bayes.moments import Layout, Moments, pool, pool_within
from ..tables.encoding import Encoding
from .messages import Measure, MeasureEach, Question, Request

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
    encoding: Encoding
    powers: tuple[float, ...]  # of each site's likelihood

    def ask(self, question: Question, phase: Phase) -> Dialogue[list[Any]]:
        answers = yield Ask(Request(self.encoding, question), phase)
        return [answers[site] for site in self.sites]

    def ask_one(self, site: str, question: Question) -> Dialogue[Any]:
        answers = yield Ask(Request(self.encoding, question), "fit", site)
        return answers[site]

    def measure(self, question: Measure, phase: Phase) -> Dialogue[Moments]:
        """The moments of all sites' rows together."""
        return self.pooled((yield from self.ask(question, phase)), question.layout)

    def measure_each(self, parts: Sequence[Measure], phase: Phase) -> Dialogue[list[list[Moments]]]:
        """For each part, every site's moments."""
        answers = yield from self.ask(MeasureEach(tuple(parts)), phase)
        return [[answer.parts[i] for answer in answers] for i in range(len(parts))]

    def pooled(self, answers: Sequence[Moments], layout: Layout, without: str = "") -> Moments:
        weighted = [
            moments.weighted(power)
            for site, moments, power in zip(self.sites, answers, self.powers, strict=True)
            if not without or site != without
        ]
        return (pool_within if self.encoding.profiled else pool)(weighted, layout)
