"""The handshake with one site alone: what a study would make of its file."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..protocol.dialogue import Dialogue
from ..protocol.messages import Answer, Describe, Request
from .handshake import agree, introduce
from .oddities import giveaways
from .plan import Plan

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

    warnings: list[str] = []
    encoding = talk(agree(plan.survey(), plan.config, False, warnings))
    met = talk(introduce(encoding, Describe(), plan.config, warnings))
    if met.schema.target_spread:
        if len(encoding.inputs) > 1:
            warnings += giveaways(met.sites, met.schema)
    else:
        warnings.append("The outcome has the same value in every row, so other sites must differ.")
    outcome = f"yes/no, with {encoding.classes[1]!r} as yes" if encoding.classes else "a number"
    counts = f"{met.schema.rows} rows and {len(encoding.inputs)} inputs would be used."
    return [f"The outcome is {outcome}. {counts}", *(f"Warning: {text}" for text in warnings)]
