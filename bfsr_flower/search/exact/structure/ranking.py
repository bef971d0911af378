"""The ways to make a draft one graft larger, ranked by what each would explain.

A graft can multiply one of the draft's products: as it is, raised to a power, or as 1 + c*graft.
Or it can join one of the draft's sums. To first order each of those adds one column to the draft's
Jacobian, so a matrix product ranks thousands at once.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache
from itertools import combinations, product

import numpy as np

from ....formulas.evaluation import Array
from ....formulas.operators import EXTREMES
from .bank import WAVES, Graft, Layers, grafts
from .draft import Draft, Fitter
from .grafting import Option, grafted
from .variables import Variables

_DIRECTIONS = 3  # for each product
_NEAR = 1.9  # a power is tried where the best one is within this factor of it
_LATER = 0.985  # the worth of each further option of one use and place


def grown(draft: Draft, rows: Variables, ops: Collection[str], count: int) -> Iterator[Draft]:
    """With each of the most promising grafts, whose exponents are fixed. None is fitted yet."""
    fitter = Fitter(draft, rows)
    values = fitter.values(draft.numbers)
    by_product, by_sum = fitter.pulls(draft.numbers, values)
    slopes, residuals = fitter.jacobian(draft.numbers, values), fitter.residuals(values)
    if not np.isfinite(slopes).all():
        return
    basis = np.linalg.qr(slopes.T)[0]
    left, pulls = residuals - basis @ (basis.T @ residuals), by_product * rows.weights
    steep = _steepest(draft, rows, by_product, values.total)
    options: list[Option] = []
    for kind in grafts(rows, steep, _bent(pulls, basis, left, rows), ops):
        columns = kind.values(rows)
        columns[~(np.abs(columns).max(axis=1) < 1e30)] = 0
        ends_in_sum = kind.layers[-1:] in (("+",), ("-",))
        for use, own in (
            () if ends_in_sum else (("scale", pulls), ("addend", by_sum * rows.weights[None]))
        ):
            for place, ranked in enumerate(_gains(columns, own, basis, left)):
                # Beside a lone product, one more is the same as a sum within it, which grows better.
                if use == "scale" or kind.layers or draft.factors[1:]:
                    options += _best(kind, use, place, *ranked)
        for place, pull in enumerate(pulls if kind.layers or rows.whole.any() else ()):
            target = residuals + pull
            ((gains, amounts),) = _gains(columns, pull[None], basis[:, :0], target)
            gains += residuals @ residuals - target @ target
            changes_sign = columns.min(axis=1) * columns.max(axis=1) <= 0
            options += _best(kind, "times", place, gains * changes_sign, amounts)
        if kind.layers:
            one_sign = columns.min(axis=1) * columns.max(axis=1) > 0
            logs = np.log(np.abs(np.where(one_sign[:, None], columns, 1)))
            for place, (gains, amounts) in enumerate(_gains(logs, pulls, basis, left)):
                for power in _powers(kind.layers):
                    near = (1 / _NEAR < amounts / power) & (amounts / power < _NEAR)
                    near |= (kind.layers == ("exp",)) & (amounts > 0)
                    near |= kind.layers[-1] in EXTREMES
                    best = _best(kind, "power", place, gains * near, amounts)
                    options += [own._replace(power=power) for own in best[:1]]
    turns, ranked_options = Counter[tuple[str, int]](), []
    for option in sorted(options, key=lambda own: -own.gain):
        turns[option.use, option.place] += 1
        layers = sum(3 if own in WAVES else own not in "+-" for own in option.graft.layers)
        worth = option.gain * _LATER ** (turns[option.use, option.place] + 3 * layers)
        ranked_options.append((worth, option))
    for _, option in sorted(ranked_options, key=lambda pair: -pair[0])[:count]:
        yield grafted(draft, option, rows)
    yield draft.with_free_powers(rows)


def _powers(layers: Layers) -> tuple[float, ...]:
    if layers in (("+",), ("-",)):
        return (1, -1, 0.5, -0.5, 2, -2)
    if layers[-1] in WAVES:
        return (1, -1, 2, -2, -4)
    return (1,) if layers[-1] in ("exp", *EXTREMES) else (1, -1)


def _best(kind: Graft, use: str, place: int, gains: Array, amounts: Array) -> list[Option]:
    return [
        Option(gains[i], use, place, kind._replace(row=kind.row[i]), amounts[i])
        for i in np.argsort(-gains)[: 1 if kind.layers else 3]
        if gains[i] > 0 and 0 < abs(amounts[i]) < np.inf
    ]


def _gains(columns: Array, pulls: Array, basis: Array, target: Array) -> list[tuple[Array, Array]]:
    """For each pull times each column: the RSS's fall if it joins the basis, and its weight."""
    sizes = np.abs(pulls).max(axis=1) + 1e-300
    pulls = pulls / sizes[:, None]
    crossed = pulls[:, None] * np.vstack([target, basis.T])
    products = (crossed.reshape(-1, len(target)) @ columns.T).reshape(len(pulls), -1, len(columns))
    own = (1 + 1e-9) * pulls**2 @ (columns**2).T - (products[:, 1:] ** 2).sum(axis=1) + 1e-300
    gains = np.nan_to_num(products[:, 0] ** 2 / own)
    return list(zip(gains, products[:, 0] / own / sizes[:, None], strict=True))


@cache
def _small_directions(whole: tuple[bool, ...]) -> Array:
    """Exponents of 1 or -1 on at most three variables, without the reciprocals."""
    found = []
    for count in (1, 2, 3):
        for chosen in combinations(range(len(whole)), count):
            for signs in product((1, -1), repeat=count):
                row = np.zeros(len(whole))
                row[list(chosen)] = signs
                if (row[list(whole)] >= 0).all() and (row[list(whole)].any() or signs[0] > 0):
                    found.append(row)
    return np.array(found)


def _bent(pulls: Array, basis: Array, left: Array, rows: Variables) -> list[Array]:
    """The small directions along which some product would most like to bend."""
    directions = _small_directions(tuple(rows.whole.tolist()))
    logs = directions @ rows.logs[1:]
    signed = directions[:, rows.whole].any(axis=1)
    rising = np.exp(logs) * rows.signs_of(directions)
    shapes = (
        rising,
        np.where(signed[:, None], rising**2, 1 / rising),
        np.where(signed[:, None], 0, logs**2),
    )
    chosen: dict[int, None] = {}
    for gains in np.max([_gains(columns, pulls, basis, left) for columns in shapes], axis=0)[:, 0]:
        chosen |= dict.fromkeys(np.argsort(-gains)[: max(_DIRECTIONS, 8 // len(pulls))].tolist())
    return list(directions[list(chosen)])


def _steepest(draft: Draft, rows: Variables, by_product: Array, total: Array) -> list[Array]:
    """The directions in which the sketch's slopes depart most from the draft's."""
    found = []
    for slopes, size in (
        (rows.slopes - draft.table[:, 1:].T @ by_product, total),
        (rows.slopes, rows.y),
    ):
        explained = np.linalg.qr(np.transpose([size, rows.y] * rows.weights))[0]
        slopes = slopes * rows.weights * ~rows.whole[:, None]
        slopes -= slopes @ explained @ explained.T
        for vector in np.linalg.eigh(slopes @ slopes.T)[1].T[::-1][: 2 if not found else 1]:
            halves = np.round(2 * vector / vector[np.abs(vector).argmax()]) / 2 * ~rows.whole
            found.append(halves * (2 if (halves % 1).any() else 1))
    return found
