"""One site's own estimates of a formula's constants, with their standard errors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formulas.evaluation import Array, Evaluator
from ..formulas.linear import linear_parts
from ..formulas.tree import Node, constants
from .likelihood import Likelihood

_MOST_STEPS = 60
_CONVERGED = 1e-10  # the fall in deviance that a further step predicts
_RUN_OFF = 100  # a standard error that grows so much on the way belongs to an infinite estimate


@dataclass(frozen=True)
class Estimates:
    """A standard error of zero means that the rows do not determine the constant.

    `values` and `errors` are what a regression program prints. A test on those alone raises false
    alarms when sites are small, the noise is uneven or the formula bends. So `steps` holds the
    estimates after one Newton step from the study's constants, as in Peto's method for odds ratios,
    and `step_errors` the larger of their model-based and sandwich (HC3) standard errors.
    """

    values: Array
    errors: Array
    one_step: NDArray[np.bool_]  # where the value is that step's, as for a maximum at infinity
    steps: Array
    step_errors: Array
    sigma: float  # of the residuals after that step


class Step(NamedTuple):
    values: Array  # after the step
    errors: Array
    unit_errors: Array  # if sigma were 1
    sandwich_errors: Array
    sigma: float
    gain: float


class LocalFit:
    def __init__(self, tree: Node, likelihood: Likelihood, x: Array, y: Array) -> None:
        self._formula, self._likelihood, self._y = Evaluator(tree, x), likelihood, y
        self.start = np.array(constants(tree))

    @np.errstate(all="ignore")
    def step(self, at: Array, free: list[int]) -> Step:
        """The weighted least squares step of the `free` constants."""
        likelihood, values = self._likelihood, self._formula.values(at)
        root = np.sqrt(np.maximum(likelihood.weights(values), 1e-16))
        slopes = np.nan_to_num(self._formula.jacobian(at)[free] * root, posinf=0, neginf=0)
        scale = np.abs(slopes).max(axis=1, keepdims=True)
        scale[scale == 0] = 1
        left, sizes, right = np.linalg.svd((slopes / scale).T, full_matrices=False)
        rank = int((sizes > 1e-11 * sizes.max(initial=0)).sum())
        left, half = left[:, :rank], right[:rank].T / sizes[:rank]
        residuals = (self._y - likelihood.mean(values)) / root
        pull = left.T @ residuals
        residuals -= left @ pull
        spare = len(values) - rank
        sigma = likelihood.sigma(float(residuals @ residuals), max(spare, 1))
        determined = ((right[:rank] ** 2).sum(axis=0) > 1 - 1e-10) & (spare > 0)
        left_out = residuals / np.maximum(1 - (left**2).sum(axis=1), 1e-6)
        moved, unit, sandwich = at.copy(), np.zeros(len(at)), np.zeros(len(at))
        moved[free] += half @ pull / scale[:, 0]
        unit[free] = determined * np.linalg.norm(half, axis=1) / scale[:, 0]
        sandwich[free] = determined * np.linalg.norm(half @ left.T * left_out, axis=1) / scale[:, 0]
        return Step(moved, sigma * unit, unit, sandwich, sigma, float(pull @ pull) / sigma**2)

    @np.errstate(all="ignore")
    def _misfit(self, at: Array) -> float:
        return float(self._likelihood.misfits(self._formula.values(at), self._y).sum())

    def optimum(self, first: Step, free: list[int]) -> Step:
        """The maximum likelihood estimates, from the `first` step on; no errors if it has none."""
        at, step, misfit = self.start, first, self._misfit(self.start)
        for _ in range(_MOST_STEPS):
            if step.gain < _CONVERGED:
                break
            trials = (at + (step.values - at) / 2**halvings for halvings in range(20))
            lower = next(((t, m) for t in trials if (m := self._misfit(t)) < misfit), None)
            if lower is None:
                break
            at, misfit = lower
            step = self.step(at, free)
        finite = (step.unit_errors < _RUN_OFF * first.unit_errors) & (step.gain < 1e-3)
        return step._replace(errors=np.where(finite, step.errors, 0))


def own_estimates(tree: Node, likelihood: Likelihood, x: Array, y: Array, bend: bool) -> Estimates:
    """Without `bend`, the weights are those of the study's own terms, and so compare across sites.

    An inner constant then gets one step, together with all the others.
    """
    fit, parts = LocalFit(tree, likelihood, x, y), linear_parts(tree)
    if not likelihood.least_squares and parts.intercept is not None:
        # From a level that is not the site's own, one step would distort the weights too.
        level = fit.optimum(fit.step(fit.start, [parts.intercept]), [parts.intercept])
        fit.start = level.values if level.errors[parts.intercept] else fit.start
    every = list(range(len(fit.start)))
    free = [i for i in every if bend or i in (parts.intercept, *parts.weights)]
    joint = fit.step(fit.start, every)
    figures, one_step = _figures(joint), np.full(len(every), True)
    if free:
        first = joint if free == every else fit.step(fit.start, free)
        figures[:, free], last = _figures(first)[:, free], fit.optimum(first, free)
        one_step = ~(last.errors > 0)
        figures[:2] = np.where(one_step, figures[:2], [last.values, last.errors])
    usable = (np.abs(figures) < 1e150).all(axis=0) & (figures[[1, 3]] > 0).all(axis=0)
    values, errors, steps, step_errors = np.where(usable, figures, 0)
    return Estimates(values, errors, one_step, steps, step_errors, joint.sigma)


def _figures(step: Step) -> Array:
    cautious = np.maximum(step.errors, step.sandwich_errors)
    return np.array([step.values, step.errors, step.values, cautious])
