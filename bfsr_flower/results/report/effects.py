"""How the prediction follows one column, with the others at their typical values."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...formulas.evaluation import Array
from ...tables.encoding import MISSING_LEVEL
from ..fields import Field, typical_row
from ..predictive import Ensemble
from ..records import ModelRecord
from . import charts, intervals

_POINTS = 121
_REACH = 5  # of a curve's axis, in the predictor's typical spreads


class Effect(NamedTuple):
    field: Field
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
    for field in fields:
        choices = field.options | ({MISSING_LEVEL: np.nan} if field.is_flagged else {})
        values = np.array(list(choices.values()))
        if not field.options:
            values = np.linspace(*field.ends, _POINTS)
        figures = band(ensemble, field.rows(typical, values))
        if not field.options:
            titles = field.variable.name, label
            curve = charts.curve(values, figures, field.typical, (low, high), *titles)
            yield Effect(field, curve, None)
        else:
            found = [
                intervals.Interval(name, "point", a, b, c)
                for name, (a, b, c) in zip(choices, figures.T.tolist(), strict=True)
            ]
            yield Effect(field, None, intervals.on_one_axis(found, found, label))
