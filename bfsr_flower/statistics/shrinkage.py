"""The posterior of a regression's weights, averaged over which of them stand out.

A search takes the likeliest answer to that question, and so is too sure of what it finds. Here each
weight is either one of many small ones, or one of a few large ones. How small, and how few, is
learnt from the other columns of its kind. Expectation propagation (Minka, 2001) gives a normal
posterior from the cross-products alone, with no random numbers.

Columns are scaled to a sum of squares of 1, and all variances are in units of the noise's.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from ..formulas.evaluation import Array
from .moments import Indices
from .ridge import FLAT, Loss, Products, ridge

UNSHRUNK = -1  # the kind of a column whose weight has a flat prior
_SMALL = np.append(1e-3, np.geomspace(0.03, 30, 13))  # the variances that small weights may share
_NO_EFFECT = 0.1  # the prior chance that they are as good as zero
_EVEN_SDS = 2.0  # up to this their SD is as likely to be anywhere, and beyond it its logarithm
_LARGE_SHARES = np.array([0.002, 0.01, 0.04, 0.15, 0.5])
_LEAST_LARGE, _LARGE_STEPS = 5.0, 16
_TURNS, _DAMPING = 25, 0.5


class Shrunk(NamedTuple):
    means: Array
    covariance: Array
    noise: float  # a variance
    freedom: float  # the effective number of weights


def _priors(total: float) -> tuple[Array, Array, Array]:
    """The variances, their chances under each hypothesis about a kind, and the hypotheses' own."""
    large = np.geomspace(_LEAST_LARGE, max(total, 2 * _LEAST_LARGE), _LARGE_STEPS)
    shares = np.repeat(_LARGE_SHARES, len(_SMALL))
    small = np.tile(np.eye(len(_SMALL)), len(_LARGE_SHARES)) * (1 - shares)
    chances = np.vstack([small, np.tile(shares / _LARGE_STEPS, (_LARGE_STEPS, 1))])
    sds = np.minimum(np.sqrt(_SMALL[1:]), _EVEN_SDS)
    sizes = np.append(_NO_EFFECT, (1 - _NO_EFFECT) * sds / sds.sum())
    return np.append(_SMALL, large), chances, np.tile(sizes, len(_LARGE_SHARES))


def _tilted(
    estimates: Array, errors: Array, priors: tuple[Array, Array, Array]
) -> tuple[Array, Array]:
    """Posterior means and variances of one kind's weights, from estimates with these variances."""
    variances, chances, hypotheses = priors
    spread = errors[:, None] + variances
    fits = softmax(-(estimates[:, None] ** 2 / spread + np.log(spread)) / 2, axis=1)
    support = np.log(fits @ chances + 1e-300)
    by_others = softmax(np.log(hypotheses) + support.sum(axis=0) - support, axis=1)
    weights = fits * (by_others @ chances.T) + 1e-300
    weights /= weights.sum(axis=1, keepdims=True)
    kept = variances / spread
    share = (weights * kept).sum(axis=1)
    doubt = (weights * (kept - share[:, None]) ** 2).sum(axis=1)
    return share * estimates, share * errors + doubt * estimates**2


def averaged(
    products: Products, loss: Loss, kinds: Indices, start: NDArray[np.bool_], noise: float
) -> Shrunk:
    """The columns where `start` holds begin as large ones, and `noise` is a first guess."""
    gram, pulls, total = products
    # Each prior is stood in for by a normal one, with this precision and this pull.
    penalties, offsets = np.where(start | (kinds == UNSHRUNK), FLAT, 30.0), np.zeros(len(kinds))
    for turn in range(_TURNS + 1):
        sigma = noise**0.5
        fit = ridge(Products(gram, pulls / sigma + offsets, total / noise), penalties, loss)
        means, variances = sigma * fit.weights, (fit.root**2).sum(axis=0)
        freedom = float(fit.freedom.sum())
        if turn == _TURNS:
            break
        precisions = np.maximum(1 / variances - fit.penalties, FLAT)
        estimates, priors = (fit.weights / variances - offsets) / precisions, _priors(total / noise)
        for kind in set(kinds.tolist()) - {UNSHRUNK}:
            at = kinds == kind
            mean, variance = _tilted(estimates[at], 1 / precisions[at], priors)
            # A normal prior cannot widen a posterior, so it then matches the mean alone.
            penalty = np.maximum(1 / variance - precisions[at], 1e-3 * precisions[at] + FLAT)
            offset = mean * (precisions[at] + penalty) - estimates[at] * precisions[at]
            penalties[at] += _DAMPING * (penalty - penalties[at])
            offsets[at] += _DAMPING * (offset - offsets[at])
        noise = loss.noise(max(total - means @ (2 * pulls - gram @ means), 0), 1 + freedom)
    return Shrunk(means, noise * fit.root.T @ fit.root, noise, freedom)
