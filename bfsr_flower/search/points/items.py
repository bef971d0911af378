"""The items that a score may have: levels, and thresholds at round numbers."""

import math
from bisect import bisect
from collections.abc import Iterator
from typing import NamedTuple

from ...formulas.parsing import indicator, quote
from ...formulas.tree import Node, branch, input_, number
from ...tables.encoding import MISSING_LEVEL, Encoding
from ...tables.schema import Schema

_STEP = 0.6  # of an input's SD, or of the value itself in a skewed one: the most between two cuts
_REACH = 3.0  # SDs from the mean, within which the cuts lie
_LOWEST = 0.05  # of a skewed input's mean; no cut lies nearer to zero
_MOST_CUTS, _CUTS_IN_ALL = 30, 300  # of one input, and of all
_LESS_ROUND = 2.0  # the price of a cut that is no multiple of the next larger step, as in BIC


class Item(NamedTuple):
    input: int
    cut: float | None = None  # it holds from this value on; or else where a level is 1
    price: float = 0.0

    @property
    def term(self) -> Node:
        x = input_(self.input)
        return x if self.cut is None else branch("at_least", x, number(self.cut))

    def condition(self, encoding: Encoding, is_reversed: bool) -> str:
        """As a formula has it. Empty for the reverse of one level among several."""
        x = encoding.inputs[self.input]
        if self.cut is not None:
            return f"[{quote(x.column)}{'<' if is_reversed else '>='}{self.cut:.12g}]"
        variable = next(own for own in encoding.variables if own.name == x.column)
        levels = variable.levels or (("0", "1") if variable.kind == "flag" else ())
        level = x.level or levels[-1]
        if not is_reversed:
            return indicator(x.column, level)
        others = [own for own in levels if own != level]
        return indicator(x.column, others[0]) if len(others) == 1 else ""


def _steps(largest: float, smallest: float) -> Iterator[float]:
    """Of 1, 2 or 5 times a power of ten, from the first at or below the `smallest` on."""
    powers = range(math.floor(math.log10(smallest)), math.ceil(math.log10(largest)) + 2)
    series = [float(f"{digit}e{power}") for power in powers for digit in (1, 2, 5)]
    yield from series[max(bisect(series, smallest) - 1, 0) :]


def _cuts(schema: Schema, i: int, most: int) -> list[Item]:
    mean, spread = schema.means[i], schema.spreads[i]
    low, high = (
        max(schema.lows[i], mean - _REACH * spread),
        min(schema.highs[i], mean + _REACH * spread),
    )
    is_skewed, least = schema.lows[i] >= 0 and spread > mean / 2, float(i in schema.whole)
    low = max(low, _LOWEST * mean) if is_skewed else low

    def finest(value: float) -> float:
        scale = _STEP * (min(spread, value) if is_skewed else spread)
        return max(next(_steps(scale, scale)), least)

    coarsest: dict[float, float] = {}  # each cut, and the largest step of which it is a multiple
    for step in _steps(max(abs(low), abs(high)), finest(low)):
        first, last = math.floor(low / step) + 1, math.floor(high / step)
        for cut in (float(f"{k * step:.12g}") for k in range(first, min(last, first + 100) + 1)):
            if step >= finest(cut):
                coarsest[cut] = step
    kept = sorted(coarsest, key=lambda cut: (-coarsest[cut] / finest(cut), abs(cut - mean)))[:most]
    return [Item(i, cut, _LESS_ROUND * (coarsest[cut] == finest(cut))) for cut in sorted(kept)]


def possible_items(schema: Schema, encoding: Encoding, inputs: list[int]) -> list[Item]:
    """Of these inputs."""
    numbers = {own.name for own in encoding.variables if own.kind == "number"}
    inputs = [i for i in inputs if encoding.inputs[i].level != MISSING_LEVEL]
    graded = [
        i
        for i in inputs
        if encoding.inputs[i].level is None and encoding.inputs[i].column in numbers
    ]
    most = min(max(_CUTS_IN_ALL // max(len(graded), 1), 1), _MOST_CUTS)
    return [item for i in inputs for item in (_cuts(schema, i, most) if i in graded else [Item(i)])]
