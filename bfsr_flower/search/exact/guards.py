"""Which terms are safe on new rows, and within the operators that the user allows."""

import numpy as np
from numpy.typing import NDArray

from ...families.links import LOG
from ...fitting.constraints import safe_box
from ...fitting.problem import Problem
from ...formulas.evaluation import evaluate
from ...formulas.operators import EXTREMES
from ...formulas.ranges import Interval
from ...formulas.tree import Node, is_scalar
from .measuring import Measured
from .scoring import AdditiveCandidate

_FEWEST_CARRIERS, _FEWEST_IN_A_LEVEL = 8, 4.5
# A formula gets extra room if it leaves less than the first share unexplained, and much more below
# the second.
_NOISY, _PRECISE = 0.1, 0.04
_FLAT = 1e-7  # of its mean; the moments of a term that varies less are partly rounding error
_WIDEST_SWING = 4  # in the predictor's typical spreads


class Guards:
    def __init__(self, problem: Problem) -> None:
        schema, ops, family = problem.schema, problem.config.ops, problem.family
        self._given, self._multiplies = {*problem.terms}, family.link is LOG
        self._room = [end - family.centre for end in family.reach(*schema.target_range)]
        self._reached: dict[Node, Interval | None] = {}
        self.box = safe_box(schema)
        self._ops, self._rows, self._anchors = set(ops), schema.rows, schema.anchors
        # The canonical form turns no other operator into one that it was not given.
        self._unrestricted = self._ops >= {"add", "mul", "pow", "exp", "log"}
        self._widest_swing = _WIDEST_SWING * family.spread
        self._fewest_carriers = min(_FEWEST_CARRIERS, schema.rows / 10)
        shares, fewest = schema.means % 1, min(_FEWEST_IN_A_LEVEL, schema.rows / 10)
        rare = {
            i for i in schema.two_valued if min(shares[i], 1 - shares[i]) * schema.rows < fewest
        }
        # The inputs that a search may choose. A rare level's weight would rest on a few outcomes.
        self.columns = [i for i in problem.varying if i not in rare] or problem.varying

    def in_range(self, term: Node) -> bool:
        """No pole, overflow or racing sine anywhere in the widened ranges of the inputs."""
        return term in self._given or self.box.range(term) is not None

    def well_carried(self, measured: Measured) -> NDArray[np.bool_]:
        """For each term, whether more than a handful of rows decide its weight."""
        carriers = measured.moments.effective_rows(measured.layout)
        carriers *= self._rows / measured.moments.rows  # as if the average weight were 1
        plain = np.array([not term.args or term in self._given for term in measured.terms], bool)
        spreads, means = (
            np.array([*own.values()]) for own in (measured.spreads(), measured.means())
        )
        return plain | ((carriers >= self._fewest_carriers) & (spreads > _FLAT * np.abs(means)))

    def cancels(self, candidate: AdditiveCandidate, spreads: dict[Node, float]) -> bool:
        """Whether a term swings far more than the outcome, so that others must undo it.

        Such terms can single out a row between them, and they part ways on new rows.
        """
        terms = candidate.formula.terms
        if any(t.op in EXTREMES and t.args[0] in terms and self._hides_few(t) for t in terms):
            return True
        return any(
            term.args
            and term not in self._given
            and abs(weight) * spreads[term] > self._widest_swing
            for weight, term in zip(
                candidate.solution.weights, candidate.formula.terms, strict=True
            )
        )

    def _hides_few(self, threshold: Node) -> bool:
        """Whether it differs from its own operand on none of the typical rows."""
        own, plain = (evaluate(tree, self._anchors) for tree in (threshold, threshold.args[0]))
        return bool((own == plain).all())

    def is_safe(
        self, candidate: AdditiveCandidate, means: dict[Node, float], explained: float
    ) -> bool:
        """Whether no term takes a typical prediction far beyond the outcomes, at any inputs.

        A law does go beyond them in the corners, so the room grows as the noise vanishes. A plain
        input is judged only where it multiplies the prediction.
        """
        left = max(1 - explained, 1e-12)
        trust = max(1.0, _NOISY / left, (_PRECISE / left) ** 2)
        below, above = (trust * side for side in self._room)
        weights = (*candidate.solution.weights, 1.0)
        for weight, term in zip(weights, candidate.formula.parts, strict=False):
            if term in self._given or not (term.args or self._multiplies):
                continue
            if term not in self._reached:
                self._reached[term] = self.box.reached(term)
            ends = self._reached[term]
            if ends is None or not all(
                below <= weight * (end - means[term]) <= above for end in ends
            ):
                return False
        return True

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
