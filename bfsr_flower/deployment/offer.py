"""Which columns a new site offers, and the policy that says so."""

import re
from typing import NamedTuple

import tomli_w

from ..protocol.questions import Survey
from ..site.answers.survey import survey
from ..site.policy import TEMPLATE
from ..tables.reading import Table

_EXAMPLE = re.compile(r"^# columns = .*\n", re.MULTILINE)


class Choice(NamedTuple):
    column: str
    objection: str  # completes "it ..."; empty for a column on offer


def choose_columns(table: Table) -> list[Choice]:
    """All are on offer but those that a study would set aside."""
    return [Choice(name, _objection(table, i)) for i, name in enumerate(table.columns)]


def _objection(table: Table, position: int) -> str:
    """A survey needs an outcome and limits the inputs, so it gets one column and a stand-in."""
    if (name := table.columns[position]) and table.repeats(name):
        return "has the name of another column"
    outcome = f"{name} outcome".strip()
    alone = table.part(table.frame.iloc[:, [position]].assign(**{outcome: 0.0}))
    found = survey(alone, Survey(outcome))
    if found.likely_group:
        return "names patients who have several rows, so a study needs it as data.group"
    return next((own.remark for own in found.inputs if own.content == "unusable"), "")


def _quoted(name: str) -> str:
    return tomli_w.dumps({"": name}).partition("=")[2].strip()


def policy_text(choices: list[Choice]) -> str:
    """The default policy. A column that is left out is a comment, which can be made an entry."""
    lines = (
        f"  # {_quoted(name)},  # {objection}\n" if objection else f"  {_quoted(name)},\n"
        for name, objection in choices
    )
    before, after = _EXAMPLE.split(TEMPLATE)
    return f"{before}columns = [\n{''.join(lines)}]\n{after}"
