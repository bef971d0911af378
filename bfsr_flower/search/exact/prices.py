"""What a term adds to the score beyond BIC and the penalty on its nodes."""

import math
from collections.abc import Mapping

from ...formulas.tree import Node
from .additive import Additive, extra_nodes, is_periodic, weighted_size
from .units import UnitRules

_LEAST_WEIGHT = 3.0  # the price of a weight never falls below this
# A sine can imitate any smooth bend, and beats the others by chance in proportion to the rows.
_WAVE, _WAVE_FOR_A_ROW = 20.0, 0.05
# Where less than this share is unexplained, other curves imitate a sine as readily as it does them.
_PRECISE, _LEAST_OF_A_WAVE = 0.002, 0.15
HARMLESS_INFLATION = 1.4
_DIMENSION = 4.0  # for a constant that has one, since it claims a scale which no column has
# For each row. Such constants let any curve imitate a law that needs none. A term pays this only
# once, or it would pay to round a power law's exponents against the evidence.
_IMITATION = 0.1
# The most that doubt adds. A true effect on few rows looks like their noise until it is fitted.
_DOUBT, _DOUBT_FOR_A_ROW = 10.0, 0.03


class Prices:
    """They follow what the leading formula shows of the rows, and so change during a search."""

    def __init__(
        self, rows: float, inputs: int, penalty: float, units: UnitRules | None = None
    ) -> None:
        self._units = units
        self._rows, self._inputs, self.penalty = rows, inputs, penalty
        self.constant = math.log(rows)
        self._rebate, self._caution = 0.0, 1.0
        self._inflations: dict[Node, float] = {}
        self.unearned: set[str] = set()  # the shapes of terms that only served a few rows
        self._known: dict[Node, float] = {}

    def follow(self, leader: Additive, gain: float) -> None:
        """`gain` is the leader's over a constant, in twice the log likelihood.

        BIC expects each effect to be as large as the noise. Where the leader's are smaller, a
        prior of their size asks less of a further one, unless most inputs seem to have none.
        """
        count = max(len(leader.parts), 1)
        rarity = 2 * math.log(max((self._inputs - count) / (count + 1), 1))
        price = max(math.log1p(gain / count) + rarity, _LEAST_WEIGHT)
        self._rebate = max(self.constant - price, 0)
        self._caution = 1 + math.exp(-gain / self._rows)
        self._known.clear()

    def doubt(self, inflations: Mapping[Node, float]) -> None:
        self._inflations |= inflations
        self._known.clear()

    def surcharge(self, term: Node) -> float:
        if (known := self._known.get(term)) is None:
            known = self._known[term] = self._surcharge(term)
        return known

    def _surcharge(self, term: Node) -> float:
        """A plain weighted input hides no freedom, so but for a law its nodes are refunded.

        Any other term pays for its choices, the more so on noisy rows. Where the noise model would
        overstate its gain, its whole price is raised to match.
        """
        share = min(self.penalty, 1.0)
        noisiness = min((self._caution - 1) / _PRECISE, 1.0)
        if not term.args:
            return -share * (3 * noisiness + self._rebate)
        own = self.penalty * self._caution * extra_nodes(term) - share * self._rebate
        wave = max(noisiness, _LEAST_OF_A_WAVE)
        own += share * is_periodic(term) * wave * (_WAVE + _WAVE_FOR_A_ROW * self._rows)
        if self._units:
            if math.isinf(count := self._units.dimensional(term)):
                return count
            precision = _PRECISE / max(self._caution - 1, _PRECISE)
            imitates = bool(count) and self._units.is_complete
            own += share * (_DIMENSION * count + imitates * precision * _IMITATION * self._rows)
        whole = own + self.penalty * weighted_size(term) + self.constant * (term.free + 1)
        doubt = self._inflations.get(term, 1.0) / HARMLESS_INFLATION
        own += self._rows * (term.shape in self.unearned)
        most = _DOUBT + _DOUBT_FOR_A_ROW * self._rows
        return own + share * min(whole * max(doubt - 1, 0), most)

    def surcharges(self, formula: Additive) -> float:
        if self._units and not self._units.is_sound(formula):
            return math.inf
        return sum(map(self.surcharge, formula.parts))

    def load(self, term: Node) -> tuple[int, int, float]:
        """What a weighted term adds to a formula: nodes, constants and surcharge."""
        return weighted_size(term), term.free + 1, self.surcharge(term)
