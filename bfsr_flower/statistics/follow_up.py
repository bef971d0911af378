"""Sums over censored times, none of which holds a row's time.

`outcomes` has two rows: each patient's time, and 1 if that ended in the event or else 0. An
event came after its time in `since`, which is its own time unless it was seen at a visit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..formulas.evaluation import Array
from .risk_sets import Observed

_ROUND = (1, 1.5, 2, 3, 4, 5, 7)  # the leading digits of round times
# Beside a visit, another time is off schedule if it has under a quarter as many rows and lies in
# the last quarter of the gap; or, wherever it lies, if it has one row or a thirtieth as many.
_OFF_SCHEDULE, _FAR_OFF_SCHEDULE = 1 / 4, 1 / 30
# Visits fall within a window of days. One shows as so many events, with at most that share of them
# within twice its length on either side. Under an even hazard, one run in 100,000 does.
_FEWEST_IN_WINDOW, _AROUND_WINDOW = 10, 1 / 8
# An interval's hazard can be told from its neighbours' if this share of its events surely came
# within it, or if it is as long as all time before it.
_SURELY_WITHIN = 1 / 4
_MOST_INTERVALS = 16  # of like numbers of events
# Of one interval's events. The first is also cut at these, as hazards change fastest at the start.
_EARLY_SHARES = (1 / 16, 1 / 4)
_EVENTS_IN_INTERVAL = 8  # at least, on average
RISK_GROUPS = 3


def _round_times(low: float, high: float) -> Array:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    times = np.array([float(f"{digits}e{power}") for power in powers for digits in _ROUND])
    return times[(times >= low) & (times <= high)]


def grid(mean: float, sd: float) -> Array:
    """Round times on which a baseline's knots may lie: fine near zero, and around the mean."""
    step = _round_times(sd / 40, sd / 4)[-1]
    steps = np.arange(max(1, round((mean - 3 * sd) / step)), round((mean + 4 * sd) / step))
    even = [float(f"{time:.12g}") for time in step * steps]
    return np.unique([*_round_times(mean / 1e5, 1000 * (mean + sd)), *even])


