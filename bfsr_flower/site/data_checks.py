"""What looks wrong in a site's own values. Only the column and the kind leave the site."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..cautions import first_few
from ..families.observations import Observations
from ..formulas.evaluation import Array
from ..protocol.answers import Suspect, Suspicion
from ..setting_texts import names_text
from ..statistics.strays import FEWEST_VALUES, has_stray_zeros, lone_values, missing_codes
from ..tables.cells import Mask
from ..tables.columns import read_column
from ..tables.encoding import ENTRY, GROUP, WEIGHTS, Encoding, Variable
from ..tables.names import cannot_be_zero, is_named_as_date
from ..tables.reading import Table
from .rows import Rows

_MOST_LISTED = 10
_CHANCE = 1e-3  # that so many rows are all cases
_MANY_CASES = 25
_DISTANT_DAYS = (
    10_000  # since 1900, 1960 or 1970, from which programs count; no follow-up is so long
)


class Finding(NamedTuple):
    variable: Variable
    kind: Suspicion
    values: list[float]


def suspects(rows: Rows) -> Iterator[Suspect]:
    encoding = rows.encoding
    yield from (Suspect(found.variable.name, found.kind) for found in findings(rows))
    if _are_dates(encoding.target.name, rows.everything.y):
        yield Suspect(encoding.target.name, "outcome_is_date")
    if (cases := cases_of(rows.everything, encoding)) is not None:
        for x, values, gaps in zip(encoding.inputs, rows.usable, rows.filled, strict=False):
            if _only_in((values != 0) & ~gaps, cases):
                yield Suspect(x.column, "input_equals_outcome")


def cases_of(rows: Observations, encoding: Encoding) -> Mask | None:
    """The rows with yes or with the event, if the outcome has those."""
    if rows.strata is None or len(encoding.classes) > 2:
        return None
    return rows.strata > 0


def _only_in(present: Mask, cases: Mask) -> bool:
    """Whether only cases have a value, and too many of them for a rare sign or for chance."""
    count = int(present.sum())
    is_common = count >= min(cases.sum() / 2, _MANY_CASES)
    return bool(is_common and cases[present].all() and cases.mean() ** count < _CHANCE)


def _are_dates(name: str, values: Array) -> bool:
    """Written as 20240131, or under a date's name as the days since some distant one."""
    year, month, day = values // 10_000, values // 100 % 100, values % 100
    is_valid = (abs(year - 2000) < 100) & (abs(month - 6.5) < 6) & (abs(day - 16) < 16)
    is_written = len(values) >= FEWEST_VALUES and (is_valid & (values % 1 == 0)).all()
    return bool(is_written or (is_named_as_date(name) and values.min() > _DISTANT_DAYS))


def findings(rows: Rows) -> Iterator[Finding]:
    encoding, width = rows.encoding, len(rows.encoding.inputs)
    variables = {own.name: own for own in encoding.variables}
    patients = rows.everything.patients

    def each_once(values: Array, chosen: Mask | slice = slice(None)) -> Array:
        """A value that all of a patient's visits repeat is no heap."""
        if patients is None:
            return values[chosen]
        return np.unique((patients + 1j * values)[chosen]).imag

    columns = []
    for x, values, gaps in zip(encoding.inputs, rows.usable, rows.filled, strict=False):
        if x.level is None:
            columns.append((variables[x.column], each_once(values, ~gaps)))
    outcome = rows.usable[width]
    if encoding.classes and encoding.target.kind == "number":  # it is held as positions
        outcome = np.array(encoding.classes, float)[outcome.astype(int)]
    columns.append((encoding.target, each_once(outcome)))
    for role, values in zip(encoding.roles, rows.usable[width + 1 :], strict=True):
        if not role.classes and role.key not in (ENTRY, GROUP, WEIGHTS):
            columns.append((role.variable, each_once(values)))
    for variable, values in columns:
        if variable.kind == "category":
            continue
        codes = missing_codes(values)
        rest = values[~np.isin(values, codes)]
        is_blank = variable.kind == "number" and len(rest) >= FEWEST_VALUES and not rest.any()
        if cannot_be_zero(variable.name) and (is_blank or has_stray_zeros(rest)):
            codes.append(0.0)
        if codes:
            yield Finding(variable, "missing_code", codes)
        if lone := lone_values(values[~np.isin(values, codes)]):
            yield Finding(variable, "lone_value", lone)


def located(finding: Finding, table: Table) -> str:
    """For the site's eyes only: the values, and their rows as a spreadsheet numbers them."""
    found = np.isin(read_column(table, finding.variable).values, finding.values)
    listed = first_few(rows := table.sheet.row_numbers[found], _MOST_LISTED)
    name, values = finding.variable.name, [f"{value:.10g}" for value in finding.values]
    text = f"Not sent: {name!r} is {' or '.join(values)} in row{'s' * (len(rows) > 1)} {listed}."
    if finding.kind == "missing_code":
        codes = names_text(f"{name}:{value}" for value in values)
        text += f" If that means missing, the study needs data.missing_codes={codes}"
    return text
