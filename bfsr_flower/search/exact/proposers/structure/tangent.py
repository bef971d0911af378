"""A draft to first order: what one more column in its Jacobian would explain."""

import numpy as np

from .....formulas.evaluation import Array
from .draft import Draft, Fitter
from .variables import Variables


class Tangent:
    """All in units of the noise. A *pull* is the formula's slope by one of its parts."""

    def __init__(self, draft: Draft, rows: Variables) -> None:
        fitter = Fitter(draft, rows)
        values = fitter.values(draft.numbers)
        self.by_product, self.by_sum = (
            np.array(own) * rows.weights for own in fitter.pulls(draft.numbers, values)
        )
        slopes, self.residuals = fitter.jacobian(draft.numbers, values), fitter.residuals(values)
        self.is_finite = bool(np.isfinite(np.sum(slopes**2) + np.sum(self.residuals**2)))
        self._basis = np.linalg.qr(np.nan_to_num(slopes).T)[0]
        self._left = self.residuals - self._basis @ (self._basis.T @ self.residuals)

    def gains(self, columns: Array, pulls: Array) -> tuple[Array, Array]:
        """For each pull and column: the fall in the RSS if their product joins, and its weight."""
        return _regressions(columns, pulls, self._basis, self._left)

    def gains_in_place(self, columns: Array, product: int) -> tuple[Array, Array]:
        """The same for one product times each column, in place of that product."""
        pull = self.by_product[product]
        target = self.residuals + pull
        gains, weights = _regressions(columns, pull[None], self._basis[:, :0], target)
        return gains[0] + self.residuals @ self.residuals - target @ target, weights[0]


def _regressions(columns: Array, pulls: Array, basis: Array, target: Array) -> tuple[Array, Array]:
    sizes = np.abs(pulls).max(axis=1, keepdims=True) + 1e-300
    pulls = pulls / sizes
    crossed = pulls[:, None] * np.vstack([target, basis.T])
    products = crossed.reshape(-1, len(target)) @ columns.T
    products = products.reshape(*crossed.shape[:2], len(columns))
    own = (1 + 1e-9) * pulls**2 @ (columns**2).T - (products[:, 1:] ** 2).sum(axis=1) + 1e-300
    return np.nan_to_num(products[:, 0] ** 2 / own), products[:, 0] / own / sizes
