"""The knots of the splines that a study's formulas name, at quantiles of all sites' rows."""

import math
from collections.abc import Iterable
from itertools import pairwise

from ..errors import BFSRError
from ..formulas.parsing import Knots, parse
from ..formulas.splines import knot_shares
from ..protocol.dialogue import Dialogue, Federation
from .handshake.stage import Introductions
from .validation.census import pooled_quantiles

_DIGITS = 2  # after the first of the distance between the outer knots


def pooled_knots(
    federation: Federation, met: Introductions, texts: Iterable[str]
) -> Dialogue[Knots]:
    """Two round trips, unless no formula has a spline."""
    wanted, schema = dict[tuple[int, int], None](), met.schema

    def note(column: int, count: int) -> list[float]:
        wanted[column, count] = None
        return knot_shares(count)

    for text in texts:
        parse(text, schema.column, note)
    shares: dict[int, set[float]] = {}
    for column, count in wanted:
        shares.setdefault(column, set()).update(knot_shares(count))
    found = (yield from pooled_quantiles(federation, met, shares)) if wanted else {}

    def knots(column: int, count: int) -> list[float]:
        values = [found[column][share] for share in knot_shares(count)]
        digits = _DIGITS - math.floor(math.log10(values[-1] - values[0] or 1))
        values = [round(value, digits) for value in values]
        if any(low >= high for low, high in pairwise(values)):
            raise BFSRError(
                f"{schema.inputs[column]!r} has too few distinct values for a spline with {count} "
                "knots. Take fewer, or list the knots, as in spline(age, 50, 65, 80)."
            )
        return values

    return knots
