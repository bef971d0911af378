"""The ways to make a draft one graft larger, ranked by what each would explain.

A graft can multiply one of the draft's products: as it is, raised to a power, as 1 + c*graft or as
exp(c*graft). Or it can join one of the draft's sums. To first order each of those adds one column
to the draft's Jacobian, so a matrix product ranks thousands at once.
"""

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from .....formulas.evaluation import Array
from .....formulas.operators import EXTREMES
from .bank import WAVES, Graft, Layers, grafts
from .directions import most_bent, steepest
from .draft import Draft
from .grafting import Option, Use, grafted
from .tangent import Tangent
from .variables import Variables

_NEAR = 1.9  # a power is tried where the best one is within this factor of it
_LATER = 0.985  # the worth of each further option of one use and place


def grown(draft: Draft, rows: Variables, ops: Collection[str], count: int) -> Iterator[Draft]:
    """With each of the most promising grafts, whose exponents are fixed. None is fitted yet."""
    if not (tangent := Tangent(draft, rows)).is_finite:
        return
    kinds = grafts(rows, steepest(draft, tangent, rows), most_bent(tangent, rows), ops)
    options = [own for kind in kinds for own in _options(kind, draft, tangent, rows, ops)]
    turns, ranked = Counter[tuple[str, int]](), []
    for option in sorted(options, key=lambda own: -own.gain):
        turns[option.use, option.place] += 1
        layers = sum(3 if own in WAVES else own not in "+-" for own in option.graft.layers)
        layers *= not option.graft.is_bare
        ranked.append(
            (option.gain * _LATER ** (turns[option.use, option.place] + 3 * layers), option)
        )
    for _, option in sorted(ranked, key=lambda pair: -pair[0])[:count]:
        yield grafted(draft, option, rows)
    yield draft.with_free_powers(rows)


def _options(
    kind: Graft, draft: Draft, tangent: Tangent, rows: Variables, ops: Collection[str]
) -> Iterator[Option]:
    """The best of one kind for each use and place, along a few directions."""
    columns, layers = kind.values(rows), kind.layers
    columns[~(np.abs(columns).max(axis=1) < 1e30)] = 0
    keeps_sign = columns.min(axis=1) * columns.max(axis=1) > 0
    directions = np.unique(kind.row[:, 1:], axis=0, return_inverse=True)[1]

    def best(use: Use, place: int, gains: Array, amounts: Array) -> Iterator[Option]:
        order = np.argsort(-gains)
        firsts = np.sort(np.unique(directions[order], return_index=True)[1])
        for i in order[firsts[: 2 if layers else 3]]:
            if gains[i] > 0 and 0 < abs(amounts[i]) < np.inf:
                yield Option(gains[i], use, place, kind._replace(row=kind.row[i]), amounts[i])

    if not (layers and layers[-1] in "+-"):  # the use brings a sum of its own
        for place, own in enumerate(zip(*tangent.gains(columns, tangent.by_product), strict=True)):
            yield from best("scale", place, *own)
            if "exp" in ops and not {*layers} & {"log", *WAVES, *EXTREMES}:
                yield from best("exponent", place, *own)
        # A lone product of sizes grows better with a sum inside it.
        if layers or draft.factors[1:] or rows.signed.any():
            for place, own in enumerate(zip(*tangent.gains(columns, tangent.by_sum), strict=True)):
                yield from best("addend", place, *own)
    for place in range(len(draft.signs)) if not keeps_sign.all() else ():
        gains, amounts = tangent.gains_in_place(columns, place)
        yield from best("times", place, gains * ~keeps_sign, amounts)
    if layers not in ((), ("exp",)):
        logs = np.log(np.abs(np.where(keeps_sign[:, None], columns, 1)))
        for place, own in enumerate(zip(*tangent.gains(logs, tangent.by_product), strict=True)):
            for power, near in _powers(layers, own[1]):
                found = best("power", place, own[0] * near, own[1])
                yield from (option._replace(power=power) for option in found)


def _powers(layers: Layers, amounts: Array) -> Iterator[tuple[float, Array]]:
    """Each power that suits the layers, and for which grafts it is near enough to the best."""
    powers: tuple[float, ...] = (1, -1)
    if layers[-1] in EXTREMES:  # it takes any
        yield 1.0, np.ones(len(amounts))
        return
    if layers in (("+",), ("-",)):
        powers = (1, -1, 0.5, -0.5, 2, -2)
    elif layers[-1] in WAVES:
        powers = (1, -1, 2, -2, -4)
    for power in powers:
        yield power, 1.0 * (np.abs(np.log(amounts / power)) < np.log(_NEAR))
