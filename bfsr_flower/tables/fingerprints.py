"""Digests by which a model knows its rows again, and from which nobody can work them out.

A *fingerprint* is the sum of the rows' 64-bit hashes, put through a one-way function. The sum does
not depend on the order of rows, and running sums find a batch inside a longer table. It never
leaves a site itself, since the difference of two sums is the hash of the rows that differ.

Whoever can try all possible tables can solve any digest that they can compute. So a table that
`is_guessable` has a fingerprint only under its site's secret key. An *outline* is a digest of means
and SDs, so solving it gives no more than those.

Both guard against mistakes, and not against someone who means to deceive.
"""

import hashlib
import math
from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from ..formulas.evaluation import Array

Hashes = NDArray[np.uint64]
KEY_BYTES = 32
PUBLIC_KEY = bytes(KEY_BYTES)
SAFE_BITS = 128  # nobody can try two to this power of tables
FEWEST_IN_OUTLINE = 10  # patients; the results give the means of no smaller site either
OUTLINE_STEP = 1e-4  # in SDs; far above the rounding error of any way to sum
_OFF_TIES = 1 / math.pi  # shifts the steps, so that no round number lies between two
_NOISY_BITS = 28  # of a float's 52; a trip through a text file may change the last few
_CHANCE_ROWS = 4  # so few rows can recur inside a longer table by chance
_RARE_BITS = 20  # a match that chance gives once in two to this power is taken as real


def row_hashes(columns: Iterable[Array]) -> Hashes:
    hashes = np.zeros(1, np.uint64)
    for column in columns:
        rounded = ((column + 0.0).view(np.uint64) + (1 << _NOISY_BITS - 1)) >> _NOISY_BITS
        hashes = hashes + rounded + 0x9E3779B97F4A7C15  # with the next lines, SplitMix64
        hashes = (hashes ^ hashes >> 30) * 0xBF58476D1CE4E5B9
        hashes = (hashes ^ hashes >> 27) * 0x94D049BB133111EB
        hashes ^= hashes >> 31
    return hashes


def _one_way(sums: Hashes, rows: int, key: bytes) -> Hashes:
    """Half of each sum's AES block. Without the other half, not even the key undoes it."""
    blocks = np.column_stack([sums, np.full(len(sums), rows, np.uint64)]).astype("<u8")
    encrypted = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(blocks.tobytes())
    return np.frombuffer(encrypted, "<u8")[::2]


def fingerprint(hash_sum: int, rows: int, key: bytes) -> str:
    return f"{int(_one_way(np.array([hash_sum], np.uint64), rows, key)[0]):016x}"


def contains(hashes: Hashes, rows: int, wanted: str, key: bytes) -> bool:
    """Whether these rows have the fingerprint, or so many consecutive ones that it is no chance.

    A longer export mostly begins or ends with the old rows. Anywhere else they must be varied,
    since some stretch of a long table of a few yes/no columns matches any batch.
    """
    if not (rows == len(hashes) or _CHANCE_ROWS < rows < len(hashes)):
        return False
    sums = np.insert(hashes, 0, 0).cumsum()
    starts = np.flatnonzero(_one_way(sums[rows:] - sums[:-rows], rows, key) == int(wanted, 16))
    if not len(starts):
        return False
    last, stretch = len(hashes) - rows, hashes[starts[0] : starts[0] + rows]
    if starts[0] == 0 or starts[-1] == last:
        return True
    return table_bits(*_variety(stretch)) > _RARE_BITS + math.log2(last)


def _variety(hashes: Hashes) -> tuple[int, float]:
    """How many unlike rows there are, and from how many equally likely kinds they seem drawn.

    The latter follows from the share of pairs that are alike, so derived columns add nothing.
    """
    counts = np.unique(hashes, return_counts=True)[1]
    alike, pairs = int((counts * (counts - 1) // 2).sum()), math.comb(len(hashes), 2)
    return len(counts), max(pairs / (alike + 1), 1.0)


def table_bits(unlike: float, kinds: float) -> float:
    """About log2 of the number of tables that have so many unlike rows, out of so many kinds."""
    return unlike * math.log2(math.e * max(kinds / unlike, 1.0))


def is_guessable(columns: list[Array]) -> bool:
    """Whether someone could try all tables like this, if they knew its most varied column.

    That one may be no secret, as a ladder of doses or a run of days is not.
    """
    if len(columns) < 2:
        return True
    known = int(np.argmax([len(np.unique(column)) for column in columns]))
    unlike, kinds = _variety(row_hashes(columns[:known] + columns[known + 1 :]))
    if table_bits(unlike, kinds) >= SAFE_BITS:
        return False
    # Few kinds of row still go with the known values in many ways, if the table is long.
    return _variety(row_hashes(columns))[0] * math.log2(min(kinds, math.e)) < SAFE_BITS


def outline(rows: int, means: Array, spreads: Array, covariances: Array | None = None) -> str:
    """The arrays have an entry for each input, and then one for the outcome."""
    varies = spreads > 2.0**-_NOISY_BITS * np.abs(means)
    units = np.where(varies, spreads, np.abs(means))
    units = np.where(units > 0, units, 1.0)
    figures = [varies, np.log(units), means / units]
    if covariances is not None:
        figures.append(covariances / units / units[-1])
    steps = np.floor(np.concatenate(figures) / OUTLINE_STEP + _OFF_TIES).astype("<i8")
    return hashlib.sha256(f"{rows},".encode() + steps.tobytes()).hexdigest()[:16]
