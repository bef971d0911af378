"""The formulas that a search starts from."""

import contextlib
from collections.abc import Sequence

from ...fitting.problem import Problem
from ...fitting.starts import Starts
from ...formulas.canonical import UndefinedError, bare_terms, canonical, multiply, power
from ...formulas.tree import Node, anonymous, constant
from .additive import Additive
from .gate import Gate
from .ingredients import Ingredients

_GUESS_STARTS = 16


def seeds(problem: Problem, inputs: Sequence[Node], gate: Gate, use: Ingredients) -> list[Additive]:
    """The constant, the linear model, a product of powers, and the user's guesses."""
    found = [Additive(())]
    if use.seeding:
        found += [
            Additive.of_terms(inputs),
            *(Additive.of_terms([x]) for x in inputs[:30]),
        ]
        positive = [x for x in inputs if problem.schema.lows[x.label] > 0]
        product = multiply(power(x, constant(0.1)) for x in positive)
        if positive and gate.acceptable(product):
            found.append(Additive((product,)))
    for position, guess in enumerate(problem.guesses):
        variants = []
        starts = Starts(guess, problem.schema, problem.family)
        for start in starts.weighted(_GUESS_STARTS, problem.config.initial_values):
            with contextlib.suppress(UndefinedError):
                terms = bare_terms(canonical(anonymous(start)))
                if all(map(gate.in_range, terms)):
                    variants.append(Additive.of_terms(terms))
        if not variants:
            problem.warn(
                "guess_left_out",
                f"The guess {problem.config.guesses[position]!r} was left out: it may be "
                "undefined near the inputs' ranges. It can be fitted as a given formula.",
            )
        found += variants
    return found
