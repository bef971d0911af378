"""Is a fitted formula a law's true form? One test for every tool, on SymPy expressions."""

from typing import Any

import numpy as np
import sympy
from scipy.optimize import least_squares

from .laws import Law

_EXACT = 1e-7  # of the outcome's standard deviation
_IDLE = 1e-4


def is_true_form(expression: Any, law: Law) -> bool:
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
