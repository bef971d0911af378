"""Values that stand apart from the rest of their column.

Both tests ask how likely the gap below the highest values is, given the gaps further down. On a
logarithmic scale even a long tail is at most exponential. There the gap below the m highest values,
times m, has one distribution for every m (Rényi, 1953). A cap only merges the highest values, so it
leaves no gap.
"""

import re

import numpy as np

from ..formulas.evaluation import Array
from .moments import Indices

FEWEST_VALUES = 8
_TAIL = 20  # values, whose gaps show the tail's scale
# The numbers that forms and programs use for a missing value.
_CODE = re.compile(r"-?9+(\.9+)?|-?9+[5-8]|-?(7+|8+)|-[1-9]|-100+|-3276[78]|32767|-2147483648")
_CHANCE = 2e-3
# A real value seldom hits a long code exactly, so such a number needs less evidence.
_LONG_CODE, _LONG_CODE_CHANCE = 70, 0.01
_LONGER_CODE = 700
_MOST_LONE = 3
# A slip of the unit or the decimal point changes a value and its distance from the median by at
# least the first factor. The second needs less evidence, since few tails are that long.
_LONE_FACTOR, _GROSS_FACTOR = 5, 100
_LONE_CHANCE, _GROSS_CHANCE = 1e-3, 0.05
_MOST_OFFSET = 4  # median distances; a zero further off says nothing about the tail
_SPIKE = 5  # how many times as often as any neighbour a code inside the range must occur


def is_usual_code(value: float) -> bool:
    """Zeros and sixes are in use too, but the checks cannot tell them from measurements."""
    text = f"{value:.12g}"
    return bool(_CODE.fullmatch(text) or re.fullmatch("-?(0|6+)", text))


def _chance(rest: Array, value: float, copies: int, step: float = 0.0) -> float:
    """That so many copies lie as far above the sorted `rest`, less a `step` for rounding."""
    floor = rest[-min(_TAIL + 2 * copies, len(rest))]
    if floor == rest[-1]:
        floor = rest[max(np.searchsorted(rest, floor) - 1, 0)]
    excess = rest[rest > floor] - floor
    if not len(excess):
        return 1.0
    gaps = excess.sum() + copies * (rest[-1] - floor)
    return float((1 + copies * max(value - rest[-1] - step, 0) / gaps) ** -len(excess))


def _is_apart(rest: Array, value: float, copies: int) -> bool:
    """Whether a value lies beyond either end of the sorted `rest`, by more than its tail allows."""
    if value < -_LONG_CODE and rest[0] >= 0:  # as -99 is among amounts
        return True
    if value < rest[0]:
        rest, value = -rest[::-1], -value
    below = rest[rest < rest[-1]]
    # Grades and doses have gaps by design, of which the next may well be three times the last.
    if not len(below) or value - rest[-1] <= 3 * (rest[-1] - below[-1]):
        return False
    middle = rest[len(rest) // 2]
    if abs(value) > _LONGER_CODE and value - middle > _LONE_FACTOR * (rest[-1] - middle) > 0:
        return True  # however few rows there are to show the tail
    # The scale is linear over the usual values, and logarithmic beyond them.
    reach = np.quantile(np.abs(rest[rest != middle] - middle), 0.95)
    scaled = np.arcsinh((np.r_[rest, below[-1], value] - middle) / reach)
    chance = _chance(scaled[:-2], scaled[-1], copies, step=scaled[-3] - scaled[-2])
    return chance < (_LONG_CODE_CHANCE if abs(value) > _LONG_CODE else _CHANCE)


def missing_codes(values: Array) -> list[float]:
    """The values that look like such codes and stand apart."""
    distinct, counts = np.unique(values, return_counts=True)
    rounded = distinct.round(2)  # single precision has 99.9 a little off
    near = np.flatnonzero((np.abs(distinct - rounded) < 1e-4) & (np.abs(rounded) >= 1))
    coded = np.zeros(len(distinct), bool)
    coded[[i for i in near if _CODE.fullmatch(f"{rounded[i]:.12g}")]] = True
    plain = np.flatnonzero(~coded)
    if counts[plain].sum() < FEWEST_VALUES:
        return []
    found = [i for i in np.flatnonzero(coded).tolist() if _is_spike(distinct, counts, i, plain)]
    low, high, last = plain[0], plain[-1], len(distinct) - 1
    # Going outward, the first candidate that is apart takes those beyond it along.
    for outward in range(high + 1, last + 1), range(low - 1, -1, -1):
        for n, i in enumerate(outward):
            inner = slice(low, i) if i > high else slice(i + 1, high + 1)
            rest = np.repeat(distinct[inner], counts[inner])
            if _is_apart(rest, distinct[i], counts[outward[n:]].sum()):
                found += outward[n:]
                break
    return distinct[found].tolist()


def _is_spike(distinct: Array, counts: Indices, i: int, plain: Indices) -> bool:
    """A code of three digits or more can hide inside a long tail."""
    neighbours = np.r_[counts[max(i - _TAIL, 0) : i], counts[i + 1 : i + 1 + _TAIL]]
    is_inside = plain[0] < i < plain[-1] and len(neighbours) > _TAIL
    return is_inside and abs(distinct[i]) > _LONGER_CODE and counts[i] > _SPIKE * neighbours.max()


def has_stray_zeros(values: Array) -> bool:
    """Whether zeros lie far below all other values, as a limit of detection does not."""
    others = np.unique(values[values != 0])
    is_measured = len(others) >= FEWEST_VALUES and (values == 0).any()
    return bool(is_measured and others[0] > np.median(others) / _LONE_FACTOR > 0)


def lone_values(values: Array) -> list[float]:
    """The few values that are far further from the median than all others."""
    if len(values) < FEWEST_VALUES:
        return []
    shifts = values - (middle := np.median(values))
    ordered = np.sort(np.abs(shifts[shifts != 0]))
    for count in range(min(_MOST_LONE, len(ordered) // 5), 0, -1):
        reach, least = ordered[-count - 1], ordered[-count]
        if least <= _LONE_FACTOR * reach:
            continue
        # Each side has a tail of its own, and one of amounts grows from zero, not from the median.
        side = shifts * np.sign(shifts[np.abs(shifts).argmax()])
        tail = np.sort(side[(side >= 0) & (side < least)])
        tail = tail if tail.any() else np.r_[0, ordered[:-count]]
        offset = min(abs(middle), _MOST_OFFSET * np.median(ordered)) or np.median(ordered)
        chance = count**2 * _chance(np.log(tail + offset), np.log(least + offset), count)
        if chance < (_GROSS_CHANCE if least > _GROSS_FACTOR * reach else _LONE_CHANCE):
            found = np.unique(values[np.abs(shifts) >= least])
            ratios = found / middle if middle else np.zeros(len(found))
            return found[(ratios > _LONE_FACTOR) | (ratios < 1 / _LONE_FACTOR)].tolist()
    return []
