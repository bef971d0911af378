"""The handshake with one site alone: what a study would make of its file."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from ...cautions import Caution
from ...families.family import ANY_CLASSES
from ...protocol.answers import Answer
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Describe, Request
from ...tables.encoding import EVENT
from ..plan import Plan
from .doubts import settle
from .stage import agree, first_doubts, held_out_share, introduce

T = TypeVar("T")


def talk(dialogue: Dialogue[T], sites: Mapping[str, Callable[[Request], Answer]]) -> T:
    """Runs a dialogue that needs no totals, with each site's answers straight from a function."""
    answers: Any = None
    try:
        while True:
            request = dialogue.send(answers).request
            answers = {name: answer(request) for name, answer in sites.items()}
    except StopIteration as stop:
        return stop.value


def preflight(plan: Plan, answer: Callable[[Request], Answer], site: str) -> list[str]:
    """A line about the outcome and the rows, then the warnings. Raises what a study would."""
    warnings: list[Caution] = []
    agreed = talk(agree(plan, warnings), {site: answer})
    encoding, family = agreed.encoding, agreed.family
    encoding = replace(encoding, holdout=held_out_share(plan.config))
    met = talk(introduce(encoding, family, Describe(), warnings), {site: answer})
    warnings += settle(first_doubts(agreed, met), plan.config.data.accept)
    if not met.schema.target_spread:
        text = "The outcome has the same value in every row, so other sites must differ."
        warnings.append(Caution("constant_column", text))
    outcome = f"yes/no, with {encoding.classes[1]!r} as yes" if family.classes == 2 else "a number"
    if family.classes == ANY_CLASSES:
        outcome = f"a grade: {' < '.join(map(repr, encoding.classes))}"
    if event := encoding.role(EVENT):
        outcome = f"a time, with the events in {event.name!r}"
    counts = f"{met.sites[site].rows} rows and {len(encoding.inputs)} inputs would be used."
    return [f"The outcome is {outcome}. {counts}", *(f"Warning: {w.text}" for w in warnings)]
