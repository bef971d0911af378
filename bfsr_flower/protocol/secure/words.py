"""Numbers as wide integers, which add up exactly and can be masked.

An answer is one long integer, little-endian, with a slot for each number. Answers and masks are
added modulo 2 to the power of its length. A slot's top bits leave room for every site's share, so
the total never carries from one slot into the next.

A number that a site cannot give, as it is undefined or beyond its slot, is *void*: the site puts a
secret random value there, above any true total. So the coordinator sees that the total is void, and
not what the other sites' shares add up to.
"""

import math
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...formulas.evaluation import Array

Integers = NDArray[np.object_]  # Python's own, which have any width
Flags = NDArray[np.bool_]
Stream = Callable[[int], bytes]  # gives that many more random bytes

MOST_SITES = 2**14
_SPARE, _VOID = 48, 32  # a slot's top bits that one site's number leaves free, and any true total
_CHECK = 16  # bytes after the last slot, which are zero once the masks have cancelled
_MANTISSA = 53
_ORDER: Literal["little"] = "little"


class Slot(NamedTuple):
    size: int  # in bytes
    point: int  # how many bits lie after the binary point

    @property
    def limit(self) -> int:
        return 1 << 8 * self.size - _SPARE


NARROW = Slot(32, 128)  # up to 1e24, in steps of 3e-39
DOUBLE = Slot(64, 256)  # for the squares of such numbers
WIDE = Slot(288, 1248)  # up to 2e303, in steps below that of any float


class MismatchError(ValueError):
    """The masks have not cancelled, or the answers are not of one question."""


def added(plus: Iterable[bytes], minus: Iterable[bytes], size: int) -> bytes:
    """The sum of some long integers less that of others, all of `size` bytes."""

    def total(parts: Iterable[bytes]) -> int:
        limbs = np.zeros(size // 4, np.uint64)
        for part in parts:
            if len(part) != size:
                raise MismatchError
            limbs += np.frombuffer(part, "<u4")
        low, carried = (own.astype("<u4").tobytes() for own in (limbs, limbs >> np.uint64(32)))
        return int.from_bytes(low, "little") + (int.from_bytes(carried, "little") << 32)

    return (total(plus) - total(minus) & (1 << 8 * size) - 1).to_bytes(size, "little")


def _integers(data: bytes, size: int) -> Integers:
    slots = np.frombuffer(data, f"V{size}").tolist()
    return np.fromiter(map(int.from_bytes, slots, repeat(_ORDER)), np.object_, len(slots))


def shifted(values: Integers, by: Any) -> Integers:
    """Times 2**by, rounded down."""
    return values << np.maximum(by, 0) >> np.maximum(np.negative(by), 0)


def as_floats(values: Integers, point: Any) -> Array:
    """The nearest floats to values / 2**point."""
    ones = np.ones(np.shape(point), object)
    above, below = np.maximum(point, 0), np.maximum(np.negative(point), 0)
    return np.asarray((values << below) / (ones << above), float)


class Writer:
    """Lays out one site's answer. `secret` gives void values, and `dither` the bits to fill in."""

    def __init__(self, secret: Stream, dither: Stream) -> None:
        self._secret, self._dither, self._chunks = secret, dither, list[bytes]()

    def widened(self, values: Integers, by: Any, exact: Any) -> Integers:
        """Times 2**by. Unless `exact`, a value moves at random by up to half of its last place.

        Or else the last bits of a total would be those of the site with the smallest share.
        """
        by = np.broadcast_to(by, values.shape)
        new = np.where(exact, 0, np.maximum(by, 0))
        size = int(new.max(initial=0)) // 8 + 1
        noise = _integers(self._dither(size * values.size), size).reshape(values.shape)
        moves = (noise - (1 << 8 * size - 1)) >> 8 * size - new
        return shifted(values, by) + np.where(new > 0, moves, 0)

    def integers(self, values: Any, point: Any) -> Integers:
        """Finite floats, times 2**point. Whole numbers stay exact."""
        values = np.atleast_1d(np.asarray(values, float))
        fractions, exponents = np.frexp(values)
        mantissas = np.ldexp(fractions, _MANTISSA).astype(np.int64).astype(object)
        exact = (values % 1 == 0) & (exponents <= _MANTISSA - 20)  # or it is whole by its size
        return self.widened(mantissas, exponents.astype(np.int64) - _MANTISSA + point, exact)

    def put(self, values: Integers, slot: Slot, void: Any = False) -> None:
        limit, size = slot.limit, slot.size
        void = ((np.abs(values) >= limit) | void).ravel()
        words, least = values.ravel() + limit, 1 << 8 * size - _VOID
        noise = _integers(self._secret(size * int(void.sum())), size)
        words[void] = least + (noise >> _SPARE - _VOID + 1)
        self._chunks += map(int.to_bytes, words.tolist(), repeat(size), repeat(_ORDER))

    def floats(self, values: Any, slot: Slot, void: Any = False) -> None:
        """What is not finite is void."""
        finite = np.isfinite(values)
        self.put(self.integers(np.where(finite, values, 0), slot.point), slot, void | ~finite)

    def words(self) -> bytes:
        return b"".join([*self._chunks, bytes(_CHECK)])


class Reader:
    """Reads the total of all sites' words, in the order in which they were written."""

    def __init__(self, words: list[bytes]) -> None:
        size = len(words[0])
        if size % 4 or not (total := added(words, (), size)).endswith(bytes(_CHECK)):
            raise MismatchError
        self._data, self._at, self._sites = total[:-_CHECK], 0, len(words)

    def take(self, shape: tuple[int, ...], slot: Slot) -> tuple[Integers, Flags]:
        """The totals, with 0 for a void one, and which are void."""
        start, self._at = self._at, self._at + math.prod(shape) * slot.size
        if self._at > len(self._data):
            raise MismatchError
        words = _integers(self._data[start : self._at], slot.size).reshape(shape)
        void = words >= 1 << 8 * slot.size - _VOID
        return np.where(void, 0, words - self._sites * slot.limit), void

    def floats(self, shape: tuple[int, ...], slot: Slot) -> Array:
        """NaN where a total is void."""
        values, void = self.take(shape, slot)
        return np.where(void, np.nan, as_floats(values, slot.point))

    def rest(self, slot: Slot) -> Array:
        """All the floats that are left."""
        return self.floats(((len(self._data) - self._at) // slot.size,), slot)

    def close(self) -> None:
        if self._at != len(self._data):
            raise MismatchError
