"""Is a fitted formula a law's true form? Our test and SRBench's, on SymPy expressions."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import pandas as pd
import sympy
from scipy.optimize import least_squares

_EXACT = 1e-7  # of the outcome's standard deviation
_IDLE = 1e-4
_SRBENCH_LEAST_R2, _SRBENCH_DIGITS = 0.5, 3
_SIMPLIFY_SECONDS = 10.0


class KnownLaw(Protocol):
    @property
    def ranges(self) -> dict[str, tuple[float, float]]: ...

    def rows(self, count: int, rng: np.random.Generator) -> pd.DataFrame:
        """Noise-free rows, with the outcome as `target`."""


def is_true_form(expression: Any, law: KnownLaw) -> bool:
    """Whether the formula is exact once its decimal constants are refitted to noise-free rows.

    It must name the law's inputs and no other, and none of its parts but an added constant may
    drop out in the refit.
    """
    names = list(law.ranges)
    if {symbol.name for symbol in expression.free_symbols} != set(names):
        return False
    rows = law.rows(400, np.random.default_rng(12345))
    x, y = rows[names].to_numpy().T, rows["target"].to_numpy()
    starts: dict[Any, float] = {}

    def free(node: Any) -> Any:
        if node.is_Float:
            starts[symbol := sympy.Dummy()] = float(node)
            return symbol
        return node.func(*map(free, node.args)) if node.args else node

    template = free(expression)
    scale = np.array(list(starts.values()))

    def values(form: Any) -> Any:
        function = sympy.lambdify([list(starts), sympy.symbols(names)], form, dummify=True)
        return lambda factors: function(factors * scale, x) + np.zeros(len(y))

    model, factors = values(template), np.ones(len(scale))
    with np.errstate(all="ignore"):
        if len(scale):
            factors = least_squares(
                lambda at: np.clip(np.nan_to_num((model(at) - y) / y.std(), nan=1e6), -1e6, 1e6),
                factors,
                method="lm",
                xtol=1e-14,
                ftol=1e-14,
                max_nfev=400 * len(scale),
            ).x
        if not np.std(model(factors) - y) + abs(np.mean(model(factors) - y)) < _EXACT * y.std():
            return False
        for node in sympy.preorder_traversal(template):
            for part in node.args if node.is_Add or node.is_Mul else ():
                if part.free_symbols <= starts.keys():
                    continue
                without = template.xreplace({node: node.func(*set(node.args) - {part})})
                defined = not without.has(sympy.zoo, sympy.nan)
                if defined and np.std(values(without)(factors) - y) < _IDLE * y.std():
                    return False
    return True


def is_srbench_solution(
    expression: Any, truth: Any, r2: float, seconds: float = _SIMPLIFY_SECONDS
) -> bool | None:
    """Whether the rounded formula differs from the truth by a constant, or by a constant factor.

    This is the test of La Cava et al. 2021. It gives None if SymPy needs more CPU `seconds`.
    """
    if not r2 > _SRBENCH_LEAST_R2:
        return False
    truth = _rounded(truth.xreplace({sympy.pi: sympy.pi.evalf()}))
    try:
        with _cpu_limit(seconds):
            model = sympy.simplify(_rounded(expression), ratio=1)
            factor = _constant(model / truth)
            return bool(factor) or _constant(truth - model) is not None
    except _OutOfTime:
        return None


def _constant(expression: Any) -> Any:
    """The expression once rounded and simplified, if that is a finite constant, or else None."""
    simple = _rounded(sympy.simplify(_rounded(expression), ratio=1))
    try:
        return simple if not simple.has(sympy.nan, sympy.zoo) and simple.is_constant() else None
    except ValueError:  # SymPy tries every input at 0, and cannot take the maximum of 0/0
        return None


def _rounded(expression: Any) -> Any:
    """To three decimal places, which are then held to about three significant digits."""
    values = {own: round(float(own), _SRBENCH_DIGITS) for own in expression.atoms(sympy.Float)}
    return expression.xreplace(
        {own: sympy.Float(v, _SRBENCH_DIGITS) if v else sympy.S.Zero for own, v in values.items()}
    )


class _OutOfTime(BaseException):
    """No `Exception`, which SymPy would catch in places."""


@contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise _OutOfTime

    before = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
