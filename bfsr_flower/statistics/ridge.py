"""Ridge regression from cross-products, with the penalties that the evidence prefers.

Every column is scaled to a sum of squares of 1. A weight is then normal around zero, and its
*penalty* is the noise's variance over that prior's. A column that is uncorrelated with the others
keeps 1/(1 + penalty) of its least squares weight.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, lapack

from ..formulas.evaluation import Array
from .moments import Indices

_GRID = np.geomspace(1e-8, 1e2, 101)[:, None]
FLAT = 1e-10  # the penalty of a weight that is not shrunk; it keeps equal columns solvable
_GONE = 1e4  # the penalty of a weight that is as good as zero


class Loss(NamedTuple):
    """Minus twice a log likelihood, as a function of a working residual sum of squares (RSS)."""

    base: float
    rows: float
    floor: float | None  # an RSS that is rounding error; None if the noise's size is known

    def __call__(self, rss: Any) -> Any:
        return self.base + (rss if self.floor is None else self.rows * np.log(rss + self.floor))

    def change(self, rss: Any, rise: Any) -> Any:
        rise = np.maximum(rise, -rss)
        return rise if self.floor is None else self.rows * np.log1p(rise / (rss + self.floor))

    def noise(self, rss: float, freedom: float = 0.0) -> float:
        """The variance of a row of weight 1, after a fit that used so many degrees of freedom."""
        return 1.0 if self.floor is None else (rss + self.floor) / max(self.rows - freedom, 1)


class Products(NamedTuple):
    """Centred cross-products: among the scaled columns, with the outcome, and of the outcome."""

    gram: Array
    pulls: Array
    total: float

    def of(self, columns: Indices) -> "Products":
        return Products(self.gram[np.ix_(columns, columns)], self.pulls[columns], self.total)

    def scaled(self, scales: Array) -> "Products":
        return Products(self.gram * np.outer(scales, scales), self.pulls * scales, self.total)

    def after(self, column: int) -> "Products":
        """What one column leaves of all the others."""
        shares = self.gram[column] / (self.gram[column, column] + FLAT)
        pull = self.pulls[column]
        return Products(
            self.gram - np.outer(shares, self.gram[column]),
            self.pulls - shares * pull,
            max(self.total - pull**2 / (self.gram[column, column] + FLAT), 0.0),
        )


class Ridge(NamedTuple):
    penalties: Array
    weights: Array
    root: Array  # of the weights' covariance, in units of the noise
    freedom: Array  # each column's effective number of constants
    rss: float
    height: float  # minus twice the log evidence; a weight that is not shrunk costs as in BIC


def ridge(products: Products, penalties: Array, loss: Loss) -> Ridge:
    gram, pulls, total = products
    if not len(pulls):
        return Ridge(penalties, pulls, gram, pulls, total, float(loss(total)))
    try:
        lower = cholesky(gram + np.diag(penalties), lower=True, check_finite=False)
    except np.linalg.LinAlgError:  # rounding error can leave a Gram matrix a little indefinite
        return ridge(products, np.maximum(penalties, 100 * penalties.min()), loss)
    root = lapack.dtrtri(lower, lower=True)[0]
    weights, is_flat = root.T @ (root @ pulls), penalties <= FLAT
    rss = max(total - weights @ (2 * pulls - gram @ weights), 1e-11 * total)
    occam = 2 * np.log(lower.diagonal()) - np.log(penalties)
    height = (
        loss(rss + penalties @ weights**2) + np.where(is_flat, math.log(loss.rows), occam).sum()
    )
    freedom = 1 - penalties * (root**2).sum(axis=0)
    return Ridge(penalties, weights, root, freedom, float(rss), float(height))


class Sparsity(NamedTuple):
    strong: NDArray[np.bool_]  # the columns that stand out, and are not shrunk
    variance: float  # of the other weights' prior; 0 if they show no effect


def sparsity(
    products: Products, loss: Loss, given: NDArray[np.bool_], doubt: float, alike: float
) -> Sparsity:
    """Which columns stand out besides the `given` ones, and how large the others' effects are.

    The strongest are set apart one by one, at BIC's price and that of saying which they are. The
    others share one prior, and count as having no effect unless that gains more than `doubt`.
    That all columns share the prior is favoured by `alike`.
    """
    strong, choices = given.copy(), int((~given).sum())
    for column in np.flatnonzero(given).tolist():
        products = products.after(column)
    best, least = Sparsity(given, 0.0), math.inf
    for count in range(choices + 1):
        rest = products.of(others := np.flatnonzero(~strong))
        values, vectors = np.linalg.eigh(rest.gram)
        values, pulls = np.maximum(values, 0), rest.pulls @ vectors
        left = np.maximum(rest.total - (pulls**2 / (values + _GRID)).sum(axis=1), 0)
        heights = loss(left) + np.log1p(values / _GRID).sum(axis=1) + doubt / (1 + 2 * count)
        i, none = int(heights.argmin()), loss(rest.total)
        height = min(heights[i], none) + count * math.log(loss.rows)
        height += 2 * math.log(math.comb(choices, count))
        if not count and heights[i] < none:
            height -= alike
        if height < least:
            variance = loss.noise(left[i]) / _GRID[i, 0] if heights[i] < none else 0.0
            best, least = Sparsity(strong.copy(), variance), height
        falls = rest.pulls**2 / np.maximum(rest.gram.diagonal(), 1e-6)
        if -loss.change(rest.total, -falls.max(initial=0)) < math.log(loss.rows):
            break
        strong[column := int(others[falls.argmax()])] = True
        products = products.after(column)
    return best


def grouped_ridge(
    products: Products,
    loss: Loss,
    variances: Array,
    groups: Indices,
    kinds: Indices,
    pull: float,
    turns: int,
) -> Ridge:
    """Each group's weights share a prior variance, which MacKay's updates fit to the evidence.

    `variances` are each column's start, and stay where its group is -1. A group's variance is drawn
    to that of its kind as by `pull` more weights, so that chance sets few groups apart.
    """
    moves, variances = groups >= 0, variances.copy()
    own, noise = groups[moves], loss.noise(products.total)
    shared = np.full(kinds.max(initial=0) + 1, variances[moves].mean() if len(own) else noise)
    by_group = shared[kinds]
    for _ in range(turns):
        penalties = np.clip(noise / np.maximum(variances, noise / _GONE + 1e-300), FLAT, _GONE)
        fit = ridge(products, penalties, loss)
        noise = loss.noise(fit.rss, 1 + fit.freedom.sum())
        freedom = np.bincount(own, fit.freedom[moves], len(kinds)).clip(1e-6)
        squares = np.bincount(own, fit.weights[moves] ** 2, len(kinds)) + 1e-300
        ratios = np.bincount(kinds, squares / by_group, len(shared))
        shared = shared * ratios / np.bincount(kinds, freedom, len(shared)).clip(1e-6) + 1e-300
        by_group = (squares + pull * shared[kinds]) / (freedom + pull) + 1e-300
        variances[moves] = by_group[own]
    return fit
