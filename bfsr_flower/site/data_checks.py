"""What looks wrong in a site's own values. Only the column and the kind leave the site."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..cautions import first_few
from ..protocol.answers import Suspicion
from ..setting_texts import names_text
from ..statistics.strays import has_stray_zeros, lone_values, missing_codes
from ..tables.columns import read_column
from ..tables.encoding import GROUP, WEIGHTS, Variable
from ..tables.names import cannot_be_zero
from ..tables.reading import Table
from .rows import Rows

_MOST_LISTED = 10


class Finding(NamedTuple):
    variable: Variable
    kind: Suspicion
    values: list[float]


def findings(rows: Rows) -> Iterator[Finding]:
    encoding, width = rows.encoding, len(rows.encoding.inputs)
    variables = {own.name: own for own in encoding.variables}
    columns = [
        (variables[x.column], values if x.fill is None else values[values != x.fill])
        for x, values in zip(encoding.inputs, rows.usable, strict=False)
        if x.level is None
    ]
    outcome = rows.usable[width]
    if encoding.classes and encoding.target.kind == "number":  # it is held as positions
        outcome = np.array(encoding.classes, float)[outcome.astype(int)]
    columns.append((encoding.target, outcome))
    for role, values in zip(encoding.roles, rows.usable[width + 1 :], strict=True):
        if not role.classes and role.key not in (GROUP, WEIGHTS):
            columns.append((role.variable, values))
    for variable, values in columns:
        if variable.kind == "category":
            continue
        codes = missing_codes(values)
        if cannot_be_zero(variable.name) and has_stray_zeros(values[~np.isin(values, codes)]):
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
