"""A missing input's fill as a formula, for the exports and the calculator.

In these formulas a helper that is missing too holds its `Input.fill`.
"""

from ..formulas.canonical import add, build, multiply
from ..formulas.tree import Node, input_, number
from ..statistics.filling import Filler
from ..statistics.imputation import Scale


def _unscaled(scale: Scale, x: Node) -> Node:
    if scale.shift is None:
        return x
    return build("log", add((build("max", x, number(scale.low)), number(scale.shift))))


def unbounded(filler: Filler, i: int) -> Node:
    """The fill, or the logarithm of it plus its shift."""
    scales, row, terms = filler.model.scales, filler.used.index(i), []
    level = scales[i].centre + scales[i].spread * filler.means[row]
    for j, weight, mean in zip(filler.used, filler.weights[row], filler.means, strict=True):
        if weight := float(weight * scales[i].spread / scales[j].spread):
            terms.append(multiply((number(weight), _unscaled(scales[j], input_(j)))))
            level -= weight * (scales[j].centre + scales[j].spread * mean)
    return add((number(float(level)), *terms))


def bounded(scale: Scale, value: Node) -> Node:
    """From what `unbounded` gives."""
    if scale.shift is not None:
        value = add((build("exp", value), number(-scale.shift)))
    return build("min", build("max", value, number(scale.low)), number(scale.high))


def fill_formulas(filler: Filler | None) -> dict[int, Node]:
    """By input, for those that have a helper."""
    if not filler:
        return {}
    return {
        i: bounded(filler.model.scales[i], unbounded(filler, i))
        for i, weights in zip(filler.used, filler.weights, strict=True)
        if weights.any()
    }
