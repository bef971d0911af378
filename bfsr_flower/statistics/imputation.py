"""Chained equations: each column with gaps has a regression on the others and on the outcome.

A regression is kept as its weighted cross-products, which add up over sites and over updates. Each
site has a level of its own in it, normal around zero. Only the site works that out, from the values
that it has recorded, so a site that lacks the column gets the average.

Those regressions are only an approximation where a formula bends, or an effect is strong on a
hazard. So once a given formula is fitted, a value drawn from them is just a proposal. It is
accepted or not by the formula's own likelihood, as in the compatible imputation of Bartlett and
others (2015).
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from ..formulas.evaluation import Array
from ..formulas.tree import Node
from .moments import Indices

OUTCOME_COLUMNS = 4  # they follow the inputs, and any that an outcome does not need is zero
_SWEEPS = 10  # over all columns, where a row has several gaps
_FREE_SWEEPS = 2  # in which every proposal is accepted
_FLAT = 0.05  # the precision of an intercept's prior, which keeps one finite if a level is absent
_LEAST_NOISE = 1e-8  # of a column's variance
_LEAST_WEIGHT = 1e-3  # of a row in a logistic regression
Mask = NDArray[np.bool_]
# Of the outcomes in some rows, from their inputs (copies, inputs, rows) and their positions.
LogLikelihood = Callable[[Array, Indices], Array]


def packed(table: Array) -> bytes:
    """So that it can be part of a key."""
    return table.astype("<f8").tobytes()


def unpacked(table: bytes) -> Array:
    values = np.frombuffer(table, "<f8")
    return values.reshape(2 * [math.isqrt(len(values))])


@dataclass(frozen=True)
class Scale:
    """On which an input is imputed: as it is, or as the logarithm of it plus a shift."""

    centre: float
    spread: float
    low: float  # no imputed value lies beyond these two
    high: float
    shift: float | None = None
    is_whole: bool = False

    def standard(self, values: Array) -> Array:
        if self.shift is not None:
            values = np.log(np.maximum(values, self.low) + self.shift)
        return (values - self.centre) / self.spread

    def plain(self, standard: Array) -> Array:
        values = self.centre + self.spread * standard
        if self.shift is not None:
            values = np.exp(np.minimum(values, 700)) - self.shift
        return np.clip(values, self.low, self.high)


class Estimate(NamedTuple):
    weights: Array  # the intercept first
    root: Array  # of their covariance, in units of the noise
    noise: float  # its SD; 1 in a logistic regression
    freedom: float


@dataclass(frozen=True)
class Regression:
    """Of one input. It is logistic if that is one of two values, and else linear."""

    input: int
    is_logistic: bool
    predictors: tuple[int, ...]
    products: bytes  # of 1, the predictors and the working response, all on their scales
    rows: float
    between: float  # the variance of the sites' levels, over that of the noise

    @cached_property
    def estimate(self) -> Estimate:
        """A weight's prior has the SD of 1 for each SD of its predictor."""
        table = unpacked(self.products)
        gram, pulls, total = table[:-1, :-1], table[:-1, -1], max(table[0, 0], 1e-9)
        variances = np.maximum(gram.diagonal() / total - (gram[0] / total) ** 2, 1e-3)
        precisions, variance = np.append(_FLAT, variances[1:]), 1.0
        freedom = max(self.rows - len(gram), 1.0)
        for _ in range(1 if self.is_logistic else 3):
            root = np.linalg.inv(np.linalg.cholesky(gram + np.diag(variance * precisions))).T
            weights = root @ (root.T @ pulls)
            if self.rows and not self.is_logistic:
                squares = table[-1, -1] - weights @ (2 * pulls - gram @ weights)
                variance = max(float(squares) / freedom, _LEAST_NOISE)
        return Estimate(weights, root, math.sqrt(variance), freedom)


@dataclass(frozen=True)
class Column:
    """How a column's gaps are drawn. Each level's regression is on the rows of no earlier one."""

    regressions: tuple[Regression, ...]
    last_level: int | None = None  # the input that is 1 if no other level is
    indicators: tuple[tuple[int, float], ...] = ()  # inputs that are 1 where a number is this one
    priors: tuple[Regression, ...] = ()  # for a formula: the same on all rows, without the outcome


@dataclass(frozen=True)
class Outcome:
    """The fitted formula, as the imputations have to agree with it."""

    predictor: Node
    ancillary: tuple[float, ...]
    dispersion: float


