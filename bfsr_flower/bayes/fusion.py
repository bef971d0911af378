"""The paper's local fits and their two fusions.

With a flat prior and one noise level, a site's Laplace posterior is normal around its own least
squares fit m_i, with a precision proportional to H_i = J_i' J_i. Their product has the mean
(sum H_i)^-1 sum H_i m_i. Taking each H_i as proportional to the site's rows gives FedAvg.
"""

import numpy as np

from ..formulas.evaluation import Array, Evaluator
from .likelihood import Likelihood

_REJECTED = 1e100


def fit_locally(
    formula: Evaluator,
    likelihood: Likelihood,
    y: Array,
    start: Array,
    evaluations: int,
    tolerance: float,
) -> Array | None:
    """The constants after Levenberg-Marquardt, or None if the formula is undefined at `start`."""
    from scipy.optimize import leastsq  # slow to import, and most messages do not need it

    if not np.abs(formula.values(start)).max() < _REJECTED:
        return None
    if not len(start):
        return start
    padding = max(0, len(start) - len(y))  # MINPACK wants at least one row for each constant
    if not likelihood.least_squares:  # half a row of each class keeps a separated site's fit finite
        y = (len(y) * y + 0.5) / (len(y) + 1)

    def residuals(at: Array) -> Array:
        values = formula.values(at)
        result = values - y if likelihood.least_squares else np.sqrt(likelihood.misfits(values, y))
        if not result @ result < _REJECTED**2 * len(y):
            result = np.full(len(y), 2 * _REJECTED)
        return np.pad(result, (0, padding)) if padding else result

    def slopes(at: Array) -> Array:
        result = _finite_jacobian(formula, at)
        if not likelihood.least_squares:
            result *= (likelihood.mean(formula.values(at)) - y) / residuals(at)[: len(y)]
        return np.pad(result, ((0, 0), (0, padding))) if padding else result

    with np.errstate(all="ignore"):
        fitted = leastsq(
            residuals,
            start,
            Dfun=slopes,
            col_deriv=True,
            ftol=tolerance,
            maxfev=evaluations,
            full_output=True,
        )[0]
    return fitted if np.isfinite(fitted).all() else start


def _finite_jacobian(formula: Evaluator, at: Array) -> Array:
    jacobian = formula.jacobian(at)
    if not np.vdot(jacobian, jacobian) < _REJECTED**2:
        jacobian[~(np.abs(jacobian) < _REJECTED)] = 0
    return jacobian


def local_precision(formula: Evaluator, likelihood: Likelihood, at: Array) -> Array:
    jacobian = _finite_jacobian(formula, at)
    return jacobian * np.nan_to_num(likelihood.weights(formula.values(at))) @ jacobian.T


def fedavg(fits: Array, rows: Array) -> Array:
    """The average of the sites' fits, one in each row, weighted by their sizes."""
    return (rows / rows.sum()) @ fits


def precision_weighted(fits: Array, rows: Array, precisions: Array) -> Array:
    """The mean of the product of the local posteriors. What no site informs stays at FedAvg."""
    average, total = fedavg(fits, rows), precisions.sum(axis=0)
    with np.errstate(all="ignore"):
        pull = np.einsum("sij,sj->i", precisions, fits - average)
    if not (len(average) and np.isfinite(pull).all()):
        return average
    scale = np.sqrt(np.where(total.diagonal() > 0, total.diagonal(), 1))
    shift = np.linalg.lstsq(total / np.outer(scale, scale), pull / scale, rcond=1e-13)[0]
    return average + shift / scale
