"""How far the sites' effects spread: its prior, and its posterior on a grid of logarithms."""

import math
from collections.abc import Callable

import numpy as np

from ..families.family import Family
from ..formulas.evaluation import Array
from ..sampling.effects import effect_sd
from ..sampling.priors import lower_root
from ..statistics.curvature import Spectrum
from ..statistics.site_curvatures import SiteCurvatures

_CELLS = 48
_ZOOMS = 3
_ALL_BUT_FREE = 5.0  # typical standard errors; at this spread a level is shrunk by 4%
_NEGLIGIBLE = 12.0  # a log density so far below the highest


def first_spread(family: Family) -> float:
    """Before any fit. It is on the wide side, so that the sites' baselines mislead no start."""
    return 10.0 if family.has_scale else family.spread / 2


class SpreadPrior:
    """Flat up to a typical site's standard error, and from there flat in the logarithm.

    So sites that clearly differ give the restricted maximum likelihood estimate, and Student's
    interval for a new site. A half-normal factor ends the tail, which two sites would not.
    In a stratified model it stays so wide that differences between sites bear on no constant.
    """

    def __init__(self, family: Family, sites: SiteCurvatures) -> None:
        within, self._sites = sites.within, sites.count
        # Sites of one row each have no variation within, and then the outcome's has to do.
        spare = within.rows - sites.count
        variance = family.dispersion(within.deviance, max(spare, 1))
        if spare < 1 and family.has_scale:
            variance = family.spread**2
        self._widest = effect_sd(family) / math.sqrt(variance)
        self._error = min(math.sqrt(sites.count / sites.weights.sum()), self._widest)
        self._ends = math.log(self._error) - 7, math.log(self._widest) + 2
        self._least = min(_ALL_BUT_FREE * self._error, self._widest) if family.is_stratified else 0
        grid, cell = np.linspace(*self._ends, 400, retstep=True)
        self._log_total = float(np.logaddexp.reduce(self._shape(grid)) + math.log(cell))

    @np.errstate(over="ignore")
    def _shape(self, logs: Array) -> Array:
        spreads = np.exp(logs)
        ends = (spreads / self._widest) ** 2 / 2
        if self._least:
            ends = ends + self._sites * (self._least / spreads) ** 2 / 2
        return logs - np.log(np.hypot(spreads, self._error)) - ends

    def log_density(self, logs: Array) -> Array:
        """Of the spread's logarithm."""
        return self._shape(logs) - self._log_total

    def grid(self, log_likelihood: Callable[[float], float]) -> tuple[Array, Array]:
        """Even steps of the logarithm that cover the posterior, and the log joint at each."""
        ends = self._ends
        for _ in range(_ZOOMS):
            logs = np.linspace(*ends, _CELLS)
            heights = self.log_density(logs) + [log_likelihood(math.exp(own)) for own in logs]
            heights = np.where(np.isfinite(heights), heights, -1e300)
            inside = np.flatnonzero(heights >= heights.max() - _NEGLIGIBLE)
            if inside[-1] - inside[0] > _CELLS / 2:
                break
            ends = logs[max(inside[0] - 1, 0)], logs[min(inside[-1] + 1, _CELLS - 1)]
        return logs, heights


@np.errstate(all="ignore")
def restricted_posterior(family: Family, sites: SiteCurvatures) -> tuple[Array, Array]:
    """As `SpreadPrior.grid`, with the point and the scale integrated out under flat priors."""
    prior = SpreadPrior(family, sites)
    sites = sites.through(Spectrum.of(sites.marginal(first_spread(family)).slopes).half_inverse)
    spare = max(sites.within.rows - sites.within.slopes.shape[1], 1)

    def log_likelihood(spread: float) -> float:
        rows = np.vstack([sites.within.root, sites.between(spread)])
        *sizes, rest = np.abs(lower_root(rows).diagonal())
        fit = family.profile(sites.within.excess + rest**2, spare)
        return -float(fit + sites.volume(spread)) / 2 - float(np.log(sizes).sum())

    return prior.grid(log_likelihood)


def peak(logs: Array, heights: Array) -> float:
    """The likeliest spread on a grid, by a parabola through the highest three points."""
    i = int(heights.argmax())
    if not 0 < i < len(logs) - 1:
        return math.exp(logs[i])
    before, at, after = heights[i - 1 : i + 2]
    shift = (after - before) / (2 * (2 * at - before - after) or 1)
    return math.exp(logs[i] + shift * (logs[1] - logs[0]))


def quantiles(logs: Array, heights: Array, levels: Array) -> Array:
    """Of the logarithm, which is even within each cell of the grid."""
    below = np.append(0, np.cumsum(np.exp(heights - heights.max())))
    edges = np.append(logs, 2 * logs[-1] - logs[-2]) - (logs[1] - logs[0]) / 2
    return np.interp(levels * below[-1], below, edges)
