"""One column's figures at one site, and whether the sites' rows were split by that column."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from ...formulas.evaluation import Array
from ...protocol.answers import Description
from ...tables.encoding import Encoding
from ...tables.schema import round_up

_ROUNDING = 1e-14  # a constant column's SD may come out as this share of its mean
_FEWEST_IN_SLICE = 6  # rows; a smaller site's range is mostly rounding
_ABRUPT = 1.9  # SDs from a mean to the end of its slice. That of an even slice is 1.73.
_MOST_PAIRS = 0.7  # of neighbouring sites must show that
_SPACINGS = 4  # between neighbouring values, which may lie between two slices


def recorded_moments(sites: Collection[Description], encoding: Encoding) -> tuple[Array, Array]:
    """The means and variances of the inputs and the outcome, without the gaps' placeholders."""
    fills = np.array([*(x.fill or 0.0 for x in encoding.inputs), 0.0])
    rows, means = np.array([s.rows for s in sites]), np.array([s.means for s in sites])
    imputed, filled_mean = np.sum([s.imputed for s in sites], axis=0), rows / rows.sum() @ means
    recorded = np.maximum(rows.sum() - imputed, 1)
    mean = filled_mean + imputed * (filled_mean - fills) / recorded
    squares = rows @ (np.square([s.spreads for s in sites]) + (means - mean) ** 2)
    variance = np.maximum(squares - imputed * (fills - mean) ** 2, 0) / recorded
    return mean, np.where(variance > (_ROUNDING * mean) ** 2, variance, 0)


def as_recorded(site: Description, encoding: Encoding) -> Description:
    """With the means and SDs of its recorded values."""
    means, variances = recorded_moments([site], encoding)
    has_gaps = site.imputed > 0
    return replace(
        site,
        means=np.where(has_gaps, means, site.means),
        spreads=np.where(has_gaps, np.sqrt(variances), site.spreads),
    )


class Sample(NamedTuple):
    """One column at one site."""

    site: str | None  # None: the training rows
    rows: float
    mean: float
    spread: float
    low: float
    high: float
    is_whole: bool
    event_share: float = 0.0  # if the column is a follow-up time, and that share is known

    @classmethod
    def of(cls, name: str, site: Description, i: int) -> Self:
        """Of the input at this position, or at -1 of the outcome."""
        is_time = i == -1 and len(site.associations) > 0
        share = max(site.event_share, 0.5 / site.rows) if is_time else 0.0
        mean, spread, low, high = site.means[i], site.spreads[i], site.lows[i], site.highs[i]
        return cls(
            name,
            site.patients * (1 - site.imputed[i] / site.rows),
            mean,
            spread,
            low,
            high,
            bool(site.whole[i]),
            share,
        )

    @property
    def whole_range(self) -> tuple[int, int] | None:
        return (math.ceil(self.low), math.floor(self.high)) if self.is_whole else None

    @property
    def is_coded(self) -> bool:
        """Whether it holds at most two whole numbers."""
        return bool((ends := self.whole_range) and ends[1] - ends[0] < 2)

    @property
    def is_signed(self) -> bool:
        return self.low < 0 < self.high and abs(self.mean) < self.spread

    @property
    def sign(self) -> float:
        """From -1, if all values are alike and negative, to 1."""
        return self.mean / math.hypot(self.mean, self.spread)

    @property
    def size(self) -> float:
        """The logarithm of a typical value's size, which a change of unit shifts."""
        return math.log(math.hypot(self.mean, self.spread) if self.is_signed else abs(self.mean))

    @property
    def variation(self) -> float:
        """The SD relative to that size, which a change of unit leaves alone."""
        if self.is_signed:  # only the largest value shows how long the tails are
            return max(self.high, -self.low) / 2 / math.exp(self.size)
        step = 0.5 if self.is_whole else 0.0  # a grade that is mostly 1 could well be 2 elsewhere
        return max(self.spread, step) / abs(self.mean)

    @property
    def error(self) -> float:
        """The standard error of `size`."""
        return self.variation / math.sqrt(self.rows)


def are_slices(samples: Iterable[Sample]) -> bool:
    """Whether each site's values are cut off where the next one's begin."""
    ordered = sorted(samples, key=lambda sample: sample.mean)
    large = [sample for sample in ordered if sample.rows >= _FEWEST_IN_SLICE]
    between = sum(sample.rows for sample in ordered) - sum(sample.rows for sample in large)
    if not (pairs := [*pairwise(large)]):
        return False
    abrupt = sum(_is_abrupt(*pair) for pair in pairs)
    is_cut = abrupt >= _MOST_PAIRS * len(pairs)
    return is_cut and all(_abut(*pair, _SPACINGS + between) for pair in pairs)


def _abut(lower: Sample, upper: Sample, spacings: float) -> bool:
    if (
        lower.whole_range and upper.whole_range and max(lower.spread, upper.spread) < 2
    ):  # exact ends
        return 0 <= upper.whole_range[0] - lower.whole_range[1] <= 1
    # Each end was rounded outward, by up to one step.
    rounding = round_up(lower.high, lower.spread) - lower.high
    rounding += round_up(-upper.low, upper.spread) + upper.low
    gap = spacings * sum((sample.high - sample.low) / sample.rows for sample in (lower, upper))
    return -rounding <= upper.low - lower.high <= gap


def _is_abrupt(lower: Sample, upper: Sample) -> bool:
    """Two thin tails may meet by chance. At a cut, values are dense on one side at least."""
    cut, step = (lower.high + upper.low) / 2, 0.5 if lower.is_whole else 0.0
    return any(abs(cut - s.mean) <= _ABRUPT * s.spread + step for s in (lower, upper))
