"""The operators, each defined once. None is protected: outside its domain it has no value.

To add a function, give it an entry in `FUNCTIONS`. The parser, the evaluator, the range guard, the
search, the printers, the exports and the report's calculator all read that entry, and the tests
run over every entry.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy

from .sql_steps import in_range, step

Interval = tuple[float, float]
# A partial derivative is written as code: `emit(name, *operands)` appends one of `STEPS` to a
# program and returns its register, and `emit(number)` returns that number's register. A rule gets
# `emit`, the result's register and the operands' registers.
Rule = Callable[..., int]
# How the search `exact` applies a function f to a tree x. It draws a and b to suit x's values.
Shape = Literal[
    "plain",  # f(x)
    "centred",  # f(x - b)
    "scaled",  # f(a*x) or f(a*(x - b)), where the argument varies by about 1
    "positive",  # f(x), with x shifted or mirrored so that it is positive
    "rate",  # f(a*x), a growth or a decay, which may also start from 0
    "bell",  # f(-a*(x - b)**2)
    "sigmoid",  # 1/(1 + f(a*(x - b)))
    "threshold",  # f(x, b)
]


class UnsafeError(ArithmeticError):
    """Somewhere in an interval, a function is undefined or too wild for a searched formula."""


@dataclass(frozen=True)
class Operator:
    spellings: tuple[str, ...]  # in a formula's text and in `search.operators`
    value: Callable[..., Any]  # over arrays, where NaN stays NaN
    partials: tuple[Rule, ...]  # one for each operand

    @property
    def arity(self) -> int:
        return len(self.partials)


@dataclass(frozen=True)
class Power(Operator):
    """Written as a call, but parsed, bounded and printed as a fixed power."""

    exponent: float


@dataclass(frozen=True, kw_only=True)
class Function(Operator):
    """Its key in `FUNCTIONS` is how a formula prints it, and so is one of its spellings."""

    scalar: Callable[..., float]  # `value` for floats; raises ValueError outside the domain
    # Encloses the values, given an interval for each operand. Raises UnsafeError or ValueError.
    bounds: Callable[..., Interval]
    shapes: Mapping[Shape, float]  # each with its weight in the search's draw, in steps of 0.1
    sympy: str  # the name of its class
    # What goes before the operands in brackets, or what goes on either side in place of brackets.
    latex: str | tuple[str, str]
    mathml: str | tuple[str, str]
    # Code for `str.format`, which gets the operands without brackets. It must bind as tightly as a
    # call, and give no number where `value` is NaN or at a pole. It may use its file's helpers.
    python: str
    r: str
    sql: str
    excel: str
    javascript: str
    sign: str = ""  # of a comparison, which stands between its operands


_MOST_PERIODS = 16  # a sine that turns more often over the box is likely fitting noise
# Past these two a constant is running away to imitate a step or a spike.
_DEEPEST_DECAY = -400
_WIDEST_GROWTH = 30


def _increasing(function: Callable[[float], float]) -> Callable[[Interval], Interval]:
    return lambda x: (function(x[0]), function(x[1]))


def _exp_bounds(x: Interval) -> Interval:
    low, high = x
    if low < _DEEPEST_DECAY or (high > 1 and high - low > _WIDEST_GROWTH):
        raise UnsafeError
    return math.exp(low), math.exp(high)


def _sin_bounds(x: Interval) -> Interval:
    low, high = x
    if high - low > _MOST_PERIODS * math.tau:
        raise UnsafeError
    ends = math.sin(low), math.sin(high)
    trough = (-math.pi / 2 - low) % math.tau <= high - low
    crest = (math.pi / 2 - low) % math.tau <= high - low
    return -1.0 if trough else min(ends), 1.0 if crest else max(ends)


def _power(base: Any, exponent: Any) -> Any:
    result = np.power(base, exponent)
    if exponent.ndim and exponent.shape[-1] > 1:
        # IEEE 754 has nan**0 == 1**nan == 1, which would hide an undefined operand.
        result[np.isnan(base) | np.isnan(exponent)] = np.nan
    return result


def _log_base(base: Any) -> Any:
    """The logarithm in the derivative of base**c, which tends to 0 as the base does."""
    return np.log(np.where(base == 0, 1.0, np.abs(base)))


def _sql_choice(sign: str) -> str:
    """PostgreSQL's LEAST skips a NULL, and SQLite has none."""
    return step(f"CASE WHEN a {sign} b THEN a WHEN NOT a {sign} b THEN b END", "{}", "{}")


# SQLite has no erf, so this sums its series of positive terms. Beyond 6 it is 1 in a float.
_SQL_ERF = (
    "(WITH RECURSIVE series(n, u, term) AS ("
    "SELECT 1, u, u * EXP(-u * u) FROM (SELECT CASE WHEN ABS(a) > 6 THEN 6 * SIGN(a) ELSE a END"
    " AS u FROM (SELECT CAST({} AS DOUBLE PRECISION) AS a) AS operand) AS capped"
    " UNION ALL SELECT n + 2, u, term * 2 * u * u / (n + 2) FROM series WHERE ABS(term) > 1e-17"
    ") SELECT 2 / SQRT(PI()) * SUM(term) FROM series)"
)


