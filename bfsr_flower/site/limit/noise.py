"""Secret noise in a search's sums. It follows from the rows, so asking again gives the same."""

from typing import NamedTuple

import numpy as np

from ...formulas.evaluation import Array

_BITS = 6
_UNEVEN = 0.02  # the SD of the rows' weights; an estimate moves by this share of its standard error
_SHIFTS = 2**14, 2**14 - 1  # two secret streams are added, each from a place of the column's own


class Blur(NamedTuple):
    """What is added to one column."""

    sd: float
    number: int  # columns with other numbers have unrelated noise


def rounded(values: Array) -> Array:
    """To about two digits."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.round(fractions * 2**_BITS), exponents - _BITS)


class Noise:
    def __init__(self, rng: np.random.Generator, rows: int) -> None:
        self._weights = np.exp(_UNEVEN * rng.standard_normal(rows))
        self._streams = rng.standard_normal((2, rows + max(_SHIFTS))) / 2**0.5

    def weights(self, rows: int) -> Array:
        """With a mean of 1. The digits of an exact sum over a few rows would give their values."""
        return self._weights[:rows] / self._weights[:rows].mean()

    def of(self, blur: Blur, start: int, count: int) -> Array:
        """For so many rows from that position on."""
        first, second = (start + blur.number % length for length in _SHIFTS)
        return blur.sd * (self._streams[0, first:][:count] + self._streams[1, second:][:count])
