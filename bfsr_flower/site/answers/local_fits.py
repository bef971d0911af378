"""The paper's local fits: Levenberg-Marquardt with a budget, on thousands of formulas in a run.

They need not converge, since children inherit their parents' constants. MINPACK takes them.
"""

import numpy as np
import scipy

from ...families.family import Family
from ...families.observations import Observations
from ...formulas.evaluation import Array, Evaluator
from ...formulas.tree import with_constants
from ...protocol.answers import LocalFits
from ...protocol.questions import FitLocally
from ..disclosure import objection
from ..policy import Policy

_REJECTED = 1e100
_NONE = np.empty(0)  # the paper's method takes no family with ancillary parameters


@np.errstate(all="ignore")
def fit_locally(
    question: FitLocally, family: Family, rows: Observations, policy: Policy | None
) -> LocalFits:
    defined, fits, precisions, smoothed = [], [_NONE], [_NONE], family.smoothed(rows)
    for tree, code in zip(question.formulas, question.code, strict=True):
        formula = Evaluator(code, rows.x)
        fitted = _fit(formula, code.constants, family, smoothed, question)
        if policy and fitted is not None and objection(policy, with_constants(tree, fitted), rows):
            fitted = None
        defined.append(fitted is not None)
        fits.append(code.constants if fitted is None else fitted)
        if question.with_precision:
            jacobian = _finite_jacobian(formula, fits[-1])
            weights = family.slopes(formula.values(fits[-1]), _NONE, rows).weights
            precision = np.nan_to_num(jacobian * weights @ jacobian.T, posinf=0, neginf=0)
            precisions.append(defined[-1] * precision.ravel())
    return LocalFits(
        len(rows.source or rows),
        np.array(defined, bool),
        np.concatenate(fits),
        np.concatenate(precisions),
    )


def _fit(
    formula: Evaluator, start: Array, family: Family, rows: Observations, question: FitLocally
) -> Array | None:
    """None if the formula is undefined at `start`."""
    if not np.abs(formula.values(start)).max() < _REJECTED:
        return None
    if not len(start):
        return start
    padding = max(0, len(start) - len(rows))  # MINPACK wants at least one row for each constant
    plain, least = family.is_least_squares and rows.weights is None, family.least_deviances(rows)

    def residuals(at: Array) -> Array:
        """Their squares add up to the deviance, but for a constant."""
        values = formula.values(at)
        if plain:
            result = values - rows.y
        else:
            result = np.sqrt(np.maximum(family.deviances(values, _NONE, rows) - least, 1e-300))
        if not result @ result < _REJECTED**2 * len(rows):
            result = np.full(len(rows), 2 * _REJECTED)
        return np.pad(result, (0, padding)) if padding else result

    def slopes(at: Array) -> Array:
        result = _finite_jacobian(formula, at)
        if not plain:
            score = family.slopes(formula.values(at), _NONE, rows).score
            result *= np.nan_to_num(-score / np.maximum(residuals(at)[: len(rows)], 1e-8))
        return np.pad(result, ((0, 0), (0, padding))) if padding else result

    fitted = scipy.optimize.leastsq(
        residuals,
        start,
        Dfun=slopes,
        col_deriv=True,
        ftol=question.tolerance,
        maxfev=question.evaluations,
        full_output=True,
    )[0]
    return fitted if np.isfinite(fitted).all() else start


def _finite_jacobian(formula: Evaluator, at: Array) -> Array:
    jacobian = formula.jacobian(at)
    if not np.vdot(jacobian, jacobian) < _REJECTED**2:
        jacobian[~(np.abs(jacobian) < _REJECTED)] = 0
    return jacobian
