"""Simple curves that agree with a formula, and that it may only imitate."""

import numpy as np

from ....formulas.canonical import add, build, multiply, power
from ....formulas.evaluation import evaluate
from ....formulas.tree import ONE, Node, constant, input_, inputs, operands
from ....tables.schema import Schema

_NEGLIGIBLE = 0.05  # of the largest effect
_EXPONENTIAL_SIZE = 4  # the nodes of exp(c*x)
_NEARLY = 0.1  # of a factor's whole change, in logarithms


@np.errstate(all="ignore")
def tangent_product(tree: Node, schema: Schema) -> Node | None:
    """The product of powers that agrees around the typical row, if the inputs and values allow one.

    A level becomes a factor (1 + c*[level]). A sum can imitate such a law so well that no single
    change leads from one to the other.
    """
    factors = []
    for column in sorted(inputs(tree)):
        mean, x = schema.means[column], input_(column)
        is_level = column in schema.two_valued and schema.lows[column] == 0
        if not is_level and schema.lows[column] <= 0:
            return None
        rows = np.tile(np.array(schema.means)[:, None], 2)
        ends = np.array([schema.lows[column], schema.highs[column]])
        rows[column] = (0, 1) if is_level else (mean + ends) / 2
        low, high = evaluate(tree, rows)
        if not np.isfinite(effect := float(np.log(high / low))):
            return None
        if is_level:
            factor = add((ONE, multiply((constant(float(np.expm1(effect))), x))))
        else:
            factor = power(x, constant(effect / float(np.log(rows[column, 1] / rows[column, 0]))))
        factors.append((abs(effect), factor))
    least = _NEGLIGIBLE * max((size for size, _ in factors), default=0)
    kept = [factor for size, factor in factors if size > least]
    return multiply(kept) if kept else None


@np.errstate(all="ignore")
def with_an_exponential(term: Node, schema: Schema) -> list[Node]:
    """With exp(c*x) for each factor in x alone that is nearly one, as (600 + x)**-4 may be."""
    factors, variants = operands(term, "mul"), []
    x = np.linspace(schema.lows, schema.highs, 9).T
    for i, factor in enumerate(factors):
        own = inputs(factor)
        if len(own) != 1 or own <= schema.two_valued or factor.size <= _EXPONENTIAL_SIZE:
            continue
        (column,), values = own, evaluate(factor, x)
        logs = np.log(values / values[0])
        rate = float(logs[-1] / np.ptp(x[column]))
        if np.ptp(logs - rate * x[column]) < _NEARLY * abs(logs[-1]):
            curve = build("exp", multiply((constant(rate), input_(column))))
            variants.append(multiply((*factors[:i], curve, *factors[i + 1 :])))
    return variants
