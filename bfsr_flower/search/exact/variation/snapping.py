"""Snaps constants to simple numbers when the evidence allows.

Fixing a constant at v raises the RSS by (estimate - v)^2 over its variance, and moves the others
by their regression on it. Both come from the formula's joint Gauss-Newton covariance, so many
snaps can be chained before one round trip confirms the result.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....formulas.canonical import build
from ....formulas.evaluation import Array
from ....formulas.tree import Path, constant, number, walk, with_leaves
from ..additive import Additive
from ..scoring import AdditiveCandidate, Scorer

_DENOMINATORS = (1, 2, 3, 4)
# Outside the score, a simple value must also be remarkable: the Bayes factor of p/q against "any
# value" is taken as this / (q^2 sd) * exp(-z^2 / 2), so a vague estimate is never snapped.
# Exponents, and factors of plus or minus one, are round more often and get better odds.
_ROUND_NUMBER_ODDS = 0.015


class Variant(NamedTuple):
    formula: Additive
    waived: float


class _Option(NamedTuple):
    change: float  # of the score
    constant: int
    target: float
    waived: float


class _Snapper:
    def __init__(self, candidate: AdditiveCandidate, scorer: Scorer, thorough: bool) -> None:
        self._candidate, self._scorer, self._thorough = candidate, scorer, thorough
        formula, self._tree = candidate.formula, candidate.tree()
        batch, g = candidate.source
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
        near = candidate.shift is None or candidate.length < candidate.radius / 2
        self.values: Array = self._start + shift[order] * near
        self.covariance: Array = covariance[np.ix_(order, order)]
        self.fixed: dict[int, float] = {}
        self._is_law = scorer.earned(candidate) > scorer.lawlike
        self._noise = scorer.dispersion(candidate.deviance)

    def _is_exponent(self, path: Path) -> bool:
        node = self._tree
        for position in path[:-1]:
            node = node.args[position]
        return node.op == "pow" and path[-1] == 1

    def formula(self, fixed: dict[int, float], values: Array) -> Additive:
        leaves = (number(fixed[i]) if i in fixed else constant(v) for i, v in enumerate(values))
        return Additive.of_tree(with_leaves(self._tree, leaves, build))

    def _targets(self, i: int) -> Iterator[tuple[float, float | None]]:
        """Simple values near constant i, each with the most that its misfit may cost.

        With None the score alone decides, and charges for the number.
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
                    yield p / q, 2 * math.log(favour * _ROUND_NUMBER_ODDS / (q * q * sd))

    def options(self) -> list[_Option]:
        """The snaps that are predicted to improve the score, best first."""
        scorer, found = self._scorer, []
        now = self.formula(self.fixed, self.values)
        size, count, surcharges = now.size, now.constants, scorer.prices.surcharges(now)
        for i, variance in enumerate(self.covariance.diagonal().tolist()):
            if i in self.fixed or not variance > 0:
                continue
            for target, allowed in self._targets(i):
                rise = (self.values[i] - target) ** 2 / variance
                cost = float(scorer.change(self._candidate.deviance, rise))
                if cost > (
                    3 * scorer.prices.constant + 8 * scorer.prices.penalty
                    if allowed is None
                    else allowed
                ):
                    continue
                try:
                    after = self.formula(self.fixed | {i: target}, self.values)
                except ArithmeticError:
                    continue
                if len(after.parts) < len(now.parts) and target == 0 and i not in self._linear:
                    continue  # the term would vanish, which the linearisation cannot foresee
                charge = scorer.prices.surcharges(after) - surcharges
                waived = 0.0 if allowed is None else max(charge, 0.0)
                change = cost + charge - waived + scorer.prices.penalty * (after.size - size)
                if (change := change + scorer.prices.constant * (after.constants - count)) < 0:
                    found.append(_Option(change, i, target, waived))
        return sorted(found)

    def conditioned(self, i: int, target: float) -> Array:
        return self.values + self.covariance[i] / self.covariance[i, i] * (target - self.values[i])

    def fix(self, i: int, target: float) -> None:
        column = self.covariance[i]
        self.values = self.conditioned(i, target)
        self.covariance = self.covariance - np.outer(column, column) / column[i]
        self.fixed[i] = target


def snapped(candidate: AdditiveCandidate, scorer: Scorer, thorough: bool) -> list[Variant]:
    """Simpler variants that are worth a trial: the greedy chain of snaps, and its first links.

    During the search constants go to 0 and exponents to halves. A `thorough` pass, for the final
    formulas, also takes any constant to an integer or a simple fraction.
    """
    variants = []
    try:
        with np.errstate(all="ignore"):
            snapper = _Snapper(candidate, scorer, thorough)
            options, waived = snapper.options(), candidate.waived
            for _, i, target, extra in options[1:3]:
                formula = snapper.formula({i: target}, snapper.conditioned(i, target))
                variants.append(Variant(formula, waived + extra))
            while options:
                snapper.fix(options[0].constant, options[0].target)
                waived += options[0].waived
                variants.append(Variant(snapper.formula(snapper.fixed, snapper.values), waived))
                options = snapper.options()
    except (ArithmeticError, ValueError):  # a covariance too ill-conditioned to use
        pass
    return variants
