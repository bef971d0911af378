"""A site's usable rows under the study's encoding."""

import numpy as np

from ..errors import BFSRError
from ..tables.columns import input_values, outcome_values, read_column
from ..tables.encoding import MISSING_LEVEL, Encoding
from ..tables.fingerprints import fingerprint, row_hashes
from ..tables.limits import MAX_CELLS, check_limit
from ..tables.reading import Table
from .rows import Rows
from .survey import check_size

_MOST_DROPPED = 0.2


def select_rows(table: Table, encoding: Encoding, site: str) -> Rows:
    count, width = len(table.frame), len(encoding.inputs)
    if not count:
        raise BFSRError(f"{table.source} has no rows.")
    check_limit(table.source, count * (width + len(encoding.sites)), MAX_CELLS, "cells of inputs")
    values = np.zeros((width + len(encoding.sites) + 1, count))
    values[-1] = outcome_values(table, encoding)
    values[width:-1] = np.reshape([name == site for name in encoding.sites], (-1, 1))
    check_size(table, encoding.target.name, values[-1])
    gaps = {encoding.target.name: int(np.isnan(values[-1]).sum())}
    imputed, unknown, has_outcome = np.zeros(width), np.zeros(width), ~np.isnan(values[-1])
    for variable in encoding.variables:
        column = read_column(table, variable)
        check_size(table, variable.name, column.values)
        for i, wanted in enumerate(encoding.inputs):
            if wanted.column == variable.name and wanted.level != MISSING_LEVEL:
                unknown[i] = (column.unknown & has_outcome).sum()
                if wanted.fill is None:
                    gaps[variable.name] = int(column.missing.sum())
                else:
                    imputed[i] = (column.missing & has_outcome).sum()
            if wanted.column == variable.name:
                values[i] = input_values(column, wanted)
    incomplete = np.isnan(values).any(axis=0)
    if (dropped := int(incomplete.sum())) > _MOST_DROPPED * count:
        raise BFSRError(_too_many_dropped(table, encoding, dropped, gaps))
    if dropped:
        values = np.ascontiguousarray(values[:, ~incomplete])
    own = fingerprint(row_hashes([*values[:width], values[-1]]))
    return Rows(encoding, values, dropped, imputed, unknown, own)


def _too_many_dropped(table: Table, encoding: Encoding, dropped: int, gaps: dict[str, int]) -> str:
    worst = sorted((name for name in gaps if gaps[name]), key=lambda name: -gaps[name])
    listed = ", ".join(f"{name!r} ({gaps[name]})" for name in worst[:10])
    ways = "Leave such columns out with --exclude, or impute them with --set data.missing=impute."
    if gaps[encoding.target.name] > _MOST_DROPPED * len(table.frame):
        ways = "An outcome is never imputed, so remove the rows that have none."
    return (
        f"{table.source} would lose {dropped} of its {len(table.frame)} rows to missing values, "
        f"which is more than a fifth. Values are missing in {listed}. {ways}"
    )
