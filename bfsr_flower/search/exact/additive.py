"""The default method's formula: an intercept plus weighted terms, whose weights are solved for."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple, Self

from ...formulas.canonical import coefficient
from ...formulas.operators import FUNCTIONS
from ...formulas.tree import (
    ANONYMOUS,
    ONE,
    Node,
    constant,
    constant_leaves,
    join,
    operands,
    parameters,
    with_leaves,
)

# The price of each choice that `extra_nodes` counts, in nodes.
_INPUT = 8
_FUNCTION = 4
_NESTING = 6  # for each function around a function
_TIE = 5  # for each addend that shares another's weight
_NUMBER_BIT = 2


def weighted_size(term: Node) -> int:
    """The nodes of weight * term."""
    return term.size + (1 if term.op == "mul" else 2)


@lru_cache(maxsize=2**13)
def extra_nodes(term: Node) -> float:
    """What the size penalty counts beyond a term's nodes: the freedom that BIC does not see.

    A search can fit noise without any constant: by choosing among inputs to multiply, among
    functions to nest, among fixed exponents, or among unweighted addends. Each such choice is
    charged, so that a plain weighted input is the cheapest way to explain anything.
    """
    return max(_choices(term, 0) - _INPUT, 0.0)


def _choices(tree: Node, depth: int) -> float:
    if tree.op == "input":
        return _INPUT
    if not tree.args:
        return _NUMBER_BIT * _bits(tree.value) if tree.op == "number" else 0.0
    bends = tree.op in FUNCTIONS or (tree.op == "pow" and tree.args[1].op != "number")
    total: float = bends * (_FUNCTION + _NESTING * depth)
    if tree.op == "add":
        total += _TIE * max(sum(not coefficient(arg)[0].free for arg in tree.args) - 1, 0)
    return total + sum(_choices(arg, depth + bends) for arg in tree.args)


@lru_cache(maxsize=2**13)
def is_periodic(term: Node) -> bool:
    return term.op in ("sin", "cos") or any(map(is_periodic, term.args))


@lru_cache(maxsize=1024)
def _bits(value: float) -> float:
    fraction = Fraction(value).limit_denominator(100)
    return math.log2(max(abs(fraction.numerator), 1) * fraction.denominator)


class Additive(NamedTuple):
    terms: tuple[Node, ...]
    intercept: bool = True
    fixed: Node | None = None  # a part whose weight is fixed at 1

    @classmethod
    def of_terms(cls, terms: Iterable[Node], intercept: bool = True) -> Self:
        return cls(tuple(sorted(set(terms))), intercept)

    @classmethod
    def of_tree(cls, tree: Node) -> Self:
        """From a canonical tree with anonymous constants."""
        parts = [(addend, *coefficient(addend)) for addend in operands(tree, "add")]
        weighted = {rest for _, scale, rest in parts if scale.free}
        unweighted = [addend for addend, scale, _ in parts if not scale.free]
        fixed = join("add", unweighted) if unweighted else None
        return cls(tuple(sorted(weighted - {ONE})), ONE in weighted, fixed)

    @property
    def parts(self) -> tuple[Node, ...]:
        return self.terms if self.fixed is None else (*self.terms, self.fixed)

    @property
    def shape(self) -> str:
        fixed = "" if self.fixed is None else self.fixed.shape
        return f"{self.intercept:d} {' '.join([term.shape for term in self.terms])};{fixed}"

    @property
    def size(self) -> int:
        """The nodes of the whole formula."""
        addends, nodes = self.intercept + len(self.terms), sum(map(weighted_size, self.terms))
        if self.fixed is not None:
            addends += len(operands(self.fixed, "add"))
            nodes += self.fixed.size - (self.fixed.op == "add")
        return max(1, nodes + self.intercept + (addends > 1))

    @property
    def constants(self) -> int:
        return self.intercept + len(self.terms) + len(self.inner()[0])

    def inner(self) -> tuple[list[float], list[int]]:
        """The inner constants, and for each parameter of each part its place among them."""
        leaves = [leaf for part in self.parts if part.free for leaf in parameters(part)]
        if not leaves or leaves[0].label == ANONYMOUS:
            return [leaf.value for leaf in leaves], list(range(len(leaves)))
        values = dict(sorted((leaf.label, leaf.value) for leaf in leaves))
        return list(values.values()), [list(values).index(leaf.label) for leaf in leaves]

    def with_inner(self, values: Sequence[float]) -> "Additive":
        old = [leaf.label for part in self.parts if part.free for leaf in constant_leaves(part)]
        if old and old[0] != ANONYMOUS:
            by_label = dict(zip(sorted(set(old)), values, strict=True))
            values = [by_label[label] for label in old]
        leaves = map(constant, values, old)
        terms = tuple([with_leaves(term, leaves) for term in self.terms])
        return Additive(terms, self.intercept, self.fixed and with_leaves(self.fixed, leaves))

    def tree(self, intercept: float, weights: Sequence[float]) -> Node:
        """The whole formula, for anonymous constants: the intercept, then each weight and term."""
        addends = [constant(intercept)] if self.intercept else []
        addends += [join("mul", (constant(w), t)) for w, t in zip(weights, self.terms, strict=True)]
        return join("add", addends if self.fixed is None else [*addends, self.fixed])
