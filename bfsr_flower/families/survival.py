"""Right-censored times under proportional hazards. The formula gives the log hazard ratio.

The baseline hazard is constant between agreed knots. So the likelihood is Poisson's, with a row's
cumulative baseline hazard as its exposure, and sums are all that it needs. While fitting, the log
hazards are centred on zero and the predictor has an intercept. The ancillary parameters are the
later intervals' log hazards less the first one's.

An event that was seen at a visit came at some time since the visit before. Its likelihood is the
chance of that, as in the model of Prentice and Gloeckler for grouped times.

A row that enters late has no exposure before then. One that ends in a competing event stays at
risk, weighted by its chance of still being observed. That is the model of Fine and Gray (1999), in
which the formula gives the cumulative incidence directly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from ..errors import BFSRError
from ..formulas.evaluation import Array
from ..formulas.tree import MINUS_ONE, ONE, Node, branch, constant, join
from ..statistics import follow_up
from ..statistics.judging import performance
from ..statistics.risk_sets import Observed
from .family import Family, Normal, Slopes
from .links import LOG_HAZARD, Link
from .observations import Observations

_MOST_MISSING = 0.9  # of a site's information in any direction, so that the rest stays positive
_INSTANT = 1e-4  # of the mean time; a first interval so short stands for the time 0


def _at_most(matrix: Array, limit: Array) -> Array:
    """A symmetric matrix, reduced in the directions in which it exceeds another."""
    if not np.isfinite(matrix + limit).all():
        return matrix
    values, vectors = np.linalg.eigh(limit)
    is_seen = values > 1e-9 * max(values[-1], np.trace(matrix), 0)
    root, inverse = (vectors[:, is_seen] * values[is_seen] ** power for power in (0.5, -0.5))
    shares, directions = np.linalg.eigh(inverse.T @ matrix @ inverse)
    return np.asarray(root @ (directions * shares.clip(0, 1)) @ (root @ directions).T)


@dataclass(frozen=True)
class Survival(Family):
    ends: tuple[float, ...] = (1.0,)  # of the intervals; the last one's hazard goes on beyond it
    events: tuple[float, ...] = (1.0,)  # in each, among the first rows
    rates: tuple[float, ...] = (1.0,)  # roughly, likewise
    horizon: float = 1.0
    start: float = 0.0  # of a risk; later than 0 if nobody was observed that early
    competes: bool = False  # other events rule this one out
    shaped_sites: tuple[str, ...] = ()  # those with a baseline of their own shape
    shapes: tuple[float, ...] = ()  # what each in turn adds to the ancillary parameters
    site: str = ""  # whose shape is in force

    name: ClassVar[str] = "survival"
    links: ClassVar[tuple[Link, ...]] = (LOG_HAZARD,)
    roles: ClassVar[tuple[str, ...]] = (*Family.roles, "event", "entry")
    needs: ClassVar[tuple[str, ...]] = ("event",)
    figures: ClassVar[tuple[str, ...]] = ("concordance", "brier")
    max_size: ClassVar[int] = 30
    has_level: ClassVar[bool] = True
    is_timed: ClassVar[bool] = True
    predicts_risk: ClassVar[bool] = True

    def __post_init__(self) -> None:
        steps = np.diff([0, *self.ends])
        if not len(self.ends) == len(self.events) == len(self.rates) > 0:
            raise ValueError("each interval needs an end, its events and a rate")
        if not min(*steps, *self.events, *self.rates, self.horizon) > 0:
            raise ValueError("the intervals' lengths, events and rates must be above zero")
        if len(self.shapes) != len(self.shaped_sites) * (len(self.ends) - 1):
            raise ValueError("each site's shape needs a number for each later interval")
        if not 0 <= self.start < self.horizon:
            raise ValueError("a risk must start before its horizon")

    def tally(self, rows: Observations, fewest: int) -> Array:
        since = rows.y if rows.since is None else rows.since
        edges = follow_up.grid(self.mean, self.sd)
        return follow_up.tally(rows.outcomes, since, rows.entry, edges, fewest)

    def tallied(self, total: Array, horizon: float | None) -> Self:
        edges = follow_up.grid(self.mean, self.sd)
        if not total[0].any():
            raise BFSRError("The sites have no event, or too few to report. Check data.event.")
        ends, events, rates = (tuple(own.tolist()) for own in follow_up.intervals(edges, total))
        start = follow_up.first_entry(edges, total, ends[0])
        own = replace(self, ends=ends, events=events, rates=rates, start=start, horizon=ends[-1])
        return own.by(horizon or follow_up.round_median(edges, total[1], start))

    def by(self, time: float) -> Self:
        if not self.start < time <= self.ends[-1]:
            raise BFSRError(
                f"No risk can be given by the time {time:g}: it must be above {self.start:g}, "
                f"and follow-up ends before {self.ends[-1]:g}."
            )
        return replace(self, horizon=float(time))

    @property
    def _shapes(self) -> dict[str, tuple[float, ...]]:
        count = len(self.ends) - 1
        return {
            s: self.shapes[i * count : (i + 1) * count] for i, s in enumerate(self.shaped_sites)
        }

    def with_shapes(self, new: Mapping[str, tuple[float, ...]]) -> Self:
        every = {**self._shapes, **new}
        return replace(self, shaped_sites=tuple(every), shapes=sum(every.values(), ()))

    def at_site(self, name: str | None) -> Self:
        return replace(self, site=name or "") if self.shaped_sites else self

    @property
    def is_stratified(self) -> bool:
        return bool(self.shaped_sites)

    def invalid(self, outcomes: Array) -> NDArray[np.bool_]:
        return outcomes[0] < 0

    def telling_rows(self, rows: Observations) -> int:
        return int(rows.outcomes[1].sum())

    def time_columns(self, rows: Observations) -> Array:
        """The event and the cumulative hazard, as White and Royston (2009) advise.

        Where an effect is strong, an input follows that hazard's logarithm more closely.
        """
        cumulative = self.rates @ self._since_entry(rows.y, rows)
        early = self.rates[0] * (self.ends[0] - self.start) / 4
        others = [] if rows.competing is None else [np.sign(rows.competing)]
        return np.array([rows.outcomes[1], cumulative, np.log(cumulative + early), *others])

    def coarsened(self, rows: Observations, fewest: int) -> Observations:
        def in_lots(values: Array) -> Array:
            moved = values.copy()
            for own in events == 0, events == 1:
                moved[own] = follow_up.in_lots(values[own], interval[own], fewest)
            return moved

        events, interval = rows.outcomes[1], self._interval(rows.y)
        since = None if rows.since is None else in_lots(rows.since)
        return replace(rows, outcomes=np.array([in_lots(rows.y), events]), since=since)

    @cached_property
    def _starts(self) -> Array:
        return np.array([0.0, *self.ends[:-1]])

    @cached_property
    def _shares(self) -> Array:
        """Centring by these leaves the baseline's shape nearly independent of the intercept."""
        return np.array(self.events) / sum(self.events)

    @property
    def centre(self) -> float:
        return float(self._shares @ np.log(self.rates))

    @property
    def ancillary(self) -> Mapping[str, Normal]:
        ratios = np.log(np.divide(self.rates[1:], self.rates[0])).tolist()
        return {f"shape{j}": (ratio, 5.0) for j, ratio in enumerate(ratios, 2)}

    @cached_property
    def _own_shape(self) -> Array:
        return np.array(self._shapes.get(self.site, 0.0))

    def _log_hazards(self, ancillary: Array) -> Array:
        logs = np.insert(ancillary + self._own_shape, 0, 0.0, axis=-1)
        return logs - (logs @ self._shares)[..., None]

    def _interval(self, times: Array) -> NDArray[np.intp]:
        return np.searchsorted(self.ends[:-1], times)

    def _at_risk(self, times: Array) -> Array:
        """The time in each interval, as (intervals, rows)."""
        lengths = np.append(np.diff(self._starts), np.inf)
        return np.clip(times - self._starts[:, None], 0, lengths[:, None])

    def _since_entry(self, times: Array, rows: Observations) -> Array:
        spent = self._at_risk(times)
        return spent if rows.entry is None else np.maximum(spent - self._at_risk(rows.entry), 0)

    def _exposure(self, since: Array, rows: Observations) -> Array:
        """The time at risk in each interval, with that after a competing event at its weight."""
        spent = self._since_entry(since, rows)
        if rows.competing is not None and rows.observed:
            edges = np.maximum(np.append(self._starts, np.inf)[:, None], rows.y)
            spent += rows.competing * np.diff(rows.observed.summed(edges), axis=0)
        return spent

    def _spans(self, rows: Observations) -> tuple[Array, Array, NDArray[np.intp]]:
        """The time that each row surely survived, its own time, and the events that lie between."""
        zero = self.ends[0] if self.ends[0] < _INSTANT * self.mean else 0.0
        since = rows.y if rows.since is None else rows.since
        since, times = (np.where(own > 0, own, zero) for own in (since, rows.y))
        since[(rows.y == 0) & (rows.outcomes[1] > 0)] = 0
        if rows.entry is not None:
            since = np.where(times - rows.entry > 1e-9 * times, since.clip(rows.entry), times)
        return since, times, np.flatnonzero(since < times)

    def _cumulative(self, predictor: Array, ancillary: Array, spent: Array) -> Array:
        """The hazard summed over the time `spent` in each interval."""
        return np.exp(predictor) * (np.exp(self._log_hazards(ancillary)) @ spent)

    def _until(self, times: Sequence[float]) -> Array:
        return np.maximum(self._at_risk(np.array(times)) - self._at_risk(np.array([self.start])), 0)

    def deviances(self, predictor: Array, ancillary: Array, rows: Observations) -> Array:
        """The chance of an event since a visit is divided by the gap, which makes it a density."""
        (since, times, seen), logs = self._spans(rows), self._log_hazards(ancillary)
        log_hazard = predictor + logs[..., self._interval(times)]
        if len(seen):
            gaps = self._at_risk(times[seen]) - self._at_risk(since[seen])
            ratios = np.exp(np.broadcast_to(predictor, log_hazard.shape)[..., seen])
            chances = -np.expm1(-ratios * (np.exp(logs) @ gaps))
            log_hazard[..., seen] = np.log(chances / gaps.sum(axis=0))
        if rows.entry is not None:
            log_hazard -= np.logaddexp(0, log_hazard + self._log_half_gaps(rows))
        cumulative = self._cumulative(predictor, ancillary, self._exposure(since, rows))
        return rows.weighted(2 * (cumulative - rows.outcomes[1] * log_hazard))

    def _log_half_gaps(self, rows: Observations) -> Array:
        """Half the usual time between two events, at each row's end; none for one seen at a visit.

        In Cox's model an event's own row is at risk for all the time that the event stands for, of
        which half comes after it. That matters where rows are short, and a few carry most risk.
        """
        gaps = np.diff([self.start, *self.ends]) / self.events * max(len(self.shaped_sites), 1)
        logs = np.log(gaps / 2)[self._interval(rows.y)]
        logs[self._spans(rows)[2]] = -np.inf
        return logs

    def _events(
        self, predictor: Array, ancillary: Array, rows: Observations
    ) -> tuple[Array, Array]:
        """Each row's hazard over its gap, and its chances (intervals, rows) of where it ended."""
        since, times, seen = self._spans(rows)
        hazards = np.exp(self._log_hazards(ancillary))[:, None]
        parts = hazards * (self._at_risk(times[seen]) - self._at_risk(since[seen]))
        over_gap, places = np.zeros(len(rows)), np.eye(len(self.ends))[:, self._interval(times)]
        over_gap[seen] = np.exp(predictor[seen]) * parts.sum(axis=0)
        places[:, seen] = parts / parts.sum(axis=0)
        return over_gap, places

    def slopes(self, predictor: Array, ancillary: Array, rows: Observations) -> Slopes:
        """The information lacks what is unseen: in which interval of its gap an event came."""
        over_gap, places = self._events(predictor, ancillary, rows)
        counts = 1 / scipy.special.exprel(over_gap)  # each event's score, which is 1 without a gap
        events = rows.weighted(rows.outcomes[1] * counts)
        bends = events * np.maximum(over_gap + counts - 1, 0) * places
        hazards = np.exp(self._log_hazards(ancillary))[:, None]
        if rows.entry is not None:
            logs = (
                predictor + np.log(hazards[self._interval(rows.y), 0]) + self._log_half_gaps(rows)
            )
            own_share = scipy.special.expit(logs)
            events = events * (1 - own_share)
            bends = bends + events * own_share * places
        spent = self._exposure(self._spans(rows)[0], rows)
        expected = hazards * spent * rows.weighted(np.exp(predictor))
        scores, weights = events * places - expected, expected + bends
        information = np.diag(expected.sum(axis=1)) + bends @ places.T
        if over_gap.any():
            missing = np.diag(places @ events) - events * places @ places.T
            shifts = weights / np.maximum(weights.sum(axis=0), 1e-300) @ weights.T
            information -= _at_most(missing, _MOST_MISSING * (information - shifts))
        chain = np.eye(len(self.ends))[1:] - self._shares[1:, None]  # the log hazards' derivatives
        return Slopes(
            scores.sum(axis=0),
            weights.sum(axis=0),
            chain @ weights,
            chain @ scores,
            chain @ information @ chain.T,
        )

    @property
    def reported_names(self) -> tuple[str, ...]:
        return tuple(f"log_hazard{j}" for j in range(1, len(self.ends) + 1))

    def reported(self, parameters: Array, residual_sd: Array, level: Array) -> dict[str, Array]:
        return dict(zip(self.reported_names, self._log_hazards(parameters).T + level, strict=True))

    def unconstrained(self, reported: Mapping[str, Sequence[float]], count: int) -> Array:
        logs = self._table(reported)
        return logs[:, 1:] - logs[:, :1]

    def level(self, reported: Mapping[str, Sequence[float]], count: int) -> Array:
        return self._table(reported) @ self._shares

    def expected(self, predictor: Array, ancillary: Array, offset: Array | None) -> Array:
        risk = self._cumulative(predictor, ancillary, self._until([self.horizon]))
        np.expm1(np.negative(risk, out=risk), out=risk)  # in place, since it is taken at every draw
        return np.negative(risk, out=risk)

    def response(self, value: Node, exposure: Node | None) -> Node:
        cumulative = branch("exp", join("add", (value, constant(0.0, 0))))
        survives = branch("exp", branch("mul", MINUS_ONE, cumulative))
        return branch("add", ONE, branch("mul", MINUS_ONE, survives))

    def response_constants(self, parameters: Array, level: float) -> Array:
        return level + np.log(
            self._cumulative(np.zeros(1), parameters, self._until([self.horizon]))
        )

    def observed(self, rows: Observations) -> Array:
        """Each event by the horizon, weighted up for those that censoring has hidden.

        Their mean is one less Kaplan and Meier's estimate, or Aalen and Johansen's incidence.
        """
        return self._fate_weights(rows) * self._failed(rows)

    def _fate_weights(self, rows: Observations) -> Array:
        """One over each row's chance of being observed when its fate at the horizon is known."""
        times, ended = (
            rows.y,
            rows.outcomes[1] + (0 if rows.competing is None else rows.competing > 0),
        )
        entry = (
            None if rows.entry is None else rows.entry.clip(-np.inf, np.nextafter(times, -np.inf))
        )
        counts = (ended > 0) | (times >= self.horizon)
        if entry is not None:
            counts &= (entry < self.horizon) & (times >= self.start)
            ended = ended * (times >= self.start)
        return counts * Observed.of(times, ended, entry).inverse_at(times.clip(max=self.horizon))

    def _failed(self, rows: Observations) -> Array:
        return rows.outcomes[1] * (rows.y <= self.horizon)

    def squared_errors(self, predictions: Array, rows: Observations) -> Array:
        """Their mean is the Brier score of Graf and others (1999)."""
        return self._fate_weights(rows) * (predictions - self._failed(rows)) ** 2

    def concordance(self, predictor: Array, rows: Observations) -> performance.Concordance:
        """After a competing event a row never has this one, as in Wolbers and others (2009)."""
        times = rows.y if rows.competing is None else np.where(rows.competing > 0, np.inf, rows.y)
        return performance.concordance(predictor, times, rows.outcomes[1], rows.entry)

    def events_among(self, rows: Observations) -> int:
        return self.telling_rows(rows)

    def over_time(
        self,
        predictor: Array,
        terms: Array,
        groups: NDArray[np.intp],
        ancillary: Array,
        rows: Observations,
        fewest: int,
    ) -> follow_up.OverTime:
        tables = np.zeros((follow_up.RISK_GROUPS, 4, len(self.ends)))
        for group in np.unique(groups):
            own = self.coarsened(rows.take(groups == group), fewest)
            if np.unique(own.outcomes[1], return_counts=True)[1].min() >= fewest:
                chosen = predictor[groups == group, None]
                survivals = np.exp(-self._cumulative(chosen, ancillary, self._until(self.ends)))
                interval = self._interval(own.y)
                others = self._exposure(own.y, own) - self._at_risk(own.y)
                others = others.sum(axis=1) / np.diff([0, *self.ends])
                tables[group] = follow_up.life_table(interval, own.outcomes[1], survivals, others)
        trend = (np.cumsum(self._shares) - self._shares / 2)[self._interval(rows.y)]
        over_gap = self._events(predictor, ancillary, rows)[0]
        absent = np.where(over_gap > 0, 1 - (1 - 1 / scipy.special.exprel(over_gap)) / over_gap, 0)
        beyond = rows.entry, rows.competing, rows.observed
        sums = follow_up.schoenfeld_sums(
            terms, predictor, trend, rows.outcomes, absent.clip(0, 1), *beyond
        )
        return follow_up.OverTime(sums, tables, np.array(self.ends))
