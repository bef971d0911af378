"""Turns a table's columns into a study's inputs and outcome, at sites and in prediction alike."""

from typing import NamedTuple

import numpy as np

from ..errors import BFSRError
from ..formulas.evaluation import Array
from .cells import Mask, flag_of, level_key
from .encoding import MISSING_LEVEL, Encoding, Input, Variable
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
    if variable.kind == "number":
        values = table.read_numbers(variable.name)
    elif variable.kind == "category":
        known = {level_key(level): i for i, level in enumerate(variable.levels)}
        labels, codes = table.cells(variable.name).levels
        values = np.array([*(known.get(level_key(label), -1) for label in labels), np.nan])[codes]
    else:
        values = _flags(table, variable)
    unknown = (values < 0) & (variable.kind == "category")
    return Column(variable, values, np.isnan(values), unknown)


def _flags(table: Table, variable: Variable) -> Array:
    """Other numbers pass too, since the study's rows may have held only 0 and 1 by chance."""
    cells = table.cells(variable.name)
    if cells.flags is not None:
        return cells.flags
    if not cells.marks:
        labels, codes = cells.levels
        odd = np.array([*(flag_of(label) is None for label in labels), False])[codes]
        raise BFSRError(
            f"{table.place(int(odd.argmax()), variable.name)}: the value is neither yes nor no. "
            "Write yes, no, 1 or 0, or leave the cell empty."
        )
    return table.read_numbers(variable.name, cells)


def input_values(column: Column, wanted: Input) -> Array:
    values = column.values if wanted.level is None else column.indicator(wanted.level)
    return values if wanted.fill is None else np.where(np.isnan(values), wanted.fill, values)


def outcome_values(table: Table, encoding: Encoding) -> Array:
    column = read_column(table, encoding.target)
    if not encoding.classes:
        return column.values
    negative, positive = map(column.indicator, encoding.classes)
    if (other := negative + positive == 0).any():
        raise BFSRError(
            f"{table.place(int(other.argmax()), encoding.target.name)}: the outcome is neither "
            f"{encoding.classes[0]!r} nor {encoding.classes[1]!r}."
        )
    return positive
