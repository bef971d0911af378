"""The search's moments as sums about an agreed centre, and back.

A site moves its centred moments to the agreed centre, and the coordinator moves their total to the
pooled mean. Both do so in integers, so the detour loses no digit. Moments `within` sites are
added up as they are.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...formulas.evaluation import Array
from ...statistics.moments import Indices, Layout, Moments, measure
from ..answers import Measurement
from ..questions import Frame, Terms
from .words import DOUBLE, NARROW, WIDE, Flags, Integers, Reader, Writer, as_floats, shifted

_POINT = NARROW.point
_FEWEST_BITS = 48  # of a sum of squares or weights; with fewer, it counts as zero


def _ints(values: Array) -> Indices:
    return values.astype(np.int64)


def _centres(frame: Frame, point: int) -> Integers:
    """In their columns' scales. Every site and the coordinator get the same integers."""
    fractions, exponents = np.frexp(frame.centres)
    mantissas = _ints(np.ldexp(fractions, 53)).astype(object)
    return shifted(mantissas, exponents - 53 + point - _ints(frame.scales))


@lru_cache(maxsize=8)
def _cells(layout: Layout) -> tuple[Indices, Indices, Indices, Indices]:
    """The two columns of each distinct cross-product.

    Then where each stands among those of `crossed` and `paired`, and which each of those is.
    """
    crossed = layout.pair(layout.base[:, None], np.arange(layout.width))
    distinct, first, inverse = np.unique(np.append(crossed, layout.pairs), True, True)
    return *np.divmod(distinct, layout.width), first, inverse


def _moved(sums: list[Integers], by: Integers) -> list[Integers]:
    """Sums of the powers 0, 1, ... of x, as those of x + by."""
    sums = list(sums)
    for first in range(1, len(sums)):
        for k in range(len(sums) - 1, first - 1, -1):
            sums[k] = sums[k] + (sums[k - 1] * by >> DOUBLE.point)
    return sums


def _write_products(to: Writer, own: Moments, layout: Layout, frame: Frame, within: bool) -> None:
    scales, unit, void = _ints(frame.scales), int(frame.weights[0]), ~own.defined
    (i, j, first, _), weight = _cells(layout), to.integers(own.rows, _POINT - unit)
    gaps = to.integers(own.means, _POINT - scales) - _centres(frame, _POINT)
    firsts = weight * gaps >> _POINT
    products = np.append(own.crossed, own.paired)[first]
    seconds = to.integers(products, _POINT - unit - scales[i] - scales[j])
    to.put(weight, NARROW, void[-1])
    to.put(firsts, NARROW, void)
    if not within:
        seconds += firsts[i] * gaps[j] >> _POINT
    to.put(seconds, NARROW, void[i] | void[j])


def _read_products(total: Reader, layout: Layout, frame: Frame, within: bool) -> Moments:
    """Without the higher powers. A column that varies by less than the slots show is constant."""
    scales, unit, (i, j, _, inverse) = _ints(frame.scales), int(frame.weights[0]), _cells(layout)
    (weight,), _ = total.take((1,), NARROW)
    firsts, void = total.take((layout.width,), NARROW)
    seconds, void_cells = total.take(i.shape, NARROW)
    void[i[void_cells & (i == j)]] = True
    void |= void[-1] or weight < 1 << _FEWEST_BITS
    gaps = (firsts << _POINT) // (weight or 1)
    if not within:
        seconds -= firsts[i] * gaps[j] >> _POINT
    squares = np.zeros(layout.width, object)
    squares[i[i == j]] = seconds[i == j]
    error = (1 + (weight >> _POINT)) * (1 + (np.abs(gaps) >> _POINT))
    flat = void | (squares < error << _FEWEST_BITS)
    seconds[flat[i] | flat[j]] = 0
    products = as_floats(seconds, _POINT - unit - scales[i] - scales[j])
    crossed, paired = np.split(products[inverse], [len(layout.base) * layout.width])
    return Moments(
        rows=float(as_floats(np.array([weight], object), _POINT - unit)[0]),
        defined=~void,
        means=as_floats(np.where(void, 0, gaps + _centres(frame, _POINT)), _POINT - scales),
        crossed=crossed.reshape(-1, layout.width),
        paired=paired,
        cubes=np.zeros(layout.terms),
        fourths=np.zeros(layout.terms),
    )


