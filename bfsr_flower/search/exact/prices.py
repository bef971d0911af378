"""What each term adds to the score: its constants' Occam factor, and the price of its structure."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, lru_cache

from ...formulas.canonical import coefficient
from ...formulas.operators import FUNCTIONS
from ...formulas.ranges import Box
from ...formulas.tree import Node, input_, inputs, operands, walk
from .. import settings
from ..measuring import noisiness
from ..reference.regression import Reference
from .additive import Additive, weighted_size
from .admissible import Rules
from .units import UnitRules


@dataclass(frozen=True, eq=False)
class Prices:
    rows: float
    penalty: float  # for a node
    rarity: float  # of an input with a strong effect, among all inputs
    plain: frozenset[Node]  # the inputs, and the logarithms of skewed ones
    ordinary: Mapping[Node, float]  # the ridge penalties of those that do not stand out
    units: UnitRules | None
    recorded: Mapping[int, float]  # the share of the rows, for each input with gaps
    safe: Box | None = None  # if a term may be out of range in it
    unexplained: float = 1.0  # by the best formula so far
    lag: float = 0.0  # of that formula behind the reference
    inflations: Mapping[Node, float] = field(default_factory=dict)
    _known: dict[Node, float] = field(default_factory=dict, init=False)

    @cached_property
    def noisiness(self) -> float:
        return noisiness(self.unexplained, self.rows)

    @property
    def is_law(self) -> bool:
        return self.noisiness < 1

    @property
    def constant(self) -> float:
        return math.log(self.rows)

    @cached_property
    def shrinkage(self) -> dict[Node, float]:
        """The ridge penalties that are in force. A law's constants are not shrunk."""
        pairs = () if self.is_law else self.ordinary.items()
        return {term: penalty for term, penalty in pairs if penalty > settings.LEAST_PENALTY}

    def of(self, formula: Additive) -> float:
        """With its intercept and the sum. A fixed part's addends pay for no weight."""
        addends = operands(formula.fixed, "add") if formula.fixed else ()
        fixed = [coefficient(addend)[1] for addend in addends if inputs(addend)]
        terms = [*formula.terms, *fixed]
        joints = formula.size - sum(map(weighted_size, terms))
        weights = formula.intercept - len(fixed)
        return sum(map(self.of_term, terms)) + self.constant * weights + self.penalty * joints

    def for_precision(self, formula: Additive, share: float) -> float:
        """What BIC leaves out of the evidence, for a formula that leaves this share of the RSS.

        The closer a law's fit, the more finely each constant had to be tuned. On few rows that
        decides. A steep exponent has been tuned too, though it is whole.
        """
        if self.rows >= settings.FEW_ROWS:
            return 0.0
        tuned = formula.constants + sum(map(_steepness, formula.parts))
        return (
            tuned
            * math.log(min(share / settings.LAW_LEAVES, 1))
            * (self.rows / settings.FEW_ROWS - 1)
        )

    def of_term(self, term: Node) -> float:
        """With its weight."""
        if (price := self._known.get(term)) is None:
            # Imputed values repeat what the recorded ones say, and so multiply a term's gain.
            share = min((self.recorded.get(i, 1.0) for i in inputs(term)), default=1.0)
            price = self._known[term] = self._of_term(term) / share
        return price

    def _of_term(self, term: Node) -> float:
        """As in BIC, plus the nodes' penalty. A penalty under 1 scales all the rest down too."""
        size, share = weighted_size(term), min(self.penalty, 1.0)
        bic = self.constant * (term.free + 1)
        if term in self.plain:
            return bic + self.penalty * size + share * self._for_an_input(term, size)
        own = max(self.penalty, 1.0) * (1 + self.unexplained) * choices(term)
        own += self._for_its_kind(term)
        # A gain that rests on the noisiest rows is overstated, by the ratio of two variances.
        excess = max(self.inflations.get(term, 1.0) / settings.HARMLESS_INFLATION - 1, 0)
        most = settings.INFLUENCE + settings.INFLUENCE_FOR_A_ROW * self.rows
        rarity = self.noisiness * self.rarity
        own += self.noisiness * min(excess * (bic + rarity + size + own), most)
        # While the reference is well ahead, a curve is likelier to be needed than to fit noise.
        relief = self.noisiness * min(max(self.lag, 0) / 2, settings.RELIEF)
        own -= min(relief, settings.RELIEVED * (own + bic - self.constant))
        return bic + self.penalty * size + share * (own + rarity)

    def _for_an_input(self, term: Node, size: int) -> float:
        """It hides no choice, so in a regression its nodes are free."""
        if term in self.ordinary and not self.is_law:
            # The Occam factor, less what a weight without any effect would gain: on average a
            # shrunk term is then kept where it predicts better, and not only where it is likelier.
            kept = 1 / (1 + self.ordinary[term])
            return settings.SHRUNK - math.log1p(-kept) - kept - self.constant - size
        return self.noisiness * (self.rarity - 3) + settings.LOGARITHM * bool(term.args)

    def _for_its_kind(self, term: Node) -> float:
        """For a pole, for being a wave, and for constants that have a dimension."""
        price = settings.POLE if self.safe and self.safe.range(term) is None else 0.0
        if is_periodic(term):  # without constants of its own, a law's wave can imitate nothing
            is_tuned = any(own.free for _, own in walk(term) if own.op in ("sin", "cos"))
            price += settings.WAVE * (1 if is_tuned else max(self.noisiness, settings.BARE_WAVE))
            price += settings.WAVE_FOR_A_ROW * self.rows * self.noisiness
        if self.units and (count := self.units.dimensional(term)):
            price += settings.DIMENSION * count
            if self.units.is_complete:
                precision = min(settings.EXACT_LEAVES / 5 / self.unexplained, 1)
                price += precision * settings.IMITATION_FOR_A_ROW * self.rows
        return price


