"""What a model keeps of the rows that it has absorbed: their RSS as a function of the constants.

With J the derivatives and r the residuals at the estimate, a square R with R'R = [J r]'[J r]
gives the RSS of a formula that is linear in its constants exactly. Any other formula also bends
away from its tangent. That bend is taken from the made-up anchor rows, so the RSS is quadratic in
the formula's values, where it truly is, and does not depend on how the constants are written.
"""

import copy
import math

import numpy as np

from ..formulas.evaluation import Array, Evaluator
from ..formulas.linear import linear_parts
from ..formulas.tree import Node, constants
from .curvature import Curvature
from .likelihood import Likelihood


def summarise(curvature: Curvature, chain: Array) -> Array:
    """R, and below it the means of [J r]. `chain` is as the curvature was made with."""
    rows = np.vstack([curvature.root(), curvature.means])
    return np.column_stack([np.linalg.solve(chain.T, rows[:, :-1].T).T, rows[:, -1]])


class Memory:
    def __init__(
        self, tree: Node, summary: Array, rows: float, kurtosis: float, anchors: Array
    ) -> None:
        """`tree` holds the estimate, and `anchors` resemble the absorbed rows."""
        self.rows, self._kept, self._estimate = rows, 1.0, np.array(constants(tree))
        self._kurtosis = kurtosis
        everywhere = Evaluator(tree, anchors)
        tangents = np.vstack(
            [everywhere.values(self._estimate), everywhere.jacobian(self._estimate)]
        )
        usable = (np.abs(tangents) < 1e100).all(axis=0) & linear_parts(tree).bends
        self._formula, count = Evaluator(tree, anchors[:, usable]), int(usable.sum())
        self._values, slopes = tangents[0, usable], tangents[1:, usable]
        lengths = np.hypot.reduce(slopes, axis=1, keepdims=True, initial=0)
        lengths[lengths == 0] = 1
        left, sizes, right = np.linalg.svd(slopes / lengths)
        rank, effects = int((sizes > 1e-9).sum()), summary[:, :-1].T / lengths
        # A change at the anchors that lies along the tangent acts as that change of constants, and
        # the rest of it adds to the RSS. What the anchors do not show is taken as linear.
        along = (right[:rank].T / sizes[:rank]) @ left[:, :rank].T @ effects
        self._by_values = np.hstack([math.sqrt(rows / max(count, 1)) * right[rank:].T, along])
        unseen = (lengths * left[:, rank:]) @ left[:, rank:].T @ effects
        self._by_constants = np.pad(unseen, ((0, 0), (count - rank, 0)))
        self._start = np.pad(summary[:, -1], (count - rank, 0))

    def faded(self, kept: float) -> "Memory":
        """With each row counting as this share of one."""
        other = copy.copy(self)
        other.rows, other._kept = kept * self.rows, kept * self._kept
        return other

    def _residuals(self, at: Array) -> Array:
        """Those of the made-up rows, and last the mean of the real ones."""
        shift, change = at - self._estimate, self._formula.values(at) - self._values
        return self._start - shift @ self._by_constants - change @ self._by_values

    def log_likelihood(self, likelihood: Likelihood, draws: Array) -> Array:
        """For each row (constants, log sigma); minus infinity where the formula is undefined."""
        with np.errstate(all="ignore"):
            rss = self._kept * (self._residuals(draws[:, :-1])[:, :-1] ** 2).sum(axis=1)
            result = likelihood.log_likelihood(rss, self.rows, draws[:, -1])
        return np.where(np.isfinite(result), result, -np.inf)

    def curvature(self, at: Array, chain: Array) -> Curvature:
        with np.errstate(all="ignore"):
            slopes = self._by_constants + self._formula.jacobian(at) @ self._by_values
            rows = np.column_stack([slopes.T @ chain, self._residuals(at)])
            gram = self._kept * rows[:-1].T @ rows[:-1]
            tails = float(self._kurtosis * gram[-1, -1] ** 2 / self.rows)
        return Curvature(self.rows, gram, rows[-1], tails)
