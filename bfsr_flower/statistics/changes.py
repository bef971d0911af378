"""Tests of whether new rows come from the same source as old ones. Each gives a size and a p-value.

The tests of the relation compare the new rows with the old rows' posterior predictive. For a
formula that is linear in its constants, with normal noise, they are the classical t and F tests.
Each test is loosened where tails are heavier than normal, as clinical values' often are.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import scipy

from ..formulas.evaluation import Array
from .curvature import Curvature
from .site_curvatures import SiteCurvatures

AlarmKind = Literal["mean", "range", "level", "constants", "noise"]
Variance = Callable[[float, float], float]

HARMLESS = {  # sizes between these raise no alarm, however many rows show them
    "mean": (-0.2, 0.2),
    "range": (0.0, 0.02),
    "level": (-0.1, 0.1),
    "constants": (0.0, 0.15),
    "noise": (2 / 3, 1.15),
}
_KNOWN = 1e9  # degrees of freedom, where the variance is not estimated


class Change(NamedTuple):
    size: float
    p: float


NONE = Change(0.0, 1.0)


def _p_of_mean(z: float, rows: float, kurtosis: float, degrees: float = _KNOWN) -> float:
    """Two-sided, from a Student-t with the kurtosis that a mean of so many rows retains."""
    own = 4 + 6 * rows / max(kurtosis - 3, 1e-9)
    return float(2 * scipy.stats.t.sf(abs(z), min(own, degrees)))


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
    fewer = scipy.stats.betabinom.cdf(outside - 1, new_rows, 2, max(old_rows - 1, 1))
    return Change(outside / new_rows, max(0.0, 1 - float(fewer)))


class Comparison:
    """Old and new rows under one formula, with both curvatures taken at one estimate.

    Sizes are in the old rows' residual SDs if the model has a noise level, and otherwise in the
    predictor's units. `variance` gives that level from a deviance and a number of rows.
    """

    def __init__(self, old: Curvature, new: Curvature, variance: Variance | None) -> None:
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
        return Change(gap / self._sigma, float(scipy.stats.f.sf(ratio, self._shared, self._df)))

    def noise(self) -> Change:
        """The new rows' residual SD with constants of their own, over the old rows'.

        Heavy tails make a variance less certain, which costs degrees of freedom (Box, 1953).
        """
        if not self._has_noise or self._new_df < 1:
            return Change(1.0, 1.0)
        ratio, share = self._new_rss / self._new_df / self._sigma**2, 2 / (self._kurtosis - 1)
        spread = scipy.stats.f(share * self._new_df, share * self._old_df)
        return Change(math.sqrt(ratio), 2 * float(min(spread.sf(ratio), spread.cdf(ratio))))


@dataclass(frozen=True)
class Earlier:
    """What a model knows of its old rows. The arrays have an entry for each input."""

    curvature: Curvature | SiteCurvatures
    chain: Array  # the point's derivatives by the coordinates in which the rows are compared
    used: tuple[int, ...]  # the inputs of the formula
    patients: float
    means: Array
    spreads: Array
    lows: Array
    highs: Array

    def compared(self, new: Curvature | SiteCurvatures, variance: Variance | None) -> Comparison:
        if isinstance(old := self.curvature, SiteCurvatures):
            assert isinstance(new, SiteCurvatures)
            old, new = _within_sites(old, new)
        assert isinstance(new, Curvature)
        return Comparison(old.through(self.chain), new.through(self.chain), variance)


class Batch(NamedTuple):
    """New rows: one site's, or all sites' together."""

    curvature: Curvature | SiteCurvatures
    patients: float
    means: Array
    spreads: Array
    outside: Array  # the share of rows beyond each input's earlier range


@dataclass(frozen=True)
class Alarm:
    kind: AlarmKind
    input: int | None
    size: float
    p: float


def _within_sites(old: SiteCurvatures, new: SiteCurvatures) -> tuple[Curvature, Curvature]:
    """Old and new rows, where a site's level is free, but should stay as its old rows had it."""
    present, after = new.weights > 0, new.within
    weights, known = new.weights[present], old.weights[present]
    gaps, shares = (new.means - old.means)[present] * (known > 0)[:, None], weights / weights.sum()
    root = np.vstack([after.root, np.sqrt(weights * known / (weights + known))[:, None] * gaps])
    rows = max(after.rows - np.count_nonzero(known == 0), after.rows / 2)
    doubt = max(float(shares[known > 0] ** 2 @ (1 / known[known > 0])), 1 / old.within.weight)
    before = replace(old.within, weight=1 / doubt, means=np.zeros(gaps.shape[1]))
    spare = max(before.rows - old.count, before.rows / 2)
    before = replace(before, rows=spare, errors=before.errors * spare / before.rows)
    errors = after.errors * rows / after.rows
    return before, replace(after, rows=rows, root=root, means=shares @ gaps, errors=errors)


def alarms(old: Earlier, new: Batch, variance: Variance | None, chance: float) -> tuple[Alarm, ...]:
    """The changes that matter and that chance does not explain. `chance` is for each kind."""
    comparison = old.compared(new.curvature, variance)
    tests: dict[tuple[AlarmKind, int | None], Change] = {
        ("level", None): comparison.level(),
        ("constants", None): comparison.constants(),
        ("noise", None): comparison.noise(),
    }
    for i in old.used:
        tests["mean", i] = mean_change(
            (old.patients, old.means[i], old.spreads[i]),
            (new.patients, new.means[i], new.spreads[i]),
            max(old.highs[i] - old.means[i], old.means[i] - old.lows[i]),
        )
        outside = round(new.outside[i] * new.patients)
        tests["range", i] = range_change(old.patients, round(new.patients), outside)
    return tuple(
        Alarm(kind, i, float(size), p)
        for (kind, i), (size, p) in tests.items()
        if p * (1 if i is None else len(old.used)) < chance
        and not HARMLESS[kind][0] <= size <= HARMLESS[kind][1]
    )
