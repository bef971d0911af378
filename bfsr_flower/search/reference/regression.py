"""Fits the reference by iteratively reweighted least squares, one round trip for each step."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from ...families.links import IDENTITY
from ...fitting.problem import Problem
from ...formulas.evaluation import Array
from ...formulas.tree import Node, branch, input_, inputs, join, number
from ...protocol.dialogue import Dialogue
from ...sampling.blocks import Point
from ...statistics.moments import Indices
from ...statistics.ridge import FLAT, Products, Ridge, grouped_ridge, sparsity
from .. import settings
from ..measuring import Measured, measure, weighted_sum
from .columns import Inputs, bends, pairs, room, survey_inputs

_MOST_TRIPS = 12
_TURNS = 15  # of MacKay's updates
_SETTLED, _FOR_A_ROW = 4.0, 0.01  # the fit ends with a step that gains less
_LEAST_MEAN = 0.02  # of the outcome's, where a sum must stay above zero to weight the rows


@dataclass(frozen=True)
class Columns:
    inputs: Inputs
    given: tuple[Node, ...]  # terms that are not shrunk
    bends: list[list[Node]]
    pairs: list[Node] | None = None  # until a first fit shows which inputs are strong

    @cached_property
    def plain(self) -> list[Node]:
        return list(dict.fromkeys([*(axis.term for axis in self.inputs.axes), *self.given]))

    @cached_property
    def shares(self) -> dict[Node, float]:
        """Of the plain terms' prior variance, where that is less: a rare level explains less."""
        return {axis.term: 2 * axis.spread for axis in self.inputs.axes if axis.is_level}

    @cached_property
    def groups(self) -> dict[Node, int]:
        """Each term's, or -1 for a plain one."""
        groups = [*self.bends, *([pair] for pair in self.pairs or ())]
        flexible = {term: g for g, group in enumerate(groups) for term in group}
        return flexible | dict.fromkeys(self.plain, -1)


@dataclass(frozen=True, eq=False)
class Reference:
    problem: Problem
    columns: Columns
    measured: Measured
    kept: Indices  # the positions of the terms that the sites could answer for
    products: Products  # of those, as are the next two
    fit: Ridge
    strong: frozenset[Node]  # the plain terms that are not shrunk
    variance: float  # of the other plain terms' weights, in the scale of `products`

    @cached_property
    def terms(self) -> list[Node]:
        return [self.measured.terms[i] for i in self.kept]

    @cached_property
    def scales(self) -> Array:
        return np.sqrt(self.measured.squares[self.kept])

    @property
    def noise(self) -> float:
        return self.measured.loss.noise(self.fit.rss, 1 + self.fit.freedom.sum())

    @property
    def deviance(self) -> float:
        is_exact = self.problem.family.is_least_squares
        return self.fit.rss if is_exact else float(self.measured.loss(self.fit.rss))

    @property
    def height(self) -> float:
        """Minus twice its log evidence, on the scale of a formula's BIC."""
        constants = 1 + len(self.problem.family.ancillary)
        return self.fit.height + constants * math.log(self.problem.schema.rows)

    @property
    def aic(self) -> float:
        """Akaike's criterion, with its effective number of constants."""
        constants = self.fit.freedom.sum() + len(self.problem.family.parameter_names)
        return float(self.measured.loss(self.fit.rss) + 2 * constants)

    @property
    def unexplained(self) -> float:
        """On new rows, by Akaike's correction."""
        return self.measured.unexplained(self.fit.rss, 2 * self.fit.freedom.sum())

    def intercept(self, weights: Array) -> float:
        means = self.measured.moments.means
        return float(means[-1] - means[self.kept] @ weights)

    @cached_property
    def point(self) -> Point:
        """Without the columns that their penalties have all but removed."""
        used = self.fit.freedom > 1e-3
        weights = np.where(used, self.fit.weights / self.scales, 0)
        terms = [term for term, is_used in zip(self.terms, used, strict=True) if is_used]
        level, weights = self.intercept(weights), weights[used].tolist()
        tree = kept_positive(self.problem, weighted_sum(level, terms, weights))
        return Point(tree, ancillary=self.measured.ancillary)

    @cached_property
    def strengths(self) -> dict[int, float]:
        """For each input, strongest first: the sum of squares of its own columns' part."""
        places: dict[int, list[int]] = {axis.column: [] for axis in self.columns.inputs.axes}
        for place, term in enumerate(self.terms):
            if len(own := inputs(term)) == 1:
                places.setdefault(own.pop(), []).append(place)
        found = {}
        for column, at in places.items():
            (gram, pulls, _), weights = self.products.of(np.array(at, int)), self.fit.weights[at]
            # The second part orders the inputs that are shrunk to nothing.
            found[column] = float(weights @ gram @ weights + 1e-3 * np.max(pulls**2, initial=0))
        return dict(sorted(found.items(), key=lambda pair: -pair[1]))


