"""What a column seems to be for, by its name and then by its values."""

import re

import numpy as np

from .cells import Cells
from .names import words_of
from .reading import Table

_PATIENTS = "patient|pat|subject|subj|participant|person"
_OWNERS = (
    "patient|pat|subject|participant|record|case|row|sample|study|visit|hospital|nhs|encounter"
)
_IDENTIFIER = re.compile(
    rf"(.* )?(id|identifier|mrn|uuid|ssn)|id .*|({_OWNERS}) ?(id|no|nr|num|number)"
    r"|patient|subject|participant|unnamed \d+|(.* )?(date|dob)|date .*"
    r"|((first|last|full|family|given|patient) ?)?name|surname|initials"
)
_PATIENT = re.compile(
    rf"(.* )?({_PATIENTS})( ?(id|identifier|no|nr|num|number|code))?|(record |study )?id"
    r"|mrn|pid|ptid|u?subjid"
)
_TIME = re.compile(
    r"(.* )?(\w*time|days|weeks|months|years|duration|follow ?up|fu|surv\w*|tte|os|[pdre]fs)( .*)?"
)
_EVENT = re.compile(r"(.* )?(event|f?stat(us)?|dea(d|th)|died|cens\w*|relapsed?|failure)( .*)?")
_REPEATED = 0.1  # the share of rows that must be later visits, so that a stray double is none


def is_identifier(name: str, cells: Cells) -> bool:
    """Distinct numbers alone prove nothing: they may be days, or doses."""
    if not _IDENTIFIER.fullmatch(words_of(name)) or cells.flags is not None:
        return False
    return "." not in cells.marks or not np.nansum(
        np.nan_to_num(cells.numbers("."), posinf=0, neginf=0) % 1
    )


def is_bookkeeping(table: Table, name: str) -> bool:
    """Whether it is REDCap's own. A form's status is 0, 1 or 2, under a name that may repeat."""
    if name.lower().startswith("redcap_") or name.lower() == "complete?":
        return True
    if not name.lower().endswith("_complete") or table.repeats(name):
        return False
    cells = table.cells(name)
    return cells.distinct <= 3 and {"2"} <= {*cells.levels[0]} <= {"0", "1", "2"}


def likely_group(table: Table) -> str:
    """A column that names patients, of whom some have several rows; or empty text."""
    for name in table.columns:
        if not _PATIENT.fullmatch(words_of(name)) or (cells := table.cells(name)).flags is not None:
            continue
        if 1 < cells.distinct < (1 - _REPEATED) * (~cells.missing).sum():
            return name
    return ""


def likely_event(table: Table, target: str) -> str:
    """A column that says whether the target, as a time, ended in an event; or empty text."""
    for name in table.columns if _TIME.fullmatch(words_of(target)) else ():
        if name != target and _EVENT.fullmatch(words_of(name)) and table.cells(name).distinct <= 3:
            return name
    return ""
