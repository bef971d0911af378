"""The exponents along which a draft may still have to bend."""

from functools import cache
from itertools import combinations, product

import numpy as np

from .....formulas.evaluation import Array
from .draft import Draft
from .tangent import Tangent
from .variables import Variables

_FOR_A_PRODUCT, _IN_ALL = 3, 8  # at least so many small directions


def steepest(draft: Draft, tangent: Tangent, rows: Variables) -> list[Array]:
    """Those in which the sketch's slopes vary most, and depart most from the draft's.

    A function of one product of powers has all its slopes by the logarithms along those exponents.
    """
    own = rows.slopes * rows.weights
    departure = own - draft.table[:, 1:].T @ tangent.by_product
    sizes = np.vstack([rows.y * rows.weights, tangent.residuals])
    found = []
    for slopes, explained, count in (departure, sizes, 2), (own, sizes[:1], 1):
        basis = np.linalg.qr(explained.T)[0]  # a power of each variable accounts for this much
        left = (slopes - slopes @ basis @ basis.T) * ~rows.whole[:, None]
        for vector in np.linalg.eigh(left @ left.T)[1].T[::-1][:count]:
            halves = np.round(2 * vector / vector[np.abs(vector).argmax()]) / 2 * ~rows.whole
            found.append(halves * (2 if (halves % 1).any() else 1))
    return found


def most_bent(tangent: Tangent, rows: Variables) -> list[Array]:
    """From a sweep of all small directions, the best few for each product."""
    directions = _small(tuple(rows.whole.tolist()))
    logs, signed = directions @ rows.logs[1:], (directions @ rows.whole > 0)[:, None]
    rising = np.exp(logs) * rows.signs_of(directions)
    shapes = rising, np.where(signed, rising**2, 1 / rising), np.where(signed, 0, logs**2)
    gains = np.max([tangent.gains(own, tangent.by_product)[0] for own in shapes], axis=0)
    best = np.argsort(-gains)[:, : max(_FOR_A_PRODUCT, _IN_ALL // len(gains))]
    return list(directions[np.unique(best)])


@cache
def _small(whole: tuple[bool, ...]) -> Array:
    """Exponents of 1 or -1 on at most three variables, without the reciprocals."""
    found = []
    for count in (1, 2, 3):
        for chosen in combinations(range(len(whole)), count):
            for signs in product((1, -1), repeat=count):
                row, own = (
                    np.zeros(len(whole)),
                    {s for v, s in zip(chosen, signs, strict=True) if whole[v]},
                )
                row[list(chosen)] = signs
                if own == {1} or (not own and signs[0] > 0):
                    found.append(row)
    return np.array(found)
