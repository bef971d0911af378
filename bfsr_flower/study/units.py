"""`search.units` for the study's own columns, and the units of the formula that it finds."""

from collections.abc import Mapping

from ..errors import BFSRError, suggest
from ..families.links import IDENTITY
from ..families.numeric import NumericFamily
from ..fitting.problem import Problem
from ..formulas.dimensions import Units, assign_units
from ..formulas.parsing import parse
from ..formulas.symbolic import template
from ..formulas.tree import constant_name
from ..formulas.units import Unit, is_one, product, read_unit, unit_of_its_own, unit_text
from ..results.records import UnitsRecord
from ..tables.encoding import EXPOSURE, Variable
from ..tables.schema import column_key


def _stated(problem: Problem) -> dict[str, str]:
    """By the columns' names as the sites spell them."""
    variables = {column_key(own.name): own for own in problem.federation.encoding.in_use}
    stated = {}
    for name, text in problem.config.units.items():
        if not (variable := variables.get(column_key(name))):
            hint = suggest(name, problem.federation.encoding.columns)
            raise BFSRError(f"search.units names {name!r}, which is no column in use. {hint}")
        if variable.name in stated:
            raise BFSRError(f"search.units names the column {variable.name!r} twice.")
        if (variable.kind == "category" or variable.levels) and not is_one(read_unit(text)):
            raise BFSRError(
                f"The column {name!r} holds categories, which have no unit. Leave it out of "
                "search.units."
            )
        stated[variable.name] = text
    return stated


def _unit(variable: Variable, stated: Mapping[str, str]) -> Unit:
    """Nothing is assumed of a number without a stated unit, so it gets one of its own."""
    if variable.name in stated:
        return read_unit(stated[variable.name])
    return unit_of_its_own(f"[{variable.name}]") if variable.kind == "number" else {}


def _outcome_units(problem: Problem, stated: Mapping[str, str]) -> tuple[Unit, Unit]:
    """Of a numeric outcome, and of the formula's value. Log odds and their like have none."""
    encoding, family = problem.federation.encoding, problem.family
    if not isinstance(family, NumericFamily):
        return {}, {}
    is_pure = family.is_count and encoding.target.name not in stated
    outcome = {} if is_pure else _unit(encoding.target, stated)
    exposure = _unit(own, stated) if (own := encoding.role(EXPOSURE)) else {}
    return outcome, product([(outcome, 1), (exposure, -1)])


def units_of(problem: Problem) -> Units | None:
    if not problem.config.units:
        return None
    encoding, stated = problem.federation.encoding, _stated(problem)
    variables = {own.name: own for own in encoding.variables}
    inputs = [
        _unit(variables[x.column], stated) if x.level is None else {} for x in encoding.inputs
    ]
    levels = frozenset(
        i
        for i, x in enumerate(encoding.inputs)
        if not inputs[i] and (x.level is not None or variables[x.column].kind != "number")
    )
    predictor = _outcome_units(problem, stated)[1] if problem.family.link is IDENTITY else {}
    return Units(tuple(inputs), predictor, levels)


def _written(unit: Unit, stated: Mapping[str, str], outcome: str) -> str:
    """As the user wrote it, or as the outcome's unit for one of another column, where it is so."""
    known = {text: read_unit(text) for text in stated.values() if read_unit(text)}
    for text, own in known.items():
        if is_one(product([(unit, 1), (own, -1)])):
            return text
    top = known.get(stated.get(outcome, ""), {})
    for text, own in known.items():
        if top and top.keys().isdisjoint(own) and unit == product([(top, 1), (own, -1)]):
            sides = ((stated[outcome], top), (text, own))
            return "/".join(part if [*of.values()] == [1] else f"({part})" for part, of in sides)
    return unit_text(unit)


def units_record(problem: Problem, formula: str) -> UnitsRecord | None:
    """For the chosen formula's template."""
    if not (units := units_of(problem)):
        return None
    stated, schema = _stated(problem), problem.schema
    outcome, value = _outcome_units(problem, stated)

    def written(unit: Unit) -> str:
        return _written(unit, stated, schema.target)

    tree, notes = parse(formula, schema.column), []
    found = assign_units(tree, units, value, written=True)
    if not found and value and (found := assign_units(tree, units, {}, written=True)):
        notes.append(f"The formula gives its value divided by its unit, {written(value)}.")
    parameters = dict.fromkeys(problem.family.in_outcome_unit, written(outcome))
    constants = {}
    for leaf, unit in found.scalars if found else ():
        if leaf.free:
            constants[constant_name(leaf.label)] = written(unit)
        else:
            notes.append(f"The number {abs(leaf.value):.12g} is in {written(unit)}.")
    notes += [
        f"In a logarithm or a power, {template(part, schema.inputs)} is divided by its unit, "
        f"{written(unit)}."
        for part, unit in (found.divided if found else ())
    ]
    return UnitsRecord(
        columns=stated,
        formula=written(value),
        parameters=constants | parameters,
        notes=list(dict.fromkeys(notes)),
    )
