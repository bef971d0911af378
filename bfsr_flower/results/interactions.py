"""The groups of rows in which an input has different effects, on the scale of the link."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formulas.evaluation import Array, Compiled, Evaluator
from ..formulas.tree import inputs, operands
from ..tables.encoding import MISSING_LEVEL
from .fields import Field
from .predictive import Ensemble
from .spans import quartiles

_MOST_GROUPS = 12  # of one contrast; beyond that its partners vary one at a time
_PROBES = 16  # made-up rows, on which one input is seen to change another's effect
_STEPS = 12  # values across a numeric column's range, likewise
_ROUNDING = 1e-11  # of the predictor; a smaller change is none


class Value(NamedTuple):
    shown: str | float  # as the user knows it
    code: float  # as its field has it
    alike: tuple[str | float, ...] = ()  # further levels at which an effect is the same


Group = list[tuple[Field, Value]]


def row_of(group: Group, typical: Array) -> Array:
    row = typical.copy()
    for partner, value in group:
        partner.fill(row, np.array([value.code]))
    return row


def where(group: Group) -> dict[str, str | float]:
    return {
        partner.variable.name: " or ".join(map(str, (shown, *alike))) if alike else shown
        for partner, (shown, _, alike) in group
    }


def is_nothing(changes: Array, predictors: Array) -> NDArray[np.bool_]:
    """An undefined change counts as none."""
    size = np.abs(predictors[np.isfinite(predictors)]).max(initial=0)
    return ~(np.abs(changes) > _ROUNDING * size)


def _partners(fields: list[Field]) -> Iterator[Field]:
    """Whether a column was recorded is a partner apart from its values."""
    for field in fields:
        flags = {i: x for i, x in field.inputs.items() if x.level == MISSING_LEVEL}
        if rest := {i: x for i, x in field.inputs.items() if i not in flags}:
            yield replace(field, inputs=rest)
        if flags:
            variable = replace(field.variable, name=f"{field.variable.name} recorded")
            yield replace(field, variable=variable, inputs=flags)


def _levels(field: Field) -> list[Value]:
    """The reference first. Empty for a column of more than two numbers."""
    if field.only_absence_counts:
        return [Value("yes", field.typical), Value("no", math.nan)]
    levels = itertools.starmap(Value, field.options.items())
    return sorted(levels, key=lambda level: level.shown != field.reference)


def _codes(field: Field) -> list[float]:
    """Across all that it holds, since an interaction may begin beyond the quartiles."""
    return [level.code for level in _levels(field)] or [*np.linspace(*field.ends, _STEPS)]


class Interactions:
    """They are found by the formula's values, since c*(a + b) holds a product and has none."""

    def __init__(self, ensemble: Ensemble, fields: list[Field], typical: Array) -> None:
        self._formula, self._partners = Compiled(ensemble.template), [*_partners(fields)]
        self._constants = ensemble.constants[0]  # a printed one may be 0 by chance
        self._terms = [inputs(term) for term in operands(ensemble.template, "add")]
        self._probes, rng = np.repeat(typical, _PROBES, axis=1), np.random.default_rng(0)
        for partner in self._partners:
            partner.fill(self._probes[:, 1:], rng.choice(_codes(partner), _PROBES - 1))

    def _classes(self, field: Field, codes: Sequence[float], partner: Field) -> list[int]:
        """For each of the partner's codes, the first one at which the field has the same effect."""
        grid = np.repeat([*itertools.product(_codes(partner), codes)], _PROBES, axis=0)
        x = np.tile(self._probes, len(grid) // _PROBES)
        partner.fill(x, grid[:, 0])
        field.fill(x, grid[:, 1])
        found = Evaluator(self._formula, x).values(self._constants).reshape(-1, len(codes), _PROBES)
        shifts = np.diff(found, axis=1)
        is_same = is_nothing(shifts[:, None] - shifts, found).all(axis=(2, 3))
        is_defined = np.isfinite(shifts).any(axis=(1, 2))
        return [*(is_same & is_defined).argmax(axis=1)]

    def groups(self, field: Field, pair: Sequence[float] = ()) -> list[Group]:
        """Of the contrast between a `pair` of its codes, or else of a numeric column's effect.

        Numeric partners are at their medians, but a level's only one is at each quartile.
        """
        codes = pair or _codes(field)
        near = set[int]().union(*(term for term in self._terms if term & field.inputs.keys()))
        near -= field.inputs.keys()
        others = (partner for partner in self._partners if near & partner.inputs.keys())
        found = ((partner, self._classes(field, codes, partner)) for partner in others)
        partners = [(partner, classes) for partner, classes in found if len({*classes}) > 1]
        numeric = sum(not partner.options for partner, _ in partners)
        axes = []
        for partner, classes in partners:
            if partner.options:
                values = _merged(_levels(partner), classes)
            else:
                low, median, high = quartiles(partner)
                points = (low, median, high) if pair and numeric == 1 else (median,)
                values = [Value(point, point) for point in dict.fromkeys(points)]
            axes.append([(partner, value) for value in values])
        if math.prod(map(len, axes)) <= _MOST_GROUPS:
            return [*map(list, itertools.product(*axes))]
        first = [axis[0] for axis in axes]
        varied = ((i, other) for i, axis in enumerate(axes) for other in axis[1:])
        return [first, *([*first[:i], other, *first[i + 1 :]] for i, other in varied)]


def _merged(levels: list[Value], classes: list[int]) -> list[Value]:
    """One value for the levels of each class."""
    labels: dict[int, list[str | float]] = {}
    for level, first in zip(levels, classes, strict=True):
        labels.setdefault(first, []).append(level.shown)
    return [levels[first]._replace(alike=tuple(names[1:])) for first, names in labels.items()]
