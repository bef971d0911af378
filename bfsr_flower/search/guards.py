"""Which terms are safe on new rows, and within the operators that the user allows."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from ..formulas.ranges import Box, Interval
from ..formulas.tree import Node, is_scalar
from ..tables.schema import Schema
from .scoring import Measured, Member

_MARGIN = 0.1
_FEWEST_CARRIERS = 8
_WIDEST_SWING = 4  # in standard deviations of the outcome


def widen(low: float, high: float) -> Interval:
    """A range with a margin on each side. An input that keeps one sign goes on keeping it."""
    if high <= 0 and low < 0:
        mirrored = widen(-high, -low)
        return -mirrored[1], -mirrored[0]
    margin = _MARGIN * (high - low)
    if low > 0:  # the margin shrinks towards zero as on a logarithmic scale
        return max(low - margin, low * (low / high) ** _MARGIN), high + margin
    return low - margin if low < 0 else 0.0, high + margin


class Guards:
    def __init__(self, schema: Schema, ops: Collection[str]) -> None:
        self.box = Box([widen(*ends) for ends in zip(schema.lows, schema.highs, strict=True)])
        self._ops, self._rows = set(ops), schema.rows
        # The canonical form turns no other operator into one that it was not given.
        self._unrestricted = self._ops >= {"add", "mul", "pow", "exp", "log"}
        self._widest_swing = _WIDEST_SWING * schema.likelihood.spread
        self._fewest_carriers = min(_FEWEST_CARRIERS, schema.rows / 10)

    def in_range(self, term: Node) -> bool:
        """No pole, overflow or racing sine anywhere in the widened ranges of the inputs."""
        return self.box.range(term) is not None

    def well_carried(self, measured: Measured) -> NDArray[np.bool_]:
        """For each term, whether more than a handful of rows decide its weight."""
        carriers = measured.moments.effective_rows(measured.layout)
        carriers *= self._rows / measured.moments.rows  # as if the average weight were 1
        plain = np.array([not term.args for term in measured.terms], bool)
        return plain | (carriers >= self._fewest_carriers)

    def cancels(self, member: Member, spreads: dict[Node, float]) -> bool:
        """Whether a term swings far more than the outcome, so that others must undo it.

        Such terms can single out a row between them, and they part ways on new rows.
        """
        return any(
            term.args and abs(weight) * spreads[term] > self._widest_swing
            for weight, term in zip(member.solution.weights, member.formula.terms, strict=True)
        )

    def spelt_with_operators(self, term: Node) -> bool:
        """Whether the user's operators can write a canonical term. Scaling is always allowed."""
        if not term.args or self._unrestricted:
            return True
        ways = {term.op}
        if term.op == "add":
            ways.add("sub")
        elif term.op == "mul":
            factors = [arg for arg in term.args if not is_scalar(arg)]
            if sum(arg.op != "pow" or arg.args[1].value >= 0 for arg in factors) < 2:
                return all(map(self.spelt_with_operators, factors))
        elif term.op == "pow" and term.args[1].op == "number":
            exponent = term.args[1].value
            if exponent > 0 or "div" in self._ops:
                ways |= {1: {"div"}, 2: {"mul", "square"}, 3: {"mul"}, 0.5: {"sqrt"}}.get(
                    abs(exponent), set()
                )
        return not ways.isdisjoint(self._ops) and all(map(self.spelt_with_operators, term.args))