@dataclass(frozen=True)
class Imputation:
    scales: tuple[Scale, ...]  # of the inputs
    outcome: tuple[float, float]  # its mean and SD in the first rows
    columns: tuple[Column, ...]
    products: bytes  # of 1, all inputs and the outcome's columns, in the completed rows
    given: Outcome | None = None  # for one run only

    @property
    def regressions(self) -> list[Regression]:
        return [own for column in self.columns for own in (*column.regressions, *column.priors)]

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The means and the covariances of those columns, on their scales."""
        table = unpacked(self.products)
        if not table[0, 0]:
            return np.zeros(len(table) - 1), np.eye(len(table) - 1)
        means = table[0, 1:] / table[0, 0]
        return means, table[1:, 1:] / table[0, 0] - np.outer(means, means)

    def of_inputs(self, places: Sequence[int]) -> "Imputation":
        """As far as it is needed to fill those without the outcome."""
        kept = [0, *(1 + i for i in places), *range(-OUTCOME_COLUMNS, 0)]
        products = packed(unpacked(self.products)[np.ix_(kept, kept)])
        scales = tuple(self.scales[i] for i in places)
        return replace(self, scales=scales, columns=(), products=products, given=None)


class Equation(NamedTuple):
    """A regression's parameters, for each copy of the rows."""

    weights: Array  # (copies, 1 + predictors)
    noise: Array  # (copies, 1)

    @classmethod
    def best(cls, regression: Regression, copies: int) -> "Equation":
        weights, _, noise, _ = regression.estimate
        return cls(np.tile(weights, (copies, 1)), np.full((copies, 1), noise))

    @classmethod
    def drawn(cls, regression: Regression, copies: int, rng: np.random.Generator) -> "Equation":
        """From their posterior."""
        weights, root, noise, freedom = regression.estimate
        noises = np.full((copies, 1), noise)
        if not regression.is_logistic:
            noises *= np.sqrt((freedom + 2) / rng.chisquare(freedom + 2, (copies, 1)))
        return cls(weights + noises * rng.standard_normal((copies, len(weights))) @ root.T, noises)


class Working(NamedTuple):
    """A regression's weighted least squares problem on a site's rows, each as (copies, rows)."""

    predictor: Array  # without the site's level
    weights: Array
    response: Array


