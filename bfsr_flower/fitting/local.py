"""The curvature of rows that are at hand, and the mode finder on those alone."""

import math
from typing import NamedTuple

import numpy as np

from ..families.family import Family, Slopes
from ..families.observations import Observations
from ..formulas.evaluation import Array, Evaluator
from ..sampling.blocks import Point
from ..sampling.effects import OwnPrior, averaged, best_effect
from ..statistics.curvature import Curvature, compressed
from ..statistics.expansion import batches
from .mode import Mode, Objective, mode_at_hand

_LARGEST = 1e140  # of a residual, whose square must fit in a float
_LARGEST_PEARSON = 1e4  # a row that the model all but rules out gets the weight that keeps to this
# A deviance is kept as a difference. Of terms this much larger than itself, rounding error is left,
# which could make an absurd start look the best.
_MOST_CANCELLED = 1e13
_MOST_LEVERAGE = 0.75  # beyond it, a residual says too little of the patient's own error
_BLOCK_ROWS = 2**15


class Working(NamedTuple):
    """The weighted least squares problem that stands for a likelihood near a predictor."""

    weights: Array
    residuals: Array  # on the predictor's scale
    slopes: Slopes
    deviance: float

    @property
    def excess(self) -> float:
        return self.deviance - float(self.weights @ self.residuals**2)


@np.errstate(all="ignore")
def working_problem(
    family: Family,
    predictor: Array,
    ancillary: Array,
    rows: Observations,
    least: Array | float = 0.0,
    fewest: int = 1,
) -> Working | None:
    """None if the predictor is impossible for some row.

    No weight is below `least`, and the heaviest rows, if fewer than `fewest`, do not outweigh all
    the others. Neither changes the gradient, and so the mode.
    """
    deviance = float(family.deviances(predictor, ancillary, rows).sum())
    if not (abs(deviance) < _LARGEST**2 and np.isfinite(predictor).all()):
        return None
    return _working(family, family.slopes(predictor, ancillary, rows), deviance, least, fewest)


def _working(
    family: Family, slopes: Slopes, deviance: float, least: Array | float, fewest: int
) -> Working | None:
    weights = np.maximum(slopes.weights, np.maximum(least, 1e-300))
    if not family.is_least_squares:
        weights = np.maximum(weights, (slopes.score / _LARGEST_PEARSON) ** 2)
        heaviest = np.sort(weights)[-fewest:] if fewest > 1 else weights[:1]
        if heaviest[1:].sum() > weights.sum() / 2:  # weighted means would be those rows' values
            weights = np.minimum(weights, heaviest[0])
    working = Working(weights, slopes.score / weights, slopes, deviance)
    return working if np.isfinite(working.excess + slopes.ancillary_information.sum()) else None


def _with_effect(
    family: Family,
    predictor: Array,
    ancillary: Array,
    rows: Observations,
    fewest: int,
    prior: OwnPrior,
) -> tuple[float, Working | None]:
    """The site's effect, and the working problem there.

    With a scale, which the site does not know, that is the effect's mode. Otherwise the problem is
    an average over the effect. Integrated, it then gives the true integral and its gradient.
    """
    if family.has_scale:
        effect = best_effect(family, predictor, ancillary, rows, prior)[0]
        return effect, working_problem(family, predictor + effect, ancillary, rows, fewest=fewest)
    found = averaged(family, predictor, ancillary, rows, prior)
    if not (found and abs(found.deviance) < _LARGEST**2 and np.isfinite(predictor).all()):
        return 0.0, None
    if not (working := _working(family, found.slopes, found.deviance, 0.0, fewest)):
        return 0.0, None
    volume = np.log1p(prior.power * working.weights.sum() * prior.spread**2)
    added = ((found.effect - prior.mean) / prior.spread) ** 2 + float(volume)
    return found.effect, working._replace(deviance=(found.deviance - added) / prior.power)


