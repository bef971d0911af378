"""Bounds on some of a point's values, and the normal distribution that they truncate.

A truncated normal is drawn one bounded value at a time, each given those before it (Geweke,
Hajivassiliou and Keane). Each is tilted towards the mode, so that a bound far out in the tail costs
nothing (after Botev, 2017). One bound makes that exact, and with more a draw has a weight.
"""

from dataclasses import dataclass, field

import numpy as np
import scipy
from numpy.typing import NDArray

from ..formulas.evaluation import Array

_MASS_POINTS = 32  # from which the mass within several bounds is estimated
_CANDIDATES = 64  # for each draw within several bounds, of which one is chosen by its weight


@dataclass(frozen=True)
class Limits:
    """On the values at some positions. An open end is infinite."""

    positions: tuple[int, ...] = ()
    lows: Array = field(default_factory=lambda: np.empty(0))
    highs: Array = field(default_factory=lambda: np.empty(0))

    def __bool__(self) -> bool:
        return bool(self.positions)

    def ends(self, size: int) -> tuple[Array, Array]:
        """For each of so many values."""
        lows, highs = np.full(size, -np.inf), np.full(size, np.inf)
        lows[[*self.positions]], highs[[*self.positions]] = self.lows, self.highs
        return lows, highs

    def hold(self, vector: Array) -> bool:
        own = vector[[*self.positions]]
        return not ((own < self.lows) | (own > self.highs)).any()

    def clipped(self, points: Array) -> Array:
        return points.clip(*self.ends(points.shape[-1]))

    def moved(self, at: Array, shift: Array) -> Array:
        """A shift that reaches a bound ends exactly on it, whatever rounding error says."""
        lows, highs = self.ends(len(at))
        return np.select([shift <= lows - at, shift >= highs - at], [lows, highs], at + shift)

    def region(self, size: int) -> "Region":
        return Region(np.eye(size)[[*self.positions]], self.lows, self.highs)


@dataclass(frozen=True)
class Region:
    """The points whose products with `rows` (bounds, located values) lie within the bounds."""

    rows: Array
    lows: Array
    highs: Array

    def holds(self, points: Array) -> NDArray[np.bool_]:
        values = points[:, : self.rows.shape[1]] @ self.rows.T
        return np.all((values >= self.lows) & (values <= self.highs), axis=1)

    def before(self, offset: Array, matrix: Array) -> "Region":
        """The points that `offset + matrix @ point` takes into this region."""
        shift = self.rows @ offset
        return Region(self.rows @ matrix, self.lows - shift, self.highs - shift)


def bounded_solution(
    matrix: Array, target: Array, lows: Array, highs: Array
) -> tuple[Array, Array]:
    """Of least squares, with -1 for each value that its low bound holds, and 1 for its high one."""
    unit = float(np.linalg.norm(target)) or 1.0
    ends, most = (lows / unit, highs / unit), 10 * len(lows)
    found = scipy.optimize.lsq_linear(matrix, target / unit, ends, "bvls", tol=1e-14, max_iter=most)
    return unit * found.x, found.active_mask


