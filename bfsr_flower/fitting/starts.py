"""Starting values for the constants of a formula that a user wrote, to suit the inputs' scales."""

import math
from collections.abc import Mapping
from random import Random

import numpy as np

from ..families.family import Family
from ..formulas.evaluation import evaluate
from ..formulas.linear import linear_constants, linear_parts
from ..formulas.operators import EXTREMES, Interval
from ..formulas.tree import (
    Node,
    constant,
    constant_leaves,
    constant_name,
    constants,
    inputs,
    join,
    map_leaves,
    parameters,
    walk,
    with_constants,
)
from ..tables.schema import Schema

_PERIODIC = ("sin", "cos")
PERIODS = (100, 400)  # of a wave over the inputs' range: starts reach so far, if need be
_STARTS_FOR_A_PERIOD = 3  # a wave's fit is found only from within about half a period


class Starts:
    """Copies of a labelled tree at different constants."""

    def __init__(
        self,
        tree: Node,
        schema: Schema,
        family: Family,
        most_periods: int = PERIODS[0],
        bounds: Mapping[str, Interval] | None = None,
    ) -> None:
        self._tree, self._schema, self._family = tree, schema, family
        self._bounds = bounds or {}
        self._parts, self._labels = linear_parts(tree), [leaf.label for leaf in parameters(tree)]
        self._paths = {node.label: path for path, node in walk(tree) if node.op == "constant"}
        self._linear = {self._labels[i] for i in linear_constants(tree)}
        self.periods = min(most_periods, schema.rows / 4)

    def waves(self) -> list[int]:
        """The positions of the weights whose terms have a frequency to find."""
        found = {k for k in self._labels if self._is_frequency(self._ancestors(self._tree, k))}
        terms = zip(self._parts.weights, self._parts.terms, strict=True)
        return [i for i, term in terms if found & {leaf.label for leaf in parameters(term)}]

    def knots(self) -> list[int]:
        """The positions of the constants that decide where a `min` or `max` switches."""
        extremes = (node for _, node in walk(self._tree) if node.op in EXTREMES)
        inside = {leaf.label for node in extremes for leaf in constant_leaves(node)}
        return [i for i, label in enumerate(self._labels) if label in inside]

    def many(
        self, count: int, given: Mapping[str, float] | None = None, rng: Random | None = None
    ) -> list[Node]:
        """As `weighted`, for the mode finder: more where a wave needs them, and from no effect.

        The first step from weights of zero is that of a regression on the terms.
        """
        given, intercept = given or {}, self._parts.intercept
        drawn = [k for k in self._labels if constant_name(k) not in given]
        if self._family.is_least_squares and self._linear.issuperset(drawn):
            count = 1
        elif any(self._is_frequency(self._ancestors(self._tree, k)) for k in drawn):
            count = max(count, round(_STARTS_FOR_A_PERIOD * self.periods))
        trees = self.weighted(count, given, rng)
        if intercept is None:
            return trees
        levelled = []
        for tree in trees:
            values, fixed = np.array(constants(tree)), linear_parts(tree).fixed
            values[self._parts.outer] = 0
            values[intercept] = self._family.centre - (self._scales(fixed)[0] if fixed else 0)
            levelled.append(with_constants(tree, values))
        as_given = any(constant_name(self._labels[i]) in given for i in self._parts.outer)
        return trees[:as_given] + levelled

    def weighted(
        self, count: int, given: Mapping[str, float], rng: Random | None = None
    ) -> list[Node]:
        """With weights on the outcome's scale. The constants in `given` start there in all."""
        tree, outer = self._tree, {self._labels[i] for i in self._parts.outer}
        fixed = {k: given[name] for k in self._labels if (name := constant_name(k)) in given}
        for label, value in fixed.items():
            tree = _assign(tree, label, value)
        # Innermost first, so that each constant is suited to subtrees whose values are settled.
        order = sorted({*self._labels} - outer - {*fixed}, key=lambda k: (-len(self._paths[k]), k))
        rng, result = rng or Random(0), [tree]
        # Each constant's frequencies come in an order of their own, and leave no gap.
        levels = {k: rng.sample(range(count), count) for k in order}
        for i in range(1, count if order else 0):
            start, waiting = tree, set(order)
            for label in order:
                chain = self._ancestors(start, label)
                level = (levels[label][i] + rng.random()) / count
                value = self._at_knot(chain, waiting, level, rng)
                if not math.isfinite(value):
                    value = self._draw(chain, waiting, level, rng)
                if ends := self._bounds.get(constant_name(label)):
                    value = _within(value, ends, level)
                start = _assign(start, label, value)
                waiting.remove(label)
            result.append(start)
        return [self._with_weights(start, outer - {*fixed}) for start in result]

    def _ancestors(self, tree: Node, label: int) -> list[Node]:
        """A constant's leaf, and then each node above it."""
        chain = [tree]
        for position in self._paths[label]:
            chain.append(chain[-1].args[position])
        return chain[::-1]

    def _with_weights(self, tree: Node, labels: set[int]) -> Node:
        """The tree with its intercept and weights, if among `labels`, on the outcome's scale."""
        parts, values, family = linear_parts(tree), np.array(constants(tree)), self._family
        if parts.intercept is not None:
            values[parts.intercept] = family.centre
        for weight, term in zip(parts.weights, parts.terms, strict=True):
            mean, spread = self._scales(term)
            if parts.intercept is None:
                size = math.hypot(family.centre, family.spread) / math.hypot(mean, spread)
                values[weight] = math.copysign(size, family.centre * mean)
            else:
                values[weight] = family.spread / spread
        chosen = np.isin(self._labels, [*labels])
        return with_constants(tree, np.where(chosen & np.isfinite(values), values, constants(tree)))

    def _scales(self, tree: Node) -> tuple[float, float]:
        """A tree's typical value, and a spread that is never zero."""
        values = evaluate(tree, self._schema.anchors)
        if not 1e-290 < (unit := float(np.abs(values).max())) < 1e290:
            return float(unit > 0), 1.0
        values = values / unit
        return unit * float(values.mean()), unit * float(values.std() or 1.0)

    @staticmethod
    def _is_frequency(chain: list[Node]) -> bool:
        """Whether the leaf multiplies or divides some input on the way into a wave."""
        ops = [node.op for node in chain[1:]]
        function = next((op for op in ops if op not in ("add", "mul", "pow")), None)
        product = next((node for node in chain[1:] if node.op != "pow"), chain[0])
        return function in _PERIODIC and product.op == "mul" and bool(inputs(product))

    @np.errstate(all="ignore")
    def _at_knot(self, chain: list[Node], waiting: set[int], level: float, rng: Random) -> float:
        """The leaf's value at which a `min` or `max` above it switches on a made-up row, or NaN.

        A threshold that lies beyond all rows has no slope to lead it back.
        """
        top = next((i for i, node in enumerate(chain) if node.op in EXTREMES), 0)
        unsettled = waiting & {leaf.label for leaf in constant_leaves(chain[top])}
        if not (top and (columns := inputs(chain[top]))) or len(unsettled) > 1:
            return math.nan
        schema = self._schema
        levels = np.array([rng.random() if len(columns) > 1 else level for _ in schema.inputs])
        lows, highs = schema.lows, schema.highs
        if rng.random() < 0.7:  # where most rows are
            lows = np.maximum(lows, schema.means - 2 * schema.spreads)
            highs = np.minimum(highs, schema.means + 2 * schema.spreads)
        row, wanted = (lows + levels * (highs - lows))[:, None], np.float64(math.nan)
        for node, below in zip(chain[top:0:-1], chain[top - 1 :: -1], strict=True):
            others = [evaluate(arg, row)[0] for arg in node.args if arg is not below]
            if node.op in EXTREMES:
                wanted = others[0]
            elif node.op in ("add", "mul"):
                wanted = wanted - sum(others) if node.op == "add" else wanted / np.prod(others)
            elif node.op == "pow" and below is node.args[0]:
                wanted = wanted ** (1 / others[0])
            else:
                wanted = np.exp(wanted) if node.op == "log" else np.float64(math.nan)
        return float(wanted)

    def _draw(self, chain: list[Node], waiting: set[int], level: float, rng: Random) -> float:
        """A value for the leaf `chain[0]`. `level` is a uniform number."""

        def beside(depth: int, op: str, settled: bool = False) -> tuple[float, float]:
            others = [arg for arg in chain[depth + 1].args if arg is not chain[depth]]
            if settled:
                others = [a for a in others if not waiting & {n.label for n in constant_leaves(a)}]
            return self._scales(join(op, others))

        def op_at(depth: int) -> str:
            return chain[depth].op if depth < len(chain) else ""

        parent, factor = chain[1], rng.choice((-1, 1)) * math.exp(rng.gauss(0, 1))
        if parent.op == "pow" and parent.args[1] is chain[0]:
            return rng.choice((-2, -1, -0.5, 0.5, 1, 2, 3)) * math.exp(rng.gauss(0, 0.1))
        if parent.op == "pow" and parent.args[1].op != "number":
            return math.exp(max(-50, min(50, factor / beside(0, "mul")[1])))
        # From here on the leaf may be raised to a fixed power, as a divisor is.
        depth, exponent = (1, parent.args[1].value) if parent.op == "pow" else (0, 1.0)
        if op_at(depth + 1) == "mul" and not inputs(chain[depth + 1]) and op_at(depth + 2) == "add":
            multiplier, depth = beside(depth, "mul")[0] or 1.0, depth + 1
        else:
            multiplier = 1.0
        if op_at(depth + 1) == "add":  # a shift: to within the others' range, or beyond it
            mean, spread = beside(depth, "add")
            within = -mean + spread * 4 * (level - 0.5)
            value = rng.choice(
                (within, within, -mean + spread * factor, mean * abs(factor), factor)
            )
        elif op_at(depth + 1) != "mul":
            value = factor
        elif self._is_frequency(chain):  # the anchors' range is about 3.5 of their SDs
            periods = 0.2 + self.periods * level**2
            value = periods * math.tau / 3.5 / beside(depth, "mul")[1]
        else:
            outcome = math.hypot(self._family.centre, self._family.spread)
            wanted = rng.choice((1.0, 1.0, 1.0, 4.0, 16.0, outcome, 1 / outcome))
            if op_at(depth + 2) == "add":
                wanted = math.hypot(*beside(depth + 1, "add", settled=True))
            mean, spread = beside(depth, "mul")
            value = factor * wanted / rng.choice((spread, math.hypot(mean, spread)))
        return _root(value / multiplier, exponent)


def _within(value: float, ends: Interval, level: float) -> float:
    """The value, or else its mirror image in a bound, or else one at this level between them."""
    low, high = ends
    mirrored = (own for own in (value, 2 * low - value, 2 * high - value) if low <= own <= high)
    return next(mirrored, low + level * (high - low))


def _root(value: float, exponent: float) -> float:
    """The number whose power has the value's size, and its sign if it can."""
    size = math.exp(max(-300, min(300, math.log(abs(value) or 1.0) / (exponent or 1.0))))
    return math.copysign(size, value) if exponent % 2 == 1 else size


def _assign(tree: Node, label: int, value: float) -> Node:
    return map_leaves(tree, lambda n: constant(value, label) if n.free and n.label == label else n)
