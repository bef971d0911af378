"""Random functions of one tree, with constants drawn to suit the tree's typical values.

Those values come from the schema's made-up anchor rows, so no site is asked.
"""

import math
from collections.abc import Callable, Collection
from functools import partial
from random import Random
from typing import NamedTuple

from ..formulas.canonical import (
    UndefinedError,
    add,
    build,
    multiply,
    power,
)
from ..formulas.evaluation import Array, evaluate
from ..formulas.ranges import Box
from ..formulas.tree import (
    MINUS_ONE,
    ONE,
    Node,
    constant,
    number,
)

_TWO = number(2)
_EXPONENTS = (-1, -1, -1, 2, 2, 0.5, 0.5, -0.5, -2, -2, 3)


class Typical(NamedTuple):
    mean: float
    spread: float
    size: float  # the root mean square
    low: float  # bounds over all safe inputs
    high: float


class Shapes:
    """Every method may raise ArithmeticError, which means that this attempt gave no tree."""

    def __init__(self, anchors: Array, ops: Collection[str], box: Box, rng: Random) -> None:
        self._anchors, self._box, self._rng = anchors, box, rng
        self._typicals: dict[Node, Typical] = {}
        shapes: list[tuple[set[str], float, Callable[[Node], Node]]] = [
            ({"pow", "div", "mul", "sqrt", "square"}, 4, self.fixed_power),
            ({"pow"}, 2, self.free_power),
            ({"pow", "div", "sqrt"}, 2, self._shifted_power),
            ({"pow", "mul", "square"}, 1, self._parabola),
            ({"div"}, 1, self._saturation),
            ({"pow"}, 0.7, self._hill),
            ({"log"}, 3, self._logarithm),
            ({"exp"}, 3, self._exponential),
            ({"exp"}, 0.5, self._bell),
            ({"exp"}, 0.7, self._sigmoid),
            ({"sin"}, 1.5, lambda tree: self._wave("sin", tree)),
            ({"cos"}, 1.5, lambda tree: self._wave("cos", tree)),
            ({"tanh"}, 2, lambda tree: self._wave("tanh", tree)),
            ({"abs"}, 2, lambda tree: build("abs", self._centred(tree))),
            ({"add", "sub"}, 0.7, self._centred),
        ]
        for op in ("sin", "cos", "tanh", "exp", "abs"):
            shapes.append(({op}, 0.7, partial(build, op)))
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

    def reshape(self, tree: Node) -> Node:
        return self._rng.choice(self._choices)(tree)

    def fixed_power(self, tree: Node) -> Node:
        return power(tree, number(self._rng.choice(_EXPONENTS)))

    def free_power(self, tree: Node) -> Node:
        return power(self.positive(tree), constant(self.sign() * 0.7 * self.jitter()))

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

    def _logarithm(self, tree: Node) -> Node:
        return build("log", self.positive(tree) if self._rng.random() < 0.7 else self.shifted(tree))

    def _rate(self, tree: Node, typical_change: float) -> Node:
        rate = typical_change * self.jitter() / self.typical(tree).spread
        return multiply((constant(rate), tree))

    def _exponential(self, tree: Node) -> Node:
        typical = self.typical(tree)
        if self._rng.random() < 0.15:
            tree = power(tree, MINUS_ONE)
        elif abs(typical.mean) > 50 * typical.spread:
            tree = self._centred(tree)
        curve = build("exp", self._rate(tree, 0.6 if self._rng.random() < 0.3 else -0.6))
        if self._rng.random() < 0.65:
            return curve
        curve = add((curve, MINUS_ONE))
        return curve if self._rng.random() < 0.8 else power(curve, MINUS_ONE)

    def _bell(self, tree: Node) -> Node:
        width = self.typical(tree).spread * self.jitter(0.5)
        distance = self._centred(tree) if self._rng.random() < 0.7 else tree
        return build("exp", multiply((constant(-0.5 / width**2), power(distance, _TWO))))

    def _sigmoid(self, tree: Node) -> Node:
        slope = constant(self.sign() * 1.5 * self.jitter(0.5) / self.typical(tree).spread)
        return power(add((ONE, build("exp", multiply((slope, self._centred(tree)))))), MINUS_ONE)

    def _wave(self, op: str, tree: Node) -> Node:
        if self._rng.random() < 0.5:
            return build(op, self._rate(tree, 1.2))
        slope = constant(1.5 * self.jitter() / self.typical(tree).spread)
        return build(op, multiply((slope, self._centred(tree))))
