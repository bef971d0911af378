"""Quantiles of many mixtures that lie near one, without a distribution function for each row.

Each draw's distribution function is expanded in the powers of how far a row moves that draw's
location. The average over the draws is then a matrix product, which gives each row's distribution
function at a few outcomes around each quantile, and a polynomial joins those. The first term that
either step leaves out estimates its error. A quantile is given only if that error cannot move it
by more than `TOLERANCE`, or if it is a count, at all.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import scipy
from numpy.polynomial.polynomial import polyvander
from numpy.typing import NDArray

from ..formulas.evaluation import Array

TOLERANCE = 0.004  # as a share of the interval's width
BLOCK_ROWS = 256  # whose draws are held at once. More leave the cache, and fewer cost more calls.
LOT_ROWS = 8 * BLOCK_ROWS  # for work that does not go through all the draws
_DEGREE = 5  # odd, so that the first power left out is never negative
_PROBES = 0.1 * (np.arange(_DEGREE + 2) - (_DEGREE + 1) / 2)  # moves, in widths of the noise
_REACH = 3.0  # in widths. A draw that moves this far counts as unknown, however flat its function.
_ROUNDING = 1e-7  # of a probability, from single precision
_NEGLIGIBLE = 1e-15  # smaller coefficients give subnormal products, which are slow
# Draws that lie far apart make a mixture bumpy. So knots are at most so many widths apart, by the
# noise of the draw at this quantile.
_WIDEST_SPACING, _NARROW = 0.4, 0.025
_HALVINGS = 14  # of the span of the knots
_LAST_TERM = 1e-12  # of the exponential's series, whose error is then smaller still


class _Window(NamedTuple):
    reach: float  # in normal SDs, to either side of a quantile
    knots: int


# Counts must come out exact, and their rows lie further from the mixture that is expanded.
_OF_COUNTS, _OF_MEASUREMENTS = _Window(0.5, 8), _Window(0.25, 4)


def batches(rows: NDArray[Any], size: int) -> Iterator[NDArray[Any]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def product(rows: NDArray[Any], matrix: NDArray[Any]) -> NDArray[Any]:
    """`rows @ matrix` in blocks of one size, since BLAS rounds differently for each size."""
    count, size = rows.shape
    if spare := -count % BLOCK_ROWS:
        rows = np.vstack([rows, np.zeros((spare, size), rows.dtype)])
    return (rows.reshape(-1, BLOCK_ROWS, size) @ matrix).reshape(-1, matrix.shape[1])[:count]


def mean_exponential(values: Array) -> Array:
    """Each row's mean of `exp(values)`, from ten central moments where those are enough.

    That is quicker where NumPy has no vectorised exponential. Moments beyond the fourth add so
    little that single precision does for them. `values` is overwritten.
    """
    count = values.shape[1]
    centres = np.vecdot(values, np.ones(count)) / count
    values -= centres[:, None]
    powers = [values, values * values]
    sums = count + np.vecdot(values, values) / 2
    for order in range(3, 11):
        if order == 5:
            powers = [power.astype(np.float32) for power in powers]
        if order > 2 * len(powers):
            powers.append(powers[-1] * powers[0])
        term = np.vecdot(powers[(order - 1) // 2], powers[order // 2 - 1]) / math.factorial(order)
        sums += term
    is_wide = ~(term < _LAST_TERM * count)
    sums[is_wide] = np.exp(values[is_wide]).sum(axis=1)
    return np.exp(centres) * (sums / count)


@dataclass(frozen=True)
class Expansion:
    levels: Array
    first: Array  # (levels, 1): the lowest knot around each quantile
    spacing: Array  # (levels, 1)
    is_count: bool
    in_logs: bool  # whether the knots are the logarithms of outcomes
    places: NDArray[np.intp]  # (knots, levels): among the distinct knots
    unmoved: Array  # (distinct knots,)
    locations: NDArray[np.float32]  # (draws,)
    scales: NDArray[np.float32]  # (draws,): a move times this, to the next power, is the error
    terms: NDArray[np.float32]  # (degree, draws, distinct knots): for the powers of that product

    @classmethod
    def of(
        cls,
        cdf: Callable[[Array, Array], Array],
        solve: Callable[[Array], Array],
        levels: Array,
        locations: Array,
        widths: Array,
        is_count: bool,
        is_positive: bool,
    ) -> Self:
        """Of the mixture whose draws have these locations and widths of noise.

        `cdf` takes outcomes (knots,) and locations (draws, 1), and gives (draws, knots). `solve`
        gives the mixture's quantiles. The `levels` are pairs, each the ends of an interval.
        """
        reach, count = _OF_COUNTS if is_count else _OF_MEASUREMENTS
        in_logs = is_positive and not is_count
        inner = scipy.special.ndtr(
            scipy.special.ndtri(levels) + np.resize([reach, -reach], len(levels))
        )
        found = solve(levels)[:, None], solve(inner)[:, None]
        middle, near = np.log(found) if in_logs else found
        narrow = np.quantile(widths, _NARROW) * (middle + 1 if is_count else 1)
        spacing = np.minimum(2 * np.abs(near - middle) / (count - 1), _WIDEST_SPACING * narrow)
        spacing = np.maximum(np.ceil(spacing), 1) if is_count else spacing
        low = middle - spacing * (count - 1) / 2
        low = np.maximum(np.floor(low), -1) if is_count else low
        knots, places = np.unique((low + spacing * np.arange(count)).T, return_inverse=True)
        outcomes = np.exp(knots) if in_logs else knots
        probed = [cdf(outcomes, (locations + move * widths)[:, None]) for move in _PROBES]
        series = np.tensordot(np.linalg.inv(polyvander(_PROBES, _DEGREE + 1)), probed, 1)
        scales = np.maximum(np.abs(series[-1]).max(axis=1) ** (1 / (_DEGREE + 1)), 1 / _REACH)
        series /= polyvander(scales, _DEGREE + 1).T[:, :, None] * len(widths)
        series[np.abs(series) < _NEGLIGIBLE] = 0
        single = (own.astype(np.float32) for own in (locations, scales / widths, series[1:-1]))
        return cls(levels, low, spacing, is_count, in_logs, places, series[0].sum(axis=0), *single)

    def averages(self, locations: Array, origins: Array) -> Array:
        """Each row's probabilities at the distinct knots, and last their error.

        `locations` has the shape (rows, draws), and counts from each row's origin.
        """
        moves = np.subtract(locations, origins[:, None], out=np.empty(locations.shape, np.float32))
        moves -= self.locations
        moves *= self.scales
        change, power = product(moves, self.terms[0]), moves * moves
        for term in self.terms[1:-1]:
            change += product(power, term)
            power *= moves
        change += product(power, self.terms[-1])
        return np.column_stack([self.unmoved + change, np.vecdot(power, moves) / len(self.scales)])

    def quantiles(self, averages: Array) -> Array:
        """In the shape (levels, rows), and NaN for a row that is in doubt."""
        differences, degree = averages.T[self.places], len(self.places) - 1
        for order in range(1, degree + 1):  # Newton's divided differences
            differences[order:] = (differences[order:] - differences[order - 1 : -1]) / order
        differences[0] -= self.levels[:, None]
        last = self.first + self.spacing * degree

        def excess(at: Array) -> Array:
            steps, total = (at - self.first) / self.spacing, differences[-1].copy()
            for knot in reversed(range(degree)):
                total *= steps - knot
                total += differences[knot]
            return total

        def error(at: Array) -> Array:
            steps = (at - self.first) / self.spacing
            between = np.prod([steps - knot for knot in range(degree + 1)], axis=0)
            return averages[:, -1] + _ROUNDING + np.abs(differences[-1] * between) / 2

        stride, halvings = last - self.first, _HALVINGS
        if self.is_count:
            halvings = int(np.frexp(stride.max() - 1)[1])
            stride = np.exp2(halvings)
        under = np.broadcast_to(self.first, differences.shape[1:])
        for _ in range(halvings):
            stride = stride / 2
            trial = np.minimum(under + stride, last)
            under = np.where(excess(trial) < 0, trial, under)
        if self.is_count:
            found = over = under + 1
        else:
            found = np.exp(under + stride / 2) if self.in_logs else under + stride / 2
            slack = TOLERANCE * np.repeat(np.abs(found[1::2] - found[::2]), 2, axis=0)
            ends = np.maximum([found - slack, found + slack], 0 if self.in_logs else -np.inf)
            under, over = np.log(ends) if self.in_logs else ends
        under, over = np.clip([under, over], self.first, last)
        sure = (excess(under) < -error(under)) & (excess(over) > error(over))
        return np.where(sure.all(axis=0), found, np.nan)
