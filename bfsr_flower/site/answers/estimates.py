"""One site's own estimates of a formula's constants, with their standard errors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...families.family import Family
from ...families.observations import Observations
from ...fitting.local import local_mode, working_problem
from ...fitting.mode import Objective
from ...formulas.evaluation import Array, evaluate, jacobian
from ...formulas.linear import linear_parts
from ...protocol.answers import Estimates
from ...sampling.blocks import Point
from ...sampling.coordinates import Coordinates
from ...statistics.curvature import Spectrum

_ANCHORS = 32
_TOLERANCE = 1e-8
_RUN_OFF = 100  # a standard error that changes so much on the way is of an estimate that ran off
_ROWS_PER_CONSTANT = 2  # with fewer, a site's own fit all but passes through its rows
_FEWEST_CARRYING = 2.0  # rows' worth; an estimate that rests on fewer has no usable error


class Regression(NamedTuple):
    """Of the working residuals on some constants' slopes. An error of zero means undetermined."""

    values: Array  # of all constants, after that step
    errors: Array
    unit_errors: Array  # if sigma were 1
    sandwich_errors: Array
    sigma: float
    carrying: Array  # how many rows each estimate rests on, by Kish's formula
    influences: Array  # (free constants, rows): their squares add up to the sandwich's variances

    def figures(self) -> Array:
        cautious = np.maximum(self.errors, self.sandwich_errors)
        return np.array([self.values, self.errors, self.values, cautious])


@np.errstate(all="ignore")
def regress(point: Point, free: Sequence[int], family: Family, rows: Observations) -> Regression:
    values, free = point.vector[point.blocks.constants].copy(), list(free)
    unit, sandwich, carrying = np.zeros((3, len(values)))
    working = working_problem(family, evaluate(point.formula, rows.x), point.ancillary, rows)
    if not working:
        return Regression(values, unit, unit, sandwich, 1.0, carrying, np.zeros((len(free), 0)))
    root = np.sqrt(working.weights)
    slopes = np.nan_to_num(jacobian(point.formula, rows.x)[free] * root, posinf=0, neginf=0)
    spectrum, residuals = Spectrum.of(slopes.T, least=1e-11), working.residuals * root
    left, half = spectrum.left, spectrum.half_inverse
    values[free] += spectrum.solve(residuals)
    residuals -= left @ (left.T @ residuals)
    spare = rows.count - left.shape[1]
    sigma = family.dispersion(float(residuals @ residuals), max(spare, 1)) ** 0.5
    determined = ((spectrum.right**2).sum(axis=0) > 1 - 1e-10) & (spare > 0)
    left_out = residuals / np.maximum(1 - (left**2).sum(axis=1), 1e-6)
    unit[free] = determined * np.hypot.reduce(half, axis=1, initial=0)
    influences = half @ left.T * left_out
    sandwich[free] = determined * np.hypot.reduce(influences, axis=1)
    shares = np.square(half @ left.T / np.hypot.reduce(half, axis=1, initial=0)[:, None])
    carrying[free] = 1 / np.square(shares).sum(axis=1)
    return Regression(values, sigma * unit, unit, sandwich, sigma, carrying, influences)


def best_fit(point: Point, free: Sequence[int], family: Family, rows: Observations) -> Regression:
    """The maximum likelihood estimates of the `free` constants; no errors if there are none."""
    first = regress(point, free, family, rows)
    anchors = rows.x[:, :: -(-len(rows) // _ANCHORS)]
    objective = Objective([Coordinates(point, anchors)], family, free=free, tolerance=_TOLERANCE)
    if not ((mode := local_mode(objective, rows)) and mode.converged):
        return first._replace(errors=0 * first.errors)
    last = regress(mode.point, free, family, rows)
    before, after = first.unit_errors, last.unit_errors
    finite = (after < _RUN_OFF * before) & (before < _RUN_OFF * after)
    return last._replace(errors=np.where(finite, last.errors, 0))


def own_estimates(point: Point, family: Family, rows: Observations, bend: bool) -> Estimates:
    """Without `bend`, the weights are those of the study's own terms, and so compare across sites.

    An inner constant then gets one step, together with all the others. An estimate that the rows
    cannot support gets no error, so it is neither shown nor tested.
    """
    point, parts = replace(point, effects=np.empty(0)), linear_parts(point.formula)
    if not family.is_least_squares and parts.intercept is not None:
        # From a level that is not the site's own, one step would distort the weights too.
        level = best_fit(point, [parts.intercept], family, rows)
        if level.errors[parts.intercept]:
            point = point.at(np.append(level.values, point.ancillary))
    every = list(range(point.blocks.constants.stop))
    free, joint = every if bend else sorted(parts.outer), regress(point, every, family, rows)
    figures, one_step, carrying = joint.figures(), np.full(len(every), True), joint.carrying
    if free:
        first = regress(point, free, family, rows)
        figures[:, free], carrying[free] = first.figures()[:, free], first.carrying[free]
        last = best_fit(point, free, family, rows)
        one_step = ~(last.errors > 0)
        figures[:2] = np.where(one_step, figures[:2], [last.values, last.errors])
    usable = (np.abs(figures) < 1e150).all(axis=0) & (figures[[1, 3]] > 0).all(axis=0)
    usable &= carrying >= _FEWEST_CARRYING
    usable &= min(family.telling_rows(rows), rows.count) >= _ROWS_PER_CONSTANT * len(free)
    values, errors, steps, step_errors = np.where(usable, figures, 0)
    return Estimates(values, errors, one_step, steps, step_errors, joint.sigma)
