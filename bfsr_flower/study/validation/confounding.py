"""Finds terms whose pooled effect comes from differences between the sites' levels.

Each site's curvature splits into a part within the site and its means. So one Newton step gives
the weights with a common intercept, and another those with an intercept for each site. If the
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
from ...results.rounding import short
from ...sampling.blocks import Point
from ...statistics.curvature import Curvature, Spectrum
from .agreement import term_of

_CHANCE = 0.01  # of a false warning in a run, shared among its terms
_MOST_LEFT = 0.5  # a term that keeps this share of its effect within sites has one of its own
_UNSEEN = 1e-6  # a share of the information that may be rounding error
_ADVICE = (
    "It may stand for something else in which the sites differ. Set model.site_intercepts=true."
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


def _steps(sites: list[Curvature], columns: list[int]) -> tuple[_Step, _Step]:
    """Of those parameters: with one intercept, and with one for each site."""
    root = np.vstack([own.root for own in sites])
    means, weights = np.array([own.means for own in sites]), np.array([c.weight for c in sites])
    # In this basis the slopes are orthonormal, so taking the means away loses few digits.
    basis = Spectrum.of(root[:, columns]).half_inverse
    root, means = (np.column_stack([m[:, columns] @ basis, m[:, -1]]) for m in (root, means))
    products, centre = root.T @ root, weights @ means / weights.sum()
    return (
        _step(products - weights.sum() * np.outer(centre, centre), basis),
        _step(products - means.T * weights @ means, basis),
    )


def _excess_noise(estimates: Mapping[str, Estimates], position: int) -> float:
    """How far the sites' robust errors of a constant exceed the model's, as with overdispersion."""
    found = [(own.step_errors[position], own.errors[position]) for own in estimates.values()]
    return max(float(np.median([robust / plain for robust, plain in found if plain > 0] or 1)), 1)


@np.errstate(all="ignore")
def check_confounding(
    problem: Problem,
    point: Point,
    curvatures: Mapping[str, Curvature],
    estimates: Mapping[str, Estimates],
) -> None:
    """The curvatures are each site's at the point, whose inner constants stay as they are."""
    parts, powers = linear_parts(point.formula), problem.federation.powers
    sites = [own.weighted(powers[site]) for site, own in curvatures.items()]
    total = Curvature.total(sites)
    columns = [*parts.outer, *range(point.blocks.constants.stop, len(point.vector))]
    spare = total.rows - len(sites) - len(columns)
    if not parts.weights or not 1 < len(sites) <= spare:
        return
    pooled, within = _steps(sites, columns)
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
