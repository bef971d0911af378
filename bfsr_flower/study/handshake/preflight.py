"""The handshake with one site alone: what a study would make of its file."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from ...cautions import Caution
from ...families.family import ANY_CLASSES
from ...protocol.answers import Answer
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Describe, Request
from ...tables.encoding import EVENT
from ..plan import Plan
from .data_checks import giveaways
from .stage import agree, held_out_share, introduce

T = TypeVar("T")


def preflight(plan: Plan, answer: Callable[[Request], Answer], site: str) -> list[str]:
    """A line about the outcome and the rows, then the warnings. Raises what a study would."""

    def talk(dialogue: Dialogue[T]) -> T:
        answers: Any = None
        try:
            while True:
                answers = {site: answer(dialogue.send(answers).request)}
        except StopIteration as stop:
            return stop.value

    warnings: list[Caution] = []
    encoding, family, _ = talk(agree(plan, warnings))
    encoding = replace(encoding, holdout=held_out_share(plan.config))
    met = talk(introduce(encoding, family, Describe(), warnings))
    if met.schema.target_spread:
        if len(encoding.inputs) > 1:
            warnings += giveaways(met.sites, met.schema)
    else:
        text = "The outcome has the same value in every row, so other sites must differ."
        warnings.append(Caution("constant_column", text))
    outcome = f"yes/no, with {encoding.classes[1]!r} as yes" if family.classes == 2 else "a number"
    if family.classes == ANY_CLASSES:
        outcome = f"a grade: {' < '.join(map(repr, encoding.classes))}"
    if event := encoding.role(EVENT):
        outcome = f"a time, with the events in {event.name!r}"
    counts = f"{met.sites[site].rows} rows and {len(encoding.inputs)} inputs would be used."
    return [f"The outcome is {outcome}. {counts}", *(f"Warning: {text}" for _, text in warnings)]
