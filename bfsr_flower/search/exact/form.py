"""Which terms a formula may hold, and which it must: for its user, and to make sense."""

import math
from collections.abc import Iterable
from itertools import combinations

from ...fitting.problem import Problem
from ...formulas.operators import EXTREMES
from ...formulas.ranges import Box
from ...formulas.tree import Node, input_, inputs, join, operands, walk
from ...tables.encoding import MISSING_LEVEL
from .additive import Additive
from .units import UnitRules


def _repeats_a_factor(term: Node) -> bool:
    """As age*min(age, 70) does, which no reader could tell from a mistake."""
    factors = operands(term, "mul")
    straight = [inputs(own) for own in factors if own.op in ("input", "add", *EXTREMES)]
    return any(a & b for a, b in combinations(straight, 2))


class Form:
    """Until the rows are seen to follow a law, a formula keeps a regression's conventions.

    A level is then a term or a factor, and a product with one brings its main effects. A required
    input has a term of its own.
    """

    def __init__(self, problem: Problem, box: Box, is_law: bool) -> None:
        self._problem, self._box, self.is_law = problem, box, is_law
        self._levels = problem.schema.two_valued
        encoding, levels = problem.federation.encoding, dict[str, set[Node]]()
        for i, x in enumerate(encoding.inputs):
            if x.level not in (None, MISSING_LEVEL):
                levels.setdefault(x.column, set()).add(input_(i))
        self._categories = [own for own in levels.values() if len(own) > 2]
        self._mains: dict[Node, tuple[Node, ...] | None] = {}
        self.units = UnitRules(problem, problem.units, is_law) if problem.units else None

    def _main_effects(self, term: Node) -> tuple[Node, ...] | None:
        """What a product with levels brings along; None if a level is buried in it."""
        if term not in self._mains:
            factors = operands(term, "mul")
            found: tuple[Node, ...] | None = None
            levels = [f for f in factors if f.op == "input" and f.label in self._levels]
            rest = [f for f in factors if f not in levels]
            if not (levels and term.args):
                found = None if term.args and inputs(term) & self._levels else ()
            elif len(factors) == 2 and not any(f.free or inputs(f) & self._levels for f in rest):
                found = (*levels, *[join("mul", rest)] * bool(rest))
            self._mains[term] = found
        return self._mains[term]

    def allows(self, term: Node) -> bool:
        if self.units and math.isinf(self.units.dimensional(term)):
            return False
        own = inputs(term)
        if not self.is_law and _repeats_a_factor(term):
            return False
        curved = (factor for factor in operands(term, "mul") if factor.args)
        if any(inputs(factor) & self._problem.splined for factor in curved):
            return term in self._problem.terms
        if len(own) == 1:
            return not (term.args and own <= self._levels)  # that would be the level over again
        if self._problem.config.form == "additive":
            return False
        if not self.is_law:
            return self._main_effects(term) is not None
        bases = (part.args[0] for _, part in walk(term) if part.op == "pow")
        return not any(base.op == "input" and base.label in self._levels for base in bases)

    def is_sound(self, formula: Additive) -> bool:
        """In the columns' units. To fix a constant of a sound formula may spoil it."""
        return not self.units or self.units.is_sound(formula)

    def main_effects(self, term: Node) -> tuple[Node, ...]:
        return () if self.is_law else self._main_effects(term) or ()

    def _holders(self, column: int, terms: Iterable[Node]) -> list[Node]:
        return [t for t in terms if column in inputs(t) and (self.is_law or len(inputs(t)) == 1)]

    def missing(self, terms: tuple[Node, ...]) -> set[Node]:
        """The terms that these would need beside them."""
        wanted = {*self._problem.terms, *(main for t in terms for main in self.main_effects(t))}
        lacking = (x for x in self._problem.required if not self._holders(x, (*terms, *wanted)))
        return wanted.union(map(input_, lacking)).difference(terms)

    def completed(self, formula: Additive) -> Additive:
        if missing := self.missing(formula.parts):
            return formula._replace(terms=tuple(sorted({*formula.terms, *missing})))
        return formula

    def needed(self, formula: Additive) -> set[Node]:
        """The terms that pruning must leave."""
        kept = {*self._problem.terms, *(m for t in formula.parts for m in self.main_effects(t))}
        for column in self._problem.required:
            if holders := self._holders(column, formula.terms):
                kept.add(min(holders, key=lambda term: term.size))
        return kept

    def lacks_a_reference(self, formula: Additive) -> bool:
        """Whether it holds every level of some category, which could stand in for an intercept."""
        return any(levels <= {*formula.terms} for levels in self._categories)

    def against_the_trend(self, formula: Additive, weights: Iterable[float]) -> set[Node]:
        """The parts that may go the wrong way with an input that has a trend."""
        return {
            part
            for column, sign in self._problem.trends.items()
            for part, weight in zip(formula.parts, (*weights, 1.0), strict=False)
            if (trend := self._box.trend(part, column)) is None or trend * weight * sign < 0
        }
