"""The canonical form: one spelling for each family of functions, without redundant constants.

Sums and products are flat and sorted, `a - b` is `a + -1*b`, and `a/b` is `a * b**-1`, as in
SymPy, so a tree's size is close to its complexity. Scalars are folded, and a constant is removed
when another can do its work: `c*(c*x + c)` becomes `c*x + c`, and `c*exp(x + c)` becomes
`c*exp(x)`. Values are kept wherever the original is defined. The domain may grow, as in `x/x`.

`build` takes canonical operands, so a changed subtree costs only the path above it.
"""

import math
from collections.abc import Iterable

from .operators import COMPARISONS, EXTREMES, FUNCTIONS, POWERS
from .tree import (
    MINUS_ONE,
    ONE,
    ZERO,
    Node,
    branch,
    constant,
    is_scalar,
    join,
    nested_operands,
    number,
    operands,
    paired,
)

_SCALAR_FUNCTIONS = {op: own.scalar for op, own in FUNCTIONS.items()} | {"pow": math.pow}
_EXPONENTS = {op: number(own.exponent) for op, own in POWERS.items()}
# An offset beyond this stays inside exp(): as a factor it would leave the range of a float.
_LARGEST_LOG_SCALE = 150.0


class UndefinedError(ArithmeticError):
    """The formula has no value on any row, such as log(-1) or x/0."""


def canonical(tree: Node) -> Node:
    """The canonical form of a tree with anonymous constants. Raises UndefinedError."""
    return build(tree.op, *map(canonical, tree.args)) if tree.args else tree


def build(op: str, *args: Node) -> Node:
    """The canonical form of an operator over canonical operands. Raises UndefinedError."""
    match op:
        case "add":
            return add(args)
        case "mul":
            return multiply(args)
        case "sub":
            return add((args[0], multiply((MINUS_ONE, args[1]))))
        case "div":
            return multiply((args[0], power(args[1], MINUS_ONE)))
        case "pow":
            return power(*args)
    if op in _EXPONENTS:
        return power(args[0], _EXPONENTS[op])
    if op in COMPARISONS:
        return _fold(op, *args) if all(map(is_scalar, args)) else branch(op, *args)
    return _extreme(op, args) if op in EXTREMES else _function(op, *args)


def _scalar(value: float, free: bool | int) -> Node:
    if not math.isfinite(value):
        raise UndefinedError
    return constant(value) if free else number(value)


def _fold(op: str, *args: Node) -> Node:
    try:
        value = _SCALAR_FUNCTIONS[op](*[arg.value for arg in args])
    except (ValueError, OverflowError) as error:
        raise UndefinedError from error
    return _scalar(value, any(arg.free for arg in args))


def coefficient(tree: Node) -> tuple[Node, Node]:
    """A canonical tree as a scalar times the rest."""
    if tree.op == "mul" and is_scalar(tree.args[0]):
        rest = tree.args[1:]
        return tree.args[0], rest[0] if len(rest) == 1 else branch("mul", *rest)
    return (tree, ONE) if is_scalar(tree) else (ONE, tree)


def _has_free_coefficient(tree: Node) -> bool:
    return (tree.args[0] if tree.op == "mul" else tree).op == "constant"


def _times(scale: Node, rest: Node) -> Node:
    """The inverse of `coefficient`."""
    if rest == ONE:
        return scale
    return rest if scale == ONE else branch("mul", scale, *operands(rest, "mul"))


def add(args: Iterable[Node]) -> Node:
    addends = [addend for arg in args for addend in operands(arg, "add")]
    offsets = [addend for addend in addends if addend.free and _offset(addend) is not None]
    if any(addend.op == "constant" for addend in offsets) or len(offsets) > 1:
        addends = [part for addend in addends for part in _release_offset(addend)]
    totals: dict[Node, Node] = {}
    for addend in addends:
        scale, rest = coefficient(addend)
        if (known := totals.get(rest)) is not None:
            scale = _scalar(known.value + scale.value, known.free or scale.free)
        totals[rest] = scale
    kept = sorted(
        ((rest, scale) for rest, scale in totals.items() if scale != ZERO),
        key=lambda pair: (pair[0] != ONE, pair[0]),
    )
    return join("add", [_times(scale, rest) for rest, scale in kept])


