"""Interval arithmetic: is a formula safe everywhere in a box of inputs?"""

import math
from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from .evaluation import Array, evaluate
from .operators import FUNCTIONS, OPERATORS, Interval, UnsafeError
from .tree import Node, inputs, walk

__all__ = ["Box", "Interval", "RowsBox"]

_LARGEST = 1e60  # fourth powers of a term must still fit in a float
_TRIALS = 512
_DEFINED = 0.9  # of made-up rows, which may lie where no real one can
_STEEPEST = 12  # for a fixed exponent; half as much for one that is fitted
_FLATTEST = 0.01  # below this a fitted exponent is running away to imitate a logarithm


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

    def trend(self, tree: Node, column: int) -> int | None:
        """1 if a tree never falls with an input, -1 if it never rises, 0 if both; else None."""
        if column not in inputs(tree):
            return 0
        if not tree.args:
            return 1
        trends, ranges = [self.trend(arg, column) for arg in tree.args], []
        for arg in tree.args:
            if (own := self.range(arg)) is None:
                return None
            ranges.append(own)
        signs = set()
        for i, trend in enumerate(trends):
            slope = _slope(tree.op, ranges, i) if trend else 0
            if trend is None or slope is None:
                return None
            signs.add(trend * slope)
        return None if signs >= {1, -1} else sum(signs)

    def reached(self, tree: Node) -> Interval | None:
        """As `range`, which is too wide where an input occurs twice. Then it is found by trial."""
        bounds = self.range(tree)
        if bounds is None or sum(own.op == "input" for _, own in walk(tree)) == len(inputs(tree)):
            return bounds
        values = evaluate(tree, self._trials)
        low, high = float(values.min()), float(values.max())
        return max(low - (high - low) / 4, bounds[0]), min(high + (high - low) / 4, bounds[1])

    @cached_property
    def _trials(self) -> Array:
        """Rows that crowd towards the box's sides and corners."""
        lows, highs = np.transpose(self._ranges)[..., None]
        shares = np.random.default_rng(0).beta(0.25, 0.25, (len(lows), _TRIALS))
        return lows + (highs - lows) * shares

    def _range(self, tree: Node) -> Interval:
        if not tree.args:
            return self._ranges[tree.label] if tree.op == "input" else (tree.value, tree.value)
        known = self._known.get(tree)
        if known is None:
            if tree.op == "pow" and not _moderate(tree.args[1]):
                raise UnsafeError
            known = _apply(tree.op, [self._range(arg) for arg in tree.args])
            if not -_LARGEST < known[0] <= known[1] < _LARGEST:
                raise UnsafeError
            self._known[tree] = known
        return known


def _slope(op: str, args: list[Interval], position: int) -> int | None:
    """The sign of an operator's slope by one operand, if that is the same throughout."""
    if op == "add":
        return 1
    if op == "mul":
        low, high = _apply(op, args[:position] + args[position + 1 :])
        return 1 if low >= 0 else -1 if high <= 0 else None
    grids = [np.linspace(*own, 200 if i == position else 3) for i, own in enumerate(args)]
    with np.errstate(all="ignore"):
        steps = np.diff(OPERATORS[op].value(*np.meshgrid(*grids, indexing="ij")), axis=position)
    return 1 if (steps >= 0).all() else -1 if (steps <= 0).all() else None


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
    return FUNCTIONS[op].bounds(*args)


def _power(low: float, high: float, least: float, most: float) -> Interval:
    whole = least == most and least.is_integer()
    spans_zero = low <= 0 <= high
    if (low < 0 and not whole) or (spans_zero and least <= 0):
        raise UnsafeError
    corners = [math.pow(base, exponent) for base in (low, high) for exponent in (least, most)]
    if spans_zero:
        corners.append(0.0)
    return min(corners), max(corners)


class RowsBox(Box):
    """Asks only for a value on most of some rows, since a law may have a pole between them."""

    def __init__(self, ranges: Sequence[Interval], x: Array) -> None:
        super().__init__(ranges)
        self._x, self._values = x, dict[Node, Array]()

    def _on_rows(self, tree: Node) -> Array:
        if not tree.args:
            return self._x[tree.label] if tree.op == "input" else np.array([tree.value])
        if (values := self._values.get(tree)) is None:
            if tree.op == "pow" and not _moderate(tree.args[1]):
                raise UnsafeError
            if len(self._values) > 20_000:
                self._values.clear()
            args, apply = [*map(self._on_rows, tree.args)], OPERATORS[tree.op].value
            values = self._values[tree] = reduce(apply, args) if args[1:] else apply(*args)
        return values

    def _range(self, tree: Node) -> Interval:
        if (known := self._known.get(tree)) is None:
            with np.errstate(all="ignore"):
                values = self._on_rows(tree)
            finite = values[np.abs(values) < _LARGEST]
            if len(finite) < _DEFINED * len(values):
                raise UnsafeError
            known = self._known[tree] = float(finite.min()), float(finite.max())
        return known
