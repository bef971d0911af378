"""What the families of numeric outcomes share: the formula gives the expected outcome.

Such a family describes one outcome's distribution around its mean, and this class derives the
rest through the link and the exposure.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ..formulas.evaluation import Array
from ..formulas.tree import Node, join
from ..statistics.expansion import BLOCK_ROWS, LOT_ROWS, Expansion, batches, mean_exponential
from ..statistics.judging import performance
from ..statistics.mixtures import Mixtures, defined_share
from .family import PREDICTIVE, QUANTILES, Draws, Family, Slopes
from .links import IDENTITY, LOG, Link
from .observations import Observations

_LARGEST = 1e150  # of a mean that counts as defined
_LEAST_SHARE = 1e-4  # of a width's power that one step leaves
# Outcomes are strays if they are so few, so many times further off than the middle row, and so many
# times further off than the next row.
_FEW_STRAYS, _FAR, _GAP = 0.01, 10.0, 2.5
_CELL = 0.5  # in widths of the noise: the most by which the anchors of counts lie apart
_FEWEST_ROWS = 32  # that repay such an anchor. Counts come out the same with or without it.
SIGMA = "sigma"


@dataclass(frozen=True)
class NumericFamily(Family):
    # Other than the usual ones, they make up for noise that has not quite the family's shape.
    levels: tuple[float, ...] = tuple(QUANTILES.values())

    figures: ClassVar[tuple[str, ...]] = ("r2", "rmse", "coverage_50", "coverage_95")
    predicts_outcomes: ClassVar[bool] = True
    in_outcome_unit: ClassVar[tuple[str, ...]] = (SIGMA,)
    is_count: ClassVar[bool] = False
    gives_mean: ClassVar[bool] = True  # or else only the centre of symmetric noise
    grows: ClassVar[bool] = False  # the noise, in proportion to the mean
    has_one_shape: ClassVar[bool] = True  # of its noise, at every location
    tried: ClassVar[Array] = np.array([-2.0, -1.2, -0.5, 0.3, 1.2])  # about a second one's start
    # A like family whose fitted mean is right whatever the noise's shape, if this one's is not.
    steadier: ClassVar[str] = ""
    # For each ancillary parameter that is the logarithm of a width, the power of that width which
    # is an average over the rows, as a variance is. Otherwise 0.
    powers_of_width: ClassVar[tuple[float, ...]] = ()

    def __post_init__(self) -> None:
        if len(self.levels) != len(QUANTILES) or not 0 < min(self.levels) <= max(self.levels) < 1:
            raise ValueError("each end of an interval needs a level between 0 and 1")

    @property
    def quantiles(self) -> Mapping[str, float]:
        return dict(zip(QUANTILES, self.levels, strict=True))

    @abstractmethod
    def log_density(self, y: Array, mean: Array, parameters: Array) -> Array: ...

    @abstractmethod
    def mean_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, Array]:
        """The log density's derivative by the mean, and the information on the mean."""

    def ancillary_slopes(self, y: Array, mean: Array, ancillary: Array) -> tuple[Array, ...]:
        """Each row's derivatives by the ancillary parameters, and two kinds of information.

        The shapes are (ancillary, rows) for the derivatives and for the information shared with
        the mean, and (ancillary, ancillary, rows) for that among the parameters.
        """
        return np.empty((0, len(y))), np.empty((0, len(y))), np.empty((0, 0, len(y)))

    @abstractmethod
    def cdf(self, y: Array, mean: Array, parameters: Array) -> Array: ...

    @abstractmethod
    def quantile(self, level: float, mean: Array, parameters: Array) -> Array: ...

    @property
    def can_separate(self) -> bool:
        """Counts that are all zero draw the logarithm of their mean to minus infinity."""
        return self.is_count and self.link is LOG

    @property
    def variance_power(self) -> float:
        """The power of its first parameter to which the variance is proportional, or else 0."""
        return 2.0 if self.has_scale else (*self.powers_of_width, 0.0)[0]

    def reach(self, low: float, high: float) -> tuple[float, float]:
        """Half the range beyond either end. A ratio may go as near to zero as it likes."""
        lowest, highest = (
            (end + side * (high - low) / 2) / self.exposure for end, side in ((low, -1), (high, 1))
        )
        return lowest if self.link is IDENTITY else -math.inf, self.link(highest)

    def turn(self, parameters: Array) -> float:
        """If the noise `grows`: the size of the mean below which it hardly shrinks any further."""
        return 0.0

    def residuals(self, y: Array, mean: Array) -> Array:
        """On a scale where they are of about one size."""
        return y - mean

    def _means(self, predictor: Array, offset: Array | None) -> Array:
        """NaN where the mean is impossible."""
        mean = self.expected(predictor, np.empty(0), offset)
        return np.where(self.is_possible(mean) & (np.abs(mean) < _LARGEST), mean, np.nan)

    def deviances(self, predictor: Array, ancillary: Array, rows: Observations) -> Array:
        mean = self._means(predictor, rows.offset)
        return rows.weighted(-2 * self.log_density(rows.y, mean, ancillary))

    def slopes(self, predictor: Array, ancillary: Array, rows: Observations) -> Slopes:
        mean = self._means(predictor, rows.offset)
        slope = self.link.slope(self.link.inverse(predictor))
        if rows.offset is not None:
            slope = slope * np.exp(rows.offset)
        score, information = self.mean_slopes(rows.y, mean, ancillary)
        own_score, shared, own_information = self.ancillary_slopes(rows.y, mean, ancillary)
        return Slopes(
            rows.weighted(score * slope),
            rows.weighted(information * slope * slope),
            rows.weighted(shared * slope),
            rows.weighted(own_score),
            rows.weighted(own_information).sum(axis=-1),
        )

    def ancillary_change(self, step: Array, ancillary: Array) -> Array:
        """A step that is taken in such a power lands on the best width, however far that is."""
        powers = np.array(self.powers_of_width)
        exact = np.log(np.maximum(1 + powers * step, _LEAST_SHARE)) / np.where(powers, powers, 1)
        return np.where(powers, exact, super().ancillary_change(step, ancillary))

    def noise(self, deviance: float, rows: float, ancillary: Array) -> float:
        offset = np.log([self.exposure])
        typical = Observations(np.empty((0, 1)), np.array([[self.mean]]), offset=offset)
        (weight,) = self.slopes(np.array([self.centre]), ancillary, typical).weights
        return math.sqrt(self.dispersion(deviance, rows) / weight)

    @property
    def reported_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([SIGMA, *self.parameter_names]))

    def reported(self, parameters: Array, residual_sd: Array, level: Array) -> dict[str, Array]:
        return {SIGMA: residual_sd} | super().reported(parameters, residual_sd, level)

    def response(self, value: Node, exposure: Node | None) -> Node:
        return value if exposure is None else join("mul", (value, exposure))

    def _mixtures(self, means: Array, parameters: Array) -> Mixtures:
        return Mixtures(
            means,
            lambda y, mean: self.cdf(y, mean, parameters),
            lambda y, mean: np.exp(self.log_density(y, mean, parameters)),
        )

    def _solved(
        self, mixtures: Mixtures, parameters: Array, levels: Iterable[float]
    ) -> list[Array]:
        centre, usual = mixtures.typical(), np.median(parameters, axis=0)
        solve = mixtures.count_quantile if self.is_count else mixtures.quantile
        starts = ((level, self.quantile(level, centre, usual)) for level in levels)
        # SciPy gives no quantile of an enormous count.
        return [solve(level, np.where(np.isnan(start), centre, start)) for level, start in starts]

    @np.errstate(all="ignore")
    def predictive(
        self, predictors: Array, parameters: Array, offset: Array | None
    ) -> dict[str, Array]:
        mixtures = self._mixtures(self._means(predictors, offset), parameters)
        found = [mixtures.mean(), *self._solved(mixtures, parameters, self.levels)]
        return dict(zip(PREDICTIVE, [*found, defined_share(mixtures.means)], strict=True))

    # A row's *location* is its mean, or the logarithm of a mean that must be positive. Noise that
    # is not that of counts has the same shape at every location, so one expansion serves all rows.

    @property
    def _locating(self) -> Link:
        return LOG if self.is_positive else IDENTITY

    def _location(self, predictor: Array) -> Array:
        if self.link is self._locating:
            return predictor
        return np.log(predictor) if self.is_positive else self.link.inverse(predictor)

    def width(self, mean: Array, parameters: Array) -> Array:
        """How far the location must move for the distribution to change markedly."""
        information = self.mean_slopes(mean, mean, parameters)[1]
        return np.minimum(information**-0.5 / mean, 1) if self.is_positive else information**-0.5

    def _expansion(self, anchor: float, shared: Array, parameters: Array) -> Expansion:
        means = self._locating.inverse(anchor + shared[:, None])

        def cdf(y: Array, locations: Array) -> Array:
            below = self.cdf(y, self._locating.inverse(anchor + locations), parameters)
            return np.where(y < 0, 0, below) if self.is_count else below

        def solve(levels: Array) -> Array:
            return np.hstack(self._solved(self._mixtures(means, parameters), parameters, levels))

        levels, widths = np.array(self.levels), self.width(means, parameters)[:, 0]
        return Expansion.of(cdf, solve, levels, shared, widths, self.is_count, self.is_positive)

    def _anchored(
        self, locations: Array, parameters: Array
    ) -> list[tuple[float, NDArray[np.intp]]]:
        """Locations to expand about, and the rows of each."""
        if not self.is_count:
            return [(0.0, rows)] if len(rows := np.flatnonzero(np.isfinite(locations))) else []
        widths = self.width(np.exp(locations), np.median(parameters, axis=0))
        cells = 2 ** np.floor(np.log2(widths * _CELL))
        anchors = np.round(locations / cells) * cells
        order = np.argsort(anchors)[: (~np.isnan(anchors)).sum()]
        distinct, starts = np.unique(anchors[order], return_index=True)
        groups = zip(distinct, np.split(order, starts)[1:], strict=True)
        return [(anchor, rows) for anchor, rows in groups if len(rows) >= _FEWEST_ROWS]

    def expanded(
        self, draws: Draws, offset: Array | None
    ) -> Iterator[tuple[NDArray[np.intp], dict[str, Array]]]:
        if not self.has_one_shape:
            return
        exposed = np.zeros(len(draws.centres)) if offset is None else offset
        locations = self._location(draws.centres) + exposed
        # What all rows share, as a site's effect is, goes into the expansion and may be large.
        shared = self._location(draws.typical) - self._location(draws.typical_centre)
        shared = np.where(np.isfinite(shared), shared, 0)
        for anchor, near in self._anchored(locations, draws.parameters):
            expansion = self._expansion(anchor, shared, draws.parameters)
            for lot in batches(near, LOT_ROWS):
                shifts = np.zeros(len(lot)) if self.is_count else locations[lot]
                origins = batches(anchor + shifts - exposed[lot], BLOCK_ROWS)
                means, averages = [], []
                for block, origin in zip(draws.predictors(lot), origins, strict=True):
                    averages.append(expansion.averages(self._location(block), origin))
                    means.append(mean_exponential(block) if self.link is LOG else block.mean(1))
                ends = expansion.quantiles(np.vstack(averages))
                ends = ends * np.exp(shifts) if self.is_positive else ends + shifts
                mean = np.hstack(means) * np.exp(exposed[lot])
                found = np.vstack([mean, ends, np.ones(len(lot))])
                sure = (np.abs(found) < _LARGEST).all(axis=0)
                yield lot[sure], dict(zip(PREDICTIVE, found[:, sure], strict=True))

    @np.errstate(all="ignore")
    def covered(self, predictors: Array, parameters: Array, rows: Observations) -> Array:
        mixtures = self._mixtures(self._means(predictors, rows.offset), parameters)
        up_to = mixtures.cdf(rows.y)
        below = np.where(rows.y > 0, mixtures.cdf(rows.y - 1), 0) if self.is_count else up_to
        lows, highs = np.reshape(self.levels, (2, 2, 1)).swapaxes(0, 1)
        return ((up_to >= lows) & (below <= highs)).astype(float)

    def concordance(self, predictor: Array, rows: Observations) -> performance.Concordance:
        return performance.Concordance(0.0, 0.0, np.zeros(len(rows)))

    def has_stray(self, predictions: Array, rows: Observations) -> bool:
        sizes = np.sort(np.abs(self.residuals(rows.y, predictions)))[::-1]
        if len(sizes) < 2 * _FAR or np.median(sizes) < 1e-6 * np.ptp(sizes):
            return False
        top = sizes[: 2 + int(_FEW_STRAYS * len(sizes))]
        return bool(((top[:-1] > _GAP * top[1:]) & (top[:-1] > _FAR * np.median(sizes))).any())

    def pooled_figures(self, parts: Sequence[performance.Performance]) -> performance.Figures:
        calibration = performance.linear_calibration(parts) if self.is_least_squares else {}
        return performance.accuracy(parts) | performance.coverage(parts) | calibration


@dataclass(frozen=True)
class PositiveFamily(NumericFamily):
    """For a measurement that is always above zero."""

    links: ClassVar[tuple[Link, ...]] = (LOG, IDENTITY)
    is_positive: ClassVar[bool] = True
    grows: ClassVar[bool] = True

    def invalid(self, outcomes: Array) -> NDArray[np.bool_]:
        return outcomes[0] <= 0

    def residuals(self, y: Array, mean: Array) -> Array:
        return np.log(y / mean)
