"""Finds terms whose pooled effect comes from differences between the sites' levels.

The sites give the total of their curvatures, and of those about their own means. One Newton step
gives the weights with a common intercept, and another those with an intercept for each site. If the
sites share a level, the two differ by chance only, with the difference of their variances. That is
Hausman's test.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ...fitting.problem import Problem
from ...formulas.evaluation import Array
from ...formulas.linear import linear_parts
from ...protocol.answers import Estimates
from ...protocol.dialogue import Dialogue, together
from ...protocol.questions import Expand
from ...results.rounding import short
from ...sampling.blocks import Point
from ...statistics.curvature import Curvature, Spectrum
from .agreement import term_of

_CHANCE = 0.01  # of a false warning in a run, shared among its terms
_MOST_LEFT = 0.5  # a term that keeps this share of its effect within sites has one of its own
_UNSEEN = 1e-6  # a share of the information that may be rounding error
_ADVICE = (
    "Unless the sites were filled by the outcome, it may stand for something else in which they "
    "differ. Set model.site_intercepts=true."
)


class _Step(NamedTuple):
    changes: Array
    variances: Array  # if the dispersion were 1; infinite for what is not determined


def _step(products: Array, basis: Array) -> _Step:
    """Least squares from the cross-products of [slopes @ basis, residuals]."""
    values, vectors = np.linalg.eigh(products[:-1, :-1])
    seen, loadings = values > _UNSEEN, basis @ vectors
    squares = np.square(loadings)
    determined = squares[:, ~seen].sum(axis=1) < _UNSEEN * squares.sum(axis=1)
    return _Step(
        loadings[:, seen] @ (products[-1, :-1] @ vectors[:, seen] / values[seen]),
        np.where(determined, squares[:, seen] @ (1 / values[seen]), np.inf),
    )


class Split(NamedTuple):
    """The curvature at a point, whose inner constants stay as they are."""

    point: Point
    total: Curvature
    within: Curvature  # of all rows, each taken from its site's mean


def split_by_site(problem: Problem, point: Point) -> Dialogue[Split | None]:
    """None if there is nothing to confound, or if the sites withhold their own figures."""
    federation = problem.federation
    if problem.effects or len(federation.sites) < 2 or not linear_parts(point.formula).weights:
        return None
    questions = Expand((point,)), Expand((point,), centred=True)
    found = yield from together(*(federation.total(own, "evaluate") for own in questions))
    (total,), (within,) = (own.parts for own in found)
    return Split(point, total, within) if total and within else None


def _steps(split: Split, columns: list[int]) -> list[_Step]:
    """Of those parameters: with one intercept, and with one for each site."""
    basis, steps = Spectrum.of(split.total.root[:, columns]).half_inverse, []
    for curvature in split.total.centred(), split.within:
        root = np.column_stack([curvature.root[:, columns] @ basis, curvature.residuals])
        steps.append(_step(root.T @ root, basis))
    return steps


def _excess_noise(estimates: Mapping[str, Estimates], position: int) -> float:
    """How far the sites' robust errors of a constant exceed the model's, as with overdispersion."""
    found = [(own.step_errors[position], own.errors[position]) for own in estimates.values()]
    return max(float(np.median([robust / plain for robust, plain in found if plain > 0] or 1)), 1)


@np.errstate(all="ignore")
def check_confounding(problem: Problem, split: Split, estimates: Mapping[str, Estimates]) -> None:
    point, total, sites = split.point, split.total, problem.federation.sites
    parts = linear_parts(point.formula)
    columns = [*parts.outer, *range(point.blocks.constants.stop, len(point.vector))]
    spare = total.rows - len(sites) - len(columns)
    if spare < len(sites):
        return
    pooled, within = _steps(split, columns)
    sigma = problem.family.dispersion(total.deviance, total.rows - len(columns)) ** 0.5
    reach = -sigma * stdtrit(spare, _CHANCE / 2 / len(parts.weights))
    for position in parts.weights:
        i, noise = columns.index(position), _excess_noise(estimates, position)
        overall, inside = point.vector[position] + np.array([pooled.changes[i], within.changes[i]])
        if not abs(overall) > 2 * sigma * noise * np.sqrt(pooled.variances[i]):
            continue
        added = max(within.variances[i] - pooled.variances[i], 0)
        if np.isinf(added) and abs(overall) > reach * noise * np.sqrt(pooled.variances[i]):
            finding = "within sites it does not vary apart from the other terms"
        elif inside / overall < _MOST_LEFT and abs(overall - inside) > reach * noise * added**0.5:
            error = sigma * noise * np.sqrt(within.variances[i])
            finding = (
                f"its weight is {short(overall, 3)} over all rows, but about {short(inside, 2)} "
                f"within sites (standard error {short(error, 2)})"
            )
        else:
            continue
        problem.warn(
            "between_sites",
            f"The effect of the term {term_of(point.formula, position, problem.schema.inputs)} "
            f"comes from differences between sites: {finding}. {_ADVICE}",
        )
