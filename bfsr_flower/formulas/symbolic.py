"""Formulas in SymPy: the final simplification, complexity, and printing.

Names only ever become `Symbol`s, so none is parsed as mathematics.
"""

import re
from collections.abc import Sequence
from functools import partial, partialmethod
from typing import Any

import sympy
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from .operators import COMPARISONS, EXTREMES, FUNCTIONS
from .parsing import parse, quote
from .tree import (
    Node,
    constant,
    constant_name,
    is_fraction,
    labelled,
    map_leaves,
    nested_operands,
    parameters,
    reference_value,
)

_CLASSES = {op: getattr(sympy, own.sympy) for op, own in FUNCTIONS.items()}
_CLASSES |= {"add": sympy.Add, "mul": sympy.Mul, "pow": sympy.Pow}
# SymPy's own Min and Max sort their operands and compare them, which is slow and may raise.
_CLASSES |= {op: sympy.Function(op) for op in (*EXTREMES, *COMPARISONS)}


def _number(value: float) -> Any:
    return sympy.Rational(value).limit_denominator(4) if is_fraction(value) else sympy.Float(value)


class _Relative(sympy.Function):  # type: ignore[misc]
    """An input over its reference value. SymPy would turn (age/70)**2 into age**2/4900."""

    # SymPy prints a negative product at a sum's precedence, and c/(age/70) needs its brackets.
    precedence = PRECEDENCE["Add"]


class _Exponential(sympy.Function):  # type: ignore[misc]
    """Of a sum with a fixed number, which SymPy would turn into a factor of 16 digits."""


def _convert(tree: Node, inputs: Sequence[Any], constants: dict[int, Any] | None) -> Any:
    """With symbols for the `constants` it is for printing, so numbers stay as they are written."""
    if tree.op == "input":
        return inputs[tree.label]
    if tree.op == "number":
        return _number(tree.value)
    if tree.op == "constant":
        return sympy.Float(tree.value) if constants is None else constants[tree.label]
    operands = nested_operands(tree, tree.op) if tree.op in EXTREMES else tree.args
    args = [_convert(arg, inputs, constants) for arg in operands]
    if constants is not None:
        if tree.op in ("pow", "log") and (reference := reference_value(tree.args[0]) or 0) > 0:
            args[0] = _Relative(inputs[tree.args[0].args[0].label], sympy.Float(reference))
        if tree.op == "exp" and sympy.Add.make_args(args[0])[0].is_Float:
            return _Exponential(*args)
    if tree.op == "exp" and _stays_inside_exp(args[0]):
        return sympy.exp(*args, evaluate=False)  # SymPy is slow to find that there is nothing to do
    return _CLASSES[tree.op](*args)


def _stays_inside_exp(exponent: Any) -> bool:
    """SymPy takes out only plain numbers, logarithms, and imaginary or infinite parts."""
    varying = all(term.free_symbols for term in sympy.Add.make_args(exponent))
    return varying and not exponent.has(sympy.log, sympy.I, sympy.oo, -sympy.oo, sympy.zoo)


def to_sympy(tree: Node, names: Sequence[str]) -> Any:
    """The formula with its constants' values in place."""
    expression = _convert(tree, [sympy.Symbol(name) for name in names], None)
    for op in EXTREMES:
        own = partial(getattr(sympy, FUNCTIONS[op].sympy), evaluate=False)
        expression = expression.replace(_CLASSES[op], own)
    for op, function in COMPARISONS.items():
        expression = expression.replace(_CLASSES[op], partial(_indicator, function.sympy))
    return expression


def _indicator(relation: str, *sides: Any) -> Any:
    return sympy.Piecewise((1, getattr(sympy, relation)(*sides)), (0, True))


def complexity(tree: Node, names: Sequence[str]) -> int:
    """The number of nodes in the formula's SymPy tree, as SRBench counts them."""
    return _nodes(_convert(tree, [sympy.Symbol(name) for name in names], None))


def _nodes(expression: Any) -> int:
    return sum(1 for _ in sympy.preorder_traversal(expression))


