"""A site's rows with their gaps drawn from the study's imputation model.

A row with a gap is there several times, each at a share of its weight. One fit to all of them is
then the average of the fits to each imputation.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ..families.family import Family
from ..families.observations import Observations
from ..formulas.evaluation import Array, Compiled, Evaluator, evaluate
from ..sampling.effects import OwnPrior, best_effect, effect_sd
from ..statistics.imputation import (
    OUTCOME_COLUMNS,
    Chains,
    Equation,
    Imputation,
    LogLikelihood,
    Mask,
    Outcome,
)
from ..statistics.moments import Indices

_MOST_COPIES = 10
_SPARE_ROWS = 1000  # the copies add at most so many rows, or else as many as there are
_LEAST_OUTCOME = 0.02  # of its typical size; a smaller one is near zero for a logarithm's sake


def outcome_columns(model: Imputation, family: Family, rows: Observations) -> Array:
    """A number comes with something like its logarithm, and a count with its exposure."""
    mean, sd = model.outcome
    columns = [*family.time_columns(rows)] if family.is_timed else [(rows.y - mean) / sd]
    if not (family.is_timed or family.classes):
        unit = _LEAST_OUTCOME * np.hypot(mean, sd)
        columns.append(np.arcsinh(rows.y / unit) - np.arcsinh(mean / unit))
    if rows.offset is not None:
        columns.append(rows.offset)
    return np.pad(columns, ((0, OUTCOME_COLUMNS - len(columns)), (0, 0)))


def drawn(
    model: Imputation,
    family: Family,
    rows: Observations,
    gaps: Mask,
    equations: Sequence[Equation],
    rng: np.random.Generator,
    is_proper: bool = False,
) -> Chains:
    chains = Chains(model, rows.x, gaps, outcome_columns(model, family, rows), equations)
    likelihood = _likelihood(model.given, family, rows, chains) if model.given else None
    chains.draw(rows.weighted(np.ones(len(rows))), rng, is_proper, likelihood)
    return chains


def completed(
    model: Imputation, family: Family, rows: Observations, gaps: Mask, secret: bytes
) -> Chains:
    """The draws follow from the rows alone, so every question is answered from the same ones."""
    room = max(len(rows), _SPARE_ROWS) / max(int(gaps.any(axis=0).sum()), 1)
    copies = min(2 * int((1 + room) / 2), _MOST_COPIES)
    equations = [Equation.best(own, copies) for own in model.regressions]
    return drawn(model, family, rows, gaps, equations, np.random.default_rng([*secret]))


def _likelihood(
    given: Outcome, family: Family, rows: Observations, chains: Chains
) -> LogLikelihood:
    """A site's own effect is fitted once, on the first copy as it is at the first call."""
    ancillary, plain = np.array(given.ancillary), replace(rows, x=rows.x[:0], weights=None)
    prior = OwnPrior(0.0, effect_sd(family) / given.dispersion**0.5, 1.0)
    formula, constants = Compiled(given.predictor), np.empty((chains.copies, 0))

    @cache
    def effect() -> float:
        if rows.site is None:
            return 0.0
        return best_effect(family, evaluate(given.predictor, chains.x[0]), ancillary, rows, prior)[
            0
        ]

    def log_likelihood(x: Array, chosen: Indices) -> Array:
        predictors = Evaluator(formula, x.swapaxes(0, 1)).values(constants) + effect()
        return family.deviances(predictors, ancillary, plain.take(chosen)) / (-2 * given.dispersion)

    return log_likelihood


def first_copy(rows: Observations, copies: Array) -> Observations:
    """`copies` of the inputs have the shape (copies, inputs, rows)."""
    return replace(rows, x=copies[0], source=rows)


def stacked(rows: Observations, copies: Array, gaps: Mask) -> tuple[Observations, Indices]:
    """The first copy, and then the others of the rows with gaps; and whose copy each row is."""
    is_copied = gaps.sum(axis=0) > 0
    origins = np.append(np.arange(len(rows)), np.tile(np.flatnonzero(is_copied), len(copies) - 1))
    stack = rows.take(origins)
    weights = stack.weighted(np.where(is_copied[origins], 1 / len(copies), 1))
    x = np.hstack([copies[0], *copies[1:, :, is_copied]])
    return replace(stack, x=x, weights=weights, source=rows), origins
