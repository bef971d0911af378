"""Formulas in SymPy: the final simplification, complexity, and printing.

Names only ever become `Symbol`s, so none is parsed as mathematics.
"""

import re
from collections.abc import Sequence
from typing import Any

import sympy
from sympy.printing.str import StrPrinter

from .parsing import parse, quote
from .tree import Node, constant, constant_name, is_fraction, labelled, map_leaves, parameters

_FUNCTIONS = {
    "add": sympy.Add,
    "mul": sympy.Mul,
    "pow": sympy.Pow,
    "log": sympy.log,
    "exp": sympy.exp,
    "sin": sympy.sin,
    "cos": sympy.cos,
    "tanh": sympy.tanh,
    "abs": sympy.Abs,
}


def _number(value: float) -> Any:
    return sympy.Rational(value).limit_denominator(4) if is_fraction(value) else sympy.Float(value)


def _convert(tree: Node, inputs: Sequence[Any], constants: dict[int, Any] | None) -> Any:
    if tree.op == "input":
        return inputs[tree.label]
    if tree.op == "number":
        return _number(tree.value)
    if tree.op == "constant":
        return sympy.Float(tree.value) if constants is None else constants[tree.label]
    return _FUNCTIONS[tree.op](*[_convert(arg, inputs, constants) for arg in tree.args])


def to_sympy(tree: Node, names: Sequence[str]) -> Any:
    """The formula with its constants' values in place."""
    return _convert(tree, [sympy.Symbol(name) for name in names], None)


def complexity(tree: Node, names: Sequence[str]) -> int:
    """The number of nodes in the formula's SymPy tree, as SRBench counts them."""
    return _nodes(to_sympy(tree, names))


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

    def _print_Abs(self, call: Any) -> str:
        return f"abs({self._print(call.args[0])})"

    def _print_Exp1(self, _: Any) -> str:
        return "exp(1)"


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
