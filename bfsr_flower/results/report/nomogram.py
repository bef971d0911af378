"""A nomogram: a ruler of points for each input, and one from their total to the prediction."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...formulas.evaluation import Array, evaluate
from ..fields import Field, typical_row
from ..interactions import Interactions
from ..predictive import Ensemble
from ..records import ModelRecord
from ..rounding import short
from ..spans import Span, thresholds

_GRID = 2001
_LONGEST = 100  # points, of the input that bears most on the predictor
_CHARACTER = 0.0125  # of a ruler's length, that a label needs for each of its characters and a gap
_RISKS = 0.5, 0.1, 0.9, 0.01, 0.99, 0.3, 0.7, 0.05, 0.95, 0.2, 0.8, 0.4, 0.6, 0.001, 0.02, 0.005
Placing = Callable[[Array], Array]  # from an input's values to their places on a ruler


class Tick(NamedTuple):
    place: float  # from 0 to 1
    label: str


class Ruler(NamedTuple):
    title: str  # empty where an input's curve turns back, and goes on from the ruler above
    ticks: list[Tick]
    ends: tuple[float, float] = (0.0, 1.0)


def _round_values(low: float, high: float) -> list[float]:
    """Between the two, with the roundest first."""
    power = np.floor(np.log10(high - low))
    steps = np.array([10, 5, 1, 0.5, 0.1, 0.05]) * 10.0**power
    every = (k * step for step in steps for k in np.arange(np.ceil(low / step), high // step + 1))
    return [*dict.fromkeys(float(f"{value:.12g}") + 0.0 for value in every)]


def _spaced(ticks: Sequence[Tick], room: float = 1.0) -> list[Tick]:
    """Each one in turn, unless its label would come near an earlier one's."""
    kept: list[Tick] = []
    for tick in ticks:
        gaps = (
            abs(tick.place - own.place) / (len(tick.label) + len(own.label) + 2) for own in kept
        )
        if min(gaps, default=1) > room * _CHARACTER / 2:
            kept.append(tick)
    return sorted(kept)


def _of_levels(title: str, places: Array, labels: Sequence[str]) -> Iterator[Ruler]:
    """Levels with the same points share a tick, and those that would collide get another ruler."""
    named: dict[float, list[str]] = {}
    for place, label in zip(places.round(9).tolist(), labels, strict=True):
        named.setdefault(place, []).append(label)
    ticks = [Tick(place, "; ".join(own)) for place, own in named.items()]
    while ticks:
        yield Ruler(title, shown := _spaced(ticks), (float(places.min()), float(places.max())))
        ticks, title = [own for own in ticks if own not in shown], ""


def _of_steps(title: str, cuts: list[float], ends: Span, place: Placing) -> Iterator[Ruler]:
    """For an input whose points change only at these cuts. A cut's own value goes with one side."""
    edges = np.array([ends[0], *cuts, ends[1]])
    places = place((edges[:-1] + edges[1:]) / 2)
    goes_up = np.isclose(place(edges[1:-1]), places[1:]).tolist()
    starts = [
        f"{'from' if up else 'over'} {cut:.12g}" for cut, up in zip(cuts, goes_up, strict=True)
    ]
    stops = [
        f"{'under' if up else 'up to'} {cut:.12g}" for cut, up in zip(cuts, goes_up, strict=True)
    ]
    labels = [" ".join(filter(None, own)) for own in zip(["", *starts], [*stops, ""], strict=True)]
    return _of_levels(title, places, labels)


