"""The Gaussian likelihood, y ~ N(f(x, constants), sigma^2), and the BIC that follows from it.

The residual sum of squares (RSS) is sufficient, and adds up over sites.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..formulas.evaluation import Array, Evaluator, evaluate
from ..formulas.linear import linear_parts, positions
from ..formulas.tree import Node
from .priors import lower_root

# Residuals below this share of the outcome's spread are rounding error. Counting that much as
# noise keeps sigma positive on exact data, and keeps formulas from competing for the last bits.
_RESOLUTION = 1e-6
_CELLS_IN_CACHE = 2**15


@dataclass(frozen=True)
class Gaussian:
    spread: float  # the outcome's pooled standard deviation
    power: float = 1.0  # of a fractional likelihood: how many rows each row counts as

    def floored(self, rss: Any, rows: float) -> Any:
        return rss + rows * (_RESOLUTION * self.spread) ** 2

    def sigma(self, rss: float, rows: float) -> float:
        """The maximum likelihood estimate."""
        return math.sqrt(self.floored(rss, rows) / rows)

    def log_likelihood(self, rss: Any, rows: float, log_sigma: Any) -> Any:
        misfit = self.floored(rss, rows) * np.exp(-2 * log_sigma)
        return self.power * (-rows * (log_sigma + math.log(math.tau) / 2) - misfit / 2)

    def bic(self, rss: Any, rows: float, constants: Any) -> Any:
        """constants * log(rows) - 2 * log likelihood, at the best sigma."""
        deviance = rows * (np.log(math.tau * self.floored(rss, rows) / rows) + 1)
        return constants * math.log(rows) + deviance


class DrawLikelihood:
    """The log likelihood of fixed rows under one labelled formula, for many draws at once.

    Terms without inner constants enter through one matrix product. If all terms are such, their
    QR factor replaces the rows, and a draw's cost does not depend on the number of rows.
    """

    def __init__(self, likelihood: Gaussian, tree: Node, x: Array, y: Array) -> None:
        self._likelihood, self._rows = likelihood, len(y)
        parts = linear_parts(tree)
        self._intercept = parts.intercept
        self._weights: list[int] = []
        self._varying: list[tuple[int | None, list[int], Evaluator]] = []
        columns, outcome = [], y
        for weight, term in [*zip(parts.weights, parts.terms, strict=True), (None, parts.offset)]:
            if term is None:
                continue
            if term.free:
                self._varying.append((weight, positions(term, tree), Evaluator(term, x)))
            elif weight is None:
                outcome = y - evaluate(term, x)
            else:
                self._weights.append(weight)
                columns.append(evaluate(term, x))
        design = np.array([*columns, -outcome])
        self._means = design.mean(axis=1)
        self._design = np.vstack([design - self._means[:, None], np.ones(len(y))])
        if not self._varying and np.isfinite(design).all():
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
                residuals = weights[chunk] @ self._design
                for weight, inner, term in self._varying:
                    values = term.values(constants[chunk, inner])
                    residuals += values if weight is None else values * constants[chunk, [weight]]
                rss[chunk] = np.einsum("ij,ij->i", residuals, residuals)
            result = self._likelihood.log_likelihood(rss, self._rows, log_sigma)
        return np.where(np.isfinite(result), result, -np.inf)
