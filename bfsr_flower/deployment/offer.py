"""Which columns a new site offers, and the policy that says so."""

import re
from typing import NamedTuple

import tomli_w

from ..protocol.questions import Survey
from ..site.answers.survey import survey
from ..site.policy import TEMPLATE
from ..tables.limits import MAX_INPUTS
from ..tables.reading import Table

_EXAMPLE = re.compile(r"^# columns = .*\n", re.MULTILINE)
_GROUP = "names patients who have several rows, so a study needs it as data.group"
_REPEATED = "has the name of another column"


class Choice(NamedTuple):
    column: str
    objection: str  # completes "it ..."; empty for a column on offer


def choose_columns(table: Table) -> list[Choice]:
    """All are on offer but those that a study would set aside."""
    objections = {name: _REPEATED for name in table.columns if name and table.repeats(name)}
    others = [i for i, name in enumerate(table.columns) if name not in objections]
    # A survey limits the number of inputs and needs an outcome, for which a new column stands in.
    outcome = "_" * (1 + max(map(len, table.columns), default=0))
    for start in range(0, len(others), MAX_INPUTS):
        frame = table.frame.iloc[:, others[start : start + MAX_INPUTS]].copy()
        found = survey(table.part(frame.assign(**{outcome: 0.0})), Survey(outcome))
        objections |= {own.name: own.remark for own in found.inputs if own.content == "unusable"}
        if found.patients and found.patients.repeats:
            objections[found.patients.name] = _GROUP
    return [Choice(name, objections.get(name, "")) for name in table.columns]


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