def _offset(addend: Node) -> tuple[float, Node] | None:
    """The addend as a free offset plus a rest, if it hides one, as log(c*x) does."""
    if addend.op == "constant":
        return addend.value, ZERO
    if not any(op in addend.shape for op in ("log", *EXTREMES)):
        return None
    scale, rest = coefficient(addend)
    if rest.op in EXTREMES:
        args = nested_operands(rest, rest.op)
        (shift, *first), *others = (operands(arg, "add") for arg in args)
        if first and all(own[0].op == "constant" for own in ((shift,), *others)):
            moved = [add((number(-shift.value), *own)) for own in others]
            rest = _extreme(rest.op, [join("add", first), *moved])
            return scale.value * shift.value, multiply((scale, rest))
    if rest.op == "log" and (found := _positive_scale(rest.args[0])):
        return scale.value * math.log(found[0]), multiply((scale, _function("log", found[1])))
    return None


def _release_offset(addend: Node) -> tuple[Node, ...]:
    """The addend in parts, given that a free offset beside it absorbs any scalar."""
    if (found := _offset(addend)) is not None:
        return _scalar(found[0], True), *operands(found[1], "add")
    scale, rest = coefficient(addend)
    if rest.op == "add" and is_scalar(rest.args[0]):
        varying = multiply((scale, join("add", rest.args[1:])))
        return _scalar(scale.value * rest.args[0].value, True), *operands(varying, "add")
    if rest.op == "log":
        inner, varying = coefficient(rest.args[0])
        if inner.value > 0 and inner != ONE:
            logged = multiply((scale, _function("log", varying)))
            return _scalar(scale.value * math.log(inner.value), True), *operands(logged, "add")
    return (addend,)


def multiply(args: Iterable[Node]) -> Node:
    scale, free = 1.0, False
    factors: list[Node] = []
    for arg in args:
        for factor in operands(arg, "mul"):
            if is_scalar(factor):
                if factor == ZERO:
                    return ZERO
                scale, free = scale * factor.value, free or bool(factor.free)
            else:
                factors.append(factor)
    if len(factors) > 1 and (merged := _merge_factors(factors)) is not None:
        return multiply((_scalar(scale, free), *merged))
    if len(factors) == 1 and factors[0].op == "add" and _distributes(factors[0], free):
        outer = _scalar(scale, free)
        return add([multiply((outer, addend)) for addend in factors[0].args])
    if free or len(factors) > 1:
        hidden = {i: found for i, f in enumerate(factors) if f.free and (found := _scale(f))}
        if len(hidden) > (0 if free else 1):
            for i, (value, rest) in hidden.items():
                scale, factors[i] = scale * value, rest
            return multiply((_scalar(scale, True), *factors))
    return _times(_scalar(scale, free), join("mul", sorted(factors)))


def _distributes(total: Node, free: bool) -> bool:
    """Whether a scalar can move inside a sum without adding a parameter."""
    return not free or sum(map(_has_free_coefficient, total.args)) >= len(total.args) - 1


def _merge_factors(factors: list[Node]) -> list[Node] | None:
    """The factors with equal bases, and exponentials, joined; None if there are none such."""
    exponents: dict[Node | None, list[Node]] = {}
    for factor in factors:
        if factor.op == "exp":
            exponents.setdefault(None, []).append(factor.args[0])
        else:
            base, exponent = factor.args if factor.op == "pow" else (factor, ONE)
            exponents.setdefault(base, []).append(exponent)
    if len(exponents) == len(factors):
        return None
    return [
        _function("exp", add(parts)) if base is None else power(base, add(parts))
        for base, parts in exponents.items()
    ]


