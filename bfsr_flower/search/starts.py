"""Starting values for the constants of a formula that a user wrote, to suit the inputs' scales."""

import math
from random import Random

import numpy as np

from ..formulas.evaluation import evaluate
from ..formulas.linear import linear_parts
from ..formulas.tree import (
    Node,
    constant,
    constant_leaves,
    constant_name,
    constants,
    join,
    map_leaves,
    parameters,
    walk,
    with_constants,
)
from ..tables.schema import Schema


def starts(tree: Node, schema: Schema, given: dict[str, float], count: int) -> list[Node]:
    """Copies of a labelled tree at different constants. Those in `given` start there in all."""
    parts, labels = linear_parts(tree), [leaf.label for leaf in parameters(tree)]
    linear = {labels[i] for i in (*parts.weights, parts.intercept) if i is not None}
    fixed = {label: given[name] for label in labels if (name := constant_name(label)) in given}
    for label, value in fixed.items():
        tree = _assign(tree, label, value)
    paths = {n.label: path for path, n in walk(tree) if n.op == "constant"}
    # Innermost first, so that each constant is suited to subtrees whose values are settled.
    order = sorted(set(labels) - linear - fixed.keys(), key=lambda k: (-len(paths[k]), k))
    rng, result = Random(0), [tree]
    for _ in range(count - 1 if order else 0):
        start, waiting = tree, set(order)
        for label in order:
            above = [start]
            for position in paths[label]:
                above.append(above[-1].args[position])
            start = _assign(start, label, _draw(above[::-1], waiting, schema, rng))
            waiting.remove(label)
        result.append(start)
    return [_weighted(start, schema, linear - fixed.keys()) for start in result]


def _weighted(tree: Node, schema: Schema, labels: set[int]) -> Node:
    """The tree with its intercept and weights, if among `labels`, on the outcome's scale."""
    parts, values = linear_parts(tree), np.array(constants(tree))
    if parts.intercept is not None:
        values[parts.intercept] = schema.centre
    for weight, term in zip(parts.weights, parts.terms, strict=True):
        mean, spread = _scales(term, schema)
        if parts.intercept is None:
            size = math.hypot(schema.centre, schema.likelihood.spread) / math.hypot(mean, spread)
            values[weight] = math.copysign(size, schema.centre * mean)
        else:
            values[weight] = schema.likelihood.spread / spread
    chosen = [leaf.label in labels for leaf in parameters(tree)]
    return with_constants(tree, np.where(chosen, values, constants(tree)))


def _scales(tree: Node, schema: Schema) -> tuple[float, float]:
    """A tree's typical value, and a spread that is never zero."""
    values = evaluate(tree, schema.anchors)
    if not np.abs(values).max() < 1e100:
        return 1.0, 1.0
    return float(values.mean()), float(values.std() or np.abs(values).mean() or 1.0)


def _assign(tree: Node, label: int, value: float) -> Node:
    return map_leaves(tree, lambda n: constant(value, label) if n.free and n.label == label else n)


def _draw(chain: list[Node], waiting: set[int], schema: Schema, rng: Random) -> float:
    """A value for the leaf `chain[0]`, whose ancestors follow it."""

    def beside(level: int) -> list[Node]:
        return [arg for arg in chain[level + 1].args if arg is not chain[level]]

    def scales(trees: list[Node], op: str) -> tuple[float, float]:
        return _scales(join(op, trees), schema)

    parent, factor = chain[1], rng.choice((-1, 1)) * math.exp(rng.gauss(0, 1))
    if parent.op == "pow" and parent.args[1] is chain[0]:
        return rng.choice((-2, -1, -0.5, 0.5, 1, 2, 3)) * math.exp(rng.gauss(0, 0.1))
    if parent.op == "pow":
        size = rng.choice([abs(mean) or 1.0 for mean in schema.means] or [1.0])
        if parent.args[1].op == "number":  # as a divisor, it is on some input's scale
            return size * factor
        return math.exp(max(-50, min(50, factor / scales(beside(0), "mul")[1])))
    if parent.op == "add":
        mean, spread = scales(beside(0), "add")
        return rng.choice((-mean + spread * factor, mean * abs(factor), factor))
    if parent.op != "mul":
        return factor
    outcome = math.hypot(schema.centre, schema.likelihood.spread)
    wanted = rng.choice((1.0, 1.0, 1.0, 1.0, outcome, 1 / outcome))
    if len(chain) > 2 and chain[2].op == "add":
        settled = [a for a in beside(1) if not waiting & {n.label for n in constant_leaves(a)}]
        if settled:
            wanted = math.hypot(*scales(settled, "add"))
    mean, spread = scales(beside(0), "mul")
    return factor * wanted / rng.choice((spread, math.hypot(mean, spread)))
