"""New terms for the default method: fresh ones, and variants of the parents' terms."""

import math
from collections.abc import Callable, Sequence
from random import Random

from ....formulas.canonical import add, bare_terms, build, multiply, power
from ....formulas.ranges import Box
from ....formulas.tree import (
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
from ...reference.guide import Guide
from ..scoring import Fit
from ..units import UnitRules
from .shapes import Shapes

_TWO = number(2)
_STRONGEST = 8
_ANCHORS = 32


class TermMaker:
    """Every method may raise ArithmeticError, which means that this attempt gave no term."""

    def __init__(self, guide: Guide, columns: Sequence[int], box: Box, rng: Random) -> None:
        """`columns` are the inputs that it may use, the strongest first."""
        self._units: UnitRules | None = None
        ops, surveyed = guide.reference.problem.config.ops, guide.reference.columns.inputs
        self._rng, self._shapes = rng, Shapes(guide.rows.sample(_ANCHORS), ops, box, rng)
        self._contrasts = [own.term for own in surveyed.contrasts()]
        # Among many inputs, the strongest few make up half of the draws.
        favoured = list(columns[:_STRONGEST]) * (len(columns) // _STRONGEST - 1)
        self._inputs = [input_(column) for column in (*columns, *favoured)]
        self._points: dict[Node, list[tuple[Path, Node]]] = {}
        self._parts: list[Node] = []
        self._misses: Sequence[Node] = ()
        moves: list[tuple[int, Callable[[Node], Node]]] = [
            (5, self._times_factor),
            (3, self._at_point(self._times_factor)),
            (4, self._at_point(self._shapes.reshape)),
            (3, self._at_point(self._plus_something)),
            (2, self._at_point(lambda _: self._factor())),
            (5, self._refactor),
            (3, self._times_free_power),
            (2, self._swap_input),
            (3, self._shrink),
            (2, self._retune),
        ]
        self._moves = [move for weight, move in moves for _ in range(weight)]

    def learn(
        self, parents: Sequence[Fit], misses: Sequence[Node], units: UnitRules | None
    ) -> None:
        """Take the parents' subtrees as the material for crossover, and these other terms too."""
        self._shapes.forget()
        self._points.clear()
        self._misses, self._units = misses, units
        terms = dict.fromkeys(term for parent in parents for term in parent.formula.terms)
        self._parts = [node for term in (*terms, *misses) for _, node in self._sites(term)]

    def make(self, parent: Fit) -> list[Node]:
        """New terms: a fresh one, a variant of one of the parent's, or several of those merged."""
        terms, chance = parent.formula.terms, self._rng.random()
        if chance < 0.2 or not terms:
            tree = self._fresh()
        elif chance < 0.35:
            tree = self._merge(parent)
        else:
            source = self._misses if self._misses and chance > 0.8 else terms
            tree = self._rng.choice(self._moves)(self._rng.choice(source))
            if self._rng.random() < 0.15 and not is_scalar(tree):
                tree = self._rng.choice(self._moves)(tree)
        return self._units.steered(tree, self._rng) if self._units else bare_terms(tree)

    def _sites(self, tree: Node) -> list[tuple[Path, Node]]:
        """The subtrees that depend on some input."""
        if tree not in self._points:
            self._points[tree] = [point for point in walk(tree) if not is_scalar(point[1])]
        return self._points[tree]

    # Building blocks.

    def _operand(self) -> Node:
        if self._units and (own := self._units.operand(self._rng)):
            return own
        if self._contrasts and self._rng.random() < 0.15:
            return self._rng.choice(self._contrasts)
        if self._parts and self._rng.random() < 0.3:
            return self._rng.choice(self._parts)
        return self._rng.choice(self._inputs)

    def _factor(self) -> Node:
        chance, tree = self._rng.random(), self._operand()
        if chance < 0.3:
            return tree
        if chance < 0.5:
            return power(tree, MINUS_ONE)
        if chance < 0.65:
            tree = self._plus_something(tree)
            return tree if self._rng.random() < 0.4 else self._shapes.reshape(tree)
        return self._shapes.reshape(tree)

    def _fresh(self) -> Node:
        chance = self._rng.random()
        if chance < 0.1:
            return self._shapes.bump([self._rng.choice(self._inputs) for _ in range(2)])
        if chance < 0.4:
            return self._shapes.reshape(self._operand())
        if chance < 0.75:
            return multiply((self._operand(), self._factor()))
        combine = self._plus_something if chance < 0.87 else self._times_factor
        return self._shapes.reshape(combine(self._operand()))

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
            before, after = self._shapes.typical(old), self._shapes.typical(new)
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
            base = self._shapes.shifted(self._operand()) if chance < 0.8 else self._factor()
        factor = power(self._shapes.positive(base), constant(self._shapes.about(0.2)))
        return multiply((factor, *map(self._loosen, operands(tree, "mul"))))

    def _combine(self, a: Node, b: Node) -> Node:
        """A product, ratio, sum or difference of two trees."""
        chance = self._rng.random()
        if chance < 0.5:
            return build("div" if chance < 0.3 else "mul", a, b)
        if chance < 0.6:
            a, b = power(a, _TWO), power(b, _TWO)
        ratio = self._shapes.typical(a).size / self._shapes.typical(b).size
        ratio *= self._shapes.jitter(0.5)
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
                self._shapes.fixed_power(x) if self._rng.random() < 0.4 else x
                for x in map(input_, chosen)
                if self._rng.random() < 0.7
            ]
        return multiply((*rest, self._shapes.reshape(core)))

    def _plus_something(self, tree: Node) -> Node:
        chance = self._rng.random()
        if chance < 0.3:
            shift = self._shapes.about(0.3) * self._shapes.typical(tree).size
            return add((tree, constant(shift)))
        other = self._operand()
        if chance < 0.45:
            other = self._shapes.reshape(other)
        elif chance < 0.55 and tree.op == "pow":  # a like term, as in x**2 + y**2
            other = power(other, tree.args[1])
        if self._rng.random() < 0.25:
            return build(self._rng.choice(("add", "sub")), tree, other)
        ratio = self._shapes.typical(tree).spread / self._shapes.typical(other).spread
        return add((tree, multiply((constant(self._shapes.about(0.6) * ratio), other))))

    def _swap_input(self, tree: Node) -> Node:
        path, node = self._rng.choice([point for point in self._sites(tree) if not point[1].args])
        return self._put(tree, path, node, self._rng.choice(self._inputs))

    def _shrink(self, tree: Node) -> Node:
        """Drop an operand or a function, or hold a subtree at its typical value."""
        path, node = self._rng.choice(self._sites(tree))
        if not node.args:
            return replace(tree, path, constant(self._shapes.typical(node).mean), build)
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
            return self._shapes.free_power(tree)
        path, leaf = self._rng.choice(scalars)
        return replace(tree, path, constant(leaf.value * self._shapes.jitter(0.5)), build)

    def _loosen(self, factor: Node) -> Node:
        base, exponent = factor.args if factor.op == "pow" else (factor, ONE)
        stays = exponent.op != "number" or self._rng.random() < 0.2
        if stays or self._shapes.typical(base).low <= 0:
            return factor
        return power(base, constant(exponent.value))

    def _merge(self, parent: Fit) -> Node:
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
            return multiply((common, self._shapes.reshape(total)))
        if chance < 0.75:  # as a product, as x + y is the first approximation of x*y
            return multiply(
                power(self._shapes.positive(term), constant(self._elasticity(weight, term, parent)))
                for weight, term in weighted
                if term != ONE
            )
        return multiply((common, total, self._factor()))

    def _elasticity(self, weight: float, term: Node, parent: Fit) -> float:
        ratio = weight * self._shapes.typical(term).mean / self._shapes.typical(parent.tree()).mean
        return max(-3.0, min(3.0, ratio))


def _round_exponents(tree: Node) -> Node:
    if not tree.free or not tree.args:
        return tree
    args = [_round_exponents(arg) for arg in tree.args]
    if tree.op == "pow" and args[1].op == "constant":
        args[1] = number(round(2 * args[1].value) / 2)
    return build(tree.op, *args)