def _write_powers(
    to: Writer, own: Moments, layout: Layout, frame: Frame, unit: int, highest: int, within: bool
) -> None:
    """Each term's own, up to the `highest`."""
    count, point = layout.terms, DOUBLE.point
    scales = _ints(frame.scales[:count])
    sums = [to.integers(own.rows, point - unit), np.zeros(count, object)]
    for k, central in enumerate([own.squares(layout), own.cubes, own.fourths][: highest - 1], 2):
        sums.append(to.integers(central, point - unit - k * scales))
    gaps = to.integers(own.means[:count], point - scales) - _centres(frame, point)[:count]
    weight, *others = [*_moved(sums[:2], gaps), *sums[2:]] if within else _moved(sums, gaps)
    to.put(weight, DOUBLE, not own.defined[-1])
    to.put(np.array(others), DOUBLE, ~own.defined[:count])


def _read_powers(
    total: Reader, count: int, frame: Frame, unit: int, highest: int, within: bool
) -> tuple[float, Flags, list[Array]]:
    """The weight, which terms are defined, and their means and central sums from the second on."""
    scales, point = _ints(frame.scales[:count]), DOUBLE.point
    weight, _ = total.take((1,), DOUBLE)
    sums, void = total.take((highest, count), DOUBLE)
    is_seen = weight[0] >= 1 << 2 * _FEWEST_BITS
    defined = ~void.any(axis=0) & is_seen
    gaps = (sums[0] << point) // (weight[0] or 1)
    moved = [weight, *sums] if within else _moved([weight, *sums], -gaps)
    found = [as_floats(np.where(defined, gaps + _centres(frame, point)[:count], 0), point - scales)]
    for k in range(2, highest + 1):
        found.append(as_floats(np.where(defined, moved[k], 0), point - unit - k * scales))
    return float(as_floats(weight, point - unit)[0]) * is_seen, defined, found


def _nothing(layout: Layout) -> Moments:
    blank = measure(np.zeros((layout.width, 1)), layout)
    return replace(blank, defined=~blank.defined)


def _ancillaries(part: Terms) -> int:
    return len(part.reference.ancillary) if part.reference else 0


def write_measurement(to: Writer, part: Terms, own: Measurement) -> None:
    frame = part.frame
    assert frame
    is_void = not own.moments.defined[-1]
    moments = _nothing(part.layout) if is_void else own.moments
    _write_products(to, moments, part.layout, frame, part.within)
    _write_powers(to, moments, part.layout, frame, int(frame.weights[0]), 4, part.within)
    if part.leader:
        scatter = own.scatter or _nothing(part.alone)
        _write_powers(to, scatter, part.alone, frame, int(frame.weights[1]), 2, False)
    further = own.ancillary_score, own.ancillary_information.ravel()
    to.floats(np.concatenate([[own.deviance, own.excess, own.score], *further]), WIDE, is_void)


def read_measurement(total: Reader, part: Terms) -> Measurement:
    frame = part.frame
    assert frame
    layout, count, scatter = part.layout, _ancillaries(part), None
    moments = _read_products(total, layout, frame, part.within)
    _, defined, (_, _, cubes, fourths) = _read_powers(
        total, layout.terms, frame, int(frame.weights[0]), 4, part.within
    )
    moments.defined[: layout.terms] &= defined
    varies = moments.squares(layout) > 0
    moments = replace(moments, cubes=cubes * varies, fourths=np.abs(fourths) * varies)
    if part.leader:
        weight, defined, (means, squares) = _read_powers(
            total, layout.terms, frame, int(frame.weights[1]), 2, False
        )
        own = {"means": np.append(means, 0), "paired": np.append(np.abs(squares), 0)}
        scatter = replace(
            _nothing(part.alone), rows=weight, defined=np.append(defined, True), **own
        )
    sums = total.floats((3 + count + count * count,), WIDE)
    if np.isnan(sums).any() or not moments.defined[-1]:
        moments, sums, scatter = _nothing(layout), np.zeros(len(sums)), None
    score, information = sums[3 : 3 + count], sums[3 + count :].reshape(count, count)
    deviance, excess, shift = sums[:3].tolist()
    scatter = scatter if scatter and scatter.rows else None
    return Measurement(moments, deviance, excess, shift, score, information, scatter)
