"""Coordinates in which a formula's posterior is close to normal.

In w*exp(c*x), a small change of c rescales the term, so w must follow along a curve: the posterior
is banana-shaped, and more so in large units. Hand-offs and proposals, which are normal, then fail.
So a weight is replaced by the size of its effect, w * s(c)/s(c_hat), and the intercept by the
formula's average, where the term's spread s and mean are taken over a few made-up anchor rows.
"""

import numpy as np

from ..formulas.evaluation import Array, Evaluator, evaluate
from ..formulas.linear import linear_parts, positions
from ..formulas.tree import Node, constants


class _Term:
    @np.errstate(all="ignore")
    def __init__(self, weight: int | None, term: Node, tree: Node, x: Array, centred: bool) -> None:
        self.weight, self.inner, self._centred = weight, positions(term, tree), centred
        self._evaluator = Evaluator(term, x)
        at = np.array(constants(term))
        values, slopes = self._evaluator.values(at), self._evaluator.jacobian(at)
        slopes = np.nan_to_num(slopes, posinf=0, neginf=0)
        self._mean, self._spread = self._summarise(values)
        self.mean_slope = slopes.mean(axis=1)
        self.log_spread_slope = np.zeros(len(at))
        if self._spread > 0:
            deviations = (values - centred * self._mean) / self._spread
            self.log_spread_slope = slopes @ deviations / (len(values) * self._spread)

    def _summarise(self, values: Array) -> tuple[Array, Array]:
        mean = values.mean(axis=-1)
        return mean, np.sqrt(np.mean((values - self._centred * mean[..., None]) ** 2, axis=-1))

    def mean_and_growth(self, draws: Array) -> tuple[Array, Array]:
        """Where an anchor is undefined the estimate's values stand in; the map stays one to one."""
        if not self.inner:
            return self._mean, np.ones(1)
        with np.errstate(all="ignore"):
            mean, spread = self._summarise(self._evaluator.values(draws[:, self.inner]))
            growth = spread / self._spread
        usable = np.isfinite(growth) & (growth > 0)
        return np.where(np.isfinite(mean), mean, self._mean), np.where(usable, growth, 1.0)


class Coordinates:
    """The map to a labelled formula's constants. Without anchors it is the identity.

    The constants at the positions `plain` stay as they are, so that a prior can be set on them.
    """

    def __init__(self, tree: Node, anchors: Array, plain: tuple[int, ...] = ()) -> None:
        parts, self.tree, self.plain = linear_parts(tree), tree, plain
        self._intercept = None if parts.intercept in plain else parts.intercept
        self._estimate = np.array(constants(tree))
        anchors = anchors[:, np.abs(evaluate(tree, anchors)) < 1e100]
        self._terms = [
            _Term(weight, term, tree, anchors, self._intercept is not None)
            for weight, term in [
                *zip(parts.weights, parts.terms, strict=True),
                (None, parts.offset),
            ]
            if term is not None and anchors.size
        ]
        self.estimate = self._estimate.copy()
        if self._intercept is not None and self._terms:
            self.estimate[self._intercept] = evaluate(tree, anchors).mean()

    def constants(self, points: Array) -> Array:
        """The constants for each row of `points`."""
        result = points.copy()
        with np.errstate(all="ignore"):  # a point far out overflows, and then has no likelihood
            for term in self._terms:
                mean, growth = term.mean_and_growth(points)
                if term.weight is not None:
                    if term.weight not in self.plain:
                        result[:, term.weight] /= growth
                    mean = mean * result[:, term.weight]
                if self._intercept is not None:
                    result[:, self._intercept] -= mean
        return result

    def draws(self, points: Array) -> Array:
        """Rows of (coordinates, log sigma) as rows of (constants, log sigma)."""
        return np.column_stack([self.constants(points[:, :-1]), points[:, -1]])

    def jacobian(self) -> Array:
        """The derivatives of the constants (rows) by the coordinates, at the estimate."""
        result = np.eye(len(self._estimate))
        for term in self._terms:
            shift = np.zeros(len(result))
            shift[term.inner] = term.mean_slope
            if term.weight is not None:
                weight = self._estimate[term.weight]
                if term.weight not in self.plain:
                    result[term.weight, term.inner] = -weight * term.log_spread_slope
                mean = term.mean_and_growth(self._estimate[None])[0]
                shift = weight * shift + mean * result[term.weight]
            if self._intercept is not None:
                result[self._intercept] -= shift
        return result
