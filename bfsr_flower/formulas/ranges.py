"""Interval arithmetic: is a formula safe everywhere in a box of inputs?"""

import math
from collections.abc import Sequence

from .tree import Node

Interval = tuple[float, float]
_LARGEST = 1e60  # fourth powers of a term must still fit in a float
_MOST_PERIODS = 6  # a sine that turns more often over the box is likely fitting noise
_STEEPEST = 12  # for a fixed exponent; half as much for one that is fitted
# Past these three a constant is running away to imitate a step, a spike or a logarithm.
_FLATTEST = 0.01
_DEEPEST_DECAY = -200
_WIDEST_GROWTH = 30


class _UnsafeError(ArithmeticError):
    pass


class Box:
    """A range for each input, and the ranges of the trees seen so far."""

    def __init__(self, ranges: Sequence[Interval]) -> None:
        self._ranges = [(float(low), float(high)) for low, high in ranges]
        self._known: dict[Node, Interval] = {}

    def range(self, tree: Node) -> Interval | None:
        """Bounds on a canonical tree's values, or None if it may be undefined or wild."""
        if len(self._known) > 200_000:
            self._known.clear()
        try:
            return self._range(tree)
        except (ArithmeticError, ValueError):
            return None

    def _range(self, tree: Node) -> Interval:
        if not tree.args:
            return self._ranges[tree.label] if tree.op == "input" else (tree.value, tree.value)
        known = self._known.get(tree)
        if known is None:
            if tree.op == "pow" and not _moderate(tree.args[1]):
                raise _UnsafeError
            known = _apply(tree.op, [self._range(arg) for arg in tree.args])
            if not -_LARGEST < known[0] <= known[1] < _LARGEST:
                raise _UnsafeError
            self._known[tree] = known
        return known


def _moderate(exponent: Node) -> bool:
    if exponent.op == "constant":
        return _FLATTEST <= abs(exponent.value) <= _STEEPEST / 2
    return abs(exponent.value) <= _STEEPEST


def _apply(op: str, args: list[Interval]) -> Interval:
    low, high = args[0]
    match op:
        case "add":
            return sum(arg[0] for arg in args), sum(arg[1] for arg in args)
        case "mul":
            for a, b in args[1:]:
                corners = low * a, low * b, high * a, high * b
                low, high = min(corners), max(corners)
            return low, high
        case "pow":
            return _power(low, high, *args[1])
        case "exp" if low < _DEEPEST_DECAY or (high > 1 and high - low > _WIDEST_GROWTH):
            raise _UnsafeError
        case "log" | "exp" | "tanh":
            increasing = getattr(math, op)
            return increasing(low), increasing(high)
        case "abs":
            return max(low, -high, 0.0), max(-low, high)
        case "sin":
            return _sine(low, high)
        case "cos":
            return _sine(low + math.pi / 2, high + math.pi / 2)
    raise KeyError(op)


def _power(low: float, high: float, least: float, most: float) -> Interval:
    whole = least == most and least.is_integer()
    spans_zero = low <= 0 <= high
    if (low < 0 and not whole) or (spans_zero and least <= 0):
        raise _UnsafeError
    corners = [math.pow(base, exponent) for base in (low, high) for exponent in (least, most)]
    if spans_zero:
        corners.append(0.0)
    return min(corners), max(corners)


def _sine(low: float, high: float) -> Interval:
    if high - low > _MOST_PERIODS * math.tau:
        raise _UnsafeError
    ends = math.sin(low), math.sin(high)
    trough = (-math.pi / 2 - low) % math.tau <= high - low
    crest = (math.pi / 2 - low) % math.tau <= high - low
    return -1.0 if trough else min(ends), 1.0 if crest else max(ends)
