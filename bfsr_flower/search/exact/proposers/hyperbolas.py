"""A part of a formula that bends in one quantity may be imitating a + b/(c + u)."""

from collections.abc import Iterator

import numpy as np

from ....formulas.canonical import add, build, multiply, power
from ....formulas.evaluation import Array, evaluate
from ....formulas.tree import MINUS_ONE, Node, constant, input_, inputs, join, replace, walk

_CLOSE = 0.02  # of the part's SD


def with_hyperbolas(tree: Node, anchors: Array) -> Iterator[Node]:
    """A variant for each part, or group of a product's factors, that a hyperbola follows."""
    for path, node in walk(tree):
        groups: dict[frozenset[int], list[Node]] = {}
        for own in node.args if node.op == "mul" else [node] * (node.op != "add"):
            groups.setdefault(frozenset(inputs(own)), []).append(own)
        for group in groups.values():
            if (node.op != "mul" or len(group) > 1) and (curve := _like(group, anchors)):
                others = [own for own in node.args if node.op == "mul" and own not in group]
                yield replace(tree, path, multiply((curve, *others)), build)


@np.errstate(all="ignore")
def _like(factors: list[Node], anchors: Array) -> Node | None:
    part = join("mul", factors)
    is_one = part.op == "pow" and part.args[1] == MINUS_ONE
    if is_one or not part.free or not (quantity := _quantity(part)):
        return None
    u, y = evaluate(quantity, anchors), evaluate(part, anchors)
    if not (np.isfinite(u * y).all() and u.std() > 0 and y.std() > 0):
        return None
    # (y - a)*(u + c) = b is linear in a, c and a*c + b.
    design = np.column_stack([u, -y, np.ones(len(u))])
    sizes = np.abs(design).max(axis=0)
    a, c, rest = np.linalg.lstsq(design / sizes, u * y)[0] / sizes
    if not np.abs(a + (rest - a * c) / (c + u) - y).mean() < _CLOSE * y.std():
        return None
    below = power(add((constant(c), quantity)), MINUS_ONE)
    return add((constant(a), multiply((constant(rest - a * c), below))))


def _quantity(part: Node) -> Node | None:
    """Its one input, or the one expression without constants that holds all its inputs."""
    if len(own := inputs(part)) < 2:
        return input_(*own) if own else None
    while part.free:
        if len(holders := [arg for arg in part.args if inputs(arg)]) > 1:
            is_plain = part.op in ("add", "mul") and not any(arg.free for arg in holders)
            return join(part.op, holders) if is_plain else None
        part = holders[0]
    return part
