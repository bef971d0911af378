"""What the columns' units forbid a search, what they charge it, and what they suggest."""

import math
from random import Random

from ...fitting.problem import Problem
from ...formulas.canonical import bare_terms, build, multiply, power
from ...formulas.dimensions import Units, assign_units
from ...formulas.groups import Groups
from ...formulas.tree import MINUS_ONE, ONE, Node, branch, constant, input_
from ...formulas.units import is_one, product
from .additive import Additive

_WEIGHT = constant(1.0)
_GROUPS, _GROUPS_IN_A_LAW = 0.15, 0.5  # their share of the operands
_AS_DRAWN = 0.3  # the share of a law's new terms that may bring constants with a dimension


class UnitRules:
    """Every method that draws a tree may raise ArithmeticError, as those of `TermMaker` do."""

    def __init__(self, problem: Problem, units: Units, is_law: bool) -> None:
        self._units, self._is_law = units, is_law
        self._numeric = {i: units.inputs[i] for i in problem.varying if i not in units.levels}
        self.groups = Groups(self._numeric)
        self._dimensionless = self.groups.basis
        # Whether the inputs can give the predictor's unit, so that a law may need no other.
        self.is_complete = bool(self.groups.products(units.predictor))
        self._alike = [
            (input_(i), input_(j))
            for i, first in self._numeric.items()
            for j, second in self._numeric.items()
            if i < j and is_one(product([(first, 1), (second, -1)]))
        ]
        # By shape. The user's own terms were checked as they are written.
        self._counts = {branch("mul", _WEIGHT, term).shape: 0.0 for term in problem.terms}

    def dimensional(self, term: Node) -> float:
        """How many constants of the weighted term carry a dimension; infinite if it is unsound."""
        return self._count(branch("mul", _WEIGHT, term))

    def is_sound(self, formula: Additive) -> bool:
        """A fixed part has no weight to give it the predictor's unit."""
        counts = [*map(self.dimensional, formula.terms)]
        return math.isfinite(sum(counts) + (self._count(formula.fixed) if formula.fixed else 0))

    def _count(self, tree: Node) -> float:
        if (count := self._counts.get(tree.shape)) is None:
            found = assign_units(tree, self._units, self._units.predictor)
            count = self._counts[tree.shape] = found.dimensional if found else math.inf
        return count

    def operand(self, rng: Random) -> Node | None:
        """A product of dimensionless groups, or two like inputs joined; None leaves the choice."""
        if rng.random() > (_GROUPS_IN_A_LAW if self._is_law else _GROUPS):
            return None
        if self._alike and rng.random() < 0.3:
            return build(rng.choice(("add", "sub", "sub")), *rng.choice(self._alike))
        count = min(rng.choice((1, 1, 1, 2, 2, 3)), len(self._dimensionless))
        groups = rng.sample(self._dimensionless, count)
        tree = multiply(power(group, rng.choice((ONE, MINUS_ONE))) for group in groups)
        return tree if groups else None

    def steered(self, tree: Node, rng: Random) -> list[Node]:
        """Its terms. In a law, most are rebuilt to have the predictor's unit without a constant."""
        terms = bare_terms(tree)
        if not self._is_law or rng.random() < _AS_DRAWN:
            return terms
        terms = [part for term in terms for part in bare_terms(self._balanced(term, rng))]
        return [term for term in terms if not (self.is_complete and self.dimensional(term))]

    def _balanced(self, term: Node, rng: Random) -> Node:
        """Times a short product of powers that spares its weight a dimension, if there is one."""
        found = assign_units(branch("mul", _WEIGHT, term), self._units, self._units.predictor)
        lacking = found.scalars[0][1] if found else {}
        if not (lacking and (products := self.groups.products(lacking))):
            return term
        return multiply((term, products[int(len(products) * rng.random() ** 2)]))
