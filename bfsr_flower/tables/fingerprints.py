"""Fingerprints by which a model knows the rows that it has absorbed.

A table's fingerprint is the sum of its rows' 64-bit hashes. So it does not depend on the order of
rows, the fingerprints of parts add up to the whole's, and running sums find a batch inside a longer
table. It guards against mistakes, and not against someone who means to deceive.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ..formulas.evaluation import Array

Hashes = NDArray[np.uint64]
_NOISY_BITS = 28  # of a float's 52; a trip through a text file may change the last few


def row_hashes(columns: Iterable[Array]) -> Hashes:
    hashes = np.zeros(1, np.uint64)
    for column in columns:
        rounded = ((column + 0.0).view(np.uint64) + (1 << _NOISY_BITS - 1)) >> _NOISY_BITS
        hashes = hashes + rounded + 0x9E3779B97F4A7C15  # with the next lines, SplitMix64
        hashes = (hashes ^ hashes >> 30) * 0xBF58476D1CE4E5B9
        hashes = (hashes ^ hashes >> 27) * 0x94D049BB133111EB
        hashes ^= hashes >> 31
    return hashes


def fingerprint(hashes: Hashes) -> str:
    return f"{int(hashes.sum()):016x}"


def joined(fingerprints: Iterable[str]) -> str:
    """The fingerprint of several tables together."""
    return fingerprint(np.array([int(text, 16) for text in fingerprints], np.uint64))


def contains(hashes: Hashes, rows: int, wanted: str) -> bool:
    """Whether some run of this many consecutive rows has the wanted fingerprint."""
    sums = np.insert(hashes, 0, 0).cumsum()
    return rows < len(sums) and bool((sums[rows:] - sums[:-rows] == int(wanted, 16)).any())
