"""Whether a site can judge a stored model, and whether the model has seen its rows."""

from contextlib import suppress
from pathlib import Path

from ...errors import BFSRError
from ...protocol.answers import Inspection
from ...protocol.questions import Inspect
from ...tables.columns import read_column, role_values
from ...tables.reading import Table
from ..policy import Policy, allows, shortfall
from ..selection import select_rows
from .description import repeats
from .survey import check_size


def inspect(
    question: Inspect, table: Table, policy: Policy | None, home: Path | None
) -> Inspection:
    """Only a fault in the formula's own columns is a refusal."""
    needed = select_rows(table, question.needed).everything
    if lacking := shortfall(policy, needed):
        return Inspection((), (), 0, lacking)
    whole, readable = question.whole, []
    for variable in whole.variables:
        with suppress(BFSRError):
            check_size(table, variable.name, read_column(table, variable).values)
            readable.append(variable.name)
    for role in whole.roles:
        with suppress(BFSRError):
            role_values(table, role)
            readable.append(role.variable.name)
    with suppress(BFSRError):
        if allows(policy, (rows := select_rows(table, whole, home)).everything):
            found = repeats(question.absorbed, rows, policy)
            count = len(rows.everything)
            # Descriptions with and without a few incomplete rows would differ by just those.
            if policy and 0 < len(needed) - count < policy.min_rows:
                count = 0
            return Inspection(tuple(readable), found, count, "")
    return Inspection(tuple(readable), (), 0, "")
