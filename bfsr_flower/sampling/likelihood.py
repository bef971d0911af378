"""The log likelihood of a site's rows at many draws at once."""

import numpy as np

from ..families.family import Family
from ..families.observations import Observations
from ..formulas.evaluation import SMALL_BUFFER, Array, Evaluator, evaluate
from ..formulas.linear import linear_parts, positions
from .blocks import Point
from .priors import lower_root

_CELLS_IN_CACHE = 2**15


class DrawLikelihood:
    """Terms without inner constants enter through one matrix product.

    Under least squares, if all terms are such, their QR factor replaces the rows, and a draw's
    cost does not depend on the number of rows.
    """

    @np.errstate(all="ignore")
    def __init__(self, family: Family, point: Point, rows: Observations) -> None:
        self._family, self._blocks, self._rows = family, point.blocks, rows
        parts = linear_parts(tree := point.formula)
        self._intercept = parts.intercept
        self._weights: list[int] = []
        self._varying: list[tuple[int | None, list[int], Evaluator]] = []
        columns, fixed = [], np.zeros(len(rows))
        for weight, term in [*zip(parts.weights, parts.terms, strict=True), (None, parts.fixed)]:
            if term is None:
                continue
            if term.free:
                self._varying.append((weight, positions(term, tree), Evaluator(term, rows.x)))
            elif weight is None:
                fixed = evaluate(term, rows.x)
            else:
                self._weights.append(weight)
                columns.append(evaluate(term, rows.x))
        design = np.array([*columns, fixed])
        self._factored = family.is_least_squares and not self._varying and np.isfinite(design).all()
        if self._factored:
            design[-1] -= rows.y
        self._means = design.mean(axis=1)
        self._design = np.vstack([design - self._means[:, None], np.ones(len(rows))])
        if self._factored:
            self._design = lower_root((self._design * np.sqrt(rows.weighted(np.ones(1)))).T)

    @np.errstate(all="ignore")
    def __call__(self, draws: Array) -> Array:
        """For draws (count, blocks); minus infinity where the formula is undefined."""
        np.setbufsize(SMALL_BUFFER)  # until `errstate` ends
        blocks, rows = self._blocks, self._rows
        weights = np.column_stack([draws[:, self._weights], np.ones(len(draws))])
        level = (weights @ self._means)[:, None]
        if self._intercept is not None:
            level += draws[:, [self._intercept]]
        weights, deviances = np.hstack([weights, level]), np.empty(len(draws))
        step = max(1, _CELLS_IN_CACHE // self._design.shape[1])
        for start in range(0, len(draws), step):
            chunk = slice(start, start + step)
            sums = weights[chunk] @ self._design
            for weight, inner, term in self._varying:
                values = term.values(draws[chunk, inner])
                sums += values if weight is None else values * draws[chunk, [weight]]
            if not self._factored:
                sums = self._family.deviances(sums, draws[chunk, blocks.ancillary], rows)
            deviances[chunk] = (sums * sums if self._factored else sums).sum(axis=1)
        result = self._family.log_likelihood(deviances, rows.count, draws[:, blocks.scale])
        return np.where(np.isfinite(result), result, -np.inf)
