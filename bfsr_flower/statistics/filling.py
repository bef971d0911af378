"""What a prediction takes for a missing input. It rests on the formula's other inputs alone.

Each input has a regression on a few of those, and a helper that is missing too counts as its mean.
So a fill is a formula, which every export can hold.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ..formulas.evaluation import Array
from .imputation import Imputation, Mask

_MOST_HELPERS = 2  # each is spelt out again in a spreadsheet's formula, whose length is limited
_LEAST_GAIN = 0.05  # of an input's variance, for a helper to be worth having
_DISTINCT = 1e-3  # of a helper's variance, that the earlier helpers must leave


class Filler(NamedTuple):
    model: Imputation
    used: list[int]
    weights: Array  # (used, used): of each input on its helpers, about their means

    @classmethod
    def of(cls, model: Imputation, inputs: Collection[int], columns: list[str]) -> "Filler":
        """`columns` names that of every input. One column's levels are missing together."""
        used = sorted(inputs)
        covariances = model.moments[1][np.ix_(used, used)]
        weights = np.zeros_like(covariances)
        for row, i in enumerate(used):
            others = np.array([columns[j] != columns[i] for j in used])
            helpers = _helpers(covariances, row, others)
            among = covariances[np.ix_(helpers, helpers)]
            weights[row, helpers] = np.linalg.solve(among, covariances[helpers, row])
        return cls(model, used, weights)

    @property
    def means(self) -> Array:
        return self.model.moments[0][self.used]

    def _standard(self, x: Array) -> Array:
        """The used inputs' fills, on their scales."""
        standard = [self.model.scales[i].standard(x[i]) for i in self.used]
        centred = np.reshape(standard, (-1, x.shape[1])) - self.means[:, None]
        return self.means[:, None] + self.weights @ np.nan_to_num(centred)

    def filled(self, x: Array) -> Array:
        """`x` has the shape (inputs, rows), with NaN at its gaps."""
        filled = x.copy()
        for i, standard in zip(self.used, self._standard(x), strict=True):
            filled[i] = np.where(np.isnan(x[i]), self.model.scales[i].plain(standard), x[i])
        return filled

    def deviations(self, count: int) -> Array:
        """So many made-up patients' distances from the means, as (used, count)."""
        values, vectors = np.linalg.eigh(self.model.moments[1][np.ix_(self.used, self.used)])
        normal = np.random.default_rng(0).standard_normal((len(values), -(-count // 2)))
        normal /= np.sqrt(np.square(normal).mean(axis=1, keepdims=True))
        root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
        return root @ np.hstack([normal, -normal])[:, :count]

    def scattered(self, x: Array, count: int) -> Array:
        """As (inputs, count, rows). A fill is off by as much as it is for each made-up patient."""
        deviations, is_known = self.deviations(count), ~np.isnan(x[self.used])
        found = np.empty((len(x), count, x.shape[1]))  # the other inputs take no memory
        found[self.used] = x[self.used, None]
        for row, (i, standard) in enumerate(zip(self.used, self._standard(x), strict=True)):
            gaps = np.flatnonzero(~is_known[row])
            errors = (
                deviations[row, :, None] - (deviations.T * self.weights[row]) @ is_known[:, gaps]
            )
            found[i][:, gaps] = self.model.scales[i].plain(standard[gaps] + errors)
        return found


def _helpers(covariances: Array, target: int, allowed: Mask) -> list[int]:
    """By forward selection."""
    left, chosen = covariances, list[int]()
    while len(chosen) < _MOST_HELPERS:
        is_new = allowed & (left.diagonal() > _DISTINCT * covariances.diagonal() + 1e-12)
        gains = np.divide(left[target] ** 2, left.diagonal(), where=is_new, out=0 * left[target])
        if not gains[best := int(gains.argmax())] > _LEAST_GAIN * covariances[target, target]:
            break
        left = left - np.outer(left[best], left[best]) / left[best, best]
        chosen.append(best)
    return chosen
