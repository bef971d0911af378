"""Snaps constants to simple numbers when the evidence allows.

Fixing a constant at v raises the RSS by (estimate - v)^2 over its variance, and moves the others
by their regression on it. Both come from the formula's joint Gauss-Newton covariance, so many
snaps can be chained before one round trip confirms the result.
"""

import contextlib
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from ....formulas import tree as trees
from ....formulas.canonical import add, bare_terms, build, canonical, multiply
from ....formulas.evaluation import Array, evaluate
from ....formulas.operators import EXTREMES
from ....formulas.tree import ZERO, Node, Path, constant, input_, inputs, number, walk
from ... import settings
from ...measuring import noisiness
from ..additive import Additive
from ..prices import is_periodic
from ..scoring import Fit, Scorer

_DENOMINATORS = (1, 2, 3, 4)
_STEEP = 2  # an exponent
_NEAR = 0.1  # of a quarter turn
_TURNED = ((1, "sin"), (1, "cos"), (-1, "sin"), (-1, "cos"))  # a sine, after each quarter turn


class _Option(NamedTuple):
    change: float  # of the score
    constant: int
    target: float


class _Snapper:
    def __init__(self, fit: Fit, scorer: Scorer, thorough: bool) -> None:
        self._fit, self._scorer, self._thorough = fit, scorer, thorough
        formula, self._tree = fit.formula, fit.tree()
        batch, g = fit.source
        shift, covariance = batch.joint(g)
        # The tree's order of constants, as positions in the regression's.
        order, inner = [0] * formula.intercept, 1 + len(formula.terms)
        self._linear = set(range(len(order)))
        for i, part in enumerate(formula.parts):
            if i < len(formula.terms):
                self._linear.add(len(order))
                order.append(1 + i)
            order += range(inner, inner + part.free)
            inner += part.free
        leaves = [(path, leaf) for path, leaf in walk(self._tree) if leaf.op == "constant"]
        self._exponents = {i for i, (path, _) in enumerate(leaves) if self._is_exponent(path)}
        self._start = np.array([leaf.value for _, leaf in leaves])
        # Far from its optimum a formula's linearisation cannot be trusted to find it.
        near = not fit.solution.step or fit.solution.step.within(fit.radius)[1] < fit.radius / 2
        self.values: Array = self._start + shift[order] * near
        self.covariance: Array = covariance[np.ix_(order, order)]
        self.fixed: dict[int, float] = {}
        self._is_law = noisiness(fit.unexplained, scorer.prices.rows) < 1
        self._noise = scorer.loss.noise(fit.solution.rss)

    def _is_exponent(self, path: Path) -> bool:
        node = self._tree
        for position in path[:-1]:
            node = node.args[position]
        return node.op == "pow" and path[-1] == 1

    def formula(self, fixed: dict[int, float], values: Array) -> Additive:
        leaves = (number(fixed[i]) if i in fixed else constant(v) for i, v in enumerate(values))
        return Additive.of_tree(trees.with_leaves(self._tree, leaves, build))

    def _targets(self, i: int) -> Iterator[tuple[float, float | None]]:
        """Simple values near constant i, each with the most that its misfit may cost.

        With None the score alone decides. Any other value must also be remarkable: the Bayes factor
        of p/q against any value is REMARKABLE/(q^2 sd) * exp(-z^2/2), so a vague estimate stays.
        Exponents, and factors of plus or minus one, are round more often and get better odds.
        """
        value, exponent = float(self.values[i]), i in self._exponents
        if i in self._linear and not self._is_law:
            return
        if self._thorough or i not in self._linear:  # during the search, pruning drops weights
            yield 0.0, None
        if exponent:
            yield from ((v, None) for v in sorted({round(value), round(2 * value) / 2} - {0}))
        if self._thorough and (sd := math.sqrt(self._noise * self.covariance[i, i])):
            for q in _DENOMINATORS:
                p = round(value * q)
                if p and math.gcd(p, q) == 1 and abs(p) < (1e6 if q == 1 else 8):
                    favour = 8 if exponent else 4 if abs(p) == q else 1
                    yield p / q, 2 * math.log(favour * settings.REMARKABLE / (q * q * sd))

    def options(self) -> list[_Option]:
        """The snaps that are predicted to improve the score, best first."""
        scorer, found = self._scorer, []
        now = self.formula(self.fixed, self.values)
        price, most = scorer.prices.of(now), 3 * scorer.prices.constant + 8 * scorer.prices.penalty
        for i, variance in enumerate(self.covariance.diagonal().tolist()):
            if i in self.fixed or not variance > 0:
                continue
            for target, allowed in self._targets(i):
                rise = (self.values[i] - target) ** 2 / variance
                cost = float(scorer.loss.change(self._fit.solution.rss, rise))
                if cost > (most if allowed is None else allowed):
                    continue
                try:
                    after = self.formula(self.fixed | {i: target}, self.values)
                except ArithmeticError:
                    continue
                if len(after.parts) < len(now.parts) and target == 0 and i not in self._linear:
                    continue  # the term would vanish, which the linearisation cannot foresee
                if (change := cost + scorer.prices.of(after) - price) < 0:
                    found.append(_Option(change, i, target))
        return sorted(found)

    def conditioned(self, i: int, target: float) -> Array:
        return self.values + self.covariance[i] / self.covariance[i, i] * (target - self.values[i])

    def fix(self, i: int, target: float) -> None:
        column = self.covariance[i]
        self.values = self.conditioned(i, target)
        self.covariance = self.covariance - np.outer(column, column) / column[i]
        self.fixed[i] = target


