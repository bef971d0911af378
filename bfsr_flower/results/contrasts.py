"""Each input's effect: a ratio or a difference between two of its values, in each group of rows."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..families.links import IDENTITY
from ..formulas.evaluation import Array, Compiled, Evaluator, evaluate
from ..formulas.tree import constant_names
from ..tables.encoding import MISSING_LEVEL
from .fields import Field, fields_of, typical_row
from .interactions import Group, Interactions, Value, is_nothing, row_of, where
from .predictive import Ensemble
from .records import ModelRecord
from .spans import quoted, spans, thresholds


class _Contrasts:
    def __init__(self, record: ModelRecord, fields: list[Field]) -> None:
        self._record, self._ensemble = record, Ensemble.of(record, None)
        self._typical = typical_row(record, fields)
        self._template = Compiled(self._ensemble.template)
        self._interactions = Interactions(self._ensemble, fields, self._typical)

    def _draws(self, x: Array) -> Array:
        """Of the predictor, in the shape (draws, rows). No site's offset bears on a contrast."""
        draws = Evaluator(self._template, x).values(self._ensemble.constants)
        return np.where(np.isfinite(draws), draws, np.nan)

    def _is_flat(self, x: Array) -> bool:
        """Whether the formula cannot tell two rows apart. An estimate of 0 has draws that can."""
        printed, draws = evaluate(self._ensemble.printed, x), self._draws(x)
        by_draws = is_nothing(np.diff(draws), draws) & np.isfinite(np.diff(draws))
        return bool(is_nothing(np.diff(printed), printed).all() and by_draws.any())

    def of(self, field: Field) -> Iterator[tuple[Value, Value, Group]]:
        pairs = []
        if field.scale and not field.only_absence_counts:
            for group in self._interactions.groups(field):
                row = row_of(group, self._typical)
                for span in spans(field, thresholds(field, self._ensemble.printed, row)):
                    # Before the ends are rounded, which may take one past its threshold.
                    if not self._is_flat(field.rows(row, span)):
                        low, high = (quoted(field, end, span[1] - span[0]) for end in span)
                        yield Value(low, low), Value(high, high), group
        elif not field.only_absence_counts:
            reference = Value(field.reference, field.choices[field.reference])
            pairs = [(reference, Value(*level)) for level in field.choices.items()]
        if field.is_flagged:
            pairs.append((Value("typical", field.typical), Value(MISSING_LEVEL, math.nan)))
        for first, second in pairs:
            for group in self._interactions.groups(field, (first.code, second.code)):
                yield first, second, group

    def _same_as_reference(self, field: Field, row: Array) -> list[str]:
        base = field.choices[field.reference]
        others = (level for level in field.choices.items() if level[0] != field.reference)
        return [label for label, code in others if self._is_flat(field.rows(row, (base, code)))]

    def line(
        self, field: Field, first: Value, second: Value, group: Group
    ) -> dict[str, Any] | None:
        """None where the formula is undefined or flat."""
        record, ensemble, row = self._record, self._ensemble, row_of(group, self._typical)
        x, chosen = field.rows(row, (first.code, second.code)), record.formulas[0]
        bounds = np.nanquantile(np.diff(self._draws(x)), [0.025, 0.975])
        shifts = np.append(np.diff(evaluate(ensemble.printed, x)), bounds)
        figures = shifts if record.family.link is IDENTITY else np.exp(shifts)
        if not np.isfinite(figures).all() or self._is_flat(x):
            return None
        p_value = None
        if chosen.wald:
            names = constant_names(record.template)
            at = np.array([chosen.values[name] for name in names])
            slopes = np.diff(Evaluator(self._template, x).jacobian(at)).ravel()
            p_value = chosen.wald.p_value(shifts[0], dict(zip(names, slopes, strict=True)))
        is_of_levels = first.shown == field.reference
        return {
            "input": field.variable.name,
            "from": first.shown,
            "to": second.shown,
            "measure": record.words.contrast,
            **dict(zip(("value", "lower_95", "upper_95"), figures.tolist(), strict=True)),
            "p_value": p_value,
            "where": where(group),
            "same_as_from": self._same_as_reference(field, row) if is_of_levels else [],
        }


@np.errstate(all="ignore")
def contrasts(record: ModelRecord) -> list[dict[str, Any]]:
    """The `effects` of a summary. docs/effects.md describes them."""
    with warnings.catch_warnings(action="ignore"):  # where the formula is undefined
        found = _Contrasts(record, fields := fields_of(record))
        lines = (found.line(field, *ends) for field in fields for ends in found.of(field))
        return [line for line in lines if line]
