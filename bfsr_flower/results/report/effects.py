"""How the prediction follows one column, with the others at their typical values."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...bayes.likelihood import Bernoulli
from ...formulas.evaluation import Array, Evaluator, evaluate
from ...formulas.tree import Node
from ..predictive import Ensemble
from ..records import ModelRecord, PosteriorRecord
from . import charts, intervals
from .fields import Field

_POINTS = 121
_REACH = 5  # of a curve's axis, in SDs of the outcome


class Effect(NamedTuple):
    field: Field
    curve: str | None
    rows: list[intervals.Row]  # of a field with choices


def band(chosen: PosteriorRecord, printed: Node, template: Node, x: Array) -> Array:
    """The predictions, and the bounds of their 95% credible intervals; NaN where undefined."""
    draws = Evaluator(template, x).values(Ensemble.of(chosen, template, None).constants)
    values = np.vstack([evaluate(printed, x), draws])
    values = np.where(np.abs(values) < 1e100, values, np.nan)
    if "sigma" not in chosen.draws:
        values = Bernoulli().mean(values)
    with warnings.catch_warnings(action="ignore"):  # of a row that no draw defines
        return np.vstack([values[0], np.nanquantile(values[1:], [0.025, 0.975], axis=0)])


def effects(
    record: ModelRecord, printed: Node, template: Node, fields: Sequence[Field]
) -> Iterator[Effect]:
    chosen, typical = record.formulas[0], np.zeros((len(record.inputs), 1))
    reach = 2.0 if record.encoding.classes else _REACH * record.target_spread
    plausible = record.target_mean - reach, record.target_mean + reach
    for field in fields:
        field.fill(typical, np.array([field.typical]))
    for field in fields:
        choices = field.choices | ({"missing": np.nan} if field.may_be_missing else {})
        values = np.array(list(choices.values()))
        if field.scale:
            values = np.linspace(field.scale.low, field.scale.high, _POINTS)
        x = np.repeat(typical, len(values), axis=1)
        field.fill(x, values)
        figures = band(chosen, printed, template, x)
        if field.scale:
            yield Effect(field, charts.curve(values, figures, field.typical, plausible), [])
        else:
            found = [
                (name, "point", a, b, c)
                for name, (a, b, c) in zip(choices, figures.T.tolist(), strict=True)
            ]
            yield Effect(field, None, intervals.on_one_axis(found, found))