def kept_positive(problem: Problem, predictor: Node) -> Node:
    family = problem.family
    if family.is_positive and family.link is IDENTITY:
        return branch("max", predictor, number(_LEAST_MEAN * family.centre))
    return predictor


def first_columns(problem: Problem) -> Dialogue[Columns]:
    surveyed = yield from survey_inputs(problem)
    given = (*map(input_, sorted(problem.required)), *problem.terms)
    pairing = min(math.comb(min(len(surveyed.axes), settings.PAIRED[1]), 2), room(problem) // 3)
    return Columns(surveyed, given, bends(surveyed, problem.schema.rows, room(problem) - pairing))


def fit_reference(
    problem: Problem, columns: Columns | None = None, start: Point | None = None
) -> Dialogue[Reference | None]:
    """On these columns, or else on those that the inputs suggest. None if it has no value."""
    columns = columns or (yield from first_columns(problem))
    point, rows = start or problem.start(number(problem.family.centre)), problem.schema.rows
    reference, last = None, point
    for _ in range(_MOST_TRIPS):
        measured = yield from measure(problem, [*columns.groups], point)
        most = reference.measured.deviance + len(columns.groups) if reference else math.inf
        if measured.deviance > most or not measured.moments.defined[-1]:
            if not reference:
                return None
            point = _halfway(last, point)
            continue
        reference = _fitted(problem, columns, measured)
        if columns.pairs is None:
            columns = _with_pairs(reference)
        gain = measured.deviance - measured.loss(reference.fit.rss)
        is_settled = problem.family.is_least_squares or abs(gain) < _SETTLED + _FOR_A_ROW * rows
        if is_settled and len(columns.groups) == len(measured.terms):
            break
        last, point = point, reference.point
    return reference


def _with_pairs(first: Reference) -> Columns:
    """Of the inputs that have a clear effect, within the limits."""
    problem, columns, (fewest, most) = first.problem, first.columns, settings.PAIRED
    axes, clear = {axis.column: axis for axis in columns.inputs.axes}, math.log(problem.schema.rows)
    count = max(sum(own > clear * first.noise for own in first.strengths.values()), fewest)
    strongest = [axes[i] for i in first.strengths if i in axes][: min(count, most)]
    spare = room(problem) - sum(map(len, columns.bends))
    return replace(columns, pairs=list(islice(pairs(problem, strongest), spare)))


def _halfway(first: Point, second: Point) -> Point:
    tree = branch("mul", number(0.5), join("add", (first.formula, second.formula)))
    return Point(tree, ancillary=(first.ancillary + second.ancillary) / 2)


def _fitted(problem: Problem, columns: Columns, measured: Measured) -> Reference:
    kept, loss = measured.usable, measured.loss
    products, terms = measured.products(kept), [measured.terms[i] for i in kept]
    groups = np.array([columns.groups[term] for term in terms], int)
    plain = np.flatnonzero(groups < 0)
    given = np.array([terms[i] in columns.given for i in plain], bool)
    shares = np.array([columns.shares.get(terms[i], 1.0) for i in plain])
    weighed = products.of(plain).scaled(np.sqrt(shares))
    strong, variance = sparsity(weighed, loss, given, settings.NO_EFFECT, settings.ALIKE)
    # Each flexible column starts as if it might explain a hundredth of the variance.
    variances = np.full(len(kept), max(0.01 * products.total, loss.noise(products.total)))
    variances[plain] = np.where(strong, products.total / FLAT**2, variance * shares)
    kinds = np.repeat([0, 1], [len(columns.bends), len(columns.pairs or ())])
    fit = grouped_ridge(products, loss, variances, groups, kinds, settings.PULL, _TURNS)
    standing_out = frozenset(terms[i] for i in plain[strong])
    return Reference(problem, columns, measured, kept, products, fit, standing_out, variance)
