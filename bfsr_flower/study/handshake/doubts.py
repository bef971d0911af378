"""Stops a study whose data may hold mistakes, unless the user has accepted them."""

from collections.abc import Collection, Iterable

from ...cautions import Caution, Doubt
from ...errors import BFSRError
from ...setting_texts import accepted_item, assignment
from ...tables.schema import column_key

# Accepting this one would leave the choice to the alphabet.
_NEEDS_AN_ANSWER = "class_unclear"


def is_accepted(doubt: Doubt, accept: Iterable[str]) -> bool:
    return doubt.code != _NEEDS_AN_ANSWER and any(
        code == doubt.code and column_key(column) in ("", column_key(doubt.column))
        for code, column in map(accepted_item, accept)
    )


def settle(
    doubts: Iterable[Doubt], accept: tuple[str, ...], unused: Collection[str] = ()
) -> list[Caution]:
    """A warning for each doubt, if all are accepted, slight or about `unused` columns.

    Otherwise one error lists the others.
    """
    warnings, remaining = [], []
    for doubt in dict.fromkeys(doubts):
        if is_accepted(doubt, accept):
            text = f"Accepted in data.accept: {doubt.finding}"
            warnings.append(Caution(doubt.code, text, doubt.column))
        elif doubt.is_slight or doubt.column in unused:
            warnings.append(Caution(doubt.code, f"{doubt.finding} {doubt.remedy}", doubt.column))
        else:
            remaining.append(doubt)
    if remaining:
        raise BFSRError(_listed(remaining, accept))
    return warnings


def _item(doubt: Doubt) -> str:
    return f"{doubt.code}:{doubt.column}" if doubt.column else doubt.code


def _setting(items: Iterable[str]) -> str:
    return assignment("data.accept", [*dict.fromkeys(items)])


def _listed(doubts: list[Doubt], accept: tuple[str, ...]) -> str:
    count = "a mistake" if len(doubts) == 1 else f"{len(doubts)} mistakes"
    lines, items = [f"The study stopped, since the data may hold {count}."], []
    for doubt in doubts:
        text = f"- {doubt.finding} {doubt.remedy}"
        if doubt.code != _NEEDS_AN_ANSWER:
            items.append(_item(doubt))
            text += f" If it is no mistake, set {_setting(items[-1:])}"
        lines.append(text)
    if items and len({*accept, *items}) > 1:
        lines.append(f"One setting lists all that you accept: {_setting([*accept, *items])}")
    return "\n".join(lines)
