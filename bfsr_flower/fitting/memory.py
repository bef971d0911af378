"""What a model keeps of the rows that it has absorbed: their deviance as a function of a point.

Their `Curvature` at the estimate gives that exactly under least squares, for a formula that is
linear in its constants. Any other formula also bends away from its tangent. That bend is taken from
the made-up anchor rows, so the deviance is quadratic in the formula's values, where it truly is,
and does not depend on how the constants are written.
"""

import copy
import math
from dataclasses import replace

import numpy as np

from ..families.family import Family
from ..formulas.evaluation import Array, Evaluator
from ..formulas.linear import linear_parts
from ..sampling.blocks import Point
from ..statistics.curvature import Curvature, lengths
from ..statistics.site_curvatures import SiteCurvatures


class Memory:
    def __init__(
        self,
        estimate: Point,
        curvature: Curvature | SiteCurvatures,
        anchors: Array,
        scatter: Array | None = None,
        imputed: Array | None = None,
    ) -> None:
        """`anchors` resemble the absorbed rows. `SiteCurvatures` come back from `by_site` only."""
        self._site_weights, self.scatter = np.empty(0), scatter  # the root of patients' scores
        self.imputed = imputed  # likewise of the scores' covariance between imputations
        if isinstance(sites := curvature, SiteCurvatures):  # their means move as made-up rows do
            self._site_weights = sites.weights
            curvature = replace(sites.within, root=np.vstack([sites.within.root, sites.means]))
        assert isinstance(curvature, Curvature)
        self._at_estimate, self._kept = curvature, 1.0
        self._estimate, self._blocks, tree = estimate.vector, estimate.blocks, estimate.formula
        constants, everywhere = self._estimate[self._blocks.constants], Evaluator(tree, anchors)
        values, slopes = everywhere.values(constants), self._slopes(everywhere, self._estimate)
        usable = (np.abs([values, *slopes]) < 1e290).all(axis=0) & linear_parts(tree).bends
        self._formula, count = Evaluator(tree, anchors[:, usable]), int(usable.sum())
        self._values, scale = values[usable], lengths(slopes[:, usable].T)[:, None]
        left, sizes, right = np.linalg.svd(slopes[:, usable] / scale)
        summary = np.vstack([curvature.root, curvature.means])
        rank, effects = int((sizes > 1e-9).sum()), summary[:, :-1].T / scale
        # A change at the anchors that lies along the tangent acts as that change of constants, and
        # the rest of it adds to the deviance. What the anchors do not show is taken as linear.
        along = (right[:rank].T / sizes[:rank]) @ left[:, :rank].T @ effects
        bend = math.sqrt(curvature.weight / max(count, 1)) * right[rank:].T
        self._by_values = np.hstack([bend, along])
        unseen = (scale * left[:, rank:]) @ left[:, rank:].T @ effects
        self._by_point = np.pad(unseen, ((0, 0), (count - rank, 0)))
        self._start = np.pad(summary[:, -1], (count - rank, 0))

    def _slopes(self, formula: Evaluator, at: Array) -> Array:
        slopes = formula.jacobian(at[self._blocks.constants])
        return np.pad(slopes, ((0, len(at) - len(slopes)), (0, 0)))

    def faded(self, kept: float) -> "Memory":
        """With each row counting as this share of one."""
        other = copy.copy(self)
        other._kept = kept * self._kept
        other.scatter = None if self.scatter is None else kept * self.scatter
        other.imputed = None if self.imputed is None else kept * self.imputed
        return other

    def _residuals(self, at: Array) -> Array:
        """Those of the made-up rows, and last the mean of the real ones."""
        change = self._formula.values(at[..., self._blocks.constants]) - self._values
        return self._start - (at - self._estimate) @ self._by_point - change @ self._by_values

    @np.errstate(all="ignore")
    def log_likelihood(self, family: Family, draws: Array) -> Array:
        """For draws (count, blocks); minus infinity where the formula is undefined."""
        old, squares = self._at_estimate, self._residuals(draws[:, self._blocks.located]) ** 2
        deviance = self._kept * (old.excess + squares[:, :-1].sum(axis=1))
        result = family.log_likelihood(
            deviance, self._kept * old.rows, draws[:, self._blocks.scale]
        )
        return np.where(np.isfinite(result), result, -np.inf)

    def added_to(self, new: Curvature, at: Array) -> Curvature | None:
        """Together with the curvature of new rows at the same point."""
        old = self.curvature(at)
        return old and Curvature.total([new, old])

    def by_site(self, at: Array) -> SiteCurvatures | None:
        """As `curvature`."""
        if not (stacked := self._unfaded(at)):
            return None
        root, means = np.split(stacked.root, [-len(self._site_weights)])
        within = replace(stacked, root=root).weighted(self._kept)
        return SiteCurvatures(within, self._kept * self._site_weights, means)

    def curvature(self, at: Array) -> Curvature | None:
        """At a point's vector; None where the formula is undefined."""
        whole = self._unfaded(at)
        return whole and whole.weighted(self._kept)

    @np.errstate(all="ignore")
    def _unfaded(self, at: Array) -> Curvature | None:
        slopes = self._by_point + self._slopes(self._formula, at) @ self._by_values
        rows = np.column_stack([slopes.T, self._residuals(at)])
        if not np.abs(rows).max() < 1e300:
            return None
        return replace(self._at_estimate, root=rows[:-1], means=rows[-1])
