"""A site's sums for the imputation model, and for what the imputations leave unknown."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...families.family import Family
from ...families.observations import Observations
from ...formulas.evaluation import Array, evaluate, jacobian
from ...protocol.answers import Counts
from ...protocol.questions import Redraw, Regress
from ...sampling.blocks import Point
from ...sampling.effects import OwnPrior, best_effect
from ...statistics.imputation import (
    Chains,
    Equation,
    Imputation,
    Mask,
    Regression,
    level_variance,
)
from ...statistics.moments import Indices
from ..completion import drawn
from ..disclosure import objection, singles_out
from ..policy import Policy
from ..rows import Rows

_FEWEST_APART = 10  # patients, for sums to leave them out or to rest on them alone
_BLOCK_CELLS = 2**22


def regress(
    question: Regress, family: Family, rows: Rows, policy: Policy | None, share: float
) -> Counts:
    """`share` is the site's part of the patients in the smallest total that anyone will see.

    Sums over like sets of rows, or with another imputed value, would differ by single patients. So
    each has secret weights of its own, whose noise is as large as a patient's cross-products.
    """
    fitted, chains, gaps = rows.fitted, rows.chains(family), rows.gaps_in_fit
    model = rows.imputation

    def jittered(key: int, width: int) -> Array:
        if policy and width > policy.most_constants(len(fitted)):
            return np.zeros(len(fitted))
        shape = 2 * fitted.count / (width * share)
        lasting, fresh = (
            np.random.default_rng([key, salt, *rows.secret]) for salt in (0, 1 + question.step)
        )
        factors = lasting.gamma(shape, size=len(fitted)) * fresh.gamma(shape, size=len(fitted))
        return fitted.weighted(factors / factors.mean())

    def shown(columns: Array, weights: Array) -> Array:
        """A column that singles out some of the rows that count is replaced by its mean."""
        if policy and (counted := weights[0] > 0).any():
            hidden = singles_out(columns[0][:, counted], policy.min_term_rows)
            columns = np.where(hidden[:, None], columns.mean(axis=2, keepdims=True), columns)
        return columns

    weights = np.tile(jittered(0, chains.standard.shape[1]), (chains.copies, 1))
    sums = [_products(shown(chains.standard, weights), weights).ravel()]
    for column in model.columns:
        counted = _counted(fitted, gaps[column.regressions[0].input])
        steps = [(own, counted & is_open) for own, is_open in chains.steps(column.regressions)]
        steps += chains.steps(column.priors)
        for regression, is_counted in steps:
            weights = jittered(len(sums), len(regression.predictors) + 1) * is_counted
            working = chains.working(regression, weights)
            columns = chains.standard[:, [0, *(1 + i for i in regression.predictors)]]
            columns = np.hstack([shown(columns, weights), working.response[:, None]])
            sums += _sums(regression, _products(columns, working.weights), working.weights)
            sums.append(weights.sum(axis=1).mean(keepdims=True))
    return Counts(np.concatenate(sums))


def _counted(rows: Observations, missing: Mask) -> Mask:
    """The rows with a recorded value, unless they or the others are few.

    Then it is all or none. Imputed values that count only slow the chained equations down.
    """
    lacking, recorded = rows.take(missing).count, rows.take(~missing).count
    if min(lacking, recorded) >= _FEWEST_APART:
        return ~missing
    return np.full(len(rows), lacking < recorded)


def _products(columns: Array, weights: Array) -> Array:
    """Averaged over the copies."""
    return ((columns * weights[:, None]) @ columns.transpose(0, 2, 1)).mean(axis=0)


def _sums(regression: Regression, products: Array, weights: Array) -> list[Array]:
    """With the site's level integrated out, and what that level says of the sites' spread."""
    total, weight = products[0], products[0, 0]
    products = products - np.outer(total, total) * level_variance(regression, weights.mean(0)[None])
    precision = weight / (1 + regression.between * weight)
    level = (total[-1] - total[:-1] @ regression.estimate.weights) / weight if weight else 0.0
    return [
        products.ravel(),
        np.array([weight > 0, precision, precision * level, precision * level**2]),
    ]


@np.errstate(all="ignore")
def redraw(
    question: Redraw, family: Family, rows: Rows, policy: Policy | None, power: float
) -> Counts:
    """Scores of a few patients would show their values, so a site with few gaps gives zeros."""
    fitted, is_incomplete = rows.fitted, rows.gaps_in_fit.any(axis=0)
    incomplete = fitted.take(is_incomplete)
    sizes = [len(point.vector) for point in question.points]
    totals = [np.zeros((question.count, size)) for size in sizes]
    within = [np.zeros((size, size)) for size in sizes]
    if incomplete.count < (policy.min_rows if policy else 1):
        return Counts(np.zeros(sum(question.sizes)))
    whole = replace(fitted, x=rows.chains(family).x[0])
    levels = {
        i: _level(
            point, whole, family, question.effects[i].of(rows.site) if question.effects else None
        )
        for i, point in enumerate(question.points)
        if not objection(policy, point.formula, fitted)
    }
    for block, chains in _proper_chains(rows.imputation, question.count, family, rows):
        copies = incomplete.take(np.tile(np.arange(len(incomplete)), chains.copies))
        copies = replace(copies, x=np.hstack([*chains.x[:, :, is_incomplete]]))
        for i, level in levels.items():
            scores = _scores(question.points[i], copies, family, *level)
            scores = scores.reshape(sizes[i], chains.copies, len(incomplete))
            totals[i][block] = power * scores.sum(axis=2).T
            scores -= scores.mean(axis=1, keepdims=True)
            share = power * chains.copies / (chains.copies - 1) / question.count
            within[i] += share * np.tensordot(scores, scores, ((1, 2), (1, 2)))
    parts = (
        np.vstack([a - a.mean(axis=0), b]).ravel() for a, b in zip(totals, within, strict=True)
    )
    return Counts(np.concatenate([[len(incomplete)], *parts]))


def _proper_chains(
    model: Imputation, count: int, family: Family, rows: Rows
) -> Iterator[tuple[Indices, Chains]]:
    """All sites draw the same parameters, and each its own values."""
    shared, secret = np.random.default_rng(0), np.random.default_rng([1, *rows.secret])
    equations, fitted = [Equation.drawn(r, count, shared) for r in model.regressions], rows.fitted
    blocks = min(-(-count * fitted.x.size // _BLOCK_CELLS), count // 2)
    for block in np.array_split(np.arange(count), blocks):
        some = [Equation(own.weights[block], own.noise[block]) for own in equations]
        yield block, drawn(model, family, fitted, rows.gaps_in_fit, some, secret, is_proper=True)


def _slopes(point: Point, rows: Observations) -> Array:
    return np.nan_to_num(jacobian(point.formula, rows.x), posinf=0, neginf=0)


def _level(
    point: Point, rows: Observations, family: Family, prior: OwnPrior | None
) -> tuple[float, Array]:
    """The site's effect, and how much of a shift's score it takes from each parameter's."""
    if not prior:
        return 0.0, np.zeros(len(point.vector))
    predictor = evaluate(point.formula, rows.x)
    effect, slopes = best_effect(family, predictor, point.ancillary, rows, prior)
    coupling = np.append(_slopes(point, rows) @ slopes.weights, slopes.coupling.sum(axis=1))
    return effect, coupling / (slopes.weights.sum() + prior.spread**-2 / prior.power)


def _scores(point: Point, rows: Observations, family: Family, effect: float, taken: Array) -> Array:
    """As (parameters, rows). A value at which the formula is undefined counts for nothing."""
    predictor = evaluate(point.formula, rows.x) + effect
    is_defined = np.isfinite(predictor)
    slopes = family.slopes(np.where(is_defined, predictor, family.centre), point.ancillary, rows)
    scores = np.vstack([_slopes(point, rows) * slopes.score, slopes.ancillary_scores])
    scores -= np.outer(taken, slopes.score)
    return np.nan_to_num(np.where(is_defined, scores, 0), posinf=0, neginf=0)
