import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bfsr_flower.protocol.secure.curvatures import read_curvature, write_curvature
from bfsr_flower.protocol.secure.keys import Members, stream
from bfsr_flower.protocol.secure.words import NARROW, WIDE, MismatchError, Reader, Writer, added
from bfsr_flower.statistics.curvature import Curvature, compressed


def words(site, write, *arguments):
    writer = Writer(stream(b"secret", bytes([site])), stream(b"dither", bytes([site])))
    write(writer, *arguments)
    return writer.words()


def total(rows, slot):
    written = [words(i, Writer.floats, np.array(own, float), slot) for i, own in enumerate(rows)]
    return Reader(written)


@given(st.lists(st.floats(-1e300, 1e300, allow_subnormal=False), min_size=3, max_size=9))
def test_a_total_is_within_half_a_last_place_of_each_share(values):
    (found,), _ = total([[own] for own in values], WIDE).take((1,), WIDE)
    error = abs(Fraction(found, 2**WIDE.point) - sum(map(Fraction, values)))
    assert error <= sum(Fraction(math.ulp(own)) / 2 for own in values if own)


def test_counts_add_up_exactly():
    found = total([[3, 0, 2**31], [4, 0, -1], [5, 0, 1]], NARROW).floats((3,), NARROW)
    assert found.tolist() == [12, 0, 2**31]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 2.0**80, -(2.0**80), 1e300])
def test_an_overflow_is_detected_and_spares_its_neighbours(bad):
    found = total([[1, bad, 2], [3, 1, 4], [5, -bad, -6]], NARROW).floats((3,), NARROW)
    np.testing.assert_array_equal(found, [9, np.nan, 0])


def test_the_largest_shares_of_many_sites_do_not_overflow():
    largest = 2.0**80 * (1 - 1e-9)
    found = total([[largest, -largest]] * 250, NARROW).floats((2,), NARROW)
    np.testing.assert_allclose(found, [250 * largest, -250 * largest], rtol=1e-15)


def test_a_void_total_hides_the_other_sites_shares():
    others = words(0, Writer.floats, np.full(400, 7.0), NARROW)
    void = words(1, Writer.floats, np.full(400, np.nan), NARROW)
    slots = np.frombuffer(added([others, void], (), len(void))[:-16], np.uint8).reshape(400, -1)
    assert abs(np.unpackbits(slots[:, :27], axis=1).mean(axis=0) - 0.5).max() < 0.12


def test_the_last_bits_of_a_total_do_not_show_a_small_share():
    small = 1 / 3 * 2.0**-60
    (found,), _ = total([[0.1], [0.7], [small]], NARROW).take((1,), NARROW)
    below_the_others = found % 2 ** (NARROW.point - 56) / 2**NARROW.point
    assert below_the_others != pytest.approx(small, rel=1e-3, abs=0)


def test_masks_that_do_not_cancel_are_noticed():
    plain = words(0, Writer.floats, np.ones(3), NARROW)
    mask = stream(b"pair", b"")(len(plain))
    plus, minus = added([plain, mask], (), len(plain)), added([plain], [mask], len(plain))
    assert Reader([plus, minus, plain]).floats((3,), NARROW).tolist() == [3, 3, 3]
    for broken in [plus, plain, plain], [plus, minus, plain[32:]]:
        with pytest.raises(MismatchError):
            Reader(broken)


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_least_squares_keep_their_precision_at_a_condition_number_of_a_billion(scale):
    rng = np.random.default_rng(0)
    x = 1e9 + rng.normal(size=90)
    rows = np.column_stack([np.ones(90), scale * x, np.zeros(90), 2.5 * (x - 1e9)])
    parts = [
        Curvature(30, 30, compressed(own), own.mean(0), 0, np.ones(2)) for own in np.split(rows, 3)
    ]
    found = read_curvature(
        Reader([words(i, write_curvature, 4, c) for i, c in enumerate(parts)]), 4
    )
    assert found.spectrum().solve(found.residuals)[1] * scale == pytest.approx(2.5, rel=1e-6)
    np.testing.assert_allclose(found.means, rows.mean(axis=0), rtol=1e-13)
    assert not found.root[:, 2].any()


@pytest.mark.parametrize(("count", "each"), [(3, 2), (7, 6), (8, 6), (100, 14), (1000, 20)])
def test_neighbours_are_mutual_and_few(count, each):
    members = Members({f"site {i}": "" for i in range(count)})
    near = {name: members.neighbours(name) for name in members.names}
    assert {*map(len, near.values())} == {each}
    assert all(name in near[other] for name in near for other in near[name])
