"""Looks for a law's structure in a sketch, and tells whether anything is left to explain."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from .....families.links import LOG
from .....fitting.problem import Problem
from .....formulas.canonical import add, bare_terms, build, coefficient
from .....formulas.tree import ONE, Node, input_, inputs, number, operands
from .....protocol.dialogue import Dialogue
from .....sampling.blocks import Point
from .... import settings
from ....reference.canvas import MOST_INPUTS, ROWS, Canvas
from ....reference.guide import Guide
from ....reference.sketch import Sketch, most_waves, sketch
from ....reference.surrogate import Surrogate
from ...additive import Additive
from ...admissible import Rules
from ...prices import Prices
from ..levels import across_groups
from .growth import Price, Proposal, proposals
from .variables import choices

_OFFERED = 16
_OF_A_VIEW = 5  # the laws that are offered from one group, or from a root
_PLAIN = 80.0  # the price of a law that is no imitation of an odd power


class Scout:
    def __init__(self, guide: Guide, columns: Sequence[int], rules: Rules) -> None:
        """`columns` are the inputs that a formula may use, the strongest first."""
        self._guide, self._columns, self._rules = guide, columns, rules
        self._problem = guide.reference.problem
        self._rng = np.random.default_rng([self._problem.seed, 1])
        self._sketches = [guide.sketch] if guide.sketch else []
        self._looks = len(self._sketches)

    @property
    def _sharpest(self) -> Sketch | None:
        return min(self._sketches, key=lambda own: own.unexplained, default=None)

    @property
    def unexplained(self) -> float:
        """By the sharpest sketch, or 1 without any."""
        return sharpest.unexplained if (sharpest := self._sharpest) else 1.0

    def rows(self) -> Surrogate:
        """The best made-up ones."""
        return sharpest.surrogate() if (sharpest := self._sharpest) else self._guide.rows

    def is_at_the_noise(self, unexplained: float) -> bool:
        """Whether no sketch does clearly better. One that uses most waves proves little."""
        if not (best := self._sharpest):
            return False
        excess = self._problem.schema.rows * math.log(max(unexplained / best.unexplained, 1e-300))
        is_sharp = best.freedom < most_waves(self._problem) / 2 or len(self._sketches) > 1
        return is_sharp and excess < best.freedom / 2 + 4 * math.sqrt(2 * best.freedom)

    def is_worth_a_look(self, formula: Additive, unexplained: float) -> bool:
        """A formula at the noise that needs many constants may be an imitation: it gets two."""
        most = settings.LOOKS if most_waves(self._problem) else 0
        if self.is_at_the_noise(unexplained):
            most = min(most, 2 if sum(part.free for part in formula.parts) > 1 else 1)
        return min(unexplained, self.unexplained) < settings.EXACT_LEAVES and self._looks < most

    def look(self, leader: Point, parts: Sequence[Node]) -> Dialogue[bool]:
        """A sketch around the leader is sharper than the last. False if there is none."""
        held, self._looks = inputs(leader.formula), self._looks + 1
        columns = sorted(sorted(self._columns, key=lambda i: i not in held)[:MOST_INPUTS])
        canvas = self._guide.canvas or Canvas.plain(
            self._problem.schema, columns, self._guide.rows.sample(ROWS)
        )
        drawn = yield from sketch(self._problem, canvas, leader, parts, self._rng)
        self._sketches += [drawn] if drawn else []
        return drawn is not None

    def laws(self, prices: Prices) -> list[Additive]:
        """The formulas in the last sketch that are worth a trial on the sites' rows."""
        if not self._sketches:
            return []
        problem, rules, drawn = self._problem, self._rules, self._sketches[-1]
        prices, strengths = (
            replace(prices, unexplained=drawn.unexplained),
            self._guide.reference.strengths,
        )
        unseen = sum(own for column, own in strengths.items() if column not in drawn.columns)
        if not prices.is_law or (unseen > drawn.rss and not problem.lens):
            return []

        def price(tree: Node) -> float:
            try:
                formula = _formula(problem, rules, tree)
            except ArithmeticError:
                return math.inf
            is_allowed = formula.terms and all(rules.accepts(term, True) for term in formula.terms)
            return prices.of(formula) if is_allowed else math.inf

        rows = problem.schema.rows
        is_sharp = drawn.unexplained < settings.EXACT_LEAVES and drawn.freedom < rows / 2.5
        law = drawn.exponential() if problem.family.link is LOG else drawn
        trees = _structures(law, problem, price, math.inf if is_sharp else settings.SHORT_LAW)
        formulas = (_formula(problem, rules, tree) for tree in trees)
        return [own for own in formulas if all(rules.allows(term, True) for term in own.terms)]


def _structures(law: Sketch, problem: Problem, price: Price, most: float) -> Iterator[Node]:
    """Of the sketch as it is, of one group alone, and of its cube root."""
    levels, ops = [input_(column) for column in problem.schema.two_valued], problem.config.ops
    found: list[Proposal] = []
    for rows in choices(law, levels):
        found += proposals(rows, ops, price, most)
        if any(own.is_exact for own in found):
            break
    yield from (own.tree for own in _worth_a_trial(found))
    for column in _telling_levels(law, problem):
        for rows in islice(choices(law.of_group(column), levels), 1):
            for own in proposals(rows, ops, price, most)[:_OF_A_VIEW]:
                yield from across_groups(own.tree, column, law.x, law.y, law.weights)
    # Where an odd power crosses zero it is flat, so that no graft shows the way to it.
    if law.crosses_zero and not any(own.is_exact and own.price < _PLAIN for own in found):
        for rows in islice(choices(law.cube_root(), levels), 1):
            cubes = proposals(rows, ops, price, settings.SHORT_LAW, number(3))
            yield from (own.tree for own in cubes[:_OF_A_VIEW])


def _telling_levels(law: Sketch, problem: Problem) -> list[int]:
    """The one of 0 and 1 with the largest effect, if that is clear and both groups are large."""
    effects = {
        column: float(np.mean((slopes * law.weights) ** 2))
        for column, slopes in zip(law.columns, law.slopes, strict=True)
        if column in problem.schema.two_valued and 0.2 < law.x[column].mean() < 0.8
    }
    best = sorted(effects, key=lambda column: -effects[column])[: len(law.columns) > 1]
    return [column for column in best if effects[column] > 1]


def _formula(problem: Problem, rules: Rules, tree: Node) -> Additive:
    if problem.family.link is LOG:
        tree = add(map(_logarithm, operands(coefficient(tree)[1], "mul")))
    has_level = any(coefficient(addend)[1] == ONE for addend in operands(tree, "add"))
    formula = Additive.of_terms(bare_terms(tree), has_level or problem.needs_intercept)
    return rules.forms[True].completed(formula)


def _logarithm(factor: Node) -> Node:
    """Up to a weight."""
    is_power = factor.op == "pow" and not inputs(factor.args[1])
    return build("log", factor.args[0] if is_power else factor)


def _worth_a_trial(found: Sequence[Proposal]) -> Iterator[Proposal]:
    """The best, and those that no shorter one beats: the sketch may be wrong about the details."""
    ranked = sorted(found, key=lambda own: own.merit)
    yield from ranked[:_OFFERED]
    for own in ranked[_OFFERED : 4 * _OFFERED]:
        if not any(other.price < own.price and other.misfit < own.misfit for other in found):
            yield own
