"""A formula as an intercept, plus weighted terms, plus an offset that has no free weight."""

from collections import Counter
from typing import NamedTuple

from .tree import ZERO, Node, constant_leaves, join, operands, parameters


class LinearParts(NamedTuple):
    """Positions refer to the order of the formula's `parameters`."""

    intercept: int | None
    weights: tuple[int, ...]
    terms: tuple[Node, ...]
    offset: Node | None

    @property
    def bends(self) -> bool:
        """Whether some constant is neither the intercept nor a weight."""
        return any(part.free for part in (*self.terms, self.offset) if part)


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
    offset = join("add", rest)
    return LinearParts(intercept, tuple(weights), tuple(terms), None if offset == ZERO else offset)


def positions(part: Node, whole: Node) -> list[int]:
    """Where the parameters of a subtree stand among those of the labelled tree around it."""
    position = {leaf.label: i for i, leaf in enumerate(parameters(whole))}
    return [position[leaf.label] for leaf in parameters(part)]
