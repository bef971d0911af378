"""The search's round trip: the pooled moments of terms, as a weighted least squares problem."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..families.numeric import NumericFamily
from ..fitting.problem import Problem
from ..formulas.evaluation import Array
from ..formulas.tree import Node, join, number, with_numbers
from ..protocol.answers import Measurement
from ..protocol.dialogue import Dialogue, Phase
from ..protocol.questions import Measure, Terms
from ..sampling.blocks import Point
from ..statistics.moments import Indices, Layout, Moments
from ..statistics.ridge import Loss, Products
from . import settings

_RESOLUTION = 1e-12  # of the outcome's variance; a smaller RSS is rounding error


@dataclass(frozen=True, eq=False)
class Measured:
    """The moments of some terms and of the working outcome, on the sites' rows or made-up ones."""

    terms: tuple[Node, ...]
    layout: Layout
    moments: Moments
    loss: Loss
    ancillary: Array = field(default_factory=lambda: np.empty(0))  # after a Newton step
    deviance: float = 0.0  # exactly, at the point that weighted the rows
    inflations: Mapping[Node, float] = field(default_factory=dict)

    @cached_property
    def position(self) -> dict[Node, int]:
        return {term: i for i, term in enumerate(self.terms)}

    @cached_property
    def squares(self) -> Array:
        return np.abs(self.moments.squares(self.layout))

    @cached_property
    def carriers(self) -> Array:
        """For each term, the share of the rows that carry it: the inverse of its kurtosis."""
        return self.moments.effective_rows(self.layout) / self.moments.rows

    @property
    def total(self) -> float:
        """The RSS of a constant."""
        return float(self.moments.crossed[-1, -1])

    @cached_property
    def usable(self) -> Indices:
        """The positions of the terms that are defined, and vary by more than rounding error."""
        means = self.moments.means[: len(self.terms)]
        varies = self.squares > self.moments.rows * (1e-7 * means) ** 2
        is_input = np.array([not term.args for term in self.terms], bool) & (self.squares > 0)
        return np.flatnonzero(self.moments.defined[: len(self.terms)] & (varies | is_input))

    def products(self, positions: Indices, squares: Array | None = None) -> Products:
        """Of terms that were crossed with each other, scaled by their own or these `squares`."""
        columns = np.append(positions, self.layout.outcome)
        table = self.moments.products(self.layout, columns[:, None], columns)
        scales = np.append(np.sqrt((self.squares if squares is None else squares)[positions]), 1)
        table = table / np.outer(scales, scales)
        return Products(table[:-1, :-1], table[-1, :-1], float(table[-1, -1]))

    def unexplained(self, rss: float, price: float = 0.0) -> float:
        """One less Cox and Snell's R², the usual one for normal noise, once a price is paid."""
        gain = -float(self.loss.change(self.total, rss - self.total))
        return math.exp(-max(gain - price, 0) / self.loss.rows)

    def penalised(self, penalties: Mapping[Node, float]) -> "Measured":
        """With ridge penalties on terms that were crossed with all. An RSS then includes those."""
        rows = self.layout.base_row
        own = [t for t, place in self.position.items() if t in penalties and rows[place] >= 0]
        at = np.array([self.position[term] for term in own], int)
        crossed, paired = self.moments.crossed.copy(), self.moments.paired.copy()
        added = self.squares[at] * [penalties[term] for term in own]
        crossed[self.layout.base_row[at], at] += added
        paired[np.searchsorted(self.layout.pairs, self.layout.pair(at, at))] += added
        return replace(self, moments=replace(self.moments, crossed=crossed, paired=paired))


def noisiness(unexplained: float, rows: float) -> float:
    """1 for a regression. For a law it is less, and falls with the share that is unexplained."""
    return min(unexplained / min(settings.LAW_LEAVES, settings.LAW_LEAVES_FOR_A_ROW * rows), 1.0)


def fewest_carriers(rows: float) -> float:
    return min(settings.CARRIERS, rows / 10)


def weighted_sum(intercept: float, terms: Sequence[Node], weights: Sequence[float]) -> Node:
    """With fixed numbers only."""
    pairs = zip(map(number, weights), map(with_numbers, terms), strict=True)
    return join("add", [number(intercept), *(join("mul", pair) for pair in pairs)])


def measure(
    problem: Problem,
    terms: Sequence[Node],
    at: Point | None,
    phase: Phase = "fit",
    crossed: Sequence[int] | None = None,
    groups: Sequence[tuple[int, ...]] = (),
    with_inflations: bool = False,
    within: bool = False,
) -> Dialogue[Measured]:
    """One round trip. Unless the likelihood is least squares, the point `at` weights the rows.

    The terms at the positions `crossed`, or else all, are crossed with every term. With
    `within` or site intercepts, each site's moments are about its own means.
    """
    federation, is_exact = problem.federation, problem.family.is_least_squares
    part = Terms(
        tuple(terms),
        tuple(range(len(terms)) if crossed is None else crossed),
        tuple(groups),
        None if is_exact else at,
        0.0 if is_exact else settings.SUREST,
        at if with_inflations and not problem.lens else None,
        within=within or bool(problem.effects),
        lens=problem.lens,
    )
    (total,) = (yield from federation.total(Measure((part,)), phase)).parts
    return _measured(problem, part, total)


def _measured(problem: Problem, part: Terms, total: Measurement) -> Measured:
    """The family's own parameters take a Newton step, which every formula shares."""
    family, rows = problem.family, problem.schema.rows
    before = part.reference.ancillary if part.reference else np.empty(0)
    means, deviations = np.reshape([*family.ancillary.values()], (-1, 2)).T
    score, information = total.ancillary_score, total.ancillary_information
    pull = score + (means - before) / deviations**2
    step = np.linalg.solve(information + np.diag(deviations**-2), pull)
    ancillary = before + family.ancillary_change(step, before)
    step /= max(1.0, np.abs(step).max(initial=0))  # the quadratic holds no further
    gain = float(step @ (2 * score - information @ step))
    if part.lens:
        base = total.excess + rows * (1 + math.log(math.tau / rows))
        loss = Loss(base, rows, _RESOLUTION * float(total.moments.crossed[-1, -1]) + 1e-300)
    elif family.is_least_squares:
        floor = rows * _RESOLUTION * family.sd**2
        loss = Loss(float(family.profile(0.0, rows)) - rows * math.log(floor), rows, floor)
    elif isinstance(family, NumericFamily) and family.variance_power:
        # A formula that fits better would narrow the noise, as under least squares.
        floor = _RESOLUTION * float(total.moments.crossed[-1, -1]) + 1e-300
        rss = max(total.deviance - total.excess, 0) + floor
        loss = Loss(total.deviance - gain - rows * math.log(rss), rows, floor)
    else:
        loss = Loss(total.excess - gain, rows, None)
    figures = total.moments, loss, ancillary, total.deviance, _inflations(part, total)
    return Measured(part.terms, part.layout, *figures)


@np.errstate(all="ignore")
def _inflations(part: Terms, total: Measurement) -> dict[Node, float]:
    """For each term, the sandwich variance of its weight over the variance that is assumed.

    It is large where the rows that carry the term are also those that are fitted worst.
    """
    if not (scatter := total.scatter):
        return {}
    moments, count = total.moments, len(part.terms)
    apart = scatter.means[:count] - moments.means[:count]
    assumed = moments.squares(part.layout) / moments.rows
    ratios = (scatter.squares(part.alone) / scatter.rows + apart**2) / assumed
    return dict(zip(part.terms, np.nan_to_num(ratios, posinf=0).tolist(), strict=True))
