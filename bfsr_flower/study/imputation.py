"""Fits the imputation model from totals, in a fixed number of round trips.

The first gives all columns' correlations, by which each column with gaps gets its predictors. Each
further one is a step of the chained equations, for all columns at once.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..errors import BFSRError
from ..families.family import Family
from ..fitting.pooled import fit_pooled, objective_of
from ..fitting.problem import Candidate, Findings, Problem
from ..formulas.evaluation import Array
from ..formulas.tree import Node, inputs, with_numbers
from ..protocol.dialogue import Dialogue, Federation, together
from ..protocol.questions import Regress
from ..statistics.imputation import (
    OUTCOME_COLUMNS,
    Column,
    Imputation,
    Outcome,
    Regression,
    Scale,
    packed,
    unpacked,
)
from ..tables.columns import level_value
from ..tables.encoding import MISSING_LEVEL
from ..tables.schema import Schema
from .handshake.stage import Introductions

_STEPS = 5  # a logistic regression needs about four
_TURNS = 4  # each leaves of the first imputations' bias about the share of missing information
_TOLERANCE = 1e-3  # of a fit's deviance; the imputations' own noise is larger
_SETTLED = 0.02  # the square of a step in standard errors, after which no turn follows
# Around a precise law the first imputations look like noise. While that falls so fast, turns go on.
_NARROWING, _MOST_TURNS = 0.9, 12
_MOST_PREDICTORS = 30
_ROWS_FOR_A_PREDICTOR = 5
_FEWEST_ROWS = 3
_FIRST_BETWEEN = 0.1  # of the sites' levels; it stays if only one site has the column
_MOST_BETWEEN = 10.0
_SKEWED = 2.0  # times as far from the mean to the highest value as to the lowest
_WIDE = 0.25  # a smaller SD over the mean makes a logarithm all but straight
_OPEN = 4  # SDs beyond the recorded values, that a straight input's imputed ones may lie


def straight_inputs(tree: Node) -> set[int]:
    """Those that a formula only adds and multiplies. It is defined for any value of them."""

    def curved(node: Node) -> set[int]:
        is_straight = node.op in ("add", "mul", "input")
        return set().union(*map(curved, node.args)) if is_straight else inputs(node)

    return inputs(tree) - curved(tree)


def _scale(schema: Schema, i: int, is_straight: bool) -> Scale:
    """An input is imputed on the scale on which it is likely to act."""
    figures = schema.means, schema.spreads, schema.lows, schema.highs
    mean, spread, low, high = (float(own[i]) for own in figures)
    if i in schema.two_valued:
        return Scale(mean, spread, math.floor(mean), math.floor(mean) + 1.0)
    is_skewed = low >= 0 and spread > _WIDE * mean and high - mean > _SKEWED * (mean - low)
    is_whole = i in schema.whole and not is_straight
    if is_straight:  # the largest values may be the very ones that are missing
        low, high = low if is_skewed else low - _OPEN * spread, high + _OPEN * spread
    elif is_whole:
        low, high = float(math.ceil(low)), float(math.floor(high))
    if not is_skewed:
        return Scale(mean, spread or 1.0, low, high, None, is_whole)
    shift = 0.0 if low else 1.0 if i in schema.whole else mean / 4
    variance = math.log1p((spread / (mean + shift)) ** 2)
    return Scale(math.log(mean + shift) - variance / 2, variance**0.5, low, high, shift, is_whole)


@dataclass(frozen=True)
class Imputer:
    met: Introductions
    schema: Schema  # of all rows
    formula: Node | None = None  # the predictor, if it is given
    old: Imputation | None = None  # in an update
    kept: float = 1.0  # the share by which that counts

    @cached_property
    def _names(self) -> list[str]:
        """Of the columns with gaps."""
        pairs = zip(self.met.encoding.inputs, self.met.recorded, strict=True)
        return [*dict.fromkeys(x.column for x, share in pairs if share < 1)]

    @property
    def _follows_formula(self) -> bool:
        """A further input may tell of the outcome what the formula does not."""
        if self.formula is None:
            return False
        every = self.met.encoding.inputs
        return {every[i].column for i in inputs(self.formula)} == {x.column for x in every}

    def fitted(self, federation: Federation, given: Outcome | None = None) -> Dialogue[Federation]:
        """In an update, the stored formula is `given` from the start."""
        encoding, old, schema = federation.encoding, self.old, self.schema
        if not (self._names or (encoding.fills_predictions and not old)):
            return federation
        straight = straight_inputs(self.formula) if self.formula else ()
        scales = tuple(_scale(schema, i, i in straight) for i in range(len(schema.inputs)))
        blank = packed(np.zeros(2 * [1 + len(scales) + OUTCOME_COLUMNS]))
        model = Imputation(scales, (schema.target_mean, schema.target_spread), (), blank)
        model = yield from self._stepped(federation, replace(old or model, columns=()), 0)
        stored = (
            {encoding.inputs[c.regressions[0].input].column: c for c in old.columns} if old else {}
        )
        columns = (stored.pop(name, None) or self._column(name, model) for name in self._names)
        model = replace(model, columns=tuple(filter(None, columns)))
        for step in range(_STEPS if model.columns else 0):
            model = yield from self._stepped(federation, model, 1 + step)
            if step > 1 and self._follows_formula:
                model = replace(model, given=given)
        for first in (column.regressions[0] for column in model.columns):
            if first.rows < _FEWEST_ROWS:
                raise BFSRError(
                    f"Too few values of {encoding.inputs[first.input].column!r} are recorded at "
                    "any one site to impute the others. Leave the column out, or the rows that "
                    "lack it."
                )
        return _with(federation, replace(model, columns=(*model.columns, *stored.values())))

    def settled(self, problem: Problem, findings: Findings) -> Dialogue[tuple[Problem, Findings]]:
        """Imputes by the fitted formula and fits that again, in turn."""
        model, candidate = problem.federation.encoding.imputation, findings.supported[0]
        if not (model and problem.incomplete_rows and any(own.priors for own in model.columns)):
            return problem, findings
        family, rows = problem.family, self.schema.rows
        for turn in range(1, _MOST_TURNS + 1):
            model = replace(model, given=(given := outcome_of(candidate, family, rows)))
            problem = replace(problem, federation=_with(problem.federation, model))
            objective = replace(objective_of(problem, candidate), tolerance=_TOLERANCE)
            (fit,), model = yield from together(
                fit_pooled(problem, [candidate], [objective]),
                self._stepped(problem.federation, model, _STEPS + turn),
            )
            if not fit:
                break
            candidate, step = fit.candidate, fit.mode.estimate - objective.starts[0].estimate
            moved = np.square(fit.mode.curvature.slopes @ step).sum() / given.dispersion
            is_narrowing = (
                outcome_of(candidate, family, rows).dispersion < _NARROWING * given.dispersion
            )
            if not is_narrowing and (turn >= _TURNS or moved < _SETTLED * len(step)):
                break
        return problem, replace(findings, supported=[candidate])

    def _stepped(
        self, federation: Federation, model: Imputation, step: int
    ) -> Dialogue[Imputation]:
        old, rows, recorded = self.old, self.met.schema.rows, self.met.recorded
        total = (yield from _with(federation, model).total(question := Regress(step), "fit")).values
        products, *parts = np.split(total, np.cumsum(question.sizes(model))[:-1])
        products = unpacked(packed(products)) + (self.kept * unpacked(old.products) if old else 0)
        sums = dict(zip(model.regressions, parts, strict=True))
        earlier = {(own.input, own.predictors): own for own in old.regressions} if old else {}

        def refitted(own: Regression) -> Regression:
            before = earlier.get((own.input, own.predictors))
            return _refitted(own, sums[own], recorded[own.input] * rows, before, self.kept)

        columns = tuple(
            replace(
                own,
                regressions=tuple(map(refitted, own.regressions)),
                priors=tuple(map(refitted, own.priors)),
            )
            for own in model.columns
        )
        return replace(model, columns=columns, products=packed(products))

    def _column(self, name: str, model: Imputation) -> Column | None:
        """None if all its recorded values are the same, which is then its placeholder too."""
        encoding, schema = self.met.encoding, self.schema
        every = encoding.inputs
        varying = [i for i, x in enumerate(every) if x.level != MISSING_LEVEL and schema.spreads[i]]
        if not (places := [i for i in varying if every[i].column == name]):
            return None
        others = [i for i in varying if i not in places]
        most = _most_predictors(self.met, self.met.recorded[places[0]])
        predictors = _predictors(model, places, others, most)

        def regressions(drawn: list[int], on: tuple[int, ...]) -> tuple[Regression, ...]:
            products = packed(np.zeros(2 * [len(on) + 2]))
            return tuple(
                Regression(i, i in schema.two_valued, on, products, 0.0, _FIRST_BETWEEN)
                for i in drawn
            )

        last, indicators = None, []
        if plain := [i for i in places if every[i].level is None]:
            variable = next(own for own in encoding.variables if own.name == name)
            indicators = [
                (i, level_value(variable, own)) for i in places if (own := every[i].level)
            ]
        elif len(places) > 1 and schema.means[places].sum() > 1 - 1e-3:
            places.remove(last := max(places, key=lambda i: schema.means[i]))
        without_outcome = tuple(i for i in predictors if i in others)
        has_priors = self._follows_formula and without_outcome != predictors
        priors = regressions(plain or places, without_outcome) if has_priors else ()
        return Column(regressions(plain or places, predictors), last, tuple(indicators), priors)


def _with(federation: Federation, model: Imputation) -> Federation:
    return replace(federation, encoding=replace(federation.encoding, imputation=model))


def outcome_of(candidate: Candidate, family: Family, rows: float) -> Outcome:
    dispersion = max(family.dispersion(candidate.deviance, rows), (1e-9 * family.spread) ** 2)
    return Outcome(
        with_numbers(candidate.tree), tuple(candidate.point.ancillary.tolist()), dispersion
    )


def _most_predictors(met: Introductions, recorded: float) -> int:
    """With more, even the largest site's policy would keep its sums back."""
    most = min(_MOST_PREDICTORS, recorded * met.schema.rows / _ROWS_FOR_A_PREDICTOR)
    limits = [
        site.most_constants - 1
        for site in met.sites.values()
        if site.most_constants is not None and not (site.is_rounded and site.counts_all_rows)
    ]
    return int(min(most, max(limits)) if len(limits) == len(met.sites) else most)


