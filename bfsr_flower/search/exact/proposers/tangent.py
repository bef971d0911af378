"""The product of powers that agrees with a formula around the typical row."""

import numpy as np

from ....formulas.canonical import add, multiply, power
from ....formulas.evaluation import evaluate
from ....formulas.tree import ONE, Node, constant, input_, inputs
from ....tables.schema import Schema

_NEGLIGIBLE = 0.05  # of the largest effect


@np.errstate(all="ignore")
def tangent_product(tree: Node, schema: Schema) -> Node | None:
    """A level becomes a factor (1 + c*[level]). None unless the inputs and values allow a product.

    A sum can imitate such a law so well that no single change leads from one to the other.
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