def without_a_phase(tree: Node, ops: Collection[str]) -> Iterator[Node]:
    """A variant for each wave whose phase is about a whole number of quarter turns."""
    for path, wave in walk(tree):
        if wave.op not in ("sin", "cos"):
            continue
        phase, *rest = trees.operands(wave.args[0], "add")
        turns = phase.value / (math.pi / 2) + (wave.op == "cos")
        sign, op = _TURNED[round(turns) % 4]
        if phase.op == "constant" and rest and abs(turns - round(turns)) < _NEAR and op in ops:
            yield trees.replace(tree, path, multiply((number(sign), build(op, add(rest)))), build)


def _with_exponentials(tree: Node, anchors: Array) -> Iterator[Additive]:
    """A steep power of c + u may be on its way to an exponential of u."""
    for path, own in walk(tree):
        if own.op == "pow" and abs(own.args[1].value) >= _STEEP and own.args[0].op == "add":
            offset, *rest = own.args[0].args
            if trees.is_scalar(offset) and (middle := np.median(evaluate(own.args[0], anchors))):
                rate = own.args[1].value / middle
                curve = build("exp", multiply((constant(rate), add(rest))))
                size = middle ** own.args[1].value * math.exp(rate * (offset.value - middle))
                new = trees.replace(tree, path, multiply((constant(size), curve)), build)
                yield Additive.of_terms(bare_terms(new))


def _mirrored(formula: Additive) -> Iterator[Additive]:
    """Beside its input, a threshold may face the other way. The input may then be needless."""
    for term in formula.terms:
        if term.op in EXTREMES and term.free == 1 and len(own := inputs(term)) == 1:
            x, knot = input_(*own), trees.constants(term)[0]
            if x in formula.terms and term.args[0] in (x, add((x, constant(knot)))):
                other = build("min", x, constant(knot if term.args[0] == x else -knot))
                if term.op == "min":
                    other = build("max", add((x, constant(-knot))), ZERO)
                yield formula._replace(terms=tuple(sorted({*formula.terms, other} - {term})))


def snapped(fit: Fit, scorer: Scorer, thorough: bool) -> list[Additive]:
    """Simpler variants that are worth a trial: the greedy chain of snaps, and its first links.

    During the search constants go to 0 and exponents to halves. A `thorough` pass, for the final
    formulas, also takes any constant to an integer or a simple fraction.
    """
    variants: list[Additive] = []
    # A covariance may be too ill-conditioned to use.
    with contextlib.suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
        if any(map(is_periodic, fit.formula.terms)):
            turned = without_a_phase(canonical(fit.tree()), scorer.problem.config.ops)
            variants += map(Additive.of_tree, turned)
        variants += _mirrored(fit.formula)
        if "exp" in scorer.problem.config.ops and scorer.prices.unexplained < settings.LAW_LEAVES:
            variants += _with_exponentials(canonical(fit.tree()), scorer.problem.schema.anchors)
        snapper = _Snapper(fit, scorer, thorough)
        options = snapper.options()
        for _, i, target in options[1:3]:
            variants.append(snapper.formula({i: target}, snapper.conditioned(i, target)))
        while options:
            snapper.fix(options[0].constant, options[0].target)
            variants.append(snapper.formula(snapper.fixed, snapper.values))
            options = snapper.options()
    usable = (own for own in variants if own.parts or own.intercept)
    return [own for own in usable if all(map(scorer.rules.in_range, own.parts))]
