"""Labelled intervals on one axis. The page draws them as a table, so their labels stay text."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from ..evidence.records import AgreementRecord
from ..rounding import span_texts

_Z = 1.959964
MOST_SITES = 30  # in a forest plot, which shows the most precise ones
_WIDEST = 6  # a site's interval sets the axis up to so many times the usual width
_MARGIN = 6  # at each end of the axis, in per cent
_TICK_ROOM = 16  # the characters that fit below an axis


class Interval(NamedTuple):
    label: str
    kind: str
    value: float
    lower: float
    upper: float


class Row(NamedTuple):
    label: str
    kind: str
    texts: tuple[str, ...]  # the value, and its bounds unless it has no width
    places: tuple[float, ...]  # of all three, in per cent of the axis; 0 or 100 if beyond it


class Plot(NamedTuple):
    title: str  # of the axis
    rows: list[Row]
    ticks: list[tuple[float, str]]  # each one's place and text
    line: float | None  # the place of the value that means no effect


def _ticks(low: float, high: float) -> list[tuple[float, str]]:
    """Two to six round values."""
    if not 1e-280 + 1e-12 * abs(low) < high - low < 1e280:
        return [(low, f"{low:.4g}")]
    unit = 10.0 ** math.floor(math.log10((high - low) / 10))
    step = next(own * unit for own in (2, 5, 10, 20, 50) if high - low <= 5 * own * unit)
    values = [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    ticks = [(value, f"{value:.12g}") for value in values]
    is_crowded = sum(len(text) for _, text in ticks) > _TICK_ROOM
    return [ticks[0], ticks[-1]] if is_crowded else ticks


def on_one_axis(
    intervals: Sequence[Interval],
    spanned: Sequence[Interval],
    title: str,
    line: float = 0.0,
    texts: Callable[[float, float, float], tuple[str, ...]] = span_texts,
) -> Plot:
    """Those that are defined. The axis covers `spanned`, and cuts the others off."""
    ends = [end for own in spanned for end in own[2:] if math.isfinite(end)] or [0.0]
    low, width = min(ends), max(ends) - min(ends)

    def place(value: float) -> float:
        if not width:
            return 50.0
        return round(min(max(_MARGIN + (100 - 2 * _MARGIN) * (value - low) / width, 0), 100), 1)

    rows = [
        Row(own.label, own.kind, texts(*own[2:]), tuple(map(place, own[2:])))
        for own in intervals
        if math.isfinite(sum(own[2:]))
    ]
    ticks = [(place(value), text) for value, text in _ticks(low - width / 20, low + 1.05 * width)]
    return Plot(title, rows, ticks, place(line) if width and 0 < place(line) < 100 else None)


def of_usual_width(sites: Sequence[Interval]) -> list[Interval]:
    """One site that says next to nothing would squeeze all others into a dot.

    A wide interval that lies clear of all others does say something, so its estimate counts.
    """
    widths = sorted(own.upper - own.lower for own in sites)
    usual = median(widths[:-1] or widths)
    kept = [own for own in sites if own.upper - own.lower <= _WIDEST * usual]
    low, high = min(own.lower for own in kept), max(own.upper for own in kept)
    apart = (own for own in sites if own.upper < low or own.lower > high)
    return kept + [own._replace(lower=own.value, upper=own.value) for own in apart]


def forest(record: AgreementRecord, pooled: Mapping[str, float] | None, title: str) -> Plot:
    """A fixed weight has no `pooled` estimate."""
    shown = set(sorted(record.sites, key=lambda site: record.sites[site].se)[:MOST_SITES])
    sites = []
    for site, own in record.sites.items():
        if site in shown:
            ends = own.value - _Z * own.se, own.value + _Z * own.se
            sites.append(Interval(site + " †" * own.one_step, "point", own.value, *ends))
    together = []
    if pooled:
        figures = (pooled[key] for key in ("value", "lower_95", "upper_95"))
        together.append(Interval("Pooled", "pooled", *figures))
    elif (fixed := record.fixed) is not None:
        together.append(Interval("Fixed at", "pooled", fixed, fixed, fixed))
    mean = record.mean, record.lower_95, record.upper_95
    random = Interval("Random effects", "pooled random", *mean)
    return on_one_axis([*sites, *together, random], [*of_usual_width(sites), *together], title)
