"""The reference's columns: each input, hinges of each, and products of the strongest.

Two inputs that go closely together get hinges of their contrast too, as of a ratio.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from ...fitting.problem import Problem
from ...formulas.canonical import add, build, multiply, power
from ...formulas.evaluation import Array
from ...formulas.tree import Node, branch, input_, map_leaves, number, walk
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Measure, Terms
from .. import settings

_FEWEST_COLUMNS = 12  # are allowed on any table, since a few precise rows can support them


@dataclass(frozen=True)
class Axis:
    """An input on the scale on which it enters: as it is, or as the logarithm of it plus a shift.

    Its values are taken to follow a beta distribution with its range, mean and SD on that scale.
    """

    column: int
    shift: float | None
    ends: tuple[float, float]  # of the input itself
    mean: float
    spread: float
    is_whole: bool
    is_level: bool

    def of(self, tree: Node) -> Node:
        return tree if self.shift is None else build("log", add((tree, number(self.shift))))

    @property
    def term(self) -> Node:
        return self.of(input_(self.column))

    def quantiles(self, shares: Array) -> Array:
        """Of the input itself."""
        if self.is_level:
            return math.floor(self.mean) + 1.0 * (shares > 1 - self.mean % 1)
        ends = np.array(self.ends)
        low, high = ends if self.shift is None else np.log(ends + self.shift)
        mean = min(max((self.mean - low) / (high - low), 1e-6), 1 - 1e-6)
        size = max(mean * (1 - mean) * ((high - low) / self.spread) ** 2 - 1, 0.1)
        values = low + (high - low) * betaincinv(mean * size, (1 - mean) * size, shares)
        values = values if self.shift is None else np.exp(values) - self.shift
        return np.round(values.clip(ends[0] + 0.49, ends[1] - 0.49)) if self.is_whole else values

    def bends(self, rows: float) -> list[Node]:
        """Hinges, which are flat or straight beyond the rows, and the input on its other scale."""
        if self.is_level:
            return []
        if rows < settings.FEWEST_FOR_KNOTS:
            return [power(self.centred, number(2))]
        x, (low, high) = input_(self.column), self.ends
        shares, middle, hinges = _shares(rows), self.quantiles(np.array(0.5)), []
        lowest, *knots, highest = self.quantiles(np.r_[shares[0] / 2, shares, 1 - shares[0] / 2])
        for knot in sorted({_rounded(knot, min(highest - lowest, abs(knot))) for knot in knots}):
            if lowest < knot < highest:
                hinges.append(self.of(build("min" if knot < middle else "max", x, number(knot))))
        if self.shift is not None:
            return [*hinges, x]
        return [*hinges, build("log", x)] if 0 < 1.5 * low < high else hinges

    @property
    def centred(self) -> Node:
        """A level is 0 or 1, so that a policy sees when a product of two singles out rows."""
        centre = math.floor(self.mean) if self.is_level else _rounded(self.mean, self.spread)
        return add((self.term, number(-centre)))


def _shares(rows: float) -> Array:
    """Of the rows, below each knot."""
    count = min(max(round(settings.KNOTS * rows ** (1 / 3)), 2), 7)
    end = ndtri(min(max(settings.BEYOND_A_KNOT / rows, 0.02), 0.25))
    return ndtr(np.linspace(end, -end, count))


class Contrast(NamedTuple):
    """One axis less a multiple of another. Of two logarithms it is that of a ratio."""

    first: Axis
    second: Axis
    correlation: float

    @property
    def is_ratio(self) -> bool:
        return self.first.shift == self.second.shift == 0 and self.correlation > 0

    @property
    def multiple(self) -> float:
        ratio = math.copysign(self.first.spread / self.second.spread, self.correlation)
        is_even = self.is_ratio or abs(math.log(abs(ratio))) < 0.2
        return math.copysign(1, ratio) if is_even else float(f"{ratio:.2g}")

    @property
    def term(self) -> Node:
        if self.is_ratio:
            return build("div", input_(self.first.column), input_(self.second.column))
        return add((self.first.term, multiply((number(-self.multiple), self.second.term))))

    def bends(self) -> list[Node]:
        a, b = self.first.spread, self.multiple * self.second.spread
        mean = self.first.mean - self.multiple * self.second.mean
        spread, hinges = math.sqrt(max(a * a + b * b - 2 * a * b * self.correlation, 0)), []
        for z in (-1.0, 0.0, 1.0) if spread > 1e-3 * a else ():
            knot = math.exp(mean + z * spread) if self.is_ratio else mean + z * spread
            knot = _rounded(knot, knot * spread if self.is_ratio else spread)
            hinge = build("max" if z > 0 else "min", self.term, number(knot))
            hinges.append(build("log", hinge) if self.is_ratio else hinge)
        return hinges


def _rounded(value: float, spread: float) -> float:
    """To two digits of the spread."""
    return round(float(value), 1 - math.floor(math.log10(spread))) if spread > 0 else value


class Inputs(NamedTuple):
    axes: list[Axis]
    correlations: Array  # among the axes
    relevance: Array  # each axis' correlation with the outcome column, without its sign

    def contrasts(self) -> list[Contrast]:
        """Of the inputs that go together most closely."""
        is_number = np.array([not axis.is_level for axis in self.axes], bool)
        closeness = np.abs(np.triu(self.correlations, 1)) * np.outer(is_number, is_number)
        closest = np.argsort(-closeness, axis=None, kind="stable")[: settings.CONTRASTS]
        return [
            Contrast(self.axes[i], self.axes[j], float(self.correlations[i, j]))
            for i, j in zip(*np.unravel_index(closest, closeness.shape), strict=True)
            if closeness[i, j] > settings.CLOSE
        ]


def survey_inputs(problem: Problem) -> Dialogue[Inputs]:
    """One round trip, which shows which inputs are skewed."""
    schema, columns = problem.schema, problem.varying
    shifts = {
        i: 0.0 if schema.lows[i] > 0 else 10.0 ** math.floor(math.log10(schema.means[i] / 3))
        for i in columns
        if schema.lows[i] >= 0 and i not in schema.two_valued
        if schema.highs[i] - schema.means[i] > 1.5 * (schema.means[i] - schema.lows[i])
    }
    shifts |= {i: max(shift, 1.0) for i, shift in shifts.items() if shift and i in schema.whole}
    logs = {i: build("log", add((input_(i), number(shift)))) for i, shift in shifts.items()}
    terms = (*map(input_, columns), *logs.values())
    part = Terms(terms, tuple(range(len(terms))))
    moments = (yield from problem.federation.total(Measure((part,)), "fit")).parts[0].moments
    variances = np.where(moments.defined, moments.crossed.diagonal() / moments.rows, 0)
    axes, places = [], []
    for place, i in enumerate(columns):
        # A policy may refuse an input for one far value, and still allow its logarithm.
        skewness, shift = math.inf, None
        if variances[place] > 0:
            skewness = moments.cubes[place] / moments.rows / variances[place] ** 1.5
        if i in logs and skewness > settings.SKEWED and variances[terms.index(logs[i])] > 0:
            place, shift = terms.index(logs[i]), shifts[i]
        if not variances[place] > 0:
            continue
        ends = float(schema.lows[i]), float(schema.highs[i])
        figures = float(moments.means[place]), math.sqrt(variances[place])
        axes.append(Axis(i, shift, ends, *figures, i in schema.whole, i in schema.two_valued))
        places.append(place)
    scales = np.sqrt(np.maximum(moments.crossed.diagonal()[[*places, -1]], 1e-300))
    table = moments.crossed[np.ix_([*places, -1], [*places, -1])] / np.outer(scales, scales)
    return Inputs(axes, table[:-1, :-1], np.abs(table[-1, :-1]))


def room(problem: Problem) -> int:
    """For columns that are not plain inputs."""
    columns = max(problem.schema.rows / settings.ROWS_FOR_A_COLUMN, _FEWEST_COLUMNS)
    return int(min(columns, settings.MOST_COLUMNS))


def bends(inputs: Inputs, rows: float, most: int) -> list[list[Node]]:
    """A group for each axis that has one, the most relevant first, as far as there is room."""
    ranked = [inputs.axes[i] for i in np.argsort(-inputs.relevance, kind="stable")]
    groups: list[list[Node]] = []
    for group in [*(axis.bends(rows) for axis in ranked), *map(Contrast.bends, inputs.contrasts())]:
        if group and sum(map(len, groups)) + len(group) <= most:
            groups.append(group)
    return groups


def pairs(problem: Problem, strongest: Sequence[Axis]) -> Iterator[Node]:
    """Those of the first axes come first. Two levels of one category make no pair."""
    inputs = problem.federation.encoding.inputs
    ranked = sorted(combinations(range(len(strongest)), 2), key=lambda p: p[::-1])
    for first, second in ((strongest[i], strongest[j]) for i, j in ranked):
        levels = inputs[first.column], inputs[second.column]
        if levels[0].column != levels[1].column:
            yield multiply((first.centred, second.centred))


def defined_anywhere(term: Node, lows: Array) -> Node:
    """A logarithm or a ratio stays level below the training range, where a new row may have a 0."""
    floors = {input_(i): branch("max", input_(i), number(low)) for i, low in enumerate(lows)}
    can_fail = any(part.op in ("log", "div", "pow") for _, part in walk(term))
    return map_leaves(term, lambda leaf: floors.get(leaf, leaf)) if can_fail else term
