"""Sums over censored times, none of which holds a row's time.

`outcomes` has two rows: each patient's time, and 1 if that ended in the event or else 0.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..formulas.evaluation import Array

_ROUND = (1, 1.5, 2, 3, 4, 5, 7)  # the leading digits of round times
_STEPS = (1, 1.2, 1.4, 1.5, 1.8, 2, 2.5, 2.8, 3, 3.65, 4, 5, 6, 7, 9)  # likewise, of visits' gaps
_ON_STEPS = 0.9  # the share of events at whole steps that shows times to be rounded
_MOST_INTERVALS = 16  # of like numbers of events
# Of one interval's events. The first is also cut at these, as hazards change fastest at the start.
_EARLY_SHARES = (1 / 16, 1 / 4)
_EVENTS_IN_INTERVAL = 8  # at least, on average
RISK_GROUPS = 3


def _round_times(low: float, high: float, leading: Sequence[float] = _ROUND) -> Array:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    times = np.array([float(f"{digits}e{power}") for power in powers for digits in leading])
    return times[(times >= low) & (times <= high)]


def grid(mean: float, sd: float) -> Array:
    """Round times on which a baseline's knots may lie: fine near zero, and around the mean."""
    step = _round_times(sd / 40, sd / 4)[-1]
    steps = np.arange(max(1, round((mean - 3 * sd) / step)), round((mean + 4 * sd) / step))
    even = [float(f"{time:.12g}") for time in step * steps]
    return np.unique([*_round_times(mean / 1e5, 1000 * (mean + sd)), *even])


def _steps(edges: Array) -> Array:
    """One for each edge, up to a few times the mean. Times may have been rounded to one of them."""
    return _round_times(edges[-1] / 1e15, edges[-1] / 300, _STEPS)[-len(edges) :]


def tally(outcomes: Array, edges: Array, fewest: int) -> Array:
    """The numbers of events, and of all rows, that end by each edge; in whole lots of `fewest`.

    Lots of rows are rounded down until none is left, so that the last one hides the longest time.
    The third row counts the events after time 0 that lie at a multiple of each of the `_steps`.
    """
    cells = np.minimum(np.searchsorted(edges, outcomes[0]), len(edges) - 1)
    counts = np.cumsum([np.bincount(cells, own, len(edges)) for own in (outcomes[1], None)], axis=1)
    times = outcomes[0, outcomes[1] > 0]
    ratios = (times / step for step in _steps(edges))
    whole = [np.sum((own > 0.5) & (np.abs(own - own.round()) < 1e-6)) for own in ratios]
    return np.vstack([counts, whole]) // fewest * fewest


def resolution(edges: Array, total: Array) -> float:
    """From the `tally`: the step to which the events' times are rounded, or else 0."""
    later = max(total[0, -1] - total[0, 0], 1)
    return float(_steps(edges)[total[2] >= _ON_STEPS * later].max(initial=0))


def intervals(edges: Array, total: Array) -> tuple[Array, Array, Array]:
    """From the `tally`: intervals with like numbers of events; their ends, events and rates."""
    events, rows, _ = total
    count = round(min(1.5 * events[-1] ** (1 / 3), events[-1] / _EVENTS_IN_INTERVAL))
    count = min(max(count, 1), _MOST_INTERVALS)
    last = min(int(np.searchsorted(rows, rows[-1])), len(edges) - 1)
    reached = events[-1] / count * np.append(_EARLY_SHARES, np.arange(1, count))
    cuts = np.unique(np.searchsorted(events, reached[reached >= _EVENTS_IN_INTERVAL / 2]))
    cuts = cuts[(events[-1] - events[cuts] >= events[-1] / count / 2) & (cuts < last)]
    cuts = np.append(cuts, last)
    at_risk = rows[-1] - (rows + np.append(0, rows[:-1])) / 2
    time = np.diff(np.cumsum(np.maximum(at_risk, 0.5) * np.diff(edges, prepend=0))[cuts], prepend=0)
    own = np.maximum(np.diff(events[cuts], prepend=0), 0.5)
    return edges[cuts], own, own / time


def round_median(edges: Array, rows: Array) -> float:
    """The largest round time that about half of all rows reach."""
    median = edges[np.searchsorted(rows, rows[-1] / 2)]
    return float(_round_times(median / 10, median * 0.999)[-1])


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


def censoring_weights(outcomes: Array, horizon: float) -> Array:
    """One over each row's chance of being followed until its fate at the horizon is known; or 0."""
    times, events = outcomes
    distinct, position = np.unique(times, return_inverse=True)
    failed, censored = (np.bincount(position, own) for own in (events, 1 - events))
    exposed = len(times) - np.cumsum(failed + censored) + censored  # events come first in a tie
    followed = np.append(1, np.cumprod(1 - censored / np.maximum(exposed, 1)))
    chance = followed[np.minimum(position, np.searchsorted(distinct, horizon))]
    return np.where((events > 0) | (times >= horizon), 1 / np.maximum(chance, 1e-300), 0)


@dataclass(frozen=True)
class OverTime:
    """One site's sums for the check of proportional hazards, and for survival curves."""

    schoenfeld: Array  # (5, terms)
    life_tables: Array  # (risk groups, 4, intervals); zeros for a group that is withheld
    ends: Array  # of the intervals


def schoenfeld_sums(terms: Array, predictor: Array, trend: Array, outcomes: Array) -> Array:
    """For each term (a row), sums over events, each compared with the site's rows then at risk.

    They are of its Schoenfeld residual times 1 and the trend, and of that residual's variance
    times 1, the trend and its square.
    """
    order = np.argsort(-outcomes[0], kind="stable")
    times, events = outcomes[:, order]
    x = terms[:, order] - terms.mean(axis=1)[:, None]
    risk = np.exp(predictor - predictor.max())[order]
    last = (np.searchsorted(-times, -times, "right") - 1)[events > 0]
    total, first, second = (np.cumsum(x**k * risk, axis=1)[:, last] for k in range(3))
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


def life_table(interval: NDArray[np.intp], events: Array, survivals: Array) -> Array:
    """Each interval's events, rows at risk, all rows, and the sum of their `survivals`.

    Those, of the shape (rows, intervals), are predicted at the intervals' ends. A row that is
    censored within an interval is at risk for half of it.
    """
    rows, count = survivals.shape
    failed, lost = (np.bincount(interval, own, count) for own in (events, 1 - events))
    at_risk = rows - np.cumsum(failed + lost) + failed + lost / 2
    return np.array([failed, at_risk, np.full(count, rows), survivals.sum(axis=0)])


def survival_curves(parts: Sequence[OverTime]) -> list[tuple[int, Array, Array]]:
    """For each risk group that has rows: those, and the observed and predicted survival.

    They stop before the last interval, which only the longest follow-up completes.
    """
    total = np.sum([part.life_tables for part in parts], axis=0)
    failed, at_risk, rows, predicted = total.swapaxes(0, 1)
    observed = np.cumprod(1 - failed / np.maximum(at_risk, 0.5), axis=1)
    return [
        (round(rows[g, 0]), observed[g, :-1], predicted[g, :-1] / rows[g, 0])
        for g in range(RISK_GROUPS)
        if rows[g, 0]
    ]
