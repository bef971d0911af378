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
_MOST_TRIALS = 200  # in one step towards shorter products, unless there are more groups
_FINEST_ROOT = 120


def _length(exponents: Array) -> Array:
    """Of each product. A root counts as more than the next whole power, so those come first."""
    return (np.abs(exponents) + (exponents != 0) + 2 * (exponents % 1 != 0)).sum(axis=-1)


class Groups:
    def __init__(self, units: Mapping[int, Unit]) -> None:
        """`units` are those of the inputs to build from, by their positions."""
        self._columns, self._dimensions = [*units], [*map(dimension, units.values())]
        self._bases = sorted({base for own in self._dimensions for base in own})
        matrix = sympy.Matrix(
            len(self._bases),
            len(units),
            lambda row, i: _exact(self._dimensions[i].get(self._bases[row], 0)),
        )
        whole = [own * sympy.lcm([x.q for x in own]) for own in matrix.nullspace()]
        self._basis = _shortened(np.array(whole, float).reshape(len(whole), len(units)))
        self._pivots = list(matrix.rref()[1])  # inputs whose dimensions give all the others'
        self._matrix = np.array(matrix, float).reshape(matrix.shape)[:, self._pivots]
        # An input without a dimension could join any product, and would crowd out the others.
        mixed = self._basis[np.count_nonzero(self._basis, axis=1) > 1]
        self._steps = np.vstack([by * mixed for by in (1, -1, 0.5, -0.5)])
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
        if not (self._columns and wanted.keys() <= {*self._bases}):
            return None
        column = np.array([wanted.get(base, 0.0) for base in self._bases])
        solution = np.linalg.lstsq(self._matrix, column)[0]
        exponents = np.zeros(len(self._columns))
        exponents[self._pivots] = _rounded(solution)
        return exponents if np.allclose(self._matrix @ exponents[self._pivots], column) else None

    def _shortest(self, first: Array) -> list[Array]:
        """Multiplies the shortest so far by each group, until that finds no shorter ones."""
        best = first[None]
        while len(self._steps):
            leaders = best[: max(_MOST_TRIALS // len(self._steps), 1), None]
            near = np.vstack([best, (leaders + self._steps).reshape(-1, len(first))])
            near = _rounded(near) + 0.0  # one spelling of zero
            near = np.array([*{own.tobytes(): own for own in near}.values()])
            kept = np.argsort(_length(near), kind="stable")[:_MOST_PRODUCTS]
            if kept.max() < len(best):  # one that ties with an earlier one never displaces it
                break
            best = near[kept]
        return list(best)

    def _tree(self, exponents: Array) -> Node:
        pairs = zip(self._columns, exponents.tolist(), strict=True)
        return multiply(power(input_(i), number(by)) for i, by in pairs if by)


def _rounded(exponents: Array) -> Array:
    return np.round(exponents * _FINEST_ROOT) / _FINEST_ROOT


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
