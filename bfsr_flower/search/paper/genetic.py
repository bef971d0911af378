"""Random binary trees and the six genetic operators of the paper's Algorithm 1."""

from collections.abc import Callable, Sequence
from functools import reduce
from random import Random

from ...formulas.canonical import coefficient, multiply
from ...formulas.operators import OPERATORS
from ...formulas.tree import (
    MINUS_ONE,
    ONE,
    Node,
    Path,
    branch,
    constant,
    input_,
    number,
    replace,
    walk,
)

PARSIMONY = 0.9  # the chance that the root is an operator
PARSIMONY_DECAY = 0.95  # its factor for each level further down


class _TooLargeError(Exception):
    pass


def binary(tree: Node) -> Node:
    """A canonical tree as a binary one, with its subtractions and divisions restored."""
    if tree.op == "add":
        parts = [(coefficient(arg)[0] == MINUS_ONE, arg) for arg in tree.args]
        plain = [binary(arg) for negative, arg in parts if not negative]
        inverse = [binary(multiply((MINUS_ONE, arg))) for negative, arg in parts if negative]
        return _fold("add", plain or [number(0)], "sub", inverse)
    if tree.op == "mul" or _is_reciprocal(tree):
        factors = tree.args if tree.op == "mul" else (tree,)
        plain = [binary(arg) for arg in factors if not _is_reciprocal(arg)]
        inverse = [binary(arg.args[0]) for arg in factors if _is_reciprocal(arg)]
        return _fold("mul", plain or [ONE], "div", inverse)
    return branch(tree.op, *map(binary, tree.args)) if tree.args else tree


def _is_reciprocal(tree: Node) -> bool:
    return tree.op == "pow" and tree.args[1] == MINUS_ONE


def _fold(op: str, plain: list[Node], inverse_op: str, inverse: list[Node]) -> Node:
    joined = reduce(lambda a, b: branch(op, a, b), plain)
    return reduce(lambda a, b: branch(inverse_op, a, b), inverse, joined)


class Genetics:
    """An operator returns its parent unchanged when the tree offers it no place to act."""

    def __init__(self, ops: Sequence[str], inputs: Sequence[int], max_size: int, rng: Random):
        self._ops, self._inputs, self._max_size, self._rng = ops, inputs, max_size, rng

    def leaf(self) -> Node:
        """A constant is one more kind of feature."""
        pick = self._rng.randrange(len(self._inputs) + 1)
        if pick < len(self._inputs):
            return input_(self._inputs[pick])
        return constant(self._rng.uniform(-1, 1))

    def weighted_input(self, column: int) -> Node:
        return branch("mul", constant(self._rng.uniform(-1, 1)), input_(column))

    def random_tree(self, depth: int = 0) -> Node:
        """A tree for a place `depth` below the root, drawn again while it is too large."""
        room = 0

        def grow(level: int) -> Node:
            nonlocal room
            if (room := room - 1) < 0:
                raise _TooLargeError
            if self._rng.random() >= PARSIMONY * PARSIMONY_DECAY**level:
                return self.leaf()
            op = self._rng.choice(self._ops)
            return branch(op, *[grow(level + 1) for _ in range(OPERATORS[op].arity)])

        while True:
            room = self._max_size
            try:
                return grow(depth)
            except _TooLargeError:
                continue

    def vary(self, parent: Node, mate: Callable[[], Node]) -> Node:
        """A child by one of the six operators, chosen uniformly."""
        operators: list[Callable[[Node], Node]] = [
            self.mutate,
            lambda tree: self.cross(tree, mate()),
            self.insert_operator,
            self.delete_operator,
            self.replace_operator,
            self.replace_feature,
        ]
        return self._rng.choice(operators)(parent)

    def _point(self, tree: Node, leaf: bool | None = None) -> tuple[Path, Node]:
        points = [(p, node) for p, node in walk(tree) if leaf is None or leaf != bool(node.args)]
        return self._rng.choice(points) if points else ((), tree)

    def mutate(self, tree: Node) -> Node:
        path, _ = self._point(tree)
        return replace(tree, path, self.random_tree(len(path)))

    def cross(self, tree: Node, mate: Node) -> Node:
        return replace(tree, self._point(tree)[0], self._point(mate)[1])

    def insert_operator(self, tree: Node) -> Node:
        path, node = self._point(tree)
        op = self._rng.choice(self._ops)
        args = [node, *(self.leaf() for _ in range(OPERATORS[op].arity - 1))]
        self._rng.shuffle(args)
        return replace(tree, path, branch(op, *args))

    def delete_operator(self, tree: Node) -> Node:
        path, node = self._point(tree, leaf=False)
        return replace(tree, path, self._rng.choice(node.args)) if node.args else tree

    def replace_operator(self, tree: Node) -> Node:
        path, node = self._point(tree, leaf=False)
        others = [op for op in self._ops if op != node.op and OPERATORS[op].arity == len(node.args)]
        return replace(tree, path, branch(self._rng.choice(others), *node.args)) if others else tree

    def replace_feature(self, tree: Node) -> Node:
        return replace(tree, self._point(tree, leaf=True)[0], self.leaf())