class Chains:
    """Copies of a site's rows, whose gaps are drawn in turn by Gibbs sampling."""

    def __init__(
        self, model: Imputation, x: Array, gaps: Mask, outcome: Array, equations: Sequence[Equation]
    ) -> None:
        """The `gaps` of `x` start at their centres. There is an equation for each regression."""
        x = np.where(gaps, np.array([[scale.plain(np.array(0.0))] for scale in model.scales]), x)
        self._model, self._gaps = model, gaps
        self._equations = dict(zip(model.regressions, equations, strict=True))
        self.copies = len(equations[0].noise) if equations else 1
        self.x = np.tile(x, (self.copies, 1, 1))  # (copies, inputs, rows)
        standard = (scale.standard(values) for scale, values in zip(model.scales, x, strict=True))
        self.standard = np.tile([np.ones(x.shape[1]), *standard, *outcome], (self.copies, 1, 1))
        self._levels = {own: np.zeros((self.copies, 1)) for own in self._equations}

    def steps(self, regressions: Sequence[Regression]) -> Iterator[tuple[Regression, Mask]]:
        """Each regression, and the rows that have none of the levels before its own."""
        is_open = np.ones_like(self.x[:, 0], bool)
        for regression in regressions:
            yield regression, is_open
            is_open = is_open & (self.x[:, regression.input] < 0.5)

    def working(self, regression: Regression, weights: Array) -> Working:
        """With the rows' `weights`. It takes a Newton step on the site's level too.

        That is shrunk as the recorded values alone would have it. Otherwise a site that lacks the
        column could get whatever level explains its outcomes.
        """
        i, spread = regression.input, np.zeros(self.standard.shape[:2])
        spread[:, [0, *(1 + j for j in regression.predictors)]] = self._equations[
            regression
        ].weights
        predictor, response = (spread[:, None] @ self.standard)[:, 0], self.standard[:, 1 + i]
        if regression.is_logistic:
            chances = scipy.special.expit(log_odds := predictor + self._levels[regression])
            variances = np.maximum(chances * (1 - chances), _LEAST_WEIGHT)
            response = log_odds + (self.x[:, i] - self._model.scales[i].low - chances) / variances
            weights = weights * variances
        total, recorded = weights.sum(axis=1, keepdims=True), weights * ~self._gaps[i]
        pull = (weights * (response - predictor)).sum(axis=1, keepdims=True)
        pull *= recorded.sum(axis=1, keepdims=True) / np.maximum(total, 1e-300)
        step = pull * level_variance(regression, recorded) - self._levels[regression]
        self._levels[regression] += step.clip(-2, 2) if regression.is_logistic else step
        return Working(predictor, weights, response)

    @np.errstate(all="ignore")
    def draw(
        self,
        weights: Array,
        rng: np.random.Generator,
        is_proper: bool,
        likelihood: LogLikelihood | None = None,
    ) -> None:
        """Proper draws are independent, and include what is not known of the site's levels.

        The others come in opposite pairs, so that few copies give a steady average.
        """
        gaps = self._gaps
        columns = [own for own in self._model.columns if gaps[own.regressions[0].input].any()]
        shifts = {own: rng.standard_normal((self.copies, 1)) for own in self._equations}
        is_simple = len(columns) == 1 and not (columns[0].regressions[0].is_logistic or likelihood)

        def means(regression: Regression, counted: Mask, rows: Indices, recorded: Mask) -> Array:
            working = self.working(regression, weights * counted)
            found = working.predictor[:, rows] + self._levels[regression]
            if not is_proper:
                return found
            doubt = np.sqrt(level_variance(regression, working.weights * recorded))
            return found + shifts[regression] * self._equations[regression].noise * doubt

        for sweep, column in product(range(1 if is_simple else _SWEEPS), columns):
            rows = np.flatnonzero(~(recorded := ~gaps[column.regressions[0].input]))
            is_judged = likelihood and column.priors and sweep >= _FREE_SWEEPS
            priors = self.steps(column.priors if is_judged else ())
            wanted = {own: means(own, is_open, rows, recorded) for own, is_open in priors}
            before, proposed = self.x[:, :, rows], {}
            for own, is_open in self.steps(column.regressions):
                proposed[own] = means(own, is_open & recorded, rows, recorded)
                errors = (rng.logistic if own.is_logistic else rng.normal)(size=proposed[own].shape)
                if not is_proper:
                    errors[1::2] = -errors[::2]
                drawn = proposed[own] + self._equations[own].noise * errors
                self._set(own.input, rows, self._values(own, drawn, is_open[:, rows]))
            self._follow(column, rows)
            if likelihood and wanted:
                old, new = (
                    likelihood(x, rows)
                    + self._log_density(wanted, x)
                    - self._log_density(proposed, x)
                    for x in (before, self.x[:, :, rows])
                )
                is_refused = np.isfinite(old) & ~(new > old - rng.exponential(size=old.shape))
                for i in (own.input for own in column.regressions):
                    self._set(i, rows, np.where(is_refused, before[:, i], self.x[:, i, rows]))
                self._follow(column, rows)

    def _values(self, regression: Regression, drawn: Array, is_open: Mask) -> NDArray[Any]:
        scale = self._model.scales[regression.input]
        if regression.is_logistic:
            return scale.low + (is_open & (drawn > 0))
        return scale.plain(drawn).round() if scale.is_whole else scale.plain(drawn)

    def _log_density(self, means: Mapping[Regression, Array], x: Array) -> Array:
        """Of one column's values in `x`, up to a constant."""
        total, is_open = np.zeros(x[:, 0].shape), np.ones(x[:, 0].shape, bool)
        for regression, mean in means.items():
            scale, values = self._model.scales[regression.input], x[:, regression.input]
            if regression.is_logistic:
                total -= is_open * np.logaddexp(0, np.where(values > scale.low, -mean, mean))
                is_open &= values < 0.5
            else:
                total -= (
                    (scale.standard(values) - mean) / self._equations[regression].noise
                ) ** 2 / 2
        return total

    def _follow(self, column: Column, rows: Indices) -> None:
        """Sets the inputs that the drawn ones determine."""
        drawn = self.x[:, [own.input for own in column.regressions]][:, :, rows]
        if column.last_level is not None:
            self._set(column.last_level, rows, 1 - drawn.sum(axis=1))
        for i, number in column.indicators:
            self._set(i, rows, np.where(drawn[:, 0].round() == number, 1.0, 0.0))

    def _set(self, i: int, rows: Indices, values: NDArray[Any]) -> None:
        self.x[:, i, rows] = values
        self.standard[:, 1 + i, rows] = self._model.scales[i].standard(values)


def level_variance(regression: Regression, weights: Array) -> Array:
    """Of a site's level given its rows, over that of the noise; as (copies, 1)."""
    return regression.between / (1 + regression.between * weights.sum(axis=1, keepdims=True))
