"""Laboratory values such as `<0.5` in a survey: which columns have them, and how many."""

from collections.abc import Iterator

from ...protocol.answers import Columns
from ...protocol.questions import Survey
from ...tables.cells import Cells
from ...tables.missing_codes import codes_of
from ...tables.reading import Table
from ...tables.schema import column_key
from ..policy import Policy

_BELOW = {"limit": "that limit", "half": "half of it", "root_two": "that limit over the root of 2"}


def surveyed_cells(table: Table, question: Survey, name: str) -> Cells:
    """Levels such as `<65` and `>=65` stay levels, whatever the setting."""
    cells = table.cells(name, codes := codes_of(name, question.missing_codes))
    is_declared = column_key(name) in map(column_key, question.categorical)
    if question.detection_limits == "refuse" or is_declared or cells.is_categorical:
        return cells
    if cells.marks or not cells.is_meant_as_numbers:
        return cells
    return table.cells(name, codes, question.detection_limits)


def substitutions(
    table: Table, question: Survey, found: Columns, policy: Policy | None
) -> Iterator[str]:
    """A sentence for each column and side. A policy rounds its count like that of a level."""
    if question.detection_limits == "refuse":
        return
    step = policy.min_category if policy else 1
    sides = (
        f"below a limit, and count as {_BELOW[question.detection_limits]}",
        "above a limit, and count as that limit",
    )
    for name in (own.name for own in (found.target, *found.inputs) if own.content == "numbers"):
        beyond = surveyed_cells(table, question, name).beyond_limits
        for side, count in zip(sides, (int(rows.sum()) for rows in beyond), strict=True):
            if count:
                about = f"about {step * round(count / step)}" if step > 1 else count
                told = about if count >= step else f"fewer than {step}"
                yield f"In {name!r}, {told} of {found.rows} values lie {side}."
