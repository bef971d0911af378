"""Turns a table's columns into a study's inputs and outcome, at sites and in prediction alike."""

from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from ..errors import BFSRError
from ..formulas.evaluation import Array
from .cells import Mask, flag_of, level_key
from .encoding import EXPOSURE, GROUP, MISSING_LEVEL, Encoding, Input, Role, Variable
from .reading import Table


class Column(NamedTuple):
    """A variable's rows: numbers, or a category's levels by position."""

    variable: Variable
    values: Array
    missing: Mask
    unknown: Mask  # has a level that the study does not know

    def indicator(self, level: str) -> Array:
        if level == MISSING_LEVEL:
            return self.missing.astype(float)
        return np.where(self.missing, np.nan, self.values == level_value(self.variable, level))


def level_value(variable: Variable, level: str) -> float:
    """What stands for a level in a `Column`. Raises ValueError if the variable cannot have it."""
    if variable.kind == "category":
        return list(map(level_key, variable.levels)).index(level_key(level))
    flag = flag_of(level) if variable.kind == "flag" else None
    return float(level_key(level)) if flag is None else flag


def read_column(table: Table, variable: Variable) -> Column:
    if variable.may_be_absent and not table.has(variable.name):
        values = np.full(len(table.frame), np.nan)
    elif variable.kind == "number":
        values = table.numbers_of(variable)
    elif variable.kind == "category":
        known = {level_key(level): i for i, level in enumerate(variable.levels)}
        labels, codes = table.cells_of(variable).levels
        values = np.array([*(known.get(level_key(label), -1) for label in labels), np.nan])[codes]
    else:
        values = _flags(table, variable)
    unknown = (values < 0) & (variable.kind == "category")
    return Column(variable, values, np.isnan(values), unknown)


def _flags(table: Table, variable: Variable) -> Array:
    """Other numbers pass too, since the study's rows may have held only 0 and 1 by chance."""
    cells = table.cells_of(variable)
    if cells.flags is not None:
        return cells.flags
    if not cells.marks:
        labels, codes = table.cells_of(variable).levels
        odd = np.array([*(flag_of(label) is None for label in labels), False])[codes]
        raise BFSRError(
            f"{table.place(int(odd.argmax()), variable.name)}: the value is neither yes nor no. "
            "Write yes, no, 1 or 0, or leave the cell empty."
        )
    return table.read_numbers(variable.name, cells)


def input_values(column: Column, wanted: Input) -> Array:
    values = column.values if wanted.level is None else column.indicator(wanted.level)
    return values if wanted.fill is None else np.where(np.isnan(values), wanted.fill, values)


def _class_positions(
    table: Table, variable: Variable, classes: tuple[str, ...], what: str
) -> Array:
    column = read_column(table, variable)
    if not classes:
        return column.values
    indicators = np.array([column.indicator(level) for level in classes])
    if (other := indicators.sum(axis=0) == 0).any():
        *lower, last = map(repr, classes)
        raise BFSRError(
            f"{table.place(int(other.argmax()), variable.name)}: {what} is neither "
            f"{', '.join(lower)} nor {last}."
        )
    return np.arange(len(classes)) @ indicators


def outcome_values(table: Table, encoding: Encoding) -> Array:
    """Its numbers, or the positions of its classes."""
    return _class_positions(table, encoding.target, encoding.classes, "the outcome")


def patient_codes(table: Table, name: str) -> Array:
    """A number for each row's patient, which does not depend on the other rows."""
    labels, codes = table.cells(name).levels
    hashes = (blake2b(level_key(own).encode(errors="replace"), digest_size=6) for own in labels)
    return np.array([*(int.from_bytes(own.digest()) for own in hashes), np.nan])[codes]


def role_values(table: Table, role: Role) -> Array:
    if role.key == GROUP:
        return patient_codes(table, role.variable.name)
    values = _class_positions(table, role.variable, role.classes, f"data.{role.key}")
    if (impossible := values <= 0 if role.key == EXPOSURE else values < 0).any():
        rule = "must be above zero" if role.key == EXPOSURE else "cannot be negative"
        raise BFSRError(
            f"{table.place(int(impossible.argmax()), role.variable.name)}: data.{role.key} {rule}. "
            "Correct the row, or leave the cell empty."
        )
    return values
