"""How the prediction follows one column, in each group, with the others at typical values."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...formulas.evaluation import Array
from ...tables.encoding import MISSING_LEVEL
from ..fields import Field, typical_row
from ..interactions import Interactions, row_of, where
from ..predictive import Ensemble
from ..records import ModelRecord
from ..rounding import group_text
from . import charts, intervals

_POINTS = 121
_REACH = 5  # of a curve's axis, in the predictor's typical spreads


class Effect(NamedTuple):
    field: Field
    title: str  # with the levels at which it holds, if it interacts with any
    curve: charts.Chart | None
    plot: intervals.Plot | None  # of a field with choices


@np.errstate(all="ignore")
def band(ensemble: Ensemble, x: Array) -> Array:
    """The predictions, and the bounds of their 95% credible intervals; NaN where undefined.

    With an exposure they are for one unit of it.
    """
    draws = ensemble.family.expected(ensemble.predictors(x), ensemble.parameters, None)
    values = np.vstack([ensemble.prediction(x, None), draws])
    values = np.where(np.abs(values) < 1e100, values, np.nan)
    with warnings.catch_warnings(action="ignore"):  # of a row that no draw defines
        return np.vstack([values[0], np.nanquantile(values[1:], [0.025, 0.975], axis=0)])


def effects(record: ModelRecord, fields: list[Field]) -> Iterator[Effect]:
    ensemble, family = Ensemble.of(record, None), record.family
    ends = family.centre + _REACH * family.spread * np.array([-1, 1])
    low, high = family.expected(ends, ensemble.ancillary, None).tolist()
    typical, label = typical_row(record, fields), record.worded(record.words.label)
    label += record.worded("{per_exposure}")
    interactions = Interactions(ensemble, fields, typical)
    for field in fields:
        choices = field.options | ({MISSING_LEVEL: np.nan} if field.is_flagged else {})
        values = (
            np.array([*choices.values()]) if field.options else np.linspace(*field.ends, _POINTS)
        )
        for group in interactions.groups(field):
            # Levels that share an effect need not share a prediction.
            group = [(x, value._replace(alike=())) for x, value in group if x.options]
            title = name = field.variable.name
            if group:
                title += f", where {group_text(where(group))}"
            figures = band(ensemble, field.rows(row_of(group, typical), values))
            if not field.options:
                curve = charts.curve(values, figures, field.typical, (low, high), name, label)
                yield Effect(field, title, curve, None)
            else:
                found = [
                    intervals.Interval(level, "point", a, b, c)
                    for level, (a, b, c) in zip(choices, figures.T.tolist(), strict=True)
                ]
                yield Effect(field, title, None, intervals.on_one_axis(found, found, label))
