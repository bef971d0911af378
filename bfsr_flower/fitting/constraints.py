"""Constraints on where the mode finder may take a formula."""

from collections.abc import Sequence

from ..formulas.linear import linear_parts
from ..formulas.operators import Interval
from ..formulas.ranges import Box
from ..formulas.tree import Node
from ..tables.schema import Schema
from .mode import Constraint

_MARGIN = 0.1  # of an input's range, on each side


def widen(low: float, high: float) -> Interval:
    """A range with a margin on each side. An input that keeps one sign goes on keeping it."""
    if high <= 0 and low < 0:
        mirrored = widen(-high, -low)
        return -mirrored[1], -mirrored[0]
    margin = _MARGIN * (high - low)
    if low > 0:  # the margin shrinks towards zero as on a logarithmic scale
        return max(low - margin, low * (low / high) ** _MARGIN), high + margin
    return low - margin if low < 0 else 0.0, high + margin


def safe_ranges(schema: Schema) -> tuple[Interval, ...]:
    """The inputs' widened ranges, over which a searched formula has to be safe."""
    return tuple(widen(*ends) for ends in zip(schema.lows, schema.highs, strict=True))


def safe_box(schema: Schema) -> Box:
    return Box(safe_ranges(schema))


def within_safe_ranges(schema: Schema) -> Constraint:
    return within(safe_ranges(schema))


def within(ranges: Sequence[Interval]) -> Constraint:
    """No constant gives its term a pole, an overflow or a racing sine in these inputs' ranges."""
    box = Box(ranges)

    def allowed(tree: Node) -> bool:
        parts = linear_parts(tree)
        moving = (part for part in (*parts.terms, parts.fixed) if part and part.free)
        return all(box.range(part) is not None for part in moving)

    return allowed