class Truncation:
    """Standard normals u, of which `deviations * u + means` must lie in a region.

    Its functions take many such distributions at once, as means and SDs (count, size). They are
    to be like the typical one, which decides the order of the bounds and which of them bind.
    """

    def __init__(self, region: Region, means: Array, deviations: Array) -> None:
        self._region = region
        _, root, lows, highs = self._standardised(means[None], deviations[None])
        sizes = np.linalg.norm(root[0], axis=1)
        lows, highs = lows[0] / sizes, highs[0] / sizes
        whitening = np.linalg.pinv(root[0] / sizes[:, None])
        _, sides = bounded_solution(whitening, np.zeros(len(sizes)), lows, highs)
        order = np.lexsort((_truncated(lows, highs, 0.5)[1], sides == 0))  # the tightest first
        self._region = Region(region.rows[order], region.lows[order], region.highs[order])
        self._sides = sides[order][: np.count_nonzero(sides)]

    def _standardised(self, means: Array, deviations: Array) -> tuple[Array, Array, Array, Array]:
        """Q and a lower triangular L, such that L Q' u must lie between the other two."""
        region = self._region
        basis, upper = np.linalg.qr(deviations[:, :, None] * region.rows.T)
        signs = np.where(upper.diagonal(axis1=1, axis2=2) < 0, -1.0, 1.0)[:, None]
        centres = means @ region.rows.T
        lows, highs = region.lows - centres, region.highs - centres
        return basis * signs, upper.swapaxes(1, 2) * signs, lows, highs

    def _drawn(self, root: Array, lows: Array, highs: Array, levels: Array) -> tuple[Array, Array]:
        """Q' u at levels (candidates, count, bounds), and the log weights."""
        held, diagonal = len(self._sides), root.diagonal(axis1=1, axis2=2)
        corner = np.where(self._sides < 0, lows[:, :held], highs[:, :held])[:, :, None]
        unit = root[:, :held, :held] / diagonal[:, None, :held]
        mode = np.linalg.solve(root[:, :held, :held], corner)
        tilts = np.zeros(lows.shape)
        tilts[:, :held] = (mode - np.linalg.solve(unit.swapaxes(1, 2), mode))[:, :, 0]
        z, logs = np.zeros((len(levels), *lows.shape)), np.zeros((len(levels), len(lows)))
        for i, tilt in enumerate(tilts.T):
            known = (z * root[:, i]).sum(axis=2)
            low, high = ((own[:, i] - known) / diagonal[:, i] - tilt for own in (lows, highs))
            value, log_mass = _truncated(low, high, levels[:, :, i])
            z[:, :, i] = value + tilt
            logs += log_mass - tilt * (value + tilt / 2)
        return z, logs

    @np.errstate(all="ignore")
    def log_mass(self, means: Array, deviations: Array) -> Array:
        bounds = len(self._region.rows)
        count = _MASS_POINTS if bounds > 1 else 1
        even = np.tile((np.arange(count)[:, None, None] + 0.5) / count, bounds)
        levels = np.random.default_rng(0).permuted(even, axis=0)  # the same for all, so smooth
        _, logs = self._drawn(*self._standardised(means, deviations)[1:], levels)
        return np.nan_to_num(np.logaddexp.reduce(logs) - np.log(count), nan=-np.inf, neginf=-np.inf)

    @np.errstate(all="ignore")
    def moved_inside(self, means: Array, deviations: Array, u: Array) -> Array:
        """Truncated draws from standard normal ones, which a distant bound leaves as they are."""
        basis, root, lows, highs = self._standardised(means, deviations)
        own, rng = np.einsum("cs,csb->cb", u, basis), np.random.default_rng(0)
        count = _CANDIDATES if own.shape[1] > 1 else 1
        levels = np.concatenate(
            [scipy.special.ndtr(own)[None], rng.random((count - 1, *own.shape))]
        )
        z, logs = self._drawn(root, lows, highs, levels.clip(1e-12, 1 - 1e-12))
        chosen = np.zeros(len(u), int)
        for i in range(1, count):  # rejection sampling, under the largest weight
            refused = np.log(rng.random(len(u))) > logs[i - 1] - logs.max(axis=0)
            chosen[(chosen == i - 1) & refused] = i
        return u + np.einsum("cb,csb->cs", z[chosen, np.arange(len(u))] - own, basis)


def _truncated(low: Array, high: Array, level: Array | float) -> tuple[Array, Array]:
    """A standard normal's quantile between two ends, and its log mass there, even in a far tail."""
    flip = low > -high
    start = scipy.special.log_ndtr(np.where(flip, -high, low))
    end = scipy.special.log_ndtr(np.where(flip, -low, high))
    share = -np.expm1(start - end)
    value = scipy.special.ndtri_exp(end + np.log1p(-share * np.where(flip, level, 1 - level)))
    return np.where(flip, -value, value), end + np.log(share)
