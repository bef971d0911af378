"""Whether a formula is dimensionally sound, and which unit each of its constants then has.

Sums, `min` and `max` join like units. Other functions, and exponents, take pure numbers. Each
constant's unit is an unknown, in whose exponents these rules are linear equations.

A logarithm or a fitted power may take a quantity that is divided by its unit, as in
c*(weight/kg)**0.425. A search may do so only where a constant would make up for another choice of
that unit, so that what it can find does not depend on the units.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from .canonical import UndefinedError, canonical
from .operators import COMPARISONS, EXTREMES
from .tree import ANONYMOUS, MINUS_ONE, ONE, ZERO, Node, inputs, reference_value
from .units import Symbol, Unit, dimension, is_one, product, unit_of_its_own

_LARGEST_ROOT = 12  # a fixed exponent with a larger denominator counts as a fitted one
_Powers = Mapping[Any, float]  # of symbols, and of unknown units by their numbers


@dataclass(frozen=True)
class Units:
    inputs: tuple[Unit, ...]
    predictor: Unit  # a pure number, unless the link is the identity
    levels: frozenset[int] = frozenset()  # the inputs that are 0 or 1


class Assignment(NamedTuple):
    """The units that make a tree sound."""

    scalars: list[tuple[Node, Unit]]  # each constant from left to right, and numbers with a unit
    divided: list[tuple[Node, Unit]]  # what a logarithm or a power takes divided by its unit

    @property
    def dimensional(self) -> int:
        """How many constants must carry a dimension. A unit to divide by is one more."""
        return sum(bool(dimension(unit)) for _, unit in (*self.scalars, *self.divided))


class _UnsoundError(Exception):
    pass


def assign_units(
    tree: Node, inputs: Units, whole: Unit, written: bool = False
) -> Assignment | None:
    """None if no units of its constants give the tree the unit `whole`.

    In a search a fixed number is pure. In a `written` formula it has a unit where it must, as in
    max(age - 60, 0) and (age/70)**2. The tree may be one addend of a formula with an intercept.
    """
    solver = _Solver(inputs, written)
    try:
        solver.equate(solver.unit(tree, shifts=True), whole)
    except _UnsoundError:
        return None
    return solver.assignment()


def _rational(exponent: Node) -> float | None:
    if exponent.free or inputs(exponent):
        return None
    try:
        value = canonical(exponent).value
    except UndefinedError:
        return None
    if value.is_integer():
        return value
    return value if abs(Fraction(value).limit_denominator(_LARGEST_ROOT) - value) < 1e-12 else None


class _Solver:
    """Eliminates one unknown with each equation. Those that are left over are pure numbers."""

    def __init__(self, units: Units, written: bool) -> None:
        self._units, self._written = units, written
        self._leaves: list[Node] = []  # by the numbers of their unknowns
        self._solved: dict[int, _Powers] = {}
        self._divided: list[tuple[Node, _Powers]] = []
        self._unsayable: set[Symbol] = set()  # the units of fitted powers, such as kg**c

    def _resolved(self, powers: _Powers) -> _Powers:
        while not self._solved.keys().isdisjoint(powers):
            powers = product((self._solved.get(key, {key: 1}), by) for key, by in powers.items())
        return powers

    def equate(self, left: _Powers, right: _Powers) -> None:
        ratio = self._resolved(product([(left, 1), (right, -1)]))
        if unknowns := [key for key in ratio if isinstance(key, int)]:
            pivot = min(unknowns, key=lambda i: (not self._leaves[i].free, i))
            rest = {key: power for key, power in ratio.items() if key != pivot}
            self._solved[pivot] = product([(rest, -1 / ratio[pivot])])
        elif not is_one(ratio):
            raise _UnsoundError

    def _unknown(self, leaf: Node) -> _Powers:
        labels = [own.label for own in self._leaves]
        if leaf.label != ANONYMOUS and leaf.label in labels:
            return {labels.index(leaf.label): 1}
        self._leaves.append(leaf)
        return {len(labels): 1}

    def unit(self, tree: Node, shifts: bool = False) -> _Powers:
        """`shifts` says that some constant would make up for a number added to the tree."""
        op, args = tree.op, tree.args
        if op == "input":
            return self._units.inputs[tree.label]
        if not args:
            return self._unknown(tree) if tree.free or self._written or tree == ZERO else {}
        if op == "mul":
            varying = sum(not inputs(arg) <= self._units.levels for arg in args) if shifts else 0
            factors = (arg for arg in args if arg not in (ONE, MINUS_ONE))
            return product((self.unit(arg, varying == 1), 1) for arg in factors)
        if op == "add" or op in EXTREMES:
            has_constant = any(arg.op == "constant" for arg in args)
            shifts = (shifts or has_constant) if op == "add" else (shifts and has_constant)
            first, *others = (self.unit(arg, shifts) for arg in args)
            for other in others:
                self.equate(first, other)
            return first
        if op in COMPARISONS:  # a number is in the unit of the other side
            if all(map(inputs, args)):
                self.equate(*map(self.unit, args))
            return {}
        if op == "pow":
            return self._power(*args)
        if op == "abs":
            return self.unit(args[0])
        if op == "log" and (shifts or self._written):
            self._divide(args[0])
        else:
            self.equate(self.unit(args[0]), {})
        return {}

    def _power(self, base: Node, exponent: Node) -> _Powers:
        if (power := _rational(exponent)) is not None:
            unit = self.unit(base)
            if self._written and reference_value(base) is not None:
                self.equate(unit, {})
            return product([(unit, power)])
        was_divided = self._divide(base)
        self.equate(self.unit(exponent), {})
        if self._written or not was_divided:
            return {}
        if exponent.args or exponent.op == "input":
            raise _UnsoundError
        own = unit_of_its_own(f"power {len(self._divided)}")
        self._unsayable.update(own)
        return own

    def _divide(self, tree: Node) -> bool:
        """Makes a pure number of it. Whether that took a division, as no constant in it could."""
        unit = self._resolved(self.unit(tree))
        if any(isinstance(key, int) for key in unit) or is_one(unit):
            self.equate(unit, {})
            return False
        self._divided.append((tree, unit))
        return True

    def assignment(self) -> Assignment:
        def known(powers: _Powers) -> Unit:
            unit = {
                key: power
                for key, power in self._resolved(powers).items()
                if isinstance(key, Symbol) and key not in self._unsayable
            }
            return {} if is_one(unit) else unit

        scalars = [(leaf, known({i: 1})) for i, leaf in enumerate(self._leaves)]
        return Assignment(
            [(leaf, unit) for leaf, unit in scalars if leaf.free or (unit and leaf != ZERO)],
            [(tree, known(unit)) for tree, unit in self._divided],
        )
