"""The formulas that a search starts from, and the laws that a leader may be imitating."""

import contextlib
from collections.abc import Sequence

import numpy as np

from ....fitting.problem import Problem
from ....fitting.starts import Starts
from ....formulas.canonical import add, bare_terms, build, canonical, multiply, power
from ....formulas.operators import EXTREMES
from ....formulas.tree import (
    MINUS_ONE,
    ZERO,
    Node,
    anonymous,
    constant,
    input_,
    inputs,
    number,
    walk,
)
from ... import settings
from ...reference.regression import Reference
from ..additive import Additive
from ..admissible import Rules
from ..scoring import Fit
from .hyperbolas import with_hyperbolas
from .levels import by_level
from .tangent import tangent_product

_GUESS_STARTS = 16
_TELLING = 0.05  # a column's effective constants, below which it is as good as gone


def seeds(
    problem: Problem, plain: Sequence[Node], rules: Rules, is_precise: bool
) -> list[Additive]:
    """The constant, the linear model, a product of powers, and the user's guesses."""
    linear = [term for term in plain if not term.args]
    found = [Additive(()), Additive.of_terms(linear)]
    positive = [x for x in linear if problem.schema.lows[x.label] > 0]
    product = multiply(power(x, constant(0.1)) for x in positive)
    if is_precise and positive and rules.accepts(product, False):
        found.append(Additive((product,)))
    if is_precise and problem.schema.rows < settings.FEW_ROWS:  # too few for a sketch to show these
        rates = (
            (x, sign / problem.schema.spreads[x.label]) for x in linear[:3] for sign in (1, -1)
        )
        curves = [build("exp", multiply((constant(rate), x))) for x, rate in rates]
        offsets = (add((x, constant(-problem.schema.means[x.label]))) for x in linear[:3])
        curves += [power(offset, number(2)) for offset in offsets]
        found += [Additive((term,)) for term in curves if rules.accepts(term, True)]
    for text, guess in zip(problem.config.guesses, problem.guesses, strict=True):
        variants = []
        starts = Starts(guess, problem.schema, problem.family)
        for start in starts.weighted(_GUESS_STARTS, problem.config.initial_values):
            with contextlib.suppress(ArithmeticError):
                terms = bare_terms(canonical(anonymous(start)))
                if all(map(rules.in_range, terms)):
                    variants.append(Additive.of_terms(terms))
        if not variants:
            problem.warn(
                "guess_left_out",
                f"The guess {text!r} was left out: it may be undefined near the inputs' ranges. "
                "It can be fitted as a given formula.",
            )
        found += variants
    return list(map(rules.forms[False].completed, found))


def outlines(reference: Reference) -> list[Node]:
    """Short terms for what the reference's flexible columns show, the most telling first."""
    found: list[Node] = []
    for place in np.argsort(-np.abs(reference.fit.weights), kind="stable").tolist():
        column = reference.terms[place]
        if reference.columns.groups[column] < 0 or reference.fit.freedom[place] < _TELLING:
            continue
        bends = [node for _, node in walk(column) if node.op in EXTREMES]
        if bends:
            tree, knot = bends[0].args[0], bends[0].args[1].value
            found.append(build("min", tree, constant(knot)))
            found.append(build("max", add((tree, constant(-knot))), ZERO))
            if tree.op == "mul":  # a ratio, which is safe once it is capped, either way up
                found.append(build("min", power(tree, MINUS_ONE), constant(1 / knot)))
            found += [power(tree, number(exponent)) for exponent in (0.5, 2, -1) if not tree.args]
        else:
            found.append(multiply(map(input_, inputs(column))) if column.op == "mul" else column)
    return list(dict.fromkeys(found))


def imitated(problem: Problem, leader: Fit, rules: Rules) -> list[Additive]:
    """No single change leads from the leader to these."""
    product = tangent_product(leader.tree(), problem.schema)
    terms = [term for term in (bare_terms(product) if product else ()) if rules.accepts(term, True)]
    terms += [t for t in by_level(leader.tree(), problem.schema) if rules.allows(t, True)]
    found = [Additive((term,)) for term in terms]
    for tree in with_hyperbolas(canonical(leader.tree()), problem.schema.anchors):
        formula = Additive.of_terms(bare_terms(tree))
        if all(rules.allows(term, True) for term in formula.terms):
            found.append(formula)
    return [rules.forms[True].completed(own) for own in found]
