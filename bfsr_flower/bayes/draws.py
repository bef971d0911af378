"""The log likelihood of a site's rows at many draws of a formula's constants."""

import numpy as np

from ..formulas.evaluation import Array, Evaluator, evaluate
from ..formulas.linear import linear_parts, positions
from ..formulas.tree import Node
from .likelihood import Likelihood
from .priors import lower_root

_CELLS_IN_CACHE = 2**15


class DrawLikelihood:
    """Terms without inner constants enter through one matrix product.

    Under least squares, if all terms are such, their QR factor replaces the rows, and a draw's
    cost does not depend on the number of rows.
    """

    def __init__(self, likelihood: Likelihood, tree: Node, x: Array, y: Array) -> None:
        self._likelihood, self._y = likelihood, y
        parts = linear_parts(tree)
        self._intercept = parts.intercept
        self._weights: list[int] = []
        self._varying: list[tuple[int | None, list[int], Evaluator]] = []
        columns, outcome = [], y * likelihood.least_squares
        for weight, term in [*zip(parts.weights, parts.terms, strict=True), (None, parts.offset)]:
            if term is None:
                continue
            if term.free:
                self._varying.append((weight, positions(term, tree), Evaluator(term, x)))
            elif weight is None:
                outcome = outcome - evaluate(term, x)
            else:
                self._weights.append(weight)
                columns.append(evaluate(term, x))
        design = np.array([*columns, -outcome])
        self._means = design.mean(axis=1)
        self._design = np.vstack([design - self._means[:, None], np.ones(len(y))])
        if likelihood.least_squares and not self._varying and np.isfinite(design).all():
            self._design = lower_root(self._design.T)

    def __call__(self, constants: Array, log_sigma: Array) -> Array:
        """One value for each row of `constants`; minus infinity where the formula is undefined."""
        with np.errstate(all="ignore"):
            weights = np.column_stack([constants[:, self._weights], np.ones(len(constants))])
            level = weights @ self._means
            if self._intercept is not None:
                level += constants[:, self._intercept]
            weights = np.column_stack([weights, level])
            rss = np.empty(len(constants))
            step = max(1, _CELLS_IN_CACHE // self._design.shape[1])
            for start in range(0, len(rss), step):
                chunk = slice(start, start + step)
                sums = weights[chunk] @ self._design  # residuals under least squares, else values
                for weight, inner, term in self._varying:
                    values = term.values(constants[chunk, inner])
                    sums += values if weight is None else values * constants[chunk, [weight]]
                if self._likelihood.least_squares:
                    rss[chunk] = np.einsum("ij,ij->i", sums, sums)
                else:
                    rss[chunk] = self._likelihood.misfits(sums, self._y).sum(axis=1)
            result = self._likelihood.log_likelihood(rss, len(self._y), log_sigma)
        return np.where(np.isfinite(result), result, -np.inf)