def _of_numbers(field: Field, cuts: list[float], place: Placing) -> Iterator[Ruler]:
    """One ruler for each stretch over which the points only rise or only fall."""
    title, values = field.variable.name, np.linspace(*field.ends, _GRID)
    steps = np.diff(places := place(values))
    moving = np.flatnonzero(np.abs(steps) > 1e-12)
    if len(moving) <= len(cuts):
        yield from _of_steps(title, cuts, field.ends, place)
        return
    turns, is_whole = (
        moving[1:][np.diff(np.sign(steps[moving])) != 0],
        field.scale and field.scale.whole,
    )
    for start, end in pairwise([0, *turns, len(steps)]):
        labelled = [
            x for x in _round_values(values[start], values[end]) if not (is_whole and x % 1)
        ]
        pairs = zip(place(np.array(labelled)).tolist(), labelled, strict=True)
        ticks, reached = [Tick(y, f"{x:.12g}") for y, x in pairs], places[start : end + 1]
        yield Ruler("" if start else title, _spaced(ticks, 1.5), (reached.min(), reached.max()))


def _of_prediction(record: ModelRecord, ensemble: Ensemble, predictors: Array) -> Ruler:
    expected = ensemble.family.expected(predictors, ensemble.ancillary, None)
    places = np.linspace(0, 1, _GRID)[is_possible := ensemble.family.is_possible(expected)]
    expected, ticks = expected[is_possible], []
    low, high = expected.min(initial=np.inf), expected.max(initial=-np.inf)
    if record.family.predicts_risk:
        wanted = {
            own: f"{100 * own:.3g}%"
            for own in (*_RISKS, *(_round_values(low, high) if low < high else ()))
        }
    elif 0 < 30 * low < high:
        powers = np.arange(np.floor(np.log10(low)), np.log10(high))
        wanted = {own: short(own) for digit in (1, 3, 2, 5) for own in digit * 10**powers}
    else:
        wanted = {own: f"{own:.12g}" for own in _round_values(low, high)} if low < high else {}
    ticks = [
        Tick(float(np.interp(v, expected, places)), text)
        for v, text in wanted.items()
        if low <= v <= high
    ]
    return Ruler(record.worded(record.words.label + "{per_exposure}"), _spaced(ticks, 1.3))


@np.errstate(all="ignore")
def nomogram(record: ModelRecord, fields: list[Field]) -> list[Ruler]:
    """Empty unless the predictor is a sum of single inputs, and defined over all their ranges."""
    ensemble, typical = Ensemble.of(record, None), typical_row(record, fields)
    interactions = Interactions(ensemble, fields, typical)
    if not fields or any(own.scale and not np.ptp(own.ends) for own in fields):
        return []
    if any(group for own in fields for group in interactions.groups(own)):
        return []
    values = [
        np.array([*f.options.values()]) if f.options else np.linspace(*f.ends, _GRID)
        for f in fields
    ]
    curves = [
        evaluate(ensemble.printed, f.rows(typical, own))
        for f, own in zip(fields, values, strict=True)
    ]
    centre, lengths = (
        evaluate(ensemble.printed, typical)[0],
        np.array([np.ptp(own) for own in curves]),
    )
    if not (np.isfinite(lengths + centre).all() and (unit := lengths.max())):
        return []
    rulers = [
        Ruler("Points", [Tick(own / _LONGEST, f"{own}") for own in range(0, _LONGEST + 1, 10)])
    ]
    for field, x, curve in zip(fields, values, curves, strict=True):

        def place(own: Array, field: Field = field, least: float = curve.min()) -> Array:
            return np.asarray((evaluate(ensemble.printed, field.rows(typical, own)) - least) / unit)

        if field.options:
            rulers += _of_levels(field.variable.name, place(x), [*field.options])
        else:
            rulers += _of_numbers(field, thresholds(field, ensemble.printed, typical), place)
    most = _LONGEST * lengths.sum() / unit
    rulers.append(
        Ruler(
            "Total points", _spaced([Tick(v / most, f"{v:g}") for v in _round_values(0, most)], 2.5)
        )
    )
    lowest = ensemble.effect + centre + sum(own.min() - centre for own in curves)
    return [
        *rulers,
        _of_prediction(record, ensemble, lowest + np.linspace(0, lengths.sum(), _GRID)),
    ]
