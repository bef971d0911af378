"""Rewrites a searched formula as people write it, with the same values and as many constants.

That happens before the posterior stage, so the draws and the memory are of the printed constants.
"""

import math
from dataclasses import replace

import numpy as np

from ..families.links import power_of
from ..fitting.constraints import safe_box, within_safe_ranges
from ..fitting.problem import Candidate, Problem
from ..formulas.canonical import multiply, power
from ..formulas.evaluation import evaluate
from ..formulas.linear import linear_parts
from ..formulas.ranges import Box
from ..formulas.tree import (
    MINUS_ONE,
    ONE,
    ZERO,
    Node,
    branch,
    constant,
    constant_names,
    constants,
    is_scalar,
    join,
    number,
    operands,
    parameters,
)
from ..tables.schema import Schema

_SMALLEST, _LARGEST = 1e-3, 1e5  # of a coefficient that is read without counting zeros
_LARGEST_SHARE = 10  # in (1 + c*[level]); beyond it the other rows' value is too near 0 for a unit


def readable(candidate: Candidate, problem: Problem) -> Candidate:
    candidate = replace(candidate, point=candidate.point.of(_with_hinges(candidate.tree)))
    if problem.config.terms:  # those stay as the user wrote them
        return candidate
    schema, old = problem.schema, candidate.tree
    new, ratios = _rewritten(old, schema, safe_box(schema), whole=True), tuple[str, ...]()
    # A site's effect is added to the intercept, so `--formula` needs that as it is.
    if problem.family.link.multiplies and not problem.effects:
        new, ratios = _as_power_law(new, schema)
    safe, before = within_safe_ranges(schema), evaluate(old, schema.anchors)
    gap = np.abs(evaluate(new, schema.anchors) - before).max()
    if not ((safe(new) or not safe(old)) and gap <= 1e-9 * np.abs(before).max()):
        return candidate
    priors = dict(candidate.priors)
    for name, was, now in zip(constant_names(old), constants(old), constants(new), strict=True):
        if name in priors and was:
            priors[name] = priors[name][0] * now / was, priors[name][1] * abs(now / was)
    ratios = tuple(name for name in ratios if name not in priors)
    return replace(candidate, point=candidate.point.of(new), priors=priors, ratios=ratios)


def _with_hinges(tree: Node) -> Node:
    """c0 + c1*max(age, 70) with max(age - 70, 0), which adds nothing up to its knot."""
    parts, addends = linear_parts(tree), list(operands(tree, "add"))
    if parts.intercept is None:
        return tree
    intercept = parameters(tree)[parts.intercept]
    level = intercept.value
    for i, addend in enumerate(addends):
        weight, *rest = operands(addend, "mul")
        if weight.op == "constant" and len(rest) == 1 and rest[0].op == "max":
            operand, knot = rest[0].args
            if knot.op == "constant" and not any(map(is_scalar, operands(operand, "add"))):
                beyond = join("add", [operand, constant(-knot.value, knot.label)])
                addends[i] = branch("mul", weight, branch("max", beyond, ZERO))
                level += weight.value * knot.value
    addends[addends.index(intercept)] = constant(level, intercept.label)
    return join("add", addends)


def _rewritten(tree: Node, schema: Schema, box: Box, whole: bool = False) -> Node:
    if not tree.args:
        return tree
    args = [_rewritten(arg, schema, box) for arg in tree.args]
    if tree.op not in ("add", "mul"):
        return _without_idle_sign(branch(tree.op, *args), box)
    tree = join(tree.op, args)
    if tree.op == "mul":
        tree = join("mul", [own for factor in tree.args for own in _without_inner_ratio(factor)])
        tree = _without_outer_minus(tree)
    if tree.op != "mul" or tree.args[0].op != "constant":
        return tree
    weight, *factors = tree.args
    value = weight.value
    for i, factor in enumerate(factors):
        scale, factors[i] = _relative_to_other_rows(factor, schema)
        value *= scale
    if not whole:  # a formula that is one product is a law, whose constant has a meaning
        value, factors = _with_references(value, factors, schema)
    return join("mul", [constant(value, weight.label), *factors])


def _without_inner_ratio(factor: Node) -> tuple[Node, ...]:
    """1/(1 + c/x**2) as the factors x**2 and 1/(c + x**2)."""
    if not (factor.op == "pow" and factor.args[1] == MINUS_ONE):
        return (factor,)
    level, *others = operands(factor.args[0], "add")
    if level != ONE or len(others) != 1:
        return (factor,)
    factors = operands(others[0], "mul")
    below = [
        f for f in factors if f.op == "pow" and f.args[1].op == "number" and f.args[1].value < 0
    ]
    if len(below) != 1 or below[0].free:
        return (factor,)
    above = power(below[0].args[0], number(-below[0].args[1].value))
    rest = join("mul", [own for own in factors if own not in below])
    return above, branch("pow", join("add", [rest, above]), MINUS_ONE)


def _without_outer_minus(product: Node) -> Node:
    """-(b - a)**3 as (a - b)**3."""
    sign, *factors = product.args
    for i, factor in enumerate(factors):
        base, exponent = factor.args if factor.op == "pow" else (factor, ONE)
        is_difference = base.op == "add" and any(MINUS_ONE in own.args[:1] for own in base.args)
        if sign == MINUS_ONE and is_difference and not factor.free and exponent.value % 2 == 1:
            factors[i] = power(multiply((MINUS_ONE, base)), exponent)
            return join("mul", factors)
    return product


