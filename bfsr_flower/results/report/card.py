"""A score's card: its items as tick boxes, and what each total means."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...families.family import QUANTILES
from ...formulas.evaluation import Array, evaluate
from ...formulas.parsing import split_indicator
from ..evidence import verdict
from ..evidence.records import FIGURE_TITLES
from ..predictive import Ensemble
from ..records import ModelRecord
from ..score_record import ItemRecord, ScoreRecord, total_of
from . import charts

_FEWEST, _LEAST_SHARE = 20, 0.02  # of the patients, in a line of the card
_PROBES = 64


class Line(NamedTuple):
    low: int
    high: int
    label: str
    predicted: list[float]  # and its 95% interval
    share: float | None
    observed: float | None


def _bands(rows: Array) -> Iterator[slice]:
    """Neighbouring totals are joined until they have enough patients."""
    enough, start = max(_FEWEST, _LEAST_SHARE * rows.sum()), 0
    for end in range(1, len(rows)):
        if not rows.any() or min(rows[start:end].sum(), rows[end:].sum()) >= enough:
            yield slice(start, end)
            start = end
    yield slice(start, len(rows))


def by_total(record: ModelRecord, score: ScoreRecord) -> Array:
    """The prediction and then its draws, for each total. The predictor is a line in that."""
    ensemble, ends = Ensemble.of(record, None), [(own.low, own.high) for own in record.inputs]
    is_high = np.random.default_rng(0).random((len(ends), _PROBES)) < 0.5
    x = np.where(is_high, *np.transpose(ends)[::-1, :, None])
    for item in score.items:  # an update's rows may all have had the same value
        place, cut = record.names.index(item.input), item.cut
        x[place, :2] = (0, 1) if cut is None else (cut - 1, cut)
    totals = evaluate(total_of(score.items, record.names), x)
    x, (low, high) = x[:, [totals.argmin(), totals.argmax()]], (totals.min(), totals.max())
    at_ends = np.vstack([evaluate(ensemble.printed, x) + ensemble.effect, ensemble.predictors(x)])
    predictors = at_ends[:, :1] + np.diff(at_ends) * (np.array(score.totals) - low) / (high - low)
    expected = ensemble.family.expected
    first = expected(predictors[0], ensemble.ancillary, None)
    return np.vstack([first, expected(predictors[1:], ensemble.parameters, None)])


def _with_interval(values: Array) -> list[float]:
    return [
        float(values[0]),
        *np.quantile(values[1:], [QUANTILES["lower_95"], QUANTILES["upper_95"]]).tolist(),
    ]


def lines(score: ScoreRecord, table: Array) -> Iterator[Line]:
    totals = score.totals
    rows, observed = (
        np.reshape([score.rows, score.observed], (2, -1))
        if score.rows
        else np.zeros((2, len(totals)))
    )
    for band in _bands(rows):
        low, high, count = totals[band][0], totals[band][-1], rows[band].sum()
        label = f"{low}" if low == high else f"{low} to {high}"
        if low < high == totals[-1] and low > totals[0]:
            label = f"{low} or more"
        predicted = _with_interval(np.average(table[:, band], 1, rows[band] if count else None))
        seen = (
            (count / rows.sum(), observed[band].sum() / count) if count >= _FEWEST else (None, None)
        )
        yield Line(low, high, label, predicted, *seen)


def in_words(record: ModelRecord, item: ItemRecord) -> str:
    if item.cut is None:
        return ": ".join(split_indicator(item.condition) or [item.condition])
    column = record.inputs[record.names.index(item.input)]
    if column.whole and np.floor(column.high) - np.ceil(column.low) == 1:
        return f"{item.input}: {item.cut - item.is_reversed:.12g}"
    return (
        f"{item.input} under {item.cut:.12g}"
        if item.is_reversed
        else f"{item.input} {item.cut:.12g} or more"
    )


def _relations(record: ModelRecord, item: ItemRecord, score: ScoreRecord) -> dict[str, list[int]]:
    """The other items that hold wherever this one does, and those that cannot."""
    columns = {x.name: x.column for x in record.encoding.inputs}
    found: dict[str, list[int]] = {"implies": [], "excludes": []}
    for i, other in enumerate(score.items):
        if other is item or columns[other.input] != columns[item.input]:
            continue
        if item.cut is None or other.cut is None:
            found["excludes"].append(i)
        elif (other.cut > item.cut) == item.is_reversed:
            found["implies" if other.is_reversed == item.is_reversed else "excludes"].append(i)
    return found


def card(record: ModelRecord, score: ScoreRecord) -> dict[str, Any]:
    table, name = by_total(record, score), record.family.figures[0]
    shown, title = list(lines(score, table)), verdict.title_of(name)
    return {
        "items": [(in_words(record, item), item.points) for item in score.items],
        "has_steps": len({item.input for item in score.items}) < len(score.items),
        "lines": shown,
        "figure": title,
        "heading": FIGURE_TITLES[name],
        "growth": len(score.by_size) > 1
        and charts.growth(score.by_size, score.of_formula, FIGURE_TITLES[name]),
        "data": {
            "items": [{"points": x.points, **_relations(record, x, score)} for x in score.items],
            "totals": dict(zip(score.totals, map(_with_interval, table.T), strict=True)),
            "risk": record.family.predicts_risk,
        },
    }