def first_prices(reference: Reference, rules: Rules, shrinks: bool) -> Prices:
    """An input that does not stand out in the reference is shrunk as it is there."""
    axes, problem = reference.columns.inputs.axes, reference.problem
    forms = (term for axis in axes for term in (input_(axis.column), axis.term))
    plain = frozenset(term for term in forms if rules.allows(term, False))
    strong = {i for term in reference.strong & plain for i in inputs(term)} | problem.required
    ordinary = {}
    if shrinks and reference.variance:
        penalty, shares = reference.noise / reference.variance, reference.columns.shares
        ordinary = {t: penalty / shares.get(t, 1) for t in plain if not inputs(t) & strong}
    ordinary = {term: own for term, own in ordinary.items() if term not in problem.terms}
    rarity = 2 * math.log(max(len(axes) / (1 + len(strong)), 1))
    penalty, units = problem.config.size_penalty, rules.forms[True].units
    return Prices(
        problem.schema.rows,
        penalty,
        rarity,
        plain,
        ordinary,
        units,
        problem.recorded,
        rules.safe if problem.lens else None,
    )


@lru_cache(maxsize=2**13)
def choices(term: Node) -> float:
    """The freedom that BIC does not see.

    A search can fit noise without any constant: by choosing among inputs to multiply, among
    functions to nest, among fixed exponents, or among unweighted addends.
    """
    return max(_choices(term, 0) - settings.INPUT, 0.0)


def _choices(tree: Node, depth: int) -> float:
    if not tree.args:
        return settings.INPUT if tree.op == "input" else 0.0
    total, bends = 0.0, tree.op in FUNCTIONS or tree.op == "pow"
    if tree.op == "pow" and tree.args[1].op == "number":
        p, q = Fraction(tree.args[1].value).limit_denominator(100).as_integer_ratio()
        total, bends = settings.EXPONENT_BIT * math.log2(abs(p or 1) * q), False
    elif bends:
        total = settings.FUNCTION + settings.NESTING * depth
    elif tree.op == "add":
        total = settings.TIE * max(sum(not coefficient(arg)[0].free for arg in tree.args) - 1, 0)
    return total + sum(_choices(arg, depth + bends) for arg in tree.args)


def _steepness(tree: Node, outer: float = 1.0) -> float:
    """1 for a fixed fourth power, 2 for an eighth, and 0 up to a third."""
    if tree.op == "pow" and tree.args[1].op == "number":
        return _steepness(tree.args[0], outer * abs(tree.args[1].value))
    if tree.op == "mul":
        return sum(_steepness(arg, outer) for arg in tree.args if inputs(arg))
    return (outer > 3) * outer / 4 + sum(map(_steepness, tree.args))


@lru_cache(maxsize=2**13)
def is_periodic(term: Node) -> bool:
    return term.op in ("sin", "cos") or any(map(is_periodic, term.args))