def _predictors(model: Imputation, own: list[int], others: list[int], most: int) -> tuple[int, ...]:
    """The outcome's columns, and the inputs that go most closely with the column."""
    covariances = model.moments[1]
    variances, count = covariances.diagonal(), len(model.scales)
    outcome = [i for i in range(count, count + OUTCOME_COLUMNS) if variances[i] > 1e-12]
    closeness = np.square(covariances[own]).sum(axis=0) / np.maximum(variances, 1e-12)
    closest = sorted(others, key=lambda i: -closeness[i])[: max(most - len(outcome), 0)]
    return tuple(sorted([*closest, *outcome]))


def _refitted(
    regression: Regression, sums: Array, most: float, old: Regression | None, kept: float
) -> Regression:
    """Imputed values may have counted, so the sums are scaled to the `most` rows that can tell.

    The sites' spread takes a step of Paule and Mandel's method. In an update it stays.
    """
    products, (sites, precision, pull, squares, rows) = sums[:-5], sums[-5:].tolist()
    share = min(most / rows, 1.0) if rows else 0.0
    products, rows = share * products.reshape(2 * [math.isqrt(len(products))]), share * rows
    if old:
        products, rows = products + kept * unpacked(old.products), rows + kept * old.rows
    found = replace(regression, products=packed(products), rows=rows)
    if old or sites < 1.5 or not regression.rows:  # the first levels were taken at no weights
        return found
    scatter = (squares - pull**2 / precision) / found.estimate.noise**2 / (sites - 1)
    between = regression.between + (scatter - 1) * sites / precision
    return replace(found, between=min(max(between, 0.0), _MOST_BETWEEN))
