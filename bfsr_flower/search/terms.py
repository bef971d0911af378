"""New terms for the default method, with constants drawn to suit what they act on.

A term's typical values come from the schema's made-up anchor rows, so no site is asked.
"""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from ..formulas.canonical import (
    UndefinedError,
    add,
    bare_terms,
    build,
    multiply,
    power,
)
from ..formulas.evaluation import evaluate
from ..formulas.ranges import Box
from ..formulas.tree import (
    MINUS_ONE,
    ONE,
    Node,
    Path,
    constant,
    input_,
    inputs,
    is_scalar,
    number,
    operands,
    replace,
    walk,
)
from ..tables.schema import Schema
from .scoring import Member

_TWO = number(2)
_EXPONENTS = (-1, -1, -1, 2, 2, 0.5, 0.5, -0.5, -2, -2, 3)


class _Typical(NamedTuple):
    mean: float
    spread: float
    size: float  # the root mean square
    low: float  # bounds over all safe inputs
    high: float


class TermMaker:
    """Every method may raise ArithmeticError, which means that this attempt gave no term."""

    def __init__(
        self, schema: Schema, columns: Sequence[int], ops: Collection[str], box: Box, rng: Random
    ) -> None:
        self._anchors, self._box, self._rng = schema.anchors, box, rng
        self.inputs = [input_(column) for column in columns]
        self._typicals: dict[Node, _Typical] = {}
        self._points: dict[Node, list[tuple[Path, Node]]] = {}
        self._parts: list[Node] = []
        shapes: list[tuple[set[str], float, Callable[[Node], Node]]] = [
            ({"pow", "div", "mul", "sqrt", "square"}, 4, self._fixed_power),
            ({"pow"}, 2, self._free_power),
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
        self._shapes = [shape for weight, shape in usable for _ in range(round(10 * weight))]
        moves: list[tuple[int, Callable[[Node], Node]]] = [
            (5, self._times_factor),
            (3, self._at_point(self._times_factor)),
            (4, self._at_point(self._reshape)),
            (3, self._at_point(self._plus_something)),
            (2, self._at_point(lambda _: self._factor())),
            (5, self._refactor),
            (3, self._times_free_power),
            (2, self._swap_input),
            (3, self._shrink),
            (2, self._retune),
        ]
        self._moves = [move for weight, move in moves for _ in range(weight)]

    def learn(self, parents: Sequence[Member]) -> None:
        """Take the parents' subtrees as the material for crossover."""
        self._typicals.clear()
        self._points.clear()
        terms = dict.fromkeys(term for parent in parents for term in parent.formula.terms)
        self._parts = [node for term in terms for _, node in self._sites(term)]

    def make(self, parent: Member) -> list[Node]:
        """New terms: a fresh one, a variant of one of the parent's, or several of those merged."""
        terms, chance = parent.formula.terms, self._rng.random()
        if chance < 0.2 or not terms:
            tree = self._fresh()
        elif chance < 0.35:
            tree = self._merge(parent)
        else:
            tree = self._rng.choice(self._moves)(self._rng.choice(terms))
            if self._rng.random() < 0.15 and not is_scalar(tree):
                tree = self._rng.choice(self._moves)(tree)
        return bare_terms(tree)

    def _typical(self, tree: Node) -> _Typical:
        known = self._typicals.get(tree)
        if known is None:
            if (bounds := self._box.range(tree)) is None:
                raise UndefinedError
            values = evaluate(tree, self._anchors).tolist()
            mean = sum(values) / len(values)
            spread = math.dist(values, [mean] * len(values)) / math.sqrt(len(values))
            known = self._typicals[tree] = _Typical(mean, spread, math.hypot(mean, spread), *bounds)
        return known

    def _sites(self, tree: Node) -> list[tuple[Path, Node]]:
        """The subtrees that depend on some input."""
        if tree not in self._points:
            self._points[tree] = [point for point in walk(tree) if not is_scalar(point[1])]
        return self._points[tree]

    def _jitter(self, width: float = 0.7) -> float:
        return math.exp(self._rng.gauss(0, width))

    def _sign(self) -> int:
        return 1 if self._rng.random() < 0.5 else -1

    # Shapes: functions of one tree.

    def _reshape(self, tree: Node) -> Node:
        return self._rng.choice(self._shapes)(tree)

    def _fixed_power(self, tree: Node) -> Node:
        return power(tree, number(self._rng.choice(_EXPONENTS)))

    def _free_power(self, tree: Node) -> Node:
        return power(self._positive(tree), constant(self._sign() * 0.7 * self._jitter()))

    def _positive(self, tree: Node) -> Node:
        """The tree, shifted or mirrored only if it has to be."""
        typical = self._typical(tree)
        if typical.low > 0:
            return tree
        return multiply((MINUS_ONE, tree)) if typical.high < 0 else self._shifted(tree)

    def _shifted(self, tree: Node) -> Node:
        """Positive throughout: the distance from a point beyond one end of the tree's range."""
        typical = self._typical(tree)
        gap = typical.spread * self._jitter(1.2)
        if self._rng.random() < 0.25:
            return build("sub", constant(typical.high + gap), tree)
        if typical.low >= 0 and self._rng.random() < 0.7:
            return add((tree, constant(typical.mean * self._jitter(1.0))))
        return add((tree, constant(gap - typical.low)))

    def _centred(self, tree: Node) -> Node:
        typical = self._typical(tree)
        return add((tree, constant(self._rng.gauss(-typical.mean, typical.spread))))

    def _shifted_power(self, tree: Node) -> Node:
        return power(self._shifted(tree), number(self._rng.choice((-1, -1, -1, 0.5, -0.5, -2))))

    def _parabola(self, tree: Node) -> Node:
        return power(self._centred(tree), _TWO)

    def _saturation(self, tree: Node) -> Node:
        return build("div", tree, self._shifted(tree))

    def _hill(self, tree: Node) -> Node:
        base, exponent = self._positive(tree), self._sign() * 2 * self._jitter(0.4)
        middle = constant((self._typical(base).mean * self._jitter(0.4)) ** exponent)
        return power(add((middle, power(base, constant(exponent)))), MINUS_ONE)

    def _logarithm(self, tree: Node) -> Node:
        return build(
            "log", self._positive(tree) if self._rng.random() < 0.7 else self._shifted(tree)
        )

    def _rate(self, tree: Node, typical_change: float) -> Node:
        rate = typical_change * self._jitter() / self._typical(tree).spread
        return multiply((constant(rate), tree))

    def _exponential(self, tree: Node) -> Node:
        typical = self._typical(tree)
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
        width = self._typical(tree).spread * self._jitter(0.5)
        distance = self._centred(tree) if self._rng.random() < 0.7 else tree
        return build("exp", multiply((constant(-0.5 / width**2), power(distance, _TWO))))

    def _sigmoid(self, tree: Node) -> Node:
        slope = constant(self._sign() * 1.5 * self._jitter(0.5) / self._typical(tree).spread)
        return power(add((ONE, build("exp", multiply((slope, self._centred(tree)))))), MINUS_ONE)

    def _wave(self, op: str, tree: Node) -> Node:
        if self._rng.random() < 0.5:
            return build(op, self._rate(tree, 1.2))
        slope = constant(1.5 * self._jitter() / self._typical(tree).spread)
        return build(op, multiply((slope, self._centred(tree))))

    # Building blocks.

    def _operand(self) -> Node:
        if self._parts and self._rng.random() < 0.3:
            return self._rng.choice(self._parts)
        return self._rng.choice(self.inputs)

    def _factor(self) -> Node:
        chance, tree = self._rng.random(), self._operand()
        if chance < 0.3:
            return tree
        if chance < 0.5:
            return power(tree, MINUS_ONE)
        if chance < 0.65:
            tree = self._plus_something(tree)
            return tree if self._rng.random() < 0.4 else self._reshape(tree)
        return self._reshape(tree)

    def _fresh(self) -> Node:
        chance = self._rng.random()
        if chance < 0.4:
            return self._reshape(self._operand())
        if chance < 0.75:
            return multiply((self._operand(), self._factor()))
        combine = self._plus_something if chance < 0.87 else self._times_factor
        return self._reshape(combine(self._operand()))

    # Moves: changes to one term.

    def _at_point(self, change: Callable[[Node], Node]) -> Callable[[Node], Node]:
        def move(tree: Node) -> Node:
            path, node = self._rng.choice(self._sites(tree))
            if len(node.args) > 2 and self._rng.random() < 0.5:  # some operands of a sum or product
                shuffled = self._rng.sample(node.args, len(node.args))
                cut = self._rng.randrange(2, len(shuffled))
                new = build(node.op, change(build(node.op, *shuffled[:cut])), *shuffled[cut:])
            else:
                new = change(node)
            return self._put(tree, path, node, new)

        return move

    def _put(self, tree: Node, path: Path, old: Node, new: Node) -> Node:
        """Replace a subtree, keeping its typical size where the constants around it expect that."""
        above, sensitive, adjustable = tree, False, False
        for position in path:
            if above.op == "mul":
                adjustable = adjustable or above.args[0].op == "constant"
            elif above.op != "pow":
                sensitive, adjustable = True, False
            above = above.args[position]
        if sensitive and not is_scalar(new) and (adjustable or self._rng.random() < 0.6):
            before, after = self._typical(old), self._typical(new)
            ratio = math.copysign(before.size / after.size, before.mean * after.mean)
            new = multiply((constant(ratio), new))
        return replace(tree, path, new, build)

    def _times_factor(self, tree: Node) -> Node:
        return multiply((tree, self._factor()))

    def _times_free_power(self, tree: Node) -> Node:
        """A new factor that starts near 1, with every exponent free to make room for it."""
        chance = self._rng.random()
        if chance < 0.5:
            base = self._combine(self._operand(), self._operand())
        else:
            base = self._shifted(self._operand()) if chance < 0.8 else self._factor()
        factor = power(self._positive(base), constant(self._sign() * 0.2 * self._jitter()))
        return multiply((factor, *map(self._loosen, operands(tree, "mul"))))

    def _combine(self, a: Node, b: Node) -> Node:
        """A product, ratio, sum or difference of two trees."""
        chance = self._rng.random()
        if chance < 0.5:
            return build("div" if chance < 0.3 else "mul", a, b)
        if chance < 0.6:
            a, b = power(a, _TWO), power(b, _TWO)
        ratio = self._typical(a).size / self._typical(b).size * self._jitter(0.5)
        if 0.5 < ratio < 2 and self._rng.random() < 0.5:
            return build(self._rng.choice(("add", "add", "sub")), a, b)
        return add((a, multiply((constant(ratio if self._rng.random() < 0.7 else -ratio), b))))

    def _refactor(self, tree: Node) -> Node:
        """Start afresh on how the term depends on one or two of its inputs, and keep the rest."""
        present = sorted(inputs(tree))
        chosen = self._rng.sample(present, min(len(present), self._rng.choice((1, 1, 2))))
        core = input_(chosen[0])
        if len(chosen) > 1:
            core = self._combine(core, input_(chosen[1]))
        elif self._rng.random() < 0.15:
            core = power(core, _TWO)
        rest = [factor for factor in operands(tree, "mul") if inputs(factor).isdisjoint(chosen)]
        if self._rng.random() < 0.6:
            rest = list(map(_round_exponents, rest))
        if self._rng.random() < 0.3:
            rest += [
                self._fixed_power(x) if self._rng.random() < 0.4 else x
                for x in map(input_, chosen)
                if self._rng.random() < 0.7
            ]
        return multiply((*rest, self._reshape(core)))

    def _plus_something(self, tree: Node) -> Node:
        chance = self._rng.random()
        if chance < 0.3:
            shift = self._sign() * 0.3 * self._jitter() * self._typical(tree).size
            return add((tree, constant(shift)))
        other = self._operand()
        if chance < 0.45:
            other = self._reshape(other)
        elif chance < 0.55 and tree.op == "pow":  # a like term, as in x**2 + y**2
            other = power(other, tree.args[1])
        if self._rng.random() < 0.25:
            return build(self._rng.choice(("add", "sub")), tree, other)
        ratio = self._typical(tree).spread / self._typical(other).spread
        return add((tree, multiply((constant(self._sign() * 0.6 * self._jitter() * ratio), other))))

    def _swap_input(self, tree: Node) -> Node:
        path, node = self._rng.choice([point for point in self._sites(tree) if not point[1].args])
        return self._put(tree, path, node, self._rng.choice(self.inputs))

    def _shrink(self, tree: Node) -> Node:
        """Drop an operand or a function, or hold a subtree at its typical value."""
        path, node = self._rng.choice(self._sites(tree))
        if not node.args:
            return replace(tree, path, constant(self._typical(node).mean), build)
        rest = list(node.args)
        if node.op in ("add", "mul"):
            del rest[self._rng.randrange(len(rest))]
            return self._put(tree, path, node, build(node.op, *rest))
        return self._put(tree, path, node, rest[0])

    def _retune(self, tree: Node) -> Node:
        """Free the exponents, round them, or shake one constant."""
        chance = self._rng.random()
        if chance < 0.35:
            return multiply(map(self._loosen, operands(tree, "mul")))
        if chance < 0.6:
            return _round_exponents(tree)
        scalars = [point for point in walk(tree) if is_scalar(point[1])]
        if not scalars:
            return self._free_power(tree)
        path, leaf = self._rng.choice(scalars)
        return replace(tree, path, constant(leaf.value * self._jitter(0.5)), build)

    def _loosen(self, factor: Node) -> Node:
        base, exponent = factor.args if factor.op == "pow" else (factor, ONE)
        if exponent.op != "number" or self._rng.random() < 0.2 or self._typical(base).low <= 0:
            return factor
        return power(base, constant(exponent.value))

    def _merge(self, parent: Member) -> Node:
        """Some of the parent's addends as one tree, which is then multiplied or bent."""
        weighted = list(zip(parent.solution.weights, parent.formula.terms, strict=True))
        if len(weighted) > 2 and self._rng.random() < 0.7:
            weighted = self._rng.sample(weighted, self._rng.randrange(2, min(len(weighted), 4)))
        elif parent.formula.intercept and self._rng.random() < 0.6:
            weighted.append((parent.solution.intercept, ONE))
        factors = [set(operands(term, "mul")) for _, term in weighted]
        common = multiply(sorted(set.intersection(*factors)))
        unit = weighted[0][0]
        total = add(
            multiply((constant(w / unit) if i else ONE, build("div", term, common)))
            for i, (w, term) in enumerate(weighted)
        )
        chance = self._rng.random()
        if common != ONE and chance < 0.3:
            return multiply((common, total))
        if chance < 0.6:
            return multiply((common, self._reshape(total)))
        if chance < 0.75:  # as a product, as x + y is the first approximation of x*y
            return multiply(
                power(self._positive(term), constant(self._elasticity(weight, term, parent)))
                for weight, term in weighted
                if term != ONE
            )
        return multiply((common, total, self._factor()))

    def _elasticity(self, weight: float, term: Node, parent: Member) -> float:
        ratio = weight * self._typical(term).mean / self._typical(parent.tree()).mean
        return max(-3.0, min(3.0, ratio))


def _round_exponents(tree: Node) -> Node:
    if not tree.free or not tree.args:
        return tree
    args = [_round_exponents(arg) for arg in tree.args]
    if tree.op == "pow" and args[1].op == "constant":
        args[1] = number(round(2 * args[1].value) / 2)
    return build(tree.op, *args)
