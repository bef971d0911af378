"""Tests of whether new rows come from the same source as old ones. Each gives a size and a p-value.

The tests of the relation compare the new rows with the old rows' posterior predictive. For a
formula that is linear in its constants, with normal noise, they are the classical t and F tests.
Each test is loosened where tails are heavier than normal, as clinical values' often are.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

from .curvature import Curvature

_KNOWN = 1e9  # degrees of freedom, where the variance is not estimated


class Change(NamedTuple):
    size: float
    p: float


NONE = Change(0.0, 1.0)


def _p_of_mean(z: float, rows: float, kurtosis: float, degrees: float = _KNOWN) -> float:
    """Two-sided, from a Student-t with the kurtosis that a mean of so many rows retains."""
    own = 4 + 6 * rows / max(kurtosis - 3, 1e-9)
    return float(2 * stats.t.sf(abs(z), min(own, degrees)))


def mean_change(
    old: tuple[float, float, float], new: tuple[float, float, float], reach: float
) -> Change:
    """From each side's rows, mean and SD, and how far the old rows `reach` from their mean.

    The size is in old SDs, or in those of all rows if the old ones never varied.
    """
    (m, old_mean, old_sd), (n, new_mean, new_sd) = old, new
    gap = new_mean - old_mean
    if abs(gap) <= 1e-12 * abs(old_mean):
        return NONE
    # The variance of all rows together, as in a permutation test: it holds for 0/1 inputs too.
    variance = (m * old_sd**2 + n * new_sd**2 + gap**2 * m * n / (m + n)) / max(m + n - 1, 1)
    z = gap / math.sqrt(variance * (1 / m + 1 / n))
    kurtosis = (reach / old_sd) ** 2 if old_sd else m
    return Change(gap / (old_sd or math.sqrt(variance)), _p_of_mean(z, min(m, n), kurtosis))


def range_change(old_rows: float, new_rows: int, outside: int) -> Change:
    """The share of new rows beyond the old extremes. By chance their number is beta-binomial."""
    if not outside:
        return NONE
    # A range is rounded outward, so this p-value errs on the high side.
    fewer = stats.betabinom.cdf(outside - 1, new_rows, 2, max(old_rows - 1, 1))
    return Change(outside / new_rows, max(0.0, 1 - float(fewer)))


class Comparison:
    """Old and new rows under one formula, with both curvatures taken at one estimate.

    Sizes are in the old rows' residual SDs if the model has a noise level, and otherwise in the
    predictor's units. `variance` gives that level from a deviance and a number of rows.
    """

    def __init__(
        self, old: Curvature, new: Curvature, variance: Callable[[float, float], float] | None
    ) -> None:
        self._old, self._new, self._has_noise = old, new, variance is not None
        (old_least, old_rank), (new_least, new_rank), (least, rank) = (
            part.least() for part in (old, new, Curvature.total([old, new]))
        )
        self._rise, self._shared = max(least - old_least - new_least, 0), old_rank + new_rank - rank
        self._df, self._variance, self._sigma, self._kurtosis = _KNOWN, 1.0, 1.0, 3.0
        self.joint_error = 1.0  # the residual SD of one fit to all rows, over the old rows' own
        if variance:
            old_rss = old.rows * variance(old_least, old.rows)
            self._new_rss = new.rows * variance(new_least, new.rows)
            self._old_df, self._new_df = max(old.rows - old_rank, 1), max(new.rows - new_rank, 0)
            self._df = self._old_df + self._new_df
            self._variance = (old_rss + self._new_rss) / self._df
            self._sigma = math.sqrt(old_rss / self._old_df)
            self._kurtosis = max(old.kurtosis, new.kurtosis, 3)
            self.joint_error = math.sqrt(self._variance + self._rise / self._df) / self._sigma

    def level(self) -> Change:
        """How much further the new outcomes lie above their predictions than the old ones."""
        old, spectrum = self._old, self._old.spectrum()
        step = spectrum.solve(old.residuals)
        new = self._new.moved(step)
        apart = new.means - old.moved(step).means
        # The new rows' own scatter counts if it is larger, so that one wild row is no shift.
        scatter = new.residuals @ new.residuals / new.weight - new.means[-1] ** 2
        variance = max(self._variance, float(scatter) * self._has_noise) / new.weight
        leverage = float(np.square(apart[:-1] @ spectrum.half_inverse).sum())
        variance += self._variance * (1 / old.weight + leverage)
        gap, rows = float(apart[-1]), min(old.weight, new.weight, old.rows, new.rows)
        kurtosis = self._kurtosis if self._has_noise else 4  # a count's tail, in units of weight
        return Change(gap / self._sigma, _p_of_mean(gap / variance**0.5, rows, kurtosis, self._df))

    def constants(self) -> Change:
        """Chow's test. The size is about how far the two sides' own fits differ.

        Heavy tails may mean that noise grows with leverage, which inflates the statistic by up to
        the spread of the squared residuals. It is deflated to match.
        """
        if self._shared < 1:
            return NONE
        ratio = self._rise / self._shared / self._variance / max(1, (self._kurtosis - 1) / 3) ** 0.5
        gap = math.sqrt(self._rise * (1 / self._old.weight + 1 / self._new.weight))
        return Change(gap / self._sigma, float(stats.f.sf(ratio, self._shared, self._df)))

    def noise(self) -> Change:
        """The new rows' residual SD with constants of their own, over the old rows'.

        Heavy tails make a variance less certain, which costs degrees of freedom (Box, 1953).
        """
        if not self._has_noise or self._new_df < 1:
            return Change(1.0, 1.0)
        ratio, share = self._new_rss / self._new_df / self._sigma**2, 2 / (self._kurtosis - 1)
        spread = stats.f(share * self._new_df, share * self._old_df)
        return Change(math.sqrt(ratio), 2 * float(min(spread.sf(ratio), spread.cdf(ratio))))
