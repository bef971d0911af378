"""Random functions of one tree, with constants drawn to suit the tree's typical values.

Those values come from the schema's made-up anchor rows, so no site is asked.
"""

import math
from collections.abc import Callable, Collection, Iterator
from functools import partial
from random import Random
from typing import NamedTuple

from ....formulas.canonical import UndefinedError, add, build, multiply, power
from ....formulas.evaluation import Array, evaluate
from ....formulas.operators import FUNCTIONS, Shape
from ....formulas.ranges import Box
from ....formulas.tree import MINUS_ONE, ONE, ZERO, Node, constant, number

# The operators of which one must be allowed, a weight in the draw, and what makes the new tree.
_Choice = tuple[set[str], float, Callable[[Node], Node]]

_TWO = number(2)
_EXPONENTS = (-1, -1, -1, 2, 2, 0.5, 0.5, -0.5, -2, -2, 3)


class Typical(NamedTuple):
    mean: float
    spread: float
    size: float  # the root mean square
    low: float  # bounds over all safe inputs
    high: float


def _calls(shape: Shape, make: Callable[[str, Node], Node]) -> Iterator[_Choice]:
    """A choice for each function whose entry asks for this shape."""
    for op, function in FUNCTIONS.items():
        if shape in function.shapes:
            yield {op}, function.shapes[shape], partial(make, op)