def _on_schedule(outcomes: Array) -> Array:
    """The times, with those in each window of visits at its median. One window alone is a peak."""
    times, ordered = outcomes[0], np.sort(outcomes[0, outcomes[1] > 0])
    gaps, moved = np.diff(ordered), times.copy()
    for link in 2.0 ** np.unique(np.ceil(np.log2(gaps[gaps > 0]))):
        breaks = np.flatnonzero(gaps > link)
        first, last = np.append(0, breaks + 1), np.append(breaks, len(gaps))
        counts, reach = last + 1 - first, 2 * (ordered[last] - ordered[first])
        starts, ends = ordered[first] - reach, ordered[last] + reach
        around = ordered.searchsorted(ends, "right") - ordered.searchsorted(starts) - counts
        is_window = (counts >= _FEWEST_IN_WINDOW) & (around <= _AROUND_WINDOW * counts)
        is_window &= (starts > 0) & (reach > 0)
        if is_window.sum() > 1:
            is_window = reach <= reach[is_window].max()  # also those with fewer events
            for i, j in zip(first[is_window], last[is_window], strict=True):
                moved[(times >= ordered[i]) & (times <= ordered[j])] = ordered[(i + j) // 2]
    return moved


def previous_visits(outcomes: Array) -> Array | None:
    """A site's `since`, or None if its average event shares its time with less than one other.

    With so few ties, taking the times as exact is the smaller error.
    """
    times, events = _on_schedule(outcomes), outcomes[1]
    distinct, position, rows = np.unique(times, return_inverse=True, return_counts=True)
    failed = np.bincount(position, events, len(distinct))
    if failed @ failed < 2 * max(failed.sum(), 1):
        return None
    seen = np.maximum(failed, rows - 1)  # one censored row is no sign of a visit
    visits, seen = np.append(0, distinct[seen > 0]), np.append(np.inf, seen[seen > 0])
    before = np.append(0, visits[:-1])
    for i in np.flatnonzero(seen[1:-1] < _OFF_SCHEDULE * seen[2:]) + 2:
        last = np.flatnonzero(seen[:i] >= _OFF_SCHEDULE * seen[i])[-1]
        is_far = visits[i] - visits[:i] > _OFF_SCHEDULE * (visits[i] - visits[last])
        before[i] = visits[:i][is_far & (seen[:i] >= max(2, _FAR_OFF_SCHEDULE * seen[i]))].max(
            initial=visits[last]
        )
    own = np.searchsorted(visits, times).clip(max=len(visits) - 1)
    return np.where(events > 0, np.minimum(before[own], outcomes[0]), outcomes[0])


def tally(outcomes: Array, since: Array, entry: Array | None, edges: Array, fewest: int) -> Array:
    """The numbers of events, and of all rows, that end by each edge; in whole lots of `fewest`.

    Lots of rows are rounded down until none is left, so that the last one hides the longest time.
    The third row counts the events that may have come by then. A visit counts as at its next edge.
    The fourth counts the rows that have entered late.
    """
    times, events = outcomes
    cells = np.minimum(np.searchsorted(edges, times), len(edges) - 1)
    earliest = np.minimum(np.searchsorted(edges, since) + 1, cells)
    entry = np.zeros(len(times)) if entry is None else entry
    entered = np.minimum(np.searchsorted(edges, entry), cells)
    kinds = (cells, events), (cells, None), (earliest, events), (entered, 1.0 * (entry > 0))
    counts = np.cumsum([np.bincount(cell, own, len(edges)) for cell, own in kinds], axis=1)
    return counts // fewest * fewest


def _resolved(cuts: NDArray[np.intp], edges: Array, total: Array) -> list[int]:
    """Without the cuts at which the visits cannot tell one interval's hazard from the next."""
    events, _, possible, _ = total
    final = int(np.searchsorted(events, events[-1]))

    def is_told(start: int, end: int) -> bool:
        within = events[end] - possible[start]
        is_long = edges[end] >= 2 * edges[start]
        return bool(is_long or within >= _SURELY_WITHIN * (events[end] - events[start]))

    kept: list[int] = []
    for cut in cuts.tolist():
        if (not kept or is_told(kept[-1], cut)) and is_told(cut, final):
            kept.append(cut)
    return kept


def intervals(edges: Array, total: Array) -> tuple[Array, Array, Array]:
    """From the `tally`: intervals with like numbers of events; their ends, events and rates."""
    events, rows, _, late = total
    count = round(min(1.5 * events[-1] ** (1 / 3), events[-1] / _EVENTS_IN_INTERVAL))
    count = min(max(count, 1), _MOST_INTERVALS)
    last = min(int(np.searchsorted(rows, rows[-1])), len(edges) - 1)
    reached = events[-1] / count * np.append(_EARLY_SHARES, np.arange(1, count))
    cuts = np.unique(np.searchsorted(events, reached[reached >= _EVENTS_IN_INTERVAL / 2]))
    cuts = cuts[(events[-1] - events[cuts] >= events[-1] / count / 2) & (cuts < last)]
    cuts = np.array([*_resolved(cuts, edges, total), last])
    away = rows + late[-1] - late  # those that have left, or have yet to enter
    at_risk = rows[-1] - (away + np.append(late[-1], away[:-1])) / 2
    time = np.diff(np.cumsum(np.maximum(at_risk, 0) * np.diff(edges, prepend=0))[cuts], prepend=0)
    time = np.maximum(time, np.diff(edges[cuts], prepend=0) / 2)
    own = np.maximum(np.diff(events[cuts], prepend=0), 0.5)
    return edges[cuts], own, own / time


def first_entry(edges: Array, total: Array, first_end: float) -> float:
    """A time by which rows begin to be observed; 0 if that is early in the first interval."""
    _, rows, _, late = total
    first = edges[np.argmax(late > 0)] if late[-1] >= rows[-1] else 0.0
    earlier = edges[edges < first_end]
    return float(min(first, earlier[-1])) if first > first_end / 2 else 0.0


def round_median(edges: Array, rows: Array, start: float = 0.0) -> float:
    """The largest round time that about half of all rows reach."""
    median = edges[np.searchsorted(rows, rows[-1] / 2)]
    found = _round_times(median / 10, median * 0.999)[-1]
    return float(
        found if found > (start + median) / 2 or not start else max(median, edges[edges > start][0])
    )


def in_lots(times: Array, interval: NDArray[np.intp], fewest: int) -> Array:
    """Times of which every interval holds none, or at least `fewest`, if there are so many in all.

    An interval with too few joins the next ones, and all their times become their mean.
    """
    counts, lots, lot, held = np.bincount(interval), [], 0, 0
    for count, left in zip(counts, len(times) - np.cumsum(counts), strict=True):
        lots.append(lot)
        if (held := held + count) >= fewest and left >= fewest:
            lot, held = lot + 1, 0
    own = np.array(lots, np.intp)[interval]
    is_mixed = np.bincount(own)[own] > counts[interval]
    return np.where(is_mixed, np.bincount(own, times)[own] / np.bincount(own)[own], times)


@dataclass(frozen=True)
class OverTime:
    """One site's sums for the check of proportional hazards, and for survival curves."""

    schoenfeld: Array  # (5, terms)
    life_tables: Array  # (risk groups, 4, intervals); zeros for a group that is withheld
    ends: Array  # of the intervals


def schoenfeld_sums(
    terms: Array,
    predictor: Array,
    trend: Array,
    outcomes: Array,
    absent: Array,
    entry: Array | None = None,
    competing: Array | None = None,
    observed: Observed | None = None,
) -> Array:
    """For each term (a row), sums over events, each compared with the site's rows then at risk.

    They are of its Schoenfeld residual times 1 and the trend, and of that residual's variance
    times 1, the trend and its square. An event that was seen at a visit was `absent` from those at
    risk for a share of the gap before it. The last three are as in `Observations`.
    """
    order = np.argsort(-(times := _on_schedule(outcomes)), kind="stable")
    times, events = times[order], outcomes[1, order]
    x = terms[:, order] - terms.mean(axis=1)[:, None]
    risk = np.exp(predictor - predictor.max())[order]
    last = (np.searchsorted(-times, -times, "right") - 1)[events > 0]
    tied = np.searchsorted(-times, -times)[events > 0]
    moments = np.array([x**k * risk for k in range(3)])
    gone = np.cumsum(np.insert(moments * absent[order], 0, 0, axis=2), axis=2)
    sums = moments.cumsum(axis=2)[..., last] - gone[..., last + 1] + gone[..., tied]
    if entry is not None:
        by_entry = np.argsort(-entry[order])
        waiting = np.searchsorted(-entry[order][by_entry], -outcomes[0, order][events > 0], "right")
        sums -= np.cumsum(np.insert(moments[..., by_entry], 0, 0, axis=2), axis=2)[..., waiting]
    if competing is not None and observed:
        lingering = np.cumsum(moments * competing[order], axis=2)
        sums += observed.at(times[events > 0]) * (lingering[..., -1:] - lingering[..., last])
    total, first, second = sums
    mean, powers = first / total, trend[order][events > 0] ** np.arange(3)[:, None]
    sums = np.vstack(
        [powers[:2] @ (x[:, events > 0] - mean).T, powers @ (second / total - mean**2).T]
    )
    return np.nan_to_num(sums, posinf=0, neginf=0)


def proportional_hazards(parts: Sequence[OverTime]) -> Array:
    """For each term, z for a trend in its effect over time (after Grambsch and Therneau, 1994)."""
    plain, trended, v0, v1, v2 = np.sum([part.schoenfeld for part in parts], axis=0)
    with np.errstate(all="ignore"):
        variance = v2 - v1 * v1 / v0
        return np.where(variance > 1e-9 * v2, (trended - v1 / v0 * plain) / np.sqrt(variance), 0.0)


def life_table(interval: NDArray[np.intp], events: Array, survivals: Array, others: Array) -> Array:
    """Each interval's events, rows at risk, all rows, and the sum of their `survivals`.

    Those, of the shape (rows, intervals), are predicted at the intervals' ends. A row that is
    censored within an interval is at risk for half of it. The `others` are added to those at risk:
    less than none where rows enter late, and more after competing events.
    """
    rows, count = survivals.shape
    failed, lost = (np.bincount(interval, own, count) for own in (events, 1 - events))
    at_risk = rows - np.cumsum(failed + lost) + failed + lost / 2 + others
    return np.array([failed, at_risk, np.full(count, rows), survivals.sum(axis=0)])


def survival_curves(parts: Sequence[OverTime]) -> list[tuple[int, Array, Array]]:
    """For each risk group that has rows: those, and the observed and predicted survival.

    They stop before the last interval, which only the longest follow-up completes.
    """
    total = np.sum([part.life_tables for part in parts], axis=0)
    failed, at_risk, rows, predicted = total.swapaxes(0, 1)
    observed = np.cumprod(1 - failed / np.maximum(at_risk, np.maximum(failed, 0.5)), axis=1)
    return [
        (round(rows[g, 0]), observed[g, :-1], predicted[g, :-1] / rows[g, 0])
        for g in range(RISK_GROUPS)
        if rows[g, 0]
    ]
