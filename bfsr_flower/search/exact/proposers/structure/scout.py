"""Looks for a law's structure in a sketch, and tells whether anything is left to explain."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .....families.links import LOG
from .....fitting.problem import Problem
from .....formulas.canonical import add, bare_terms, build, coefficient
from .....formulas.tree import ONE, Node, input_, inputs, operands
from .... import settings
from ....reference.sketch import Sketch
from ...additive import Additive
from ...admissible import Rules
from ...prices import Prices
from .growth import Proposal, proposals
from .variables import choices

_OFFERED = 16


def laws(problem: Problem, drawn: Sketch, rules: Rules, prices: Prices) -> list[Additive]:
    """Formulas that are worth a trial on the sites' rows."""

    def price(tree: Node) -> float:
        try:
            formula = _formula(problem, rules, tree)
        except ArithmeticError:
            return math.inf
        is_allowed = formula.terms and all(rules.accepts(term, True) for term in formula.terms)
        return prices.of(formula) if is_allowed else math.inf

    found: list[Proposal] = []
    most = math.inf if drawn.unexplained < settings.EXACT_LEAVES else settings.SHORT_LAW
    levels = [input_(column) for column in problem.schema.two_valued]
    for rows in choices(_exponential(drawn) if problem.family.link is LOG else drawn, levels):
        found += proposals(rows, problem.config.ops, price, most)
        if any(own.is_exact for own in found):
            break
    return [_formula(problem, rules, own.tree) for own in _worth_a_trial(found)]


def _exponential(drawn: Sketch) -> Sketch:
    """Under a log link, the law is the predictor's exponential."""
    y = np.exp(drawn.y)
    return drawn._replace(
        y=y, slopes=y * drawn.slopes, variances=y**2 * drawn.variances, noise=y**2 * drawn.noise
    )


def _formula(problem: Problem, rules: Rules, tree: Node) -> Additive:
    if problem.family.link is LOG:
        tree = add(map(_logarithm, operands(coefficient(tree)[1], "mul")))
    has_level = any(coefficient(addend)[1] == ONE for addend in operands(tree, "add"))
    formula = Additive.of_terms(bare_terms(tree), has_level or problem.needs_intercept)
    return rules.forms[True].completed(formula)


def _logarithm(factor: Node) -> Node:
    """Up to a weight."""
    is_power = factor.op == "pow" and not inputs(factor.args[1])
    return build("log", factor.args[0] if is_power else factor)


def _worth_a_trial(found: Sequence[Proposal]) -> Iterator[Proposal]:
    """The best, and those that no shorter one beats: the sketch may be wrong about the details."""
    ranked = sorted(found, key=lambda own: own.merit)
    yield from ranked[:_OFFERED]
    for own in ranked[_OFFERED : 4 * _OFFERED]:
        if not any(other.price < own.price and other.misfit < own.misfit for other in found):
            yield own
