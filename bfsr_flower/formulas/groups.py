"""Products of powers of inputs that have a given dimension (Buckingham's pi theorem).

The dimensionless ones are the null space of the inputs' dimensions. Those of any other dimension
are one of them times the dimensionless ones. Sizes are ignored, so cm/m counts as dimensionless.
"""

from collections.abc import Mapping
from itertools import permutations

import numpy as np
import sympy

from .canonical import multiply, power
from .evaluation import Array
from .tree import Node, input_, number
from .units import Unit, dimension

_MOST_PRODUCTS = 12
_STEPS = np.array([1, -1, 0.5, -0.5])[:, None, None]  # the powers of a group to multiply by


def _length(exponents: Array) -> Array:
    """Of each product. A root counts as more than the next whole power, so those come first."""
    return (np.abs(exponents) + (exponents != 0) + 2 * (exponents % 1 != 0)).sum(axis=-1)


class Groups:
    def __init__(self, units: Mapping[int, Unit]) -> None:
        """`units` are those of the inputs to build from, by their positions."""
        self._columns, self._dimensions = [*units], [*map(dimension, units.values())]
        self._bases = sorted({base for own in self._dimensions for base in own})
        self._matrix = sympy.Matrix(
            len(self._bases),
            len(units),
            lambda row, i: _exact(self._dimensions[i].get(self._bases[row], 0)),
        )
        whole = [own * sympy.lcm([x.q for x in own]) for own in self._matrix.nullspace()]
        self._basis = _shortened(np.array(whole, float).reshape(len(whole), len(units)))
        self._products: dict[frozenset[tuple[str, float]], list[Node]] = {}

    @property
    def basis(self) -> list[Node]:
        """Independent dimensionless groups with small whole exponents, which give all others."""
        return list(map(self._tree, self._basis))

    def products(self, unit: Unit) -> list[Node]:
        """The shortest few with this unit's dimension, shortest first. There may be none."""
        key = frozenset((wanted := dimension(unit)).items())
        if key not in self._products:
            first = self._solution(wanted)
            found = [] if first is None else self._shortest(first)
            self._products[key] = [self._tree(own) for own in found if any(own)]
        return self._products[key]

    def _solution(self, wanted: Mapping[str, float]) -> Array | None:
        if not wanted.keys() <= {*self._bases}:
            return None
        column = sympy.Matrix(len(self._bases), 1, [_exact(wanted.get(b, 0)) for b in self._bases])
        reduced, pivots = self._matrix.row_join(column).rref()
        if len(self._columns) in pivots:
            return None
        exponents = np.zeros(len(self._columns))
        exponents[list(pivots)] = [float(own) for own in reduced[: len(pivots), -1]]
        return exponents

    def _shortest(self, first: Array) -> list[Array]:
        """Multiplies the shortest so far by each group, until that finds no shorter ones."""
        steps, best = (_STEPS * self._basis).reshape(-1, len(first)), first[None]
        while len(steps):
            near = np.vstack([best, (best[:, None] + steps).reshape(-1, len(first))]).round(12)
            near = np.unique(near + 0.0, axis=0)
            near = near[np.argsort(_length(near), kind="stable")[:_MOST_PRODUCTS]]
            if np.array_equal(near, best):
                break
            best = near
        return list(best)

    def _tree(self, exponents: Array) -> Node:
        pairs = zip(self._columns, exponents.tolist(), strict=True)
        return multiply(power(input_(i), number(by)) for i, by in pairs if by)


def _exact(exponent: float) -> sympy.Rational:
    return sympy.Rational(exponent).limit_denominator(1000)


def _shortened(basis: Array) -> Array:
    """Each group times or over another, for as long as that shortens one."""
    changed = True
    while changed:
        changed = False
        for i, j in permutations(range(len(basis)), 2):
            for other in (basis[i] + basis[j], basis[i] - basis[j]):
                if _length(other) < _length(basis[i]):
                    basis[i], changed = other, True
    return basis[np.argsort(_length(basis), kind="stable")]
