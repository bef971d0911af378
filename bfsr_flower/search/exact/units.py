"""What the columns' units forbid a search, what they charge it, and what they suggest."""

import math
from random import Random

from ...fitting.problem import Problem
from ...formulas.canonical import build, multiply, power
from ...formulas.dimensions import Units, assign_units
from ...formulas.groups import Groups
from ...formulas.tree import MINUS_ONE, Node, branch, constant, input_, inputs
from ...formulas.units import is_one, product
from .additive import Additive

_WEIGHT = constant(1.0)


class UnitRules:
    """Every method that draws a tree may raise ArithmeticError, as those of `TermMaker` do."""

    def __init__(self, problem: Problem, units: Units) -> None:
        self._units = units
        self._numeric = {i: units.inputs[i] for i in problem.varying if i not in units.levels}
        self.groups = Groups(self._numeric)
        self._dimensionless = list(dict.fromkeys([*self.groups.basis, *self.groups.products({})]))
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
        """A dimensionless group, or the sum or difference of two like inputs, if there are any."""
        if self._alike and rng.random() < 0.3:
            return build(rng.choice(("add", "sub", "sub")), *rng.choice(self._alike))
        if not self._dimensionless:
            return None
        group = rng.choice(self._dimensionless)
        return power(group, MINUS_ONE) if rng.random() < 0.3 else group

    def balanced(self, term: Node, rng: Random) -> Node:
        """Times a short product of powers that spares its weight a dimension, if there is one."""
        found = assign_units(branch("mul", _WEIGHT, term), self._units, self._units.predictor)
        if not (found and inputs(term) and (lacking := found.scalars[0][1])):
            return term
        if not (products := self.groups.products(lacking)):
            return term
        return multiply((term, products[int(len(products) * rng.random() ** 2)]))