def _without_idle_sign(tree: Node, box: Box) -> Node:
    """abs(x) and sqrt(x**2) are x, where that is never negative."""

    def never_negative(part: Node) -> bool:
        return not part.free and (bounds := box.range(part)) is not None and bounds[0] >= 0

    if tree.op == "abs" and never_negative(tree.args[0]):
        return tree.args[0]
    if tree.op == "pow" and tree.args[0].op == "pow":
        (base, inner), outer = tree.args[0].args, tree.args[1]
        if inner.op == "number" and is_scalar(outer) and never_negative(base):
            exponent = _times(outer, inner.value)
            return base if exponent == ONE else branch("pow", base, exponent)
    return tree


def _times(scalar: Node, factor: float) -> Node:
    value = scalar.value * factor
    return constant(value, scalar.label) if scalar.free else number(value)


def _is_yes_or_no(tree: Node, schema: Schema) -> bool:
    """The ranges are rounded outward, so 1 has become a little more."""
    i = tree.label
    return tree.op == "input" and i in schema.whole and schema.lows[i] >= 0 and schema.highs[i] < 2


def _relative_to_other_rows(factor: Node, schema: Schema) -> tuple[float, Node]:
    """(c + [level]) as c times (1 + [level]/c), whose constant is the level's relative effect."""
    base, exponent = factor.args if factor.op == "pow" else (factor, ONE)
    offset, *addends = operands(base, "add")
    bare = [addend for addend in addends if operands(addend, "mul")[0].op != "constant"]
    if not (
        offset.op == "constant"
        and len(bare) == 1
        and _is_yes_or_no(bare[0], schema)
        and abs(offset.value) * _LARGEST_SHARE >= 1
        and is_scalar(exponent)
        and (offset.value > 0 or (exponent.op == "number" and exponent.value.is_integer()))
    ):
        return 1.0, factor
    shares = []
    for addend in addends:
        weighted = (constant(1, offset.label), addend) if addend in bare else addend.args
        shares.append(join("mul", [_times(weighted[0], 1 / offset.value), *weighted[1:]]))
    base = join("add", [ONE, *shares])
    return offset.value**exponent.value, base if exponent == ONE else branch("pow", base, exponent)


def _is_readable(log_size: float) -> bool:
    return math.log(_SMALLEST) <= log_size < math.log(_LARGEST)


def _over(column: Node, reference: float) -> Node:
    return branch("mul", column, branch("pow", number(reference), MINUS_ONE))


def _references(
    log_size: float, powers: dict[int, tuple[Node, ...]], schema: Schema
) -> dict[int, float]:
    """Round values near the means, for as few of the powers as make a coefficient readable.

    `powers` are bases and exponents, by any key. The result is empty if no choice will do.
    """
    open_ = {
        key: float(f"{schema.means[base.label]:.1g}")
        for key, (base, exponent) in powers.items()
        if base.op == "input" and is_scalar(exponent)
        if schema.lows[base.label] >= 0 and schema.means[base.label] > 0
    }
    chosen = {}
    while not _is_readable(log_size):
        sizes = {key: log_size + powers[key][1].value * math.log(open_[key]) for key in open_}
        best = min(sizes, key=lambda key: abs(sizes[key]), default=None)
        if best is None or abs(sizes[best]) >= abs(log_size):
            return {}
        chosen[best], log_size = open_.pop(best), sizes[best]
    return chosen


def _with_references(
    weight: float, factors: list[Node], schema: Schema
) -> tuple[float, list[Node]]:
    """0.0001234*age**2 as 0.6047*(age/70)**2."""
    powers = {i: factor.args for i, factor in enumerate(factors) if factor.op == "pow"}
    for i, reference in _references(math.log(abs(weight) or 1), powers, schema).items():
        base, exponent = powers[i]
        factors[i] = branch("pow", _over(base, reference), exponent)
        weight *= reference**exponent.value
    return weight, factors


def _as_power_law(predictor: Node, schema: Schema) -> tuple[Node, tuple[str, ...]]:
    """With the constants to print as factors, if the predictor holds a weighted logarithm."""
    parts, addends = linear_parts(predictor), list(operands(predictor, "add"))
    powers = {i: found for i, addend in enumerate(addends) if (found := power_of(addend))}
    if parts.intercept is None or not powers:
        return predictor, ()
    intercept, names = parameters(predictor)[parts.intercept], constant_names(predictor)
    level, is_law = intercept.value, len(powers) == len(addends) - 1
    fitted = {i: power for i, power in powers.items() if power[1].free and not is_law}
    for i, reference in _references(level, fitted, schema).items():
        base, exponent = powers[i]
        addends[i] = branch("mul", exponent, branch("log", _over(base, reference)))
        level += exponent.value * math.log(reference)
    addends[addends.index(intercept)] = constant(level, intercept.label)
    weighted = zip(parts.weights, parts.terms, strict=True)
    levels = [weight for weight, term in weighted if _is_yes_or_no(term, schema)]
    return join("add", addends), tuple(names[i] for i in (parts.intercept, *levels))
