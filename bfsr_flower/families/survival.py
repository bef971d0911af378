"""Right-censored times under proportional hazards. The formula gives the log hazard ratio.

The baseline hazard is constant between agreed knots. So the likelihood is Poisson's, with a row's
cumulative baseline hazard as its exposure, and sums are all that it needs. While fitting, the log
hazards are centred on zero and the predictor has an intercept. The ancillary parameters are the
later intervals' log hazards less the first one's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ..errors import BFSRError
from ..formulas.evaluation import Array
from ..formulas.tree import MINUS_ONE, ONE, Node, branch, constant, join
from ..statistics import follow_up
from ..statistics.judging import performance
from .family import Family, Normal, Slopes
from .links import LOG_HAZARD, Link
from .observations import Observations


@dataclass(frozen=True)
class Survival(Family):
    ends: tuple[float, ...] = (1.0,)  # of the intervals; the last one's hazard goes on beyond it
    events: tuple[float, ...] = (1.0,)  # in each, among the first rows
    rates: tuple[float, ...] = (1.0,)  # roughly, likewise
    horizon: float = 1.0
    resolution: float = 0.0  # the step to which times are rounded, if any

    name: ClassVar[str] = "survival"
    links: ClassVar[tuple[Link, ...]] = (LOG_HAZARD,)
    roles: ClassVar[tuple[str, ...]] = (*Family.roles, "event")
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
        if not self.resolution >= 0:
            raise ValueError("the resolution of the times cannot be negative")

    def tally(self, rows: Observations, fewest: int) -> Array:
        return follow_up.tally(rows.outcomes, follow_up.grid(self.mean, self.sd), fewest)

    def tallied(self, total: Array, horizon: float | None) -> Self:
        edges = follow_up.grid(self.mean, self.sd)
        if not total[0].any():
            raise BFSRError("The sites have no event, or too few to report. Check data.event.")
        ends, events, rates = (tuple(own.tolist()) for own in follow_up.intervals(edges, total))
        step = follow_up.resolution(edges, total)
        own = replace(self, ends=ends, events=events, rates=rates, resolution=step)
        return own.by(horizon or follow_up.round_median(edges, total[1]))

    def by(self, time: float) -> Self:
        if not 0 < time <= self.ends[-1]:
            raise BFSRError(
                f"No risk can be given by the time {time:g}: it must be above 0, and follow-up "
                f"ends before {self.ends[-1]:g}."
            )
        return replace(self, horizon=float(time))

    def invalid(self, outcomes: Array) -> NDArray[np.bool_]:
        return outcomes[0] < 0

    def telling_rows(self, rows: Observations) -> int:
        return int(rows.outcomes[1].sum())

    def coarsened(self, rows: Observations, fewest: int) -> Observations:
        times, events = rows.outcomes.copy()
        for own in events == 0, events == 1:
            times[own] = follow_up.in_lots(times[own], self._interval(times[own]), fewest)
        return replace(rows, outcomes=np.array([times, events]))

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

    def _log_hazards(self, ancillary: Array) -> Array:
        logs = np.insert(ancillary, 0, 0.0, axis=-1)
        return logs - (logs @ self._shares)[..., None]

    def _interval(self, times: Array) -> NDArray[np.intp]:
        return np.searchsorted(self.ends[:-1], times)

    def _at_risk(self, times: Array) -> Array:
        """The time in each interval, as (intervals, rows). A time of 0 is early in the first."""
        times = np.where(times > 0, times, self.ends[0] / 2)
        lengths = np.append(np.diff(self._starts), np.inf)
        return np.clip(times - self._starts[:, None], 0, lengths[:, None])

    def _followed(self, rows: Observations) -> Array:
        """Their times at risk. An event at a rounded time came half a step earlier, on average.

        That does for ties what Efron's (1977) correction does. Without it, effects shrink.
        """
        times, events = rows.outcomes
        within = times - self._starts[self._interval(times)]
        return times - events * np.minimum(self.resolution, within) / 2

    def _cumulative(self, predictor: Array, ancillary: Array, times: Array) -> Array:
        return np.exp(predictor) * (np.exp(self._log_hazards(ancillary)) @ self._at_risk(times))

    def deviances(self, predictor: Array, ancillary: Array, rows: Observations) -> Array:
        times, events = rows.outcomes
        log_hazard = predictor + self._log_hazards(ancillary)[..., self._interval(times)]
        cumulative = self._cumulative(predictor, ancillary, self._followed(rows))
        return rows.weighted(2 * (cumulative - events * log_hazard))

    def slopes(self, predictor: Array, ancillary: Array, rows: Observations) -> Slopes:
        times, events = rows.y, rows.weighted(rows.outcomes[1])
        hazards = np.exp(self._log_hazards(ancillary))[:, None]
        expected = hazards * self._at_risk(self._followed(rows)) * rows.weighted(np.exp(predictor))
        chain = np.eye(len(self.ends))[1:] - self._shares[1:, None]  # the log hazards' derivatives
        totals, weights = expected.sum(axis=1), expected.sum(axis=0)
        score = np.bincount(self._interval(times), events, len(self.ends)) - totals
        return Slopes(
            events - weights, weights, chain @ expected, chain @ score, chain * totals @ chain.T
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
        risk = self._cumulative(predictor, ancillary, np.array([self.horizon]))
        np.expm1(np.negative(risk, out=risk), out=risk)  # in place, since it is taken at every draw
        return np.negative(risk, out=risk)

    def response(self, value: Node, exposure: Node | None) -> Node:
        cumulative = branch("exp", join("add", (value, constant(0.0, 0))))
        survives = branch("exp", branch("mul", MINUS_ONE, cumulative))
        return branch("add", ONE, branch("mul", MINUS_ONE, survives))

    def response_constants(self, parameters: Array, level: float) -> Array:
        return level + np.log(self._cumulative(np.zeros(1), parameters, np.array([self.horizon])))

    def observed(self, rows: Observations) -> Array:
        """Each event by the horizon, weighted up for those that censoring has hidden.

        Their mean is one less Kaplan and Meier's estimate.
        """
        return follow_up.censoring_weights(rows.outcomes, self.horizon) * self._failed(rows)

    def _failed(self, rows: Observations) -> Array:
        return rows.outcomes[1] * (rows.y <= self.horizon)

    def squared_errors(self, predictions: Array, rows: Observations) -> Array:
        """Their mean is the Brier score of Graf and others (1999)."""
        weights = follow_up.censoring_weights(rows.outcomes, self.horizon)
        return weights * (predictions - self._failed(rows)) ** 2

    def concordance(self, predictor: Array, rows: Observations) -> performance.Concordance:
        return performance.concordance(predictor, rows.y, rows.outcomes[1])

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
                survivals = np.exp(-self._cumulative(chosen, ancillary, np.array(self.ends)))
                interval = self._interval(own.y)
                tables[group] = follow_up.life_table(interval, own.outcomes[1], survivals)
        trend = (np.cumsum(self._shares) - self._shares / 2)[self._interval(rows.y)]
        sums = follow_up.schoenfeld_sums(terms, predictor, trend, rows.outcomes)
        return follow_up.OverTime(sums, tables, np.array(self.ends))
