"""Coordinates in which a formula's posterior is close to normal.

In w*exp(c*x), a small change of c rescales the term, so w must follow along a curve: the posterior
is banana-shaped, and more so in large units. Newton's steps, hand-offs and normal proposals then
fail. So a weight is replaced by the size of its effect, w * s(c)/s(c_hat), and the intercept by the
formula's average, where the term's spread s and mean are taken over a few made-up anchor rows.
"""

from collections.abc import Collection

import numpy as np

from ..formulas.evaluation import Array, Evaluator, evaluate
from ..formulas.linear import linear_parts, positions
from ..formulas.tree import Node, constants
from .blocks import Point


class _Term:
    def __init__(self, weight: int | None, term: Node, tree: Node, x: Array, centred: bool) -> None:
        self.weight, self.inner, self._centred = weight, positions(term, tree), centred
        self._evaluator = Evaluator(term, x)
        self._mean, self._spread = self._summarise(np.array(constants(term)))

    def _summarise(self, at: Array) -> tuple[Array, Array]:
        values = self._evaluator.values(at)
        mean = values.mean(axis=-1)
        deviations = values - self._centred * mean[..., None]
        unit = np.abs(deviations).max(axis=-1, keepdims=True)  # so that no square overflows
        return mean, unit[..., 0] * np.sqrt(np.mean((deviations / unit) ** 2, axis=-1))

    def mean_and_growth(self, points: Array) -> tuple[Array, Array]:
        """Where an anchor is undefined the estimate's values stand in; the map stays one to one."""
        if not self.inner:
            return self._mean, np.ones(())
        mean, spread = self._summarise(points[..., self.inner])
        growth = spread / self._spread
        usable = np.isfinite(growth) & (growth > 0)
        return np.where(np.isfinite(mean), mean, self._mean), np.where(usable, growth, 1.0)

    def slopes(self, point: Array) -> tuple[Array, Array]:
        """Of the mean and of the log growth, by the inner constants."""
        at = point[self.inner]
        values, (mean, spread) = self._evaluator.values(at), self._summarise(at)
        slopes = np.nan_to_num(self._evaluator.jacobian(at), posinf=0, neginf=0)
        growth = (slopes / spread) @ ((values - self._centred * mean) / spread) / len(values)
        grows = np.isfinite(growth) & np.isfinite(spread / self._spread)
        return slopes.mean(axis=1) * np.isfinite(mean), np.where(grows, growth, 0)


class Coordinates:
    """The map to a point's own values, which without anchors is the identity.

    It changes only the constants of a labelled formula. Those at the positions `plain` stay as they
    are too, so that a prior can be set on them.
    """

    @np.errstate(all="ignore")
    def __init__(self, origin: Point, anchors: Array, plain: Collection[int] = ()) -> None:
        tree, self.origin, self.plain = origin.formula, origin, tuple(plain)
        parts = linear_parts(tree)
        self._intercept = None if parts.intercept in plain else parts.intercept
        values = evaluate(tree, anchors)
        usable = np.abs(values) < 1e100
        self._terms = [
            _Term(weight, term, tree, anchors[:, usable], self._intercept is not None)
            for weight, term in [*zip(parts.weights, parts.terms, strict=True), (None, parts.fixed)]
            if term is not None and usable.any()
        ]
        self.estimate = origin.vector.copy()  # the origin's coordinates
        if self._intercept is not None and self._terms:
            self.estimate[self._intercept] = values[usable].mean()

    @np.errstate(all="ignore")  # a point far out overflows, and then has no likelihood
    def values(self, points: Array) -> Array:
        """For coordinates (..., blocks), with or without the scale."""
        result = points.copy()
        for term in self._terms:
            mean, growth = term.mean_and_growth(points)
            if term.weight is not None:
                if term.weight not in self.plain:
                    result[..., term.weight] /= growth
                mean = mean * result[..., term.weight]
            if self._intercept is not None:
                result[..., self._intercept] -= mean
        return result

    @np.errstate(all="ignore")
    def jacobian(self, at: Array | None = None) -> Array:
        """The located values' derivatives (rows) by the coordinates, by default at the origin."""
        at = self.estimate if at is None else at
        result, values = np.eye(len(at)), self.values(at)
        for term in self._terms:
            (mean, growth), shift = term.mean_and_growth(at), np.zeros(len(at))
            log_growth_slope = shift[term.inner]
            if term.inner:
                shift[term.inner], log_growth_slope = term.slopes(at)
            if (weight := term.weight) is not None:
                if weight not in self.plain:
                    result[weight, weight] = 1 / growth
                    result[weight, term.inner] = -values[weight] * log_growth_slope
                shift = values[weight] * shift + mean * result[weight]
            if self._intercept is not None:
                result[self._intercept] -= shift
        return result
