"""Each input's effect as one number: a ratio or a difference between two of its values."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..families.links import IDENTITY
from ..formulas.evaluation import evaluate
from ..tables.columns import level_value
from ..tables.encoding import MISSING_LEVEL
from .fields import Field, fields_of, typical_row
from .predictive import Ensemble
from .records import ModelRecord

_MOST_NAMED = 3
_KEYS = ("input", "from", "to", "measure", "value", "lower_95", "upper_95")

End = tuple[str | float, float]  # as the user knows it, and as its field has it


def _reference(field: Field) -> list[str]:
    """The levels that the formula does not tell apart, if it has such; or else the commonest."""
    levels = {own.level for own in field.inputs.values()} - {MISSING_LEVEL}
    if len(field.choices) > 2 and None not in levels:
        named = {level_value(field.variable, level) for level in levels if level}
        if len(rest := [label for label, code in field.choices.items() if code not in named]) > 1:
            return rest
    base = 0.0 if field.variable.kind == "flag" else field.typical
    return [label for label, code in field.choices.items() if code == base]


def _ends(field: Field) -> Iterator[tuple[End, End]]:
    """A round step of at most one SD around the mean; or each level against a reference."""
    levels = [own.level for own in field.inputs.values()]
    if MISSING_LEVEL in levels:
        yield ("typical", field.typical), (MISSING_LEVEL, math.nan)
    if levels == [MISSING_LEVEL]:
        return
    if not (scale := field.scale):
        reference = _reference(field)
        label = " or ".join(reference) if len(reference) <= _MOST_NAMED else "the other levels"
        others = (own for own in field.choices.items() if own[0] not in reference)
        yield from (((label, field.choices[reference[0]]), own) for own in others)
    elif scale.spread:
        unit = 10.0 ** math.floor(math.log10(scale.spread))
        step = max(unit * digit for digit in (1, 2, 5) if digit == 1 or unit * digit < scale.spread)
        step = max(step, 1.0) if scale.whole else step
        start = step * math.floor(scale.mean / step)
        start += step * (start <= scale.low)
        low, high = (float(f"{own:.12g}") for own in (start, start + step))
        yield (low, low), (high, high)


def contrasts(record: ModelRecord) -> list[dict[str, Any]]:
    """The other inputs stay at their typical values."""
    ensemble, fields = Ensemble.of(record, None), fields_of(record)
    measure, found = record.words.contrast, []
    typical = typical_row(record, fields)
    for field in fields:
        for (first, a), (second, b) in _ends(field):
            field.fill(x := np.repeat(typical, 2, axis=1), np.array([a, b]))
            with warnings.catch_warnings(action="ignore"):  # where the formula is undefined
                bounds = np.nanquantile(np.diff(ensemble.predictors(x)), [0.025, 0.975])
                figures = np.append(np.diff(evaluate(ensemble.printed, x)), bounds)
                figures = figures if record.family.link is IDENTITY else np.exp(figures)
            if np.isfinite(figures).all():
                line = field.variable.name, first, second, measure, *figures.tolist()
                found.append(dict(zip(_KEYS, line, strict=True)))
    return found
