"""The pairs of a numeric column's values between which its effect is given."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import scipy

from ..formulas.evaluation import Array, evaluate
from ..formulas.operators import COMPARISONS, EXTREMES
from ..formulas.tree import MINUS_ONE, Node, inputs, join, walk
from .fields import Field
from .records import ColumnRecord

_GRID = 257  # values of a column, among which thresholds are looked for
_DIGITS = 3  # to which a value is quoted, of the distance to the one that it is compared with
Span = tuple[float, float]


def quartiles(field: Field) -> list[float]:
    """Where a model stores none: the ends of a round step near the mean, and their middle."""
    scale = field.scale
    assert scale
    if found := scale.quartiles:
        return [quoted(field, value, found[2] - found[0] or scale.spread) for value in found]
    if not scale.spread:
        return [scale.mean] * 3
    step = _round_step(scale, scale.spread)
    start = step * math.floor(scale.mean / step)
    start += step * (start <= scale.low)
    return [quoted(field, start + share * step, step) for share in (0, 0.5, 1)]


def _round_step(scale: ColumnRecord, most: float) -> float:
    unit = 10.0 ** math.floor(math.log10(most))
    step = unit * max(digit for digit in (1, 2, 5) if digit == 1 or unit * digit < most)
    return max(step, 1.0) if scale.whole else step


def quoted(field: Field, value: float, distance: float) -> float:
    """Without the digits that are nothing beside a distance. A small value keeps its first two."""
    if field.scale and field.scale.whole:
        return float(round(value))
    if not (value and distance):
        return float(value)
    digits = _DIGITS + math.floor(math.log10(abs(value))) - math.floor(math.log10(distance))
    return float(f"{value:.{max(digits, 2)}g}")


def _switches(tree: Node) -> Iterator[Node]:
    """Formulas that change their sign where this one has a kink or a step.

    A spline's knots are neither, since it takes the cube of what lies beyond them.
    """
    smooth = {own.args[0] for _, own in walk(tree) if own.op == "pow" and own.args[1].value > 2}
    for _, node in walk(tree):
        if node.op in (*EXTREMES, *COMPARISONS) and node not in smooth:
            yield join("add", [node.args[0], join("mul", [MINUS_ONE, node.args[1]])])
        elif node.op == "abs":
            yield node.args[0]


def thresholds(field: Field, tree: Node, row: Array) -> list[float]:
    """Within the column's range, while the other inputs are as in the row."""

    def at(values: Array | float, switch: Node) -> Array:
        return evaluate(switch, field.rows(row, np.atleast_1d(values)))

    grid, found = np.linspace(*field.ends, _GRID), set()
    for switch in _switches(tree):
        if inputs(switch) & field.inputs.keys():
            signs = np.sign(at(grid, switch))
            for a, b in pairwise(np.flatnonzero(signs)):
                if signs[a] * signs[b] < 0:
                    root = scipy.optimize.brentq(
                        lambda value, of: at(value, of)[0], grid[a], grid[b], (switch,), 1e-300
                    )
                    found.add(float(f"{root:.12g}"))
    return sorted(found)


def _beyond(field: Field, value: float, sign: int) -> float:
    """A round step of up to one SD further, but within the range."""
    assert field.scale
    end = field.ends[sign > 0]
    if (room := min(field.scale.spread, sign * (end - value) / 2)) <= 0:
        return value
    step = _round_step(field.scale, room)
    return sign * min(step * round(sign * value / step + 1), sign * end)


def spans(field: Field, knots: list[float]) -> Iterator[Span]:
    """The quartiles' span, its parts between any thresholds, and a span across each other one."""
    assert field.scale
    low, _, high = quartiles(field)
    if low == high:  # most rows have one value
        low, high = sorted((low, _beyond(field, low, 1 if field.scale.mean >= low else -1)))
    yield low, high
    if inner := [knot for knot in knots if low < knot < high]:
        yield from pairwise((low, *inner, high))
    for sign, start in (-1, low), (1, high):
        for knot in knots[::sign]:
            if sign * knot >= sign * start:
                end = _beyond(field, knot, sign)
                yield min(start, end), max(start, end)
                start = end
