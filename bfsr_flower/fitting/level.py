"""The intercept of a family that has a level of its own, such as its cut points or its baseline.

Such a model is fitted with an intercept like any other, in place of that level. Only the results
move it from the formula to the family's parameters.
"""

from ..families.family import Family
from ..formulas.linear import linear_parts
from ..formulas.tree import Node, constant, constant_name, join, operands, parameters

_LABEL = 10_000  # after every label that a formula's text can hold, so the last of the constants
LEVEL = constant_name(_LABEL)


def with_level(tree: Node, family: Family, value: float = 0.0) -> Node:
    """A labelled predictor with `LEVEL` as its intercept, in place of any other."""
    if not family.has_level:
        return tree
    own = linear_parts(tree).intercept
    old = None if own is None else parameters(tree)[own]
    rest = [addend for addend in operands(tree, "add") if addend != old]
    return join("add", [constant(value, _LABEL), *rest])


def without_level(tree: Node) -> Node:
    return join("add", [a for a in operands(tree, "add") if not (a.free and a.label == _LABEL)])
