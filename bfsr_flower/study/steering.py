"""What the user asks of a search, in the study's own inputs."""

from dataclasses import replace

import numpy as np

from ..errors import BFSRError
from ..families.links import Link
from ..fitting.problem import Problem
from ..formulas.canonical import UndefinedError, canonical, coefficient
from ..formulas.dimensions import Units, assign_units
from ..formulas.symbolic import template
from ..formulas.tree import Node, anonymous, constant, inputs, join, number, operands, with_numbers
from ..protocol.dialogue import Dialogue
from ..protocol.questions import Score
from ..tables.encoding import MISSING_LEVEL
from ..tables.schema import column_key
from .units import units_of


def steered(problem: Problem) -> Dialogue[Problem]:
    search, names = problem.config, problem.schema.inputs
    if not problem.varying:
        raise BFSRError("No input varies, so there is nothing to build a formula from.")
    guesses = (_as_predictor(problem.parse(text), problem.family.link) for text in search.guesses)
    required = frozenset(i for group in required_groups(problem) for i in group)
    terms = tuple(dict.fromkeys(term for text in search.terms for term in _terms(problem, text)))
    for position in sorted(required.union(*map(inputs, terms)).difference(problem.varying)):
        cause = "is refused by a site's policy" if position in problem.refused else "never varies"
        raise BFSRError(f"The required input {names[position]!r} {cause}.")
    if terms:
        centre, weight = number(problem.family.centre), constant(0.0, 0)
        points = tuple(
            problem.start(join("add", (centre, join("mul", (weight, t))))) for t in terms
        )
        defined = (yield from problem.federation.total(Score(points), "evaluate")).defined
        if not defined.all():
            raise BFSRError(
                f"The term {template(terms[int(defined.argmin())], names)} in search.terms is "
                "undefined on some rows, or a site's policy refuses it."
            )
    trees = (problem.parse(text) for text in search.terms)
    splined = frozenset(min(inputs(tree)) for tree in trees if tree.free and len(inputs(tree)) == 1)
    problem = replace(
        problem,
        splined=splined,
        required=required,
        guesses=tuple(guesses),
        terms=terms,
        trends=trends_of(problem),
    )
    if units := units_of(problem):
        _check_soundness(problem, units)
    return replace(problem, units=units)


def required_groups(problem: Problem) -> list[list[int]]:
    """For each name in `search.required`, its inputs."""
    return [_positions(problem, name) for name in problem.config.required]


def trends_of(problem: Problem) -> dict[int, int]:
    """1 for an input that the prediction has to rise with, and -1 if it has to fall."""
    search, schema = problem.config, problem.schema
    rising, falling = ({*map(schema.column, own)} for own in (search.increasing, search.decreasing))
    if both := sorted(rising & falling):
        name = schema.inputs[both[0]]
        raise BFSRError(f"{name!r} is in both search.increasing and search.decreasing.")
    return dict.fromkeys(sorted(rising), 1) | dict.fromkeys(sorted(falling), -1)


def _check_soundness(problem: Problem, units: Units) -> None:
    def is_sound(term: Node, written: bool) -> bool:
        weighted = join("mul", (constant(1.0), anonymous(term)))
        return assign_units(weighted, units, units.predictor, written) is not None

    for text in problem.config.terms:
        if not is_sound(problem.parse(text), written=True):
            raise BFSRError(
                f"The term {text!r} in search.terms is not sound in search.units. Divide each "
                "input in it by a reference value, as in exp(age/10)."
            )
    for text, guess in zip(problem.config.guesses, problem.guesses, strict=True):
        if not all(is_sound(addend, written=False) for addend in operands(guess, "add")):
            raise BFSRError(
                f"The guess {text!r} is not sound in search.units. Only a constant can carry a "
                "unit there, as in exp(-c1*time) or age - c2."
            )


def _as_predictor(guess: Node, link: Link) -> Node:
    """A guess that does not have the link's form is taken as one of the predictor."""
    return link.predictor(guess) if link.shows_in(guess) else guess


def _positions(problem: Problem, name: str) -> list[int]:
    """An input's; or for a category, those of all its levels but the reference."""
    encoding = problem.federation.encoding
    categories = {column_key(own.name): own for own in encoding.variables if own.kind == "category"}
    if not (category := categories.get(column_key(name))):
        return [problem.schema.column(name)]
    levels = [
        i
        for i, x in enumerate(encoding.inputs)
        if column_key(x.column) == column_key(name) and x.level != MISSING_LEVEL
    ]
    return [i for i in levels if encoding.inputs[i].level != category.reference] or levels


def _terms(problem: Problem, text: str) -> list[Node]:
    """One, or for a spline what each of its constants multiplies."""
    tree = problem.parse(text)
    parts = [with_numbers(tree, row) for row in np.eye(tree.free).tolist()] or [tree]
    try:
        terms = [coefficient(canonical(part))[1] for part in parts]
    except UndefinedError:
        raise BFSRError(f"The term {text!r} in search.terms has no value.") from None
    if not all(map(inputs, terms)):
        raise BFSRError(f"The term {text!r} in search.terms does not depend on any input.")
    return terms
