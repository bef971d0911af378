"""Quantiles of many mixtures that lie near one, without a distribution function for each row.

Each draw's distribution function is expanded in the powers of how far a row moves that draw's
location. The average over the draws is then a matrix product, which gives each row's distribution
function at a few outcomes around each quantile, and a polynomial joins those. The first term that
either step leaves out estimates its error. A quantile is given only if that error cannot move it
by more than `TOLERANCE`, so whole numbers in a narrow interval are exact.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.polynomial.polynomial import polyvander
from numpy.typing import NDArray

from ..formulas.evaluation import Array

TOLERANCE = 0.004  # as a share of the interval's width
BLOCK_ROWS = 64  # whose draws fit a processor's cache
_DEGREE = 5  # odd, so that the first power left out is never negative
_PROBES = 0.1 * (np.arange(_DEGREE + 2) - (_DEGREE + 1) / 2)  # moves, in widths of the noise
_KNOTS = np.arange(8.0)
_REACH = 3.0  # in widths. A draw that moves this far counts as unknown, however flat its function.
_ROUNDING = 1e-7  # of a probability, from single precision
_NEGLIGIBLE = 1e-15  # smaller coefficients give subnormal products, which are slow
_HALVINGS = 16  # of a window of about one width


def batches(rows: NDArray[np.intp], size: int) -> Iterator[NDArray[np.intp]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def product(rows: NDArray[Any], matrix: NDArray[Any]) -> NDArray[Any]:
    """`rows @ matrix` in blocks of one size, since BLAS rounds differently for each size."""
    count, size = rows.shape
    if spare := -count % BLOCK_ROWS:
        rows = np.vstack([rows, np.zeros((spare, size), rows.dtype)])
    return (rows.reshape(-1, BLOCK_ROWS, size) @ matrix).reshape(-1, matrix.shape[1])[:count]


@dataclass(frozen=True)
class Expansion:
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
        locations: Array,
        widths: Array,
        windows: Array,
        is_count: bool,
        is_positive: bool,
    ) -> Self:
        """`cdf` takes outcomes (knots,) and locations (draws, 1), and gives (draws, knots).

        `widths` has each draw's width of noise, and `windows` two outcomes around each quantile.
        """
        in_logs = is_positive and not is_count
        low, high = (np.log(windows) if in_logs else windows).T[:, :, None]
        spacing = (high - low) / _KNOTS[-1]
        if is_count:
            spacing = np.maximum(np.ceil(spacing), 1)
            low = np.maximum(np.floor((low + high - spacing * _KNOTS[-1]) / 2), -1)
        knots, places = np.unique((low + spacing * _KNOTS).T, return_inverse=True)
        outcomes = np.exp(knots) if in_logs else knots
        probed = [cdf(outcomes, (locations + move * widths)[:, None]) for move in _PROBES]
        series = np.tensordot(np.linalg.inv(polyvander(_PROBES, _DEGREE + 1)), probed, 1)
        scales = np.maximum(np.abs(series[-1]).max(axis=1) ** (1 / (_DEGREE + 1)), 1 / _REACH)
        series /= polyvander(scales, _DEGREE + 1).T[:, :, None] * len(widths)
        series[np.abs(series) < _NEGLIGIBLE] = 0
        single = (own.astype(np.float32) for own in (locations, scales / widths, series[1:-1]))
        return cls(low, spacing, is_count, in_logs, places, series[0].sum(axis=0), *single)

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

    def quantiles(self, averages: Array, levels: Array) -> Array:
        """In the shape (levels, rows), and NaN if in doubt. The levels are pairs of ends."""
        differences, errors = averages.T[self.places], averages[:, -1] + _ROUNDING
        for order in range(1, len(_KNOTS)):  # Newton's divided differences
            differences[order:] = (differences[order:] - differences[order - 1 : -1]) / order
        differences[0] -= levels[:, None]

        def excess(at: Array) -> Array:
            steps, total = (at - self.first) / self.spacing, differences[-1].copy()
            for knot, difference in zip(_KNOTS[-2::-1], differences[-2::-1], strict=True):
                total *= steps - knot
                total += difference
            return total

        def error(at: Array) -> Array:
            steps = (at - self.first) / self.spacing
            between = np.prod([steps - knot for knot in _KNOTS], axis=0)
            return errors + np.abs(differences[-1] * between) / 2

        last = self.first + self.spacing * _KNOTS[-1]
        span = float(np.max(last - self.first))
        below = np.broadcast_to(self.first, differences.shape[1:])
        stride = 2 ** np.ceil(np.log2(span)) if self.is_count else last - self.first
        for _ in range(_HALVINGS):
            stride = np.ceil(stride / 2) if self.is_count else stride / 2
            trial = np.minimum(below + stride, last)
            below = np.where(excess(trial) < 0, trial, below)
            if self.is_count and stride == 1:
                break
        found = below + (1 if self.is_count else stride / 2)
        found = np.exp(found) if self.in_logs else found
        slack = TOLERANCE * np.repeat(np.abs(found[1::2] - found[::2]), 2, axis=0)
        under, over = found - slack, found + slack
        if self.is_count:
            under, over = np.ceil(under) - 1, np.floor(over)
        if self.in_logs:
            under, over = np.log(np.maximum(under, 0)), np.log(over)
        under, over = np.clip(under, self.first, last), np.clip(over, self.first, last)
        sure = (excess(under) < -error(under)) & (excess(over) > error(over))
        return np.where(sure.all(axis=0), found, np.nan)
