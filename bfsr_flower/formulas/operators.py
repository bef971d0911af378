"""The operators: their names, values and partial derivatives. None is protected."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# A partial derivative is written as code: `emit(name, *operands)` appends one step to a program
# and returns its register. A rule gets `emit`, the result's register and the operands' registers.
Rule = Callable[..., int]


@dataclass(frozen=True)
class Operator:
    spelling: str  # in `search.operators`
    function: Callable[..., Any]
    partials: tuple[Rule, ...]

    @property
    def arity(self) -> int:
        return len(self.partials)


def _power(base: Any, exponent: Any) -> Any:
    result = np.power(base, exponent)
    if exponent.ndim and exponent.shape[-1] > 1:
        # IEEE 754 has nan**0 == 1**nan == 1, which would hide an undefined operand.
        result[np.isnan(base) | np.isnan(exponent)] = np.nan
    return result


def _log_base(base: Any) -> Any:
    """The logarithm in the derivative of base**c, which tends to 0 as the base does."""
    return np.log(np.where(base == 0, 1.0, np.abs(base)))


OPERATORS: dict[str, Operator] = {
    "add": Operator("+", np.add, (lambda e, y, a, b: e(1.0), lambda e, y, a, b: e(1.0))),
    "sub": Operator("-", np.subtract, (lambda e, y, a, b: e(1.0), lambda e, y, a, b: e(-1.0))),
    "mul": Operator("*", np.multiply, (lambda e, y, a, b: b, lambda e, y, a, b: a)),
    "div": Operator(
        "/",
        np.divide,
        (lambda e, y, a, b: e("reciprocal", b), lambda e, y, a, b: e("negative", e("div", y, b))),
    ),
    "pow": Operator(
        "**",
        _power,
        (
            lambda e, y, a, b: e("mul", b, e("pow", a, e("sub", b, e(1.0)))),
            lambda e, y, a, b: e("mul", y, e("log_base", a)),
        ),
    ),
    "log": Operator("ln", np.log, (lambda e, y, a: e("reciprocal", a),)),
    "exp": Operator("exp", np.exp, (lambda e, y, a: y,)),
    "sin": Operator("sin", np.sin, (lambda e, y, a: e("cos", a),)),
    "cos": Operator("cos", np.cos, (lambda e, y, a: e("negative", e("sin", a)),)),
    "tanh": Operator("tanh", np.tanh, (lambda e, y, a: e("sub", e(1.0), e("square", y)),)),
    "abs": Operator("abs", np.abs, (lambda e, y, a: e("sign", a),)),
    "sqrt": Operator("sqrt", np.sqrt, (lambda e, y, a: e("div", e(0.5), y),)),
    "square": Operator("square", np.square, (lambda e, y, a: e("mul", e(2.0), a),)),
}

# Every function that a program may call: the operators, and shortcuts and derivatives.
FUNCTIONS: dict[str, Callable[..., Any]] = {op: o.function for op, o in OPERATORS.items()} | {
    "reciprocal": np.reciprocal,
    "cube": lambda base: base * base * base,
    "negative": np.negative,
    "sign": np.sign,
    "log_base": _log_base,
}

BY_SPELLING = {o.spelling: op for op, o in OPERATORS.items()} | {"log": "log", "^": "pow"}
DEFAULT_SPELLINGS = ("+", "-", "*", "/", "ln", "exp", "**", "sin")
