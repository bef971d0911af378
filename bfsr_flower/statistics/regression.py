"""Least squares from pooled moments, for a whole batch of formulas at once.

A formula is an intercept, weighted terms and perhaps a fixed part. The terms' moments give its best
weights and the exact cost of dropping any term. With the moments of the terms' derivatives they
also give a Gauss-Newton step for the inner constants, with the weights projected out.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from operator import neg
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formulas.evaluation import Array
from .moments import Layout, Moments

Mask = NDArray[np.bool_]
_RIDGE = 1e-14  # on the correlation scale; keeps two equal terms solvable
_ROUNDING = 1e-15  # of a quadratic form, relative to its largest part
_DAMPINGS = np.append(0, np.geomspace(1e-12, 1e6, 72))


class Design(NamedTuple):
    """A formula, as positions of terms in a layout."""

    terms: Sequence[int]
    intercept: bool
    fixed: int | None
    constants: Sequence[float]  # the inner constants


class Step(NamedTuple):
    """Gauss-Newton steps, ever more damped. A length of 1 changes a term thoroughly."""

    shifts: Array  # one row for each damping
    lengths: list[float]
    gains: Array  # the predicted falls in RSS

    def within(self, radius: float) -> tuple[Array, float, float]:
        """The least damped step inside the radius, its length, and its gain."""
        chosen = min(bisect_left(self.lengths, -radius, key=neg), len(self.lengths) - 1)
        length = self.lengths[chosen]
        share = radius / length if length > radius else 1.0
        return share * self.shifts[chosen], share * length, share * float(self.gains[chosen])


class Solution(NamedTuple):
    intercept: float
    weights: list[float]
    rss: float
    step: Step | None


class Regressions:
    """Designs padded to one size: terms, derivatives (if wanted), the fixed part, the outcome."""

    @np.errstate(all="ignore")
    def __init__(
        self, designs: Sequence[Design], moments: Moments, layout: Layout, derivatives: bool = True
    ) -> None:
        self._designs, self._rows = designs, moments.rows
        k = self._k = max(len(design.terms) for design in designs)
        d = max(len(design.constants) for design in designs) if derivatives else 0
        index = np.full((len(designs), k + d + 2), -1)
        self._owner = np.zeros((len(designs), d), int)
        index[:, -1] = layout.outcome
        for g, design in enumerate(designs):
            index[g, : len(design.terms)] = design.terms
            owners = list(enumerate(design.terms))
            if design.fixed is not None:
                index[g, -2] = design.fixed
                owners.append((k + d, design.fixed))
            if d and design.constants:
                pairs = [(i, column) for i, term in owners for column in layout.derivatives[term]]
                self._owner[g, : len(pairs)], index[g, k : k + len(pairs)] = zip(
                    *pairs, strict=True
                )
        present = index >= 0
        index[~present] = layout.outcome
        self.defined: Mask = moments.defined[index].all(axis=1)
        self._active = present[:, :k].copy()
        self._intercept = np.array([design.intercept for design in designs])
        means = self._means = moments.means[index] * present
        gram = moments.products(layout, index[:, :, None], index[:, None, :])
        varies = present & (np.einsum("gii->gi", gram) > self._rows * (1e-15 * means) ** 2)
        gram *= varies[:, :, None] & varies[:, None, :]
        # From here on the outcome is what the fixed part leaves.
        means[:, -1] -= means[:, -2]
        gram[:, -1] -= gram[:, -2]
        gram[:, :, -1] -= gram[:, :, -2]
        self._centred = gram

    def _gram(self, chosen: slice | NDArray[np.intp]) -> Array:
        """Centred where a design has an intercept, and about zero where it has none."""
        means = self._means[chosen] * ~self._intercept[chosen, None]
        return self._centred[chosen] + self._rows * means[:, :, None] * means[:, None, :]

    def _solve(self, chosen: slice | NDArray[np.intp], gram: Array) -> tuple[Array, ...]:
        """The inverse of the terms' Gram matrix, the weights, the mean residual and the RSS."""
        k, centred, means = self._k, self._centred[chosen], self._means[chosen]
        squares = np.einsum("gii->gi", gram)[:, :k]
        usable = self._active[chosen] & (squares > 0)
        scale = usable / np.sqrt(np.where(usable, squares, 1))
        outer = scale[:, :, None] * scale[:, None, :]
        correlation = gram[:, :k, :k] * outer
        correlation[:, range(k), range(k)] = 1 + _RIDGE * k
        inverse = np.linalg.inv(correlation) * outer
        weights = scale * np.linalg.solve(correlation, (scale * gram[:, :k, -1])[..., None])[..., 0]
        # The RSS of these very weights, from centred parts: rounding cannot flatter a formula.
        mix = np.zeros_like(means)
        mix[:, :k], mix[:, -1] = -weights, 1
        level = (mix * means).sum(axis=1)
        rss = np.maximum(np.einsum("gi,gij,gj->g", mix, centred, mix), 0)
        rss += _ROUNDING * (mix * mix * np.abs(np.einsum("gii->gi", centred))).sum(axis=1)
        return inverse, weights, level, rss + self._rows * level**2 * ~self._intercept[chosen]

    def prune(
        self, prices: Array, loads: Array, cost: Callable[[Array, Array], Array]
    ) -> tuple[Mask, Mask]:
        """Backward elimination. Returns which terms stay, and which intercepts.

        `prices` has, for each design, what the intercept and then each term adds to the score; a
        part goes when the `cost` of an RSS and its rise is less, and one priced NaN stays. `loads`
        has each part's share of each limit; parts go regardless while a limit is exceeded.
        """
        chosen = np.arange(len(self._designs))
        while len(chosen):
            inverse, weights, level, rss = self._solve(chosen, self._gram(chosen))
            means = self._means[chosen, : self._k]
            level_variance = 1 / self._rows + np.einsum("gi,gij,gj->g", means, inverse, means)
            variances = np.column_stack([level_variance, np.einsum("gii->gi", inverse)])
            rises = np.column_stack([level, weights]) ** 2 / np.where(variances > 0, variances, 1)
            gains = prices[chosen] - cost(rss[:, None], rises)
            present = np.column_stack([self._intercept[chosen], self._active[chosen]])
            gains[~present | np.isnan(gains)] = -np.inf
            overloaded = (np.einsum("gi,gil->gl", present, loads[chosen]) > 1 + 1e-9).any(axis=1)
            dropping = gains.max(axis=1) > np.where(overloaded, -np.inf, 0)
            chosen, part = chosen[dropping], gains.argmax(axis=1)[dropping]
            self._intercept[chosen[part == 0]] = False
            self._active[chosen[part > 0], part[part > 0] - 1] = False
        return self._active, self._intercept

    @np.errstate(all="ignore")
    def solve(self) -> list[Solution]:
        everyone = slice(None)
        gram = self._gram(everyone)
        inverse, weights, levels, rss = self._solve(everyone, gram)
        levels *= self._intercept
        self._weights = weights
        steps = self._steps(gram, inverse) if self._owner.size else [None] * len(rss)
        return [
            Solution(level, row[: len(design.terms)], total, step)
            for design, level, row, total, step in zip(
                self._designs, levels.tolist(), weights.tolist(), rss.tolist(), steps, strict=True
            )
        ]

    def _steps(self, gram: Array, inverse: Array) -> list[Step | None]:
        k, (count, d), weights = self._k, self._owner.shape, self._weights
        inner, each = slice(k, k + d), np.arange(count)[:, None]
        sizes = [len(design.constants) for design in self._designs]
        values, is_real = np.zeros((count, d)), np.arange(d) < np.array(sizes)[:, None]
        values[is_real] = [value for design in self._designs for value in design.constants]
        factors = np.column_stack([weights, np.ones((count, d + 1))])[each, self._owner]
        chain = self._chain = np.eye(d) * (is_real * factors)[:, :, None]

        # The trust region's metric: how much a unit of each constant reshapes its term. Mere
        # rescaling, which the weight undoes, counts only until the constant itself would double.
        squares = np.abs(np.einsum("gii->gi", gram))
        owned = np.where(squares[each, self._owner] > 0, squares[each, self._owner], np.inf)
        whole = squares[:, inner] / owned
        along = (gram[each, self._owner, np.arange(k, k + d)] / owned) ** 2 * (self._owner < k)
        whole, reshaping = is_real * whole, is_real * (whole - along)
        metric = np.maximum(reshaping, np.minimum(whole, 0.25 / np.maximum(values**2, 1e-280)))
        scale = (metric > 0) / np.sqrt(np.where(metric > 0, metric, 1))

        scaled = chain * scale[:, None, :]
        crossed = gram[:, :k, inner] @ scaled
        full = scaled.transpose(0, 2, 1) @ gram[:, inner, inner] @ scaled
        projected = full - crossed.transpose(0, 2, 1) @ inverse @ crossed
        slopes = np.einsum("gd,gdp->gp", gram[:, inner, -1], scaled)
        slopes -= np.einsum("gk,gkp->gp", weights, crossed)
        sound = np.isfinite(projected).all(axis=(1, 2)) & np.isfinite(slopes).all(axis=1)
        curvatures, vectors = np.linalg.eigh(np.where(sound[:, None, None], projected, 0))
        seen = curvatures > 1e-12 * np.abs(np.einsum("gpi,gpq,gqi->gi", vectors, full, vectors))
        seen &= curvatures > 1e-15 * curvatures[:, -1:]
        slopes = np.where(seen, np.einsum("gp,gpi->gi", slopes, vectors), 0)[:, None, :]
        curvatures = np.where(seen, curvatures, 0)[:, None, :]
        damped = curvatures + _DAMPINGS[:, None] * curvatures.max(axis=2, keepdims=True)
        steps = slopes / np.where(seen[:, None, :], damped, 1)
        lengths = np.sqrt(np.einsum("gdi,gdi->gd", steps, steps))
        gains = np.einsum("gdi,gdi->gd", steps, 2 * slopes - curvatures * steps)
        shifts = steps @ (vectors * scale[:, :, None]).transpose(0, 2, 1)
        return [
            Step(shifts[g, :, : sizes[g]], lengths[g].tolist(), gains[g]) if moves else None
            for g, moves in enumerate(seen.any(axis=1).tolist())
        ]

    def joint(self, g: int) -> tuple[Array, Array]:
        """After `solve`: one design's Gauss-Newton shift and covariance (in units of sigma^2).

        They are over the intercept (all zeros if there is none), weights and inner constants.
        """
        design, k = self._designs[g], self._k
        terms, inner = len(design.terms), len(design.constants)
        mix = np.zeros((self._means.shape[1], terms + inner + 1))
        mix[:terms, :terms] = np.eye(terms)
        if inner:
            mix[k:-2, terms:-1] = self._chain[g, :, :inner]
        mix[:k, -1], mix[-1, -1] = -self._weights[g], 1
        gram = mix.T @ self._gram(slice(g, g + 1))[0] @ mix
        scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))[:-1]
        correlation = gram[:-1, :-1] / np.outer(scale, scale) + 1e-12 * np.eye(len(scale))
        covariance = np.linalg.inv(correlation) / np.outer(scale, scale)
        lift = np.vstack([-(self._means[g] @ mix[:, :-1]) * design.intercept, np.eye(len(scale))])
        full = lift @ covariance @ lift.T
        full[0, 0] += design.intercept / self._rows
        return lift @ covariance @ gram[:-1, -1], full
