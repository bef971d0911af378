"""How the coordinator talks, whatever the transport.

Code that needs the sites is a generator: it yields an `Ask`, and is sent what that asked for. A
runtime only has to carry each `Ask` to the sites, so there is one code path for all of them.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from ..families.family import Family
from ..tables.encoding import Encoding
from ..tables.schema import Schema
from .answers import Masked
from .questions import Bundle, Measure, Question, Request, Summable
from .secure.frames import framed
from .secure.sums import unmasked
from .totals import total

Phase = Literal["fit", "evaluate"]
T = TypeVar("T")
TOGETHER = "\0"  # in place of a site's name, for figures that the sites give only as a total
# Under secure sums, so many sites must add something to a total, or it would be one site's own.
FEWEST_IN_A_TOTAL = 2


def called(site: str, noun: str = "") -> str:
    """In a message."""
    return "some site" if site == TOGETHER else f"{noun} {site!r}".lstrip()


@dataclass(frozen=True)
class Ask:
    request: Request
    phase: Phase
    sites: tuple[str, ...] = ()  # those that are asked, if not all
    is_total: bool = False  # or else each site's own answer is wanted
    parts: tuple["Ask", ...] = ()  # of a bundle

    @property
    def recipe(self) -> tuple[Any, ...]:
        """What the gist depends on, besides the request."""
        return self.sites, self.is_total, [part.recipe for part in self.parts]

    def gist(self, answers: Mapping[str, Any]) -> Any:
        """All that is kept of the answers, in a form that can be packed."""
        if self.parts:
            return tuple(
                part.gist({site: own.parts[i] for site, own in answers.items() if own.parts[i]})
                for i, part in enumerate(self.parts)
            )
        by_name = tuple(sorted(answers.items()))
        if not self.is_total:
            return by_name
        shares = [share for _, share in by_name]
        return (unmasked if isinstance(shares[0], Masked) else total)(self.request, shares)

    def result(self, gist: Any) -> Any:
        """What the dialogue is sent: the total, or else the answers by site name, in order."""
        if self.parts:
            return [part.result(own) for part, own in zip(self.parts, gist, strict=True)]
        return gist if self.is_total else dict(gist)


Dialogue = Generator[Ask, Any, T]


def together(*dialogues: Dialogue[Any]) -> Dialogue[list[Any]]:
    """Their results, in as many round trips as the longest needs."""
    results: list[Any] = [None] * len(dialogues)
    sent = dict(enumerate(results))
    while True:
        asks = {}
        for i, value in sent.items():
            try:
                asks[i] = dialogues[i].send(value)
            except StopIteration as stop:
                results[i] = stop.value
        if not asks:
            return results
        sent = dict(zip(asks, (yield from _in_one_message([*asks.values()])), strict=True))


def _in_one_message(asks: Sequence[Ask]) -> Dialogue[list[Any]]:
    if len(asks) == 1:
        return [(yield asks[0])]
    named = tuple(ask.sites for ask in asks)
    bundle = Bundle(tuple(ask.request for ask in asks), named)
    sites = tuple(sorted(set().union(*named))) if all(named) else ()
    request = replace(asks[0].request, question=bundle)
    return (yield Ask(request, asks[0].phase, sites, parts=tuple(asks)))


def among(sites: Sequence[str], dialogue: Dialogue[T]) -> Dialogue[T]:
    """The dialogue, as if the study had only these sites."""
    result = None
    while True:
        try:
            ask = dialogue.send(result)
        except StopIteration as stop:
            return stop.value
        result = yield replace(ask, sites=ask.sites or tuple(sites))


@dataclass(frozen=True)
class Federation:
    """The sites of a study after the handshake."""

    powers: Mapping[str, float]  # of each site's likelihood, in the order of their names
    encoding: Encoding
    family: Family
    scales: Schema | None = None  # under secure sums, what moments are taken about
    pooled: int = 0  # the patients of these sites, without any that a model only remembers
    blur: float = 0.0  # as in `Request`

    @property
    def is_secure(self) -> bool:
        return self.scales is not None

    @property
    def sites(self) -> list[str]:
        return list(self.powers)

    def total(self, question: Summable, phase: Phase) -> Dialogue[Any]:
        """The answer that all rows together would give. This is the way to ask."""
        return (yield Ask(self._request(question), phase, is_total=True))

    def each(self, question: Question, phase: Phase) -> Dialogue[dict[str, Any]]:
        """Every site's own answer, for a feature that cannot do with the total.

        A `Summable` one comes without the site's power, and not at all under secure sums.
        """
        request = self._request(question)
        if isinstance(question, Summable):
            request = replace(request, powers=())
        return (yield Ask(request, phase))

    def one(self, site: str, question: Question) -> Dialogue[Any]:
        return (yield Ask(self._request(question), "fit", (site,)))[site]

    def _request(self, question: Question) -> Request:
        if self.scales and isinstance(question, Measure):
            question = framed(question, self.scales, self.family)
        powers = tuple(self.powers.items()) if {*self.powers.values()} - {1} else ()
        return Request(question, self.encoding, self.family, self.pooled, self.blur, powers=powers)
