"""The deviance as a quadratic in a point and in an effect for each site.

A site's rows bear on its own effect u only, and through their mean only. So the quadratic is the
one within sites plus, for each site, weight * (level - u)^2. Normal effects can then be integrated
out one by one. Their SD is always given as a `spread`: in units of the family's scale, if it has
one, and otherwise in the predictor's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..formulas.evaluation import Array
from .curvature import LEAST_SHARE, Curvature, compressed


@dataclass(frozen=True)
class SiteCurvatures:
    within: Curvature  # of all rows, each taken from its site's mean
    weights: Array  # (sites,): zero for a site without rows
    means: Array  # (sites, parameters + 1): the slopes, and last the level at an effect of zero

    @classmethod
    def of(cls, within: Curvature, levels: Array, places: Sequence[int], sites: int) -> Self:
        """From the `Curvature.level` of the sites at some places, among so many."""
        table = np.zeros((sites, levels.shape[1]))
        table[list(places)] = levels
        return cls(within, table[:, 0], table[:, 1:])

    @classmethod
    def total(cls, parts: Sequence["SiteCurvatures"]) -> Self:
        """The gaps between one site's means in several parts are variation within that site."""
        weights = np.sum([part.weights for part in parts], axis=0)
        shares = [part.weights / np.where(weights > 0, weights, 1) for part in parts]
        means = np.sum([s[:, None] * p.means for s, p in zip(shares, parts, strict=True)], axis=0)
        gaps = [np.sqrt(part.weights)[:, None] * (part.means - means) for part in parts]
        within = Curvature.total([part.within for part in parts])
        return cls(
            replace(within, root=compressed(np.vstack([within.root, *gaps]))), weights, means
        )

    def less(self, part: Curvature, place: int) -> "SiteCurvatures":
        """Without some rows of one site, or all of them, whose curvature is within that site."""
        weights, means, whole = self.weights.copy(), self.means.copy(), self.weights[place]
        weights[place], means[place] = 0, 0
        if (rest := whole - part.weight) > LEAST_SHARE * whole:
            weights[place] = rest
            means[place] = (whole * self.means[place] - part.weight * part.means) / rest
            gap = (part.weight * rest / whole) ** 0.5 * (part.means - means[place])
            part = replace(part, root=np.vstack([part.root, gap]))
        return SiteCurvatures(self.within.less(part), weights, means)

    @property
    def count(self) -> int:
        """Of the sites that have rows."""
        return int(np.count_nonzero(self.weights))

    def through(self, chain: Array) -> "SiteCurvatures":
        """As `Curvature.through`."""
        means = np.column_stack([self.means[:, :-1] @ chain, self.means[:, -1]])
        return SiteCurvatures(self.within.through(chain), self.weights, means)

    def levels(self, steps: Array) -> Array:
        """The effects (..., sites) that fit best after steps (..., parameters), if not shrunk."""
        return self.means[:, -1] - steps @ self.means[:, :-1].T

    def effects(self, levels: Array, spread: Array | float) -> tuple[Array, Array]:
        """Their means given those levels, and their SDs in units of the scale."""
        variances = 1 / (self.weights + spread**-2)
        return levels * self.weights * variances, np.sqrt(variances)

    def between(self, spread: float) -> Array:
        """A made-up row for each site, which counts for less the more that sites may differ."""
        return np.sqrt(self.weights / (1 + self.weights * spread**2))[:, None] * self.means

    def marginal(self, spread: float) -> Curvature:
        """With the effects integrated out, but for the `volume`."""
        root = compressed(np.vstack([self.within.root, self.between(spread)]))
        return replace(self.within, root=root)

    def volume(self, spread: float) -> float:
        """What that integral adds to minus twice the log likelihood."""
        return float(np.log1p(self.weights * spread**2).sum())

    def deviance(self, spread: float) -> float:
        """Of the rows, with each site's shrunk effect in its predictor."""
        left = self.means[:, -1] / (1 + self.weights * spread**2)
        return self.within.deviance + float(self.weights @ left**2)