def _function(name: str, short: str = "", **fields: Any) -> Function:
    """With the usual spellings of its name, but for those among the `fields`.

    NumPy and the typeset forms use the `name`, and the other languages its `short` form, if any.
    """
    short = short or name
    usual: dict[str, Any] = {
        "spellings": tuple(dict.fromkeys((name, short))),
        "sympy": short,
        "latex": "\\" + name,
        "mathml": f"<mi>{name}</mi>",
        "python": f"np.{name}({{}})",
        "r": f"{short}({{}})",
        "sql": f"{short.upper()}({{}})",
        "excel": f"{short.upper()}({{}})",
        "javascript": f"Math.{short}({{}})",
    }
    return Function(**usual | fields)


def _comparison(name: str, sign: str, value: Callable[[Any, Any], Any]) -> Function:
    """1 where it holds and 0 where it does not. Only users write one, as `[age>=75]`."""

    def bounds(a: Interval, b: Interval) -> Interval:
        ends = float(value(a[0], b[1])), float(value(a[1], b[0]))
        return min(ends), max(ends)

    return Function(
        spellings=(),
        value=lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, value(a, b)),
        scalar=lambda a, b: float(value(a, b)),
        partials=(lambda e, y, a, b: e(0.0), lambda e, y, a, b: e(0.0)),
        bounds=bounds,
        shapes={},
        sympy=name,
        latex=(r"\left[", r"\right]"),
        mathml=('<mrow><mo stretchy="false">[</mo>', '<mo stretchy="false">]</mo></mrow>'),
        sign=sign,
        python=f"compared({{}}, np.{value.__name__}, {{}})",
        r=f"as.numeric({{}} {sign} {{}})",
        sql=step(f"CASE WHEN a {sign} b THEN 1.0 WHEN NOT a {sign} b THEN 0.0 END", "{}", "{}"),
        excel=f"IF({{}}{sign}{{}},1,0)",
        javascript=f"((a, b) => (Number.isNaN(a - b) ? NaN : Number(a {sign} b)))({{}}, {{}})",
    )


