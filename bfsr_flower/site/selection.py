"""A site's usable rows under the study's encoding."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import BFSRError
from ..families.family import Family
from ..formulas.evaluation import Array
from ..phrases import VALID
from ..tables.columns import input_values, outcome_values, read_column, role_values
from ..tables.encoding import ENTRY, EVENT, GROUP, MISSING_LEVEL, WEIGHTS, Encoding
from ..tables.fingerprints import PUBLIC_KEY, fingerprint, is_guessable, row_hashes
from ..tables.limits import MAX_CELLS, check_limit
from ..tables.reading import Table
from .answers.survey import check_size
from .fingerprint_key import fingerprint_key
from .rows import Rows

_MOST_DROPPED = 0.2


def select_rows(table: Table, encoding: Encoding, home: Path | None = None) -> Rows:
    """`home` is the folder in which the site keeps its secrets, if it has one."""
    count, width = len(table.frame), len(encoding.inputs)
    if not count:
        raise BFSRError(f"{table.source} has no rows.")
    check_limit(table.source, count * (width + len(encoding.roles)), MAX_CELLS, "cells of inputs")
    values = np.zeros((width + 1 + len(encoding.roles), count))
    values[width] = outcome_values(table, encoding)
    for i, role in enumerate(encoding.roles, width + 1):
        values[i] = role_values(table, role)
    gaps = {}
    for name, own in zip(encoding.columns[len(encoding.variables) :], values[width:], strict=True):
        check_size(table, name, own)
        gaps[name] = int(np.isnan(own).sum())
    filled, unknown, has_outcome = (
        np.zeros((width, count), bool),
        np.zeros(width),
        ~np.isnan(values[width]),
    )
    for variable in encoding.variables:
        column = read_column(table, variable)
        check_size(table, variable.name, column.values)
        for i, wanted in enumerate(encoding.inputs):
            if wanted.column == variable.name and wanted.level != MISSING_LEVEL:
                unknown[i] = (column.unknown & has_outcome).sum()
                if wanted.fill is None:
                    gaps[variable.name] = int(column.missing.sum())
                else:
                    filled[i] = column.missing
            if wanted.column == variable.name:
                values[i] = input_values(column, wanted)
    incomplete = np.isnan(values).any(axis=0)
    if (dropped := int(incomplete.sum())) > _MOST_DROPPED * count:
        raise BFSRError(_too_many_dropped(table, encoding, dropped, gaps))
    events = [i for i, role in enumerate(encoding.roles, width + 1) if role.key == EVENT]
    no_outcome = np.isnan(values[[width, *events]]).any(axis=0).sum()
    for role, own in zip(encoding.roles, values[width + 1 :], strict=True):
        if role.key == WEIGHTS and (incomplete := incomplete | (own == 0)).all():
            raise BFSRError(f"{table.source}: every weight in {role.variable.name!r} is zero.")
    _check_entries(table, encoding, np.where(incomplete, np.nan, values[width:]))
    if incomplete.any():
        values, filled = np.ascontiguousarray(values[:, ~incomplete]), filled[:, ~incomplete]
    key = fingerprint_key(home) if home else None
    return Rows(
        encoding,
        values,
        places=np.flatnonzero(~incomplete),
        losses=np.array([no_outcome, dropped - no_outcome, incomplete.sum() - dropped], float),
        gaps=np.array([gaps.get(name, 0) for name in encoding.columns], float),
        filled=filled,
        unknown=unknown,
        fingerprint=_fingerprint(values, encoding, key),
        key=key,
    )


def without_gaps(rows: Rows, columns: Collection[str], fewest: int) -> Rows:
    """Without those that lack a value of these columns.

    Sums with and without them differ by just those rows, so secret others make them up to `fewest`.
    """
    encoding = rows.encoding
    gaps = rows.filled & np.array([x.column in columns for x in encoding.inputs])[:, None]
    if not (count := int((is_lost := gaps.sum(axis=0) > 0).sum())):
        return rows
    others = np.random.default_rng([*rows.secret]).permutation(np.flatnonzero(~is_lost))
    kept = np.sort(others[max(fewest - count, 0) :])
    if len(kept) < fewest:
        raise BFSRError(f"Fewer than {fewest} of its rows are complete.")
    by_column = {
        x.column: own.sum() for x, own in zip(encoding.inputs, gaps, strict=True) if own.any()
    }
    return replace(
        rows,
        usable=(usable := np.ascontiguousarray(rows.usable[:, kept])),
        places=rows.places[kept],
        losses=rows.losses + np.array([0, len(is_lost) - len(kept), 0]),
        gaps=rows.gaps + np.array([by_column.get(name, 0) for name in encoding.columns]),
        filled=rows.filled[:, kept],
        fingerprint=_fingerprint(usable, encoding, rows.key),
    )


def _check_entries(table: Table, encoding: Encoding, outcomes: Array) -> None:
    """`outcomes` are the target and then the roles, with NaN in a row that is left out."""
    if not (variable := encoding.role(ENTRY)):
        return
    ends, roles = outcomes[0], dict(zip((r.key for r in encoding.roles), outcomes[1:], strict=True))
    if (is_late := roles[ENTRY] > ends).any():
        raise BFSRError(
            f"{table.place(int(is_late.argmax()), variable.name)}: the row enters after it ends. "
            f"data.entry and {encoding.target.name!r} must count from the same start."
        )
    if GROUP in roles:
        order = np.lexsort((ends, roles[ENTRY], roles[GROUP]))
        earlier, later = order[:-1], order[1:]
        is_same = roles[GROUP][earlier] == roles[GROUP][later]
        if (overlaps := is_same & (roles[ENTRY][later] < ends[earlier] * (1 - 1e-9))).any():
            raise BFSRError(
                f"{table.place(int(later[overlaps][0]), variable.name)}: the row enters before "
                "another of the same patient ends. With data.entry, the rows of one data.group "
                "must be intervals that do not overlap."
            )


def _fingerprint(values: Array, encoding: Encoding, own_key: bytes | None) -> str:
    """One that any site would give for these rows, unless that could be solved."""
    roles = [None] * (len(encoding.inputs) + 1) + [role.key for role in encoding.roles]
    # Patients' numbers may simply run from 1, so they make no table harder to guess.
    columns = [column for column, role in zip(values, roles, strict=True) if role != GROUP]
    key = own_key if is_guessable(columns) else PUBLIC_KEY
    return fingerprint(int(row_hashes(values).sum()), values.shape[1], key) if key else ""


def invalid_outcome(table: Table, encoding: Encoding, family: Family) -> BFSRError:
    """The error that names the first row whose outcome the family cannot take."""
    values = outcome_values(table, encoding)
    row = int((family.invalid(values[None]) & ~np.isnan(values)).argmax())
    return BFSRError(
        f"{table.place(row, encoding.target.name)}: with the likelihood {family.name!r}, the "
        f"outcome must be {VALID[family.name]}. Correct the row, or set another model.likelihood."
    )


def _too_many_dropped(table: Table, encoding: Encoding, dropped: int, gaps: dict[str, int]) -> str:
    worst = sorted((name for name in gaps if gaps[name]), key=lambda name: -gaps[name])
    listed = ", ".join(f"{name!r} ({gaps[name]})" for name in worst[:10])
    ways = "Leave such columns out with --exclude, or impute them with --set data.missing=multiple."
    if {variable.name for variable in encoding.variables}.isdisjoint(worst[:1]):
        ways = "Only inputs are imputed, and never an outcome. Remove the rows that have none."
    return (
        f"{table.source} would lose {dropped} of its {len(table.frame)} rows to missing values, "
        f"which is more than a fifth. Values are missing in {listed}. {ways}"
    )