class Shapes:
    """Every method may raise ArithmeticError, which means that this attempt gave no tree."""

    def __init__(self, anchors: Array, ops: Collection[str], box: Box, rng: Random) -> None:
        self._anchors, self._box, self._rng = anchors, box, rng
        self._typicals: dict[Node, Typical] = {}
        shapes: list[_Choice] = [
            ({"pow", "div", "mul", "sqrt", "square"}, 4, self.fixed_power),
            ({"pow"}, 2, self.free_power),
            ({"pow", "div", "sqrt"}, 2, self._shifted_power),
            ({"pow", "mul", "square"}, 1, self._parabola),
            ({"div"}, 1, self._saturation),
            ({"pow"}, 0.7, self._hill),
            *_calls("positive", self._of_positive),
            *_calls("rate", self._of_rate),
            *_calls("bell", self._bell),
            *_calls("sigmoid", self._sigmoid),
            *_calls("scaled", self._of_scaled),
            *_calls("centred", lambda op, tree: build(op, self._centred(tree))),
            ({"add", "sub"}, 0.7, self._centred),
            *_calls("plain", build),
            *_calls("threshold", self._threshold),
        ]
        if "sin" in ops:  # a cosine would only double the draws of the same waves
            ops = {*ops} - {"cos"}
        usable = [(weight, shape) for ways, weight, shape in shapes if not ways.isdisjoint(ops)]
        self._choices = [shape for weight, shape in usable for _ in range(round(10 * weight))]

    def forget(self) -> None:
        self._typicals.clear()

    def typical(self, tree: Node) -> Typical:
        known = self._typicals.get(tree)
        if known is None:
            if (bounds := self._box.range(tree)) is None:
                raise UndefinedError
            values = evaluate(tree, self._anchors).tolist()
            mean = sum(values) / len(values)
            spread = math.dist(values, [mean] * len(values)) / math.sqrt(len(values))
            known = self._typicals[tree] = Typical(mean, spread, math.hypot(mean, spread), *bounds)
        return known

    def jitter(self, width: float = 0.7) -> float:
        return math.exp(self._rng.gauss(0, width))

    def sign(self) -> int:
        return 1 if self._rng.random() < 0.5 else -1

    def about(self, size: float) -> float:
        """Of either sign."""
        return self.sign() * size * self.jitter()

    def reshape(self, tree: Node) -> Node:
        return self._rng.choice(self._choices)(tree)

    def fixed_power(self, tree: Node) -> Node:
        return power(tree, number(self._rng.choice(_EXPONENTS)))

    def free_power(self, tree: Node) -> Node:
        return power(self.positive(tree), constant(self.about(0.7)))

    def positive(self, tree: Node) -> Node:
        """The tree, shifted or mirrored only if it has to be."""
        typical = self.typical(tree)
        if typical.low > 0:
            return tree
        return multiply((MINUS_ONE, tree)) if typical.high < 0 else self.shifted(tree)

    def shifted(self, tree: Node) -> Node:
        """Positive throughout: the distance from a point beyond one end of the tree's range."""
        typical = self.typical(tree)
        gap = typical.spread * self.jitter(1.2)
        if self._rng.random() < 0.25:
            return build("sub", constant(typical.high + gap), tree)
        if typical.low >= 0 and self._rng.random() < 0.7:
            return add((tree, constant(typical.mean * self.jitter(1.0))))
        return add((tree, constant(gap - typical.low)))

    def _centred(self, tree: Node) -> Node:
        typical = self.typical(tree)
        return add((tree, constant(self._rng.gauss(-typical.mean, typical.spread))))

    def _shifted_power(self, tree: Node) -> Node:
        return power(self.shifted(tree), number(self._rng.choice((-1, -1, -1, 0.5, -0.5, -2))))

    def _parabola(self, tree: Node) -> Node:
        return power(self._centred(tree), _TWO)

    def _saturation(self, tree: Node) -> Node:
        return build("div", tree, self.shifted(tree))

    def _hill(self, tree: Node) -> Node:
        base, exponent = self.positive(tree), self.sign() * 2 * self.jitter(0.4)
        middle = constant((self.typical(base).mean * self.jitter(0.4)) ** exponent)
        return power(add((middle, power(base, constant(exponent)))), MINUS_ONE)

    def _of_positive(self, op: str, tree: Node) -> Node:
        return build(op, self.positive(tree) if self._rng.random() < 0.7 else self.shifted(tree))

    def _rate(self, tree: Node, typical_change: float) -> Node:
        rate = typical_change * self.jitter() / self.typical(tree).spread
        return multiply((constant(rate), tree))

    def _of_rate(self, op: str, tree: Node) -> Node:
        typical = self.typical(tree)
        if self._rng.random() < 0.15:
            tree = power(tree, MINUS_ONE)
        elif abs(typical.mean) > 50 * typical.spread:
            tree = self._centred(tree)
        curve = build(op, self._rate(tree, 0.6 if self._rng.random() < 0.3 else -0.6))
        if self._rng.random() < 0.65:
            return curve
        curve = add((curve, MINUS_ONE))
        return curve if self._rng.random() < 0.8 else power(curve, MINUS_ONE)

    def _bell(self, op: str, tree: Node) -> Node:
        width = self.typical(tree).spread * self.jitter(0.5)
        distance = self._centred(tree) if self._rng.random() < 0.7 else tree
        return build(op, multiply((constant(-0.5 / width**2), power(distance, _TWO))))

    def bump(self, trees: Collection[Node]) -> Node:
        """A product of bells around one typical row, for an effect that only some rows have."""
        row, exponents = self._anchors[:, [self._rng.randrange(self._anchors.shape[1])]], []
        for tree in sorted({*trees}):
            width = 0.6 * self.typical(tree).spread * self.jitter(0.3)
            distance = add((tree, constant(-float(evaluate(tree, row)[0]))))
            exponents.append(multiply((constant(-0.5 / width**2), power(distance, _TWO))))
        return build("exp", add(exponents))

    def _sigmoid(self, op: str, tree: Node) -> Node:
        slope = constant(self.sign() * 1.5 * self.jitter(0.5) / self.typical(tree).spread)
        return power(add((ONE, build(op, multiply((slope, self._centred(tree)))))), MINUS_ONE)

    def _threshold(self, op: str, tree: Node) -> Node:
        """At one of the tree's typical values, or as a cap beyond them all."""
        typical, side = self.typical(tree), 1 if op == "min" else -1
        knot = self._rng.choice(evaluate(tree, self._anchors).tolist())
        if self._rng.random() < 0.3:
            knot = typical.mean + 3 * side * typical.spread * self.jitter(0.4)
        if not typical.low < knot < typical.high:
            raise UndefinedError
        if op == "max":  # a hinge, which is zero up to the knot
            return build(op, add((tree, constant(-knot))), ZERO)
        return build(op, tree, constant(knot))

    def _of_scaled(self, op: str, tree: Node) -> Node:
        if self._rng.random() < 0.5:
            return build(op, self._rate(tree, 1.2))
        slope = constant(1.5 * self.jitter() / self.typical(tree).spread)
        return build(op, multiply((slope, self._centred(tree))))