class _Printer(StrPrinter):  # type: ignore[misc]
    """Prints what `parse` reads, with each symbol spelt as given."""

    def __init__(self, spellings: dict[Any, str]) -> None:
        super().__init__()
        self._spellings = spellings

    def _print_Symbol(self, symbol: Any) -> str:
        return self._spellings[symbol]

    def _print_Float(self, value: Any) -> str:
        return _digits(float(value))

    def _print__Relative(self, quotient: Any) -> str:
        column, reference = map(self._print, quotient.args)
        return f"{column}/{reference.removesuffix('.0')}"

    def _print__Exponential(self, expression: Any) -> str:
        return self.call("exp", expression)

    def _as_ordered_terms(self, total: Any, order: Any = None) -> list[Any]:
        """As age - 60 and 1 - 0.258*[sex=F]. An intercept stays before a weighted term."""
        terms = list(super()._as_ordered_terms(total, order))
        factors = [sympy.Mul.make_args(term) for term in terms]
        if terms[-1] == 1 and all(any(map(_is_constant, own)) for own in factors[:-1]):
            return [terms[-1], *terms[:-1]]
        bare = not any(factor.is_Number or _is_constant(factor) for factor in factors[-1])
        return terms[::-1] if len(terms) == 2 and bare and _is_constant(-terms[0]) else terms

    def _print_re(self, real_part: Any) -> str:
        """SymPy finds it in abs(exp(x)), since it does not know that inputs are real."""
        return f"({self._print(real_part.args[0])})"

    def _print_Exp1(self, _: Any) -> str:
        return "exp(1)"

    def _print_Pi(self, value: Any) -> str:
        """SymPy finds it in an inverse sine or tangent, and `pi` would be read as a column."""
        return _digits(float(value))

    def _print_AppliedUndef(self, call: Any) -> str:
        if comparison := COMPARISONS.get(call.name):
            sides = (
                _digits(float(x)).removesuffix(".0") if x.is_Number else self._print(x)
                for x in call.args
            )
            return f"[{comparison.sign.join(sides)}]"
        return f"{call.name}({', '.join(map(self._threshold, call.args))})"

    def _threshold(self, operand: Any) -> str:
        """As `age - 70`, where SymPy has `-70 + age`."""
        terms = [self._print(term) for term in operand.as_ordered_terms()]
        if len(terms) == 2 and terms[0].startswith("-") and not terms[1].startswith("-"):
            return f"{terms[1]} - {terms[0][1:]}"
        return str(self._print(operand))

    def call(self, op: str, expression: Any) -> str:
        return f"{op}({self.stringify(expression.args, ', ')})"


# SymPy looks for a method that is named after the expression's class.
for _op, _function in FUNCTIONS.items():
    setattr(_Printer, f"_print_{_function.sympy}", partialmethod(_Printer.call, _op))


def _is_constant(expression: Any) -> bool:
    """Among the stand-ins of `_symbols`."""
    return bool(expression.is_Symbol and expression.name.startswith("c"))


def _digits(value: float) -> str:
    """The shortest text that reads back as the same float."""
    plain = repr(value)
    short = re.sub(r"\.?0*e", "e", f"{value:.14e}")
    return short if abs(value) >= 1e7 and float(short) == value else plain


def _symbols(tree: Node, names: Sequence[str]) -> tuple[list[Any], dict[int, Any]]:
    """Stand-ins that SymPy orders as we want them read: constants first, each kind in order."""
    inputs = [sympy.Symbol(f"x{i:05}") for i in range(len(names))]
    return inputs, {leaf.label: sympy.Symbol(f"c{leaf.label:05}") for leaf in parameters(tree)}


def template(tree: Node, names: Sequence[str]) -> str:
    """The formula's text with its constants as `c0`, `c1`, ..., as `--formula` takes it."""
    tree = labelled(tree)
    inputs, constants = _symbols(tree, names)
    return _print(_convert(tree, inputs, constants), inputs, constants, names)


def _print(
    expression: Any, inputs: list[Any], constants: dict[int, Any], names: Sequence[str]
) -> str:
    spellings = dict(zip(inputs, map(quote, names), strict=True))
    spellings |= {symbol: constant_name(label) for label, symbol in constants.items()}
    return str(_Printer(spellings).doprint(expression))


def text(tree: Node, names: Sequence[str]) -> str:
    """The formula's text with its constants' values, in the order of its template."""
    tree = labelled(tree)
    inputs, constants = _symbols(tree, names)
    spellings = dict(zip(inputs, map(quote, names), strict=True))
    for leaf in parameters(tree):
        spellings[constants[leaf.label]] = _digits(abs(leaf.value))
        if leaf.value < 0:
            constants[leaf.label] *= -1
    return str(_Printer(spellings).doprint(_convert(tree, inputs, constants)))


def simplified(tree: Node, names: Sequence[str]) -> Node:
    """The smallest of a few SymPy rewritings, each of which keeps the constants' meaning."""
    tree = labelled(tree)
    inputs, constants = _symbols(tree, names)
    expression = _convert(tree, inputs, constants)
    rewritings = expression, sympy.powsimp(expression), sympy.factor_terms(expression)
    smallest = min((e for e in rewritings if e.free_symbols == expression.free_symbols), key=_nodes)
    if smallest == expression:
        return tree
    values = {leaf.label: leaf.value for leaf in parameters(tree)}
    return map_leaves(
        parse(_print(smallest, inputs, constants, names), list(names).index),
        lambda leaf: constant(values[leaf.label], leaf.label) if leaf.free else leaf,
    )