@np.errstate(all="ignore")
def expand(
    point: Point,
    formula: Evaluator,
    family: Family,
    rows: Observations,
    fewest: int = 1,
    prior: OwnPrior | None = None,
    inverse: Array | None = None,
) -> Curvature | None:
    """None where the formula is undefined on some row.

    With the `prior` of an effect it is the site's part of `SiteCurvatures`. With a root of the
    `inverse` of all rows' curvature, the root is that of the patients' `_scores`.
    """
    constants = point.vector[point.blocks.constants]
    predictor, effect = formula.values(constants), 0.0
    if prior:
        effect, working = _with_effect(family, predictor, point.ancillary, rows, fewest, prior)
        predictor = predictor + effect
    else:
        working = working_problem(family, predictor, point.ancillary, rows, fewest=fewest)
    if not working:
        return None
    weights = working.weights
    # A derivative may be infinite where its term is fine, as that of sqrt(x - c) at x = c.
    columns = np.vstack(
        [
            np.nan_to_num(formula.jacobian(constants), posinf=0, neginf=0),
            working.slopes.coupling / weights,  # how each parameter acts like a shift
            working.residuals,
        ]
    )
    means = columns @ (weights / weights.sum())
    if prior:  # a column that is constant at the site must leave no rounding error
        columns = (columns - means[:, None]) * (np.ptp(columns, axis=1, keepdims=True) > 0)
        means[-1] += effect
    rest = _ancillary_rows(working, len(columns))
    if inverse is None:
        weighted = _weighted(columns, weights)
    else:
        weighted, rest = _scores(working, columns, rows, inverse, fewest), rest[:0]
    if not (np.abs(weighted).max() < 1e300 and np.isfinite(rest).all()):
        return None
    root = compressed(np.vstack([weighted, rest]))
    excess = 0.0 if family.is_least_squares else working.excess - float(rest[:, -1] @ rest[:, -1])
    if -excess > _MOST_CANCELLED * (abs(working.deviance) + rows.count):
        return None
    predictions = family.expected(predictor, point.ancillary, rows.offset)
    squares = np.minimum(family.squared_errors(predictions, rows), 1e140)[
        : len(rows.source or rows)
    ]
    errors = rows.count * np.array([squares.mean(), (squares * squares).mean()])
    return Curvature(rows.count, float(weights.sum()), root, means, excess, errors)


def _scores(
    working: Working, columns: Array, rows: Observations, inverse: Array, fewest: int
) -> Array:
    """Each patient's, as (patients, columns). Their cross-products are the middle of a sandwich.

    Each is as it would be in a fit without the patient (HC3). Those of fewer than `fewest` rows do
    not outweigh all others, since the root would then be their values.
    """
    slopes, scores = working.slopes, columns * working.weights * columns[-1]
    beyond_shift = slopes.ancillary_scores - slopes.coupling * working.residuals
    scores[-1 - len(beyond_shift) : -1] += beyond_shift
    scores[-1] = working.weights * np.square(inverse.T @ columns[:-1]).sum(axis=0)  # the leverages
    if rows.patients is not None:
        patients = np.unique(rows.patients, return_inverse=True)[1]
        scores = np.array([np.bincount(patients, own) for own in scores])
    scores = scores[:-1] / (1 - np.minimum(scores[-1], _MOST_LEVERAGE))
    sizes = np.square(inverse.T @ scores).sum(axis=0) + 1e-300
    largest = np.sort(sizes)[-math.ceil(fewest * len(sizes) / len(rows)) :]
    if largest[1:].sum() > sizes.sum() / 2:
        capped = np.minimum(sizes, largest[0])
        scores *= np.sqrt(capped / capped.sum() * sizes.sum() / sizes)
    return np.pad(scores.T, ((0, 0), (0, 1)))


def _weighted(columns: Array, weights: Array) -> Array:
    """Rows with the weighted cross-products. A long table gives few, so that no copy is large."""
    if len(weights) <= _BLOCK_ROWS:
        return (columns * np.sqrt(weights)).T
    blocks = zip(batches(columns.T, _BLOCK_ROWS), batches(weights, _BLOCK_ROWS), strict=True)
    return np.vstack([np.linalg.qr(_weighted(rows.T, own), "r") for rows, own in blocks])


def _ancillary_rows(working: Working, width: int) -> Array:
    """Made-up rows for what the real ones say of the ancillary parameters, beyond any shift."""
    slopes = working.slopes
    information = (
        slopes.ancillary_information - slopes.coupling / working.weights @ slopes.coupling.T
    )
    values, vectors = np.linalg.eigh(information)
    sizes = np.sqrt(np.maximum(values, 1e-12 * np.trace(slopes.ancillary_information) + 1e-300))
    pull = (slopes.ancillary_score - slopes.coupling @ working.residuals) @ vectors / sizes
    others = np.zeros((len(sizes), width - len(sizes) - 1))
    return np.column_stack([others, sizes[:, None] * vectors.T, pull])


def local_mode(objective: Objective, rows: Observations, power: float = 1.0) -> Mode | None:
    """`power` is that of the rows' likelihood."""
    formula = Evaluator(objective.starts[0].origin.formula, rows.x)

    def weighted(point: Point) -> Curvature | None:
        curvature = expand(point, formula, objective.family, rows)
        return curvature and curvature.weighted(power)

    return mode_at_hand(objective, weighted)
