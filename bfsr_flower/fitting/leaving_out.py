"""A formula's constants, refitted without one site's rows, by that site.

Totals with and without a site would give its sums away. So the site gets the curvature of all rows
and takes its own away. What is left stands for the other sites, as a model's `Memory` stands for
its old rows. That is exact under least squares for a formula that is linear in its constants.
Otherwise it holds only nearby. So a site whose refit lies far off says roughly where, and gets the
curvature there.
"""

from typing import NamedTuple

import numpy as np
import scipy

from ..families.family import Family
from ..formulas.evaluation import Array
from ..formulas.linear import linear_parts
from ..protocol.questions import Pooled, Predictor
from ..sampling.blocks import Point
from ..sampling.coordinates import Coordinates
from ..sampling.laplace import balanced_normal
from ..sampling.priors import covariance_root
from ..statistics.curvature import LEAST_SHARE, Curvature, Spectrum
from ..statistics.mixtures import spread_levels
from ..statistics.site_curvatures import SiteCurvatures
from .constraints import within
from .memory import Memory
from .mode import Mode, Objective, mode_at_hand
from .site_effects import integrated
from .spread import peak, quantiles, restricted_posterior

_TOLERANCE = 1e-4  # in height
_DRAWS = 400
# In standard errors: a site tells where its refit lies no more closely, since the exact place would
# give its sums with the residuals. The baseline has many more of those.
_STRIDE, _BASELINE_STRIDE = 1.0, 2.0


class OtherSites:
    """What the rows that are not left out say of the sites' effects."""

    def __init__(self, family: Family, sites: SiteCurvatures) -> None:
        self.sites, self._grid = sites, restricted_posterior(family, sites)
        self.spread = peak(*self._grid)

    def with_effect(self, table: Array, origin: Point, site: int) -> Array:
        """An estimate and its draws, with a site's effect in the intercept.

        It is a new site's, unless the model remembers earlier rows from there.
        """
        sites, blocks, count = self.sites, origin.blocks, len(table) - 1
        levels = sites.levels(table[:, blocks.located] - origin.vector)
        means, sds = sites.effects(levels, self.spread)
        scales = np.exp(table[1:, blocks.scale].sum(axis=1))
        effect, scatter = means[:, site], sds[site] * scales
        if not sites.weights[site]:
            if sites.count < 2:  # one other site shows no scatter, so no interval
                return table[:1]
            # The intercept's draws already have the doubt about the average at one spread.
            squares = np.exp(2 * quantiles(*self._grid, spread_levels(count, stream=0)))
            squares += (squares - self.spread**2) / sites.count
            scatter = np.sqrt(np.maximum(squares, 0)) * scales
        noise = np.append(0, scatter * scipy.special.ndtri(spread_levels(count, stream=1)))
        table[:, linear_parts(origin.formula).intercept] += effect + noise
        return table


class Refit(NamedTuple):
    pooled: Pooled
    family: Family
    whole: Curvature  # of all rows, with any effects integrated out
    mode: Mode
    others: OtherSites | None
    place: int | None  # of the site's effect

    @np.errstate(all="ignore")
    def roughly(self) -> Array | None:
        """Its vector, in whole strides along the axes of all rows. None if it is within one."""
        chart, whole = self.mode.coordinates, self.whole
        axes = whole.through(chart.jacobian()).spectrum()
        stride = _BASELINE_STRIDE if self.pooled.is_baseline else _STRIDE
        stride *= self.family.dispersion(whole.deviance, whole.rows) ** 0.5
        step = (self.mode.estimate - chart.estimate) * axes.scale
        strides = axes.values * (axes.right @ step) / stride
        if not (np.abs(strides) > 1).any():
            return None
        vector = chart.values(chart.estimate + stride * axes.half_inverse @ np.round(strides))
        return self.pooled.limits.clipped(vector) if np.isfinite(vector).all() else None

    @np.errstate(all="ignore")
    def predictor(self) -> Predictor:
        origin = self.mode.coordinates.origin
        table = np.append(self.mode.point.vector, [0.0] * self.family.has_scale)[None]
        if not self.pooled.is_baseline:
            table = np.vstack([table, self._draws()])
        table = self.pooled.limits.clipped(table)  # beyond, the formula may be undefined
        if self.others and self.place is not None:
            table = self.others.with_effect(table, origin, self.place)
        return Predictor(origin.at(table[0]), table[1:])

    def _draws(self) -> Array:
        """They give the usual t intervals where the formula is linear."""
        family, mode, rng = self.family, self.mode, np.random.default_rng(self.pooled.seed)
        rows, count = mode.curvature.rows, _DRAWS * family.predicts_outcomes
        sigmas, (deviance, rank) = np.ones((count, 1)), mode.curvature.least()
        if family.has_scale:
            chi2 = scipy.special.chdtri(max(rows - rank, 1), spread_levels(count, stream=2))
            sigmas = np.sqrt(rows * family.dispersion(deviance, rows) / chi2)[:, None]
        noise = balanced_normal(count, len(mode.estimate), rng) @ covariance_root(mode.slopes).T
        values = mode.coordinates.values(mode.estimate + sigmas * noise)
        log_scales = np.log(sigmas) + self.pooled.to_any_row
        return np.hstack([values, log_scales[:, : int(family.has_scale)]])


@np.errstate(all="ignore")
def refit_without(
    pooled: Pooled, own: Curvature, place: int | None, family: Family
) -> Refit | None:
    """None if the other rows do not determine it. `place` is that of the site's effect."""
    point, beliefs, others = pooled.about.points[0], dict(pooled.beliefs), None
    if isinstance(whole := pooled.curvature, SiteCurvatures):
        assert place is not None
        others = OtherSites(family, whole.less(own, place))
        whole, rest = whole.marginal(others.spread), integrated(family, others.sites, others.spread)
    else:
        rest = whole.less(own)
    free = [i for i in range(len(point.vector)) if i not in beliefs]
    seen = rest.slopes[:, free] @ Spectrum.of(whole.slopes[:, free]).half_inverse
    shares = np.linalg.eigvalsh(seen.T @ seen)
    if (shares < LEAST_SHARE).any() or rest.rows <= len(shares) or rest.rows < pooled.fewest_rows:
        return None
    objective = Objective(
        [Coordinates(point, pooled.anchors, pooled.plain)],
        family,
        beliefs,
        Memory(point, rest, pooled.anchors),
        allowed=within(pooled.ranges) if pooled.ranges else None,
        tolerance=_TOLERANCE,
        limits=pooled.limits,
    )
    mode = mode_at_hand(objective, lambda at: Curvature.empty(len(at.vector)))
    return Refit(pooled, family, whole, mode, others, place) if mode else None
