"""The formula's columns as a person fills them in, for the calculator and the effects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..formulas.evaluation import Array
from ..tables.columns import Column, input_values, level_value
from ..tables.encoding import MISSING_LEVEL, Input, Variable
from ..tables.references import default_reference
from .records import ColumnRecord, ModelRecord

_ANOTHER = "another value"
_NO_SHARE = 1e-9  # of the rows; what rounding error leaves of 1 less all levels' shares


@dataclass(frozen=True)
class Field:
    """Its values are those of a `Column`. It has a `scale` or `choices`."""

    variable: Variable
    inputs: dict[int, Input]  # those in the formula, by position
    typical: float  # the mean, or the commonest choice
    scale: ColumnRecord | None
    choices: dict[str, float]
    reference: str = ""  # the choice that effects compare the others with
    rare_counts_as: str = ""  # what a level too rare to be named is taken for, if there were any

    @property
    def ends(self) -> tuple[float, float]:
        """Of its scale, without the margin that a range of whole numbers was rounded out by."""
        assert self.scale
        low, high = self.scale.low, self.scale.high
        return (float(math.ceil(low)), float(math.floor(high))) if self.scale.whole else (low, high)

    @property
    def options(self) -> dict[str, float]:
        """Its choices, or its numbers if it held only two in a row, as 1 and 2."""
        if self.only_absence_counts:
            return {"recorded": self.typical}
        if self.scale and self.scale.whole and self.ends[1] - self.ends[0] == 1:
            return {f"{end:.0f}": end for end in self.ends}
        return self.choices

    @property
    def is_flagged(self) -> bool:
        """Whether the formula has a term for its being missing."""
        return any(x.level == MISSING_LEVEL for x in self.inputs.values())

    @property
    def only_absence_counts(self) -> bool:
        return all(x.level == MISSING_LEVEL for x in self.inputs.values())

    @property
    def may_be_missing(self) -> bool:
        return all(x.fill is not None or x.level == MISSING_LEVEL for x in self.inputs.values())

    def fill(self, x: Array, values: Array) -> None:
        """Sets this column's inputs in `x`."""
        column = Column(self.variable, values, np.isnan(values), np.zeros(len(values), bool))
        for i, wanted in self.inputs.items():
            x[i] = input_values(column, wanted)

    def rows(self, row: Array, values: Sequence[float] | Array) -> Array:
        """Copies of a row, in which this column has these values."""
        self.fill(x := np.repeat(row, len(values), axis=1), np.array(values))
        return x


def typical_row(record: ModelRecord, fields: list[Field]) -> Array:
    """Inputs in the shape (inputs, 1)."""
    x = np.zeros((len(record.inputs), 1))
    for field in fields:
        field.fill(x, np.array([field.typical]))
    return x


def fields_of(record: ModelRecord) -> list[Field]:
    used, fields = record.used, []
    for variable in record.encoding.variables:
        own = {i: x for i, x in enumerate(record.predicting.inputs) if x.column == variable.name}
        if used.isdisjoint(own):
            continue
        plain = next((record.inputs[i] for i, x in own.items() if x.level is None), None)
        in_formula = {i: x for i, x in own.items() if i in used}
        if plain and variable.kind == "number":
            fields.append(Field(variable, in_formula, plain.mean, plain, {}))
            continue
        means = {x.level: record.inputs[i].mean for i, x in own.items() if x.level}
        means.pop(MISSING_LEVEL, None)
        shares = {level_value(variable, level): mean for level, mean in means.items()}
        if plain:
            shares = {1.0: plain.mean}
        flags = variable.levels or ("0", "1")
        labels = {"category": variable.levels, "flag": flags, "number": tuple(means)}
        choices = {label: float(level_value(variable, label)) for label in labels[variable.kind]}
        if variable.kind == "number" and 1 - sum(shares.values()) > _NO_SHARE:
            choices[_ANOTHER] = 2 * max(map(abs, choices.values()), default=0) + 1
        rest = (1 - sum(shares.values())) / max(len(choices) - len(shares), 1)
        sizes = {label: shares.get(code, rest) for label, code in choices.items()}
        typical = choices[max(sizes, key=sizes.__getitem__)]
        rare = record.rare_level_counts_as(variable) if variable.name in record.rare_levels else ""
        reference = _reference(variable, sizes)
        fields.append(Field(variable, in_formula, typical, None, choices, reference, rare))
    return fields


def _reference(variable: Variable, sizes: dict[str, float]) -> str:
    """Older models store none, and nor does a column of numbers that a formula takes as levels."""
    if variable.reference:
        return variable.reference
    if variable.kind == "flag":
        return next(iter(sizes))
    return _ANOTHER if _ANOTHER in sizes else default_reference(sizes)
