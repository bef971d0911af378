"""A formula as an intercept, plus weighted terms, plus a fixed part that has no free weight."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from .evaluation import evaluate
from .tree import ZERO, Node, constant, constant_leaves, inputs, join, operands, parameters

_FIRST_FREED = 20_000  # a label after all others, so that no constant changes its position


class LinearParts(NamedTuple):
    """Positions refer to the order of the formula's `parameters`."""

    intercept: int | None
    weights: tuple[int, ...]
    terms: tuple[Node, ...]
    fixed: Node | None

    @property
    def outer(self) -> list[int]:
        """The intercept and the weights."""
        return [i for i in (self.intercept, *self.weights) if i is not None]

    @property
    def bends(self) -> bool:
        """Whether some constant is neither the intercept nor a weight."""
        return any(part.free for part in (*self.terms, self.fixed) if part)


def linear_parts(tree: Node) -> LinearParts:
    """Split a labelled tree. A weight is a factor of one addend that occurs nowhere else."""
    position = {leaf.label: i for i, leaf in enumerate(parameters(tree))}
    uses = Counter(leaf.label for leaf in constant_leaves(tree))
    intercept, weights, terms, rest = None, [], [], []
    for addend in operands(tree, "add"):
        factors = operands(addend, "mul")
        weight = next((f for f in factors if f.op == "constant" and uses[f.label] == 1), None)
        if weight is None:
            rest.append(addend)
        elif len(factors) == 1 and intercept is None:
            intercept = position[weight.label]
        else:
            weights.append(position[weight.label])
            terms.append(join("mul", [f for f in factors if f is not weight]))
    fixed = join("add", rest)
    return LinearParts(intercept, tuple(weights), tuple(terms), None if fixed == ZERO else fixed)


def with_free_weights(tree: Node) -> Node:
    """A labelled tree of the same value, in which each fixed addend with an input has a weight.

    Those weights are the last of its `parameters`.
    """
    fixed, addends = linear_parts(tree).fixed or ZERO, list(operands(tree, "add"))
    for i, addend in enumerate(addends):
        if addend in operands(fixed, "add") and inputs(addend):
            factors = operands(addend, "mul")
            rest = [own for own in factors if own.free or inputs(own)]
            numbers = join("mul", [own for own in factors if own not in rest])
            weight = evaluate(numbers, np.empty((0, 1)))[0]
            addends[i] = join("mul", [constant(weight, _FIRST_FREED + i), *rest])
    return join("add", addends)


def positions(part: Node, whole: Node) -> list[int]:
    """Where the parameters of a subtree stand among those of the labelled tree around it."""
    position = {leaf.label: i for i, leaf in enumerate(parameters(whole))}
    return [position[leaf.label] for leaf in parameters(part)]


def linear_constants(tree: Node) -> list[int]:
    """The positions of constants in which a labelled tree is linear, all at once.

    Those are its intercept and weights, and any others such as the numerator's in a ratio.
    """
    parts, leaves = linear_parts(tree), parameters(tree)
    chosen = {leaves[i].label for i in parts.outer}

    def degree(node: Node, labels: set[int]) -> int:
        if not (node.free and node.args):
            return int(bool(node.free) and node.label in labels)
        degrees = [degree(arg, labels) for arg in node.args]
        if node.op in ("add", "mul"):
            return max(degrees) if node.op == "add" else sum(degrees)
        return 2 * any(degrees)

    for leaf in leaves:
        if leaf.label not in chosen and degree(tree, chosen | {leaf.label}) == 1:
            chosen.add(leaf.label)
    return [i for i, leaf in enumerate(leaves) if leaf.label in chosen]