COMPARISONS = {
    "at_least": _comparison("GreaterThan", ">=", np.greater_equal),
    "more_than": _comparison("StrictGreaterThan", ">", np.greater),
    "at_most": _comparison("LessThan", "<=", np.less_equal),
    "less_than": _comparison("StrictLessThan", "<", np.less),
}
# The search draws from these in order, so to reorder them would change what a seed finds.
FUNCTIONS: dict[str, Function] = {
    "sin": _function(
        "sin",
        value=np.sin,
        scalar=math.sin,
        partials=(lambda e, y, a: e("cos", a),),
        bounds=_sin_bounds,
        shapes={"scaled": 1.5, "plain": 0.7},
    ),
    "cos": _function(
        "cos",
        value=np.cos,
        scalar=math.cos,
        partials=(lambda e, y, a: e("negative", e("sin", a)),),
        bounds=lambda x: _sin_bounds((x[0] + math.pi / 2, x[1] + math.pi / 2)),
        shapes={"scaled": 1.5, "plain": 0.7},
    ),
    "tanh": _function(
        "tanh",
        value=np.tanh,
        scalar=math.tanh,
        partials=(lambda e, y, a: e("sub", e(1.0), e("square", y)),),
        bounds=_increasing(math.tanh),
        shapes={"scaled": 2, "plain": 0.7},
    ),
    "log": _function(
        "log",
        spellings=("ln", "log"),
        value=np.log,
        scalar=math.log,
        partials=(lambda e, y, a: e("reciprocal", a),),
        bounds=_increasing(math.log),
        shapes={"positive": 3},
        latex=r"\ln",
        mathml="<mi>ln</mi>",
        python="np.log(nonzero({}))",
        r="log(nonzero({}))",
        sql=step("CASE WHEN a > 0 THEN LN(a) END", "{}"),
        excel="LN({})",
        javascript="Math.log({} || NaN)",
    ),
    "exp": _function(
        "exp",
        value=np.exp,
        scalar=math.exp,
        partials=(lambda e, y, a: y,),
        bounds=_exp_bounds,
        shapes={"rate": 3, "bell": 0.5, "sigmoid": 0.7, "plain": 0.7},
        sql=step(in_range("a", "1", "EXP(a)"), "{}"),
    ),
    "abs": _function(
        "abs",
        value=np.abs,
        scalar=abs,
        partials=(lambda e, y, a: e("sign", a),),
        bounds=lambda x: (max(x[0], -x[1], 0.0), max(-x[0], x[1])),
        shapes={"centred": 2, "plain": 0.7},
        sympy="Abs",
        latex=(r"\left|", r"\right|"),
        mathml=("<mrow><mo>|</mo>", "<mo>|</mo></mrow>"),
    ),
    "arctan": _function(
        "arctan",
        short="atan",
        value=np.arctan,
        scalar=math.atan,
        partials=(lambda e, y, a: e("reciprocal", e("add", e(1.0), e("square", a))),),
        bounds=_increasing(math.atan),
        shapes={"scaled": 2, "plain": 0.7},
    ),
    "min": _function(
        "min",
        value=np.minimum,
        scalar=min,
        partials=(lambda e, y, a, b: e("below", a, b), lambda e, y, a, b: e("below", b, a)),
        bounds=lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
        shapes={"threshold": 1.2},
        sympy="Min",
        python="np.minimum({}, {})",
        r="pmin({}, {})",
        sql=_sql_choice("<"),
        excel="MIN({},{})",
        javascript="Math.min({}, {})",
    ),
    "max": _function(
        "max",
        value=np.maximum,
        scalar=max,
        partials=(lambda e, y, a, b: e("below", b, a), lambda e, y, a, b: e("below", a, b)),
        bounds=lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
        shapes={"threshold": 1.2},
        sympy="Max",
        python="np.maximum({}, {})",
        r="pmax({}, {})",
        sql=_sql_choice(">"),
        excel="MAX({},{})",
        javascript="Math.max({}, {})",
    ),
    "arcsin": _function(
        "arcsin",
        short="asin",
        value=np.arcsin,
        scalar=math.asin,
        partials=(lambda e, y, a: e("reciprocal", e("sqrt", e("sub", e(1.0), e("square", a)))),),
        bounds=_increasing(math.asin),
        shapes={"scaled": 2, "plain": 1.5},
        sql=step("CASE WHEN ABS(a) <= 1 THEN ASIN(a) END", "{}"),
    ),
    "erf": _function(
        "erf",
        value=lambda x: scipy.special.erf(x),
        scalar=math.erf,
        partials=(
            lambda e, y, a: e(
                "mul", e(2 / math.sqrt(math.pi)), e("exp", e("negative", e("square", a)))
            ),
        ),
        bounds=_increasing(math.erf),
        shapes={"scaled": 2, "plain": 0.7},
        latex=r"\mathrm{erf}",
        python="np.vectorize(math.erf, otypes=[float])({})",
        r="(2 * pnorm(sqrt(2) * ({})) - 1)",
        sql=_SQL_ERF,
        javascript="(2 * normalBelow(Math.SQRT2 * {}) - 1)",
    ),
    **COMPARISONS,
}
# Each gives one of its operands, so their order and nesting do not matter. A tree's node has two.
EXTREMES = ("min", "max")

POWERS: dict[str, Power] = {
    "sqrt": Power(("sqrt",), np.sqrt, (lambda e, y, a: e("div", e(0.5), y),), exponent=0.5),
    "square": Power(("square",), np.square, (lambda e, y, a: e("mul", e(2.0), a),), exponent=2),
}

# The grammar of formulas: the parser, the canonical form and each notation know these by name.
_ARITHMETIC: dict[str, Operator] = {
    "add": Operator(("+",), np.add, (lambda e, y, a, b: e(1.0), lambda e, y, a, b: e(1.0))),
    "sub": Operator(("-",), np.subtract, (lambda e, y, a, b: e(1.0), lambda e, y, a, b: e(-1.0))),
    "mul": Operator(("*",), np.multiply, (lambda e, y, a, b: b, lambda e, y, a, b: a)),
    "div": Operator(
        ("/",),
        np.divide,
        (lambda e, y, a, b: e("reciprocal", b), lambda e, y, a, b: e("negative", e("div", y, b))),
    ),
    "pow": Operator(
        ("**", "^"),
        _power,
        (
            lambda e, y, a, b: e("mul", b, e("pow", a, e("sub", b, e(1.0)))),
            lambda e, y, a, b: e("mul", y, e("log_base", a)),
        ),
    ),
}

OPERATORS: dict[str, Operator] = {**_ARITHMETIC, **FUNCTIONS, **POWERS}

# All that a program may call: the operators, and shortcuts and parts of derivatives.
STEPS: dict[str, Callable[..., Any]] = {op: own.value for op, own in OPERATORS.items()} | {
    "reciprocal": np.reciprocal,
    "cube": lambda base: base * base * base,
    "negative": np.negative,
    "sign": np.sign,
    "log_base": _log_base,
    "below": lambda a, b: np.heaviside(b - a, 0.5),
}

BY_SPELLING = {spelling: op for op, own in OPERATORS.items() for spelling in own.spellings}
DEFAULT_SPELLINGS = ("+", "-", "*", "/", "ln", "exp", "**", "sin")