def _scale(tree: Node) -> tuple[float, Node] | None:
    """The tree as a value times a tree with one parameter fewer, if it has a free scale."""
    if not tree.free:
        return None
    if tree.op in ("mul", "constant"):
        outer, rest = coefficient(tree)
        if outer.free:
            return outer.value, rest
        for i, factor in enumerate(tree.args):
            if found := _scale(factor):
                return found[0], multiply((*tree.args[:i], found[1], *tree.args[i + 1 :]))
    elif tree.op == "add":
        if not all(map(_has_free_coefficient, tree.args)):
            return None
        parts = [coefficient(addend) for addend in tree.args]
        if pivot := parts[-1][0].value:
            rescaled = [_times(_scalar(s.value / pivot, True), rest) for s, rest in parts[:-1]]
            return pivot, add((*rescaled, parts[-1][1]))
    elif tree.op == "pow" and is_scalar(exponent := tree.args[1]):
        whole = exponent.op == "number" and exponent.value.is_integer()
        if found := (_scale if whole else _positive_scale)(tree.args[0]):
            return _fold("pow", number(found[0]), exponent).value, power(found[1], exponent)
    elif tree.op == "exp":
        offset, *others = operands(tree.args[0], "add")
        if offset.op == "constant" and abs(offset.value) < _LARGEST_LOG_SCALE:
            return math.exp(offset.value), _function("exp", join("add", others))
    elif tree.op == "abs" and (found := _scale(tree.args[0])):
        return abs(found[0]), _function("abs", found[1])
    elif tree.op in EXTREMES:
        first, *others = nested_operands(tree, tree.op)
        if all(own == ZERO or _scale(own) for own in others) and (found := _positive_scale(first)):
            shrunk = [multiply((_scalar(1 / found[0], True), own)) for own in others]
            return found[0], _extreme(tree.op, [found[1], *shrunk])
    return None


def _positive_scale(tree: Node) -> tuple[float, Node] | None:
    found = _scale(tree)
    if found is None or found[0] == 0:
        return None
    return found if found[0] > 0 else (-found[0], multiply((MINUS_ONE, found[1])))


def power(base: Node, exponent: Node) -> Node:
    if is_scalar(base):
        if is_scalar(exponent):
            return _fold("pow", base, exponent)
        if base == ONE:
            return ONE
        if base.value > 0 and base.free:
            return _function("exp", multiply((_fold("log", base), exponent)))
    elif exponent in (ZERO, ONE):
        return base if exponent == ONE else ONE
    elif base.op == "exp":
        return _function("exp", multiply((base.args[0], exponent)))
    elif is_scalar(exponent):
        whole = exponent.op == "number" and exponent.value.is_integer()
        if base.op == "pow" and (whole or _keeps_sign(base.args[1])):
            return power(base.args[0], multiply((base.args[1], exponent)))
        if base.op == "mul" and whole:
            return multiply([power(factor, exponent) for factor in base.args])
        scale, rest = coefficient(base)
        if scale.value > 0 and scale != ONE and (scale.free or not exponent.free):
            return multiply((_fold("pow", scale, exponent), power(rest, exponent)))
    return branch("pow", base, exponent)


def _keeps_sign(exponent: Node) -> bool:
    """False for an even power, since (x**2)**0.5 is not x."""
    return is_scalar(exponent) and exponent.value % 2 != 0


def _function(op: str, arg: Node) -> Node:
    if is_scalar(arg):
        return _fold(op, arg)
    if (op, arg.op) in (("log", "exp"), ("exp", "log")):
        return arg.args[0]
    if op == "log" and arg.op == "pow" and _keeps_sign(arg.args[1]):
        return multiply((arg.args[1], _function("log", arg.args[0])))
    if op == "exp" and (parts := coefficient(arg))[1].op == "log":
        return power(parts[1].args[0], parts[0])
    if op == "abs" and arg.op in ("abs", "exp"):
        return arg
    return branch(op, arg)


def _extreme(op: str, args: Iterable[Node]) -> Node:
    """Of distinct operands, which are sorted, with at most one scalar last."""
    flat = [own for arg in args for own in nested_operands(arg, op)]
    varying = sorted({own for own in flat if not is_scalar(own)})
    if scalars := [own for own in flat if is_scalar(own)]:
        varying.append(_fold(op, scalars[0], *scalars))
    return paired(op, varying)


def bare_terms(tree: Node) -> list[Node]:
    """A canonical tree's addends, without the scalars that weights and an intercept supply."""
    terms = []
    for addend in operands(tree, "add"):
        weighted = coefficient(addend)[1]
        if weighted.free:
            weighted = multiply((constant(1.0), weighted))
        if coefficient(weighted)[1].op in ("add", "log", *EXTREMES):
            weighted = add((constant(0.0), weighted))
        for part in operands(weighted, "add"):
            term = coefficient(part)[1]
            if term.op == "add":
                terms += bare_terms(term)
            elif term != ONE:
                terms.append(term)
    return terms
