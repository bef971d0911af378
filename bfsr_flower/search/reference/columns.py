"""The reference's columns: each input, a few hinges of each, and products of the strongest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...fitting.problem import Problem
from ...formulas.canonical import add, build, multiply
from ...formulas.evaluation import Array
from ...formulas.tree import Node, input_, number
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
        from scipy.special import betaincinv  # slow to import

        if self.is_level:
            return math.floor(self.mean) + 1.0 * (shares > 1 - self.mean % 1)
        ends = np.array(self.ends)
        low, high = ends if self.shift is None else np.log(ends + self.shift)
        mean = min(max((self.mean - low) / (high - low), 1e-6), 1 - 1e-6)
        size = max(mean * (1 - mean) * ((high - low) / self.spread) ** 2 - 1, 0.1)
        values = low + (high - low) * betaincinv(mean * size, (1 - mean) * size, shares)
        values = values if self.shift is None else np.exp(values) - self.shift
        return (
            np.round(values).clip(*np.round(ends + np.array([0.49, -0.49])))
            if self.is_whole
            else values
        )

    def bends(self) -> list[Node]:
        """Hinges, which are flat or straight beyond the rows, and the input on its other scale."""
        if self.is_level:
            return []
        x, (low, high) = input_(self.column), self.ends
        lowest, *knots, highest = self.quantiles(np.array([0.02, *settings.KNOTS, 0.98])).tolist()
        middle, hinges = self.quantiles(np.array([0.5]))[0], []
        for knot in sorted({_rounded(knot, min(highest - lowest, abs(knot))) for knot in knots}):
            if lowest < knot < highest:
                hinges.append(self.of(build("min" if knot < middle else "max", x, number(knot))))
        if self.shift is not None:
            return [*hinges, x]
        return [*hinges, build("log", x)] if 0 < 1.5 * low < high else hinges

    @property
    def centred(self) -> Node:
        """A level stays as it is, so that a policy sees when a product of two singles out rows."""
        if self.is_level:
            return self.term
        return add((self.term, number(-_rounded(self.mean, self.spread))))


def _rounded(value: float, spread: float) -> float:
    """To about a hundredth of the spread or a tenth."""
    return round(value, 1 - math.floor(math.log10(spread))) if spread > 0 else value


class Inputs(NamedTuple):
    axes: list[Axis]
    correlations: Array  # among the axes
    relevance: Array  # each axis' correlation with the outcome column, without its sign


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
    variances = moments.crossed.diagonal() / moments.rows
    axes, places = [], []
    for place, i in enumerate(columns):
        if not (moments.defined[place] and variances[place] > 0):
            continue
        skewness, shift = moments.cubes[place] / moments.rows / variances[place] ** 1.5, None
        if i in logs and skewness > settings.SKEWED and variances[terms.index(logs[i])] > 0:
            place, shift = terms.index(logs[i]), shifts[i]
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


def bends(inputs: Inputs, most: int) -> list[list[Node]]:
    """A group for each axis that has one, the most relevant first, as far as there is room."""
    groups: list[list[Node]] = []
    for i in np.argsort(-inputs.relevance, kind="stable"):
        if (group := inputs.axes[i].bends()) and sum(map(len, groups)) + len(group) <= most:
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
