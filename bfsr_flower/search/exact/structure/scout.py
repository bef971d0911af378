"""Looks for a law's structure beside the breeding, and tells how much there is left to explain."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ....families.links import LOG
from ....fitting.problem import Problem
from ....formulas.canonical import add, bare_terms, build, coefficient
from ....formulas.tree import ONE, Node, input_, inputs, operands
from ....protocol.dialogue import Dialogue
from ....protocol.questions import Terms
from ..additive import Additive
from ..measuring import Measured, measure
from ..scoring import AdditiveCandidate, Scorer
from .growth import Proposal, proposals
from .sketch import Sketch, sketch
from .variables import choices

_MOST_INPUTS = 10
_MOST_WAVES, _FEWEST_WAVES, _ROWS_FOR_A_WAVE = 260, 20, 4
# Noisier rows cannot tell a long law from a long imitation, so only short ones are tried.
_PRECISE, _SHORT = 0.99, 130.0
_OFFERED, _MOST_LOOKS = 16, 3


class Scout:
    def __init__(
        self,
        problem: Problem,
        scorer: Scorer,
        columns: Sequence[int],
        allows: Callable[[Node], bool],
    ) -> None:
        self._problem, self._scorer, self._columns, self._allows = problem, scorer, columns, allows
        self._rng = np.random.default_rng(problem.seed)
        # A sketch is a fit like any other, so a policy's limit on constants holds for it too.
        most = min(_MOST_WAVES, problem.schema.rows / _ROWS_FOR_A_WAVE)
        others = 4 * min(len(columns), _MOST_INPUTS)  # its inputs, trends and tilts
        self._waves = int(min(most, (problem.most_constants or math.inf) - others)) * bool(columns)
        self._sketches: list[Sketch] = []
        self._looks = 0

    def is_at_the_noise(self, leader: AdditiveCandidate) -> bool:
        """Whether no sketch does clearly better. One that uses most waves proves little."""
        if not self._sketches:
            return False
        best = min(self._sketches, key=lambda own: own.deviance)
        excess = self._scorer.change(best.deviance, leader.deviance - best.deviance)
        is_sharp = best.freedom < self._waves / 2 or len(self._sketches) > 1
        return is_sharp and excess < best.freedom / 2 + 4 * math.sqrt(2 * best.freedom)

    def is_worth_a_look(self, leader: AdditiveCandidate) -> bool:
        """A later sketch starts from a better formula, so it is sharper than the first.

        A formula at the noise that needs many constants may be an imitation, and gets one more.
        """
        if self._waves < _FEWEST_WAVES or not self._looks:
            return self._waves >= _FEWEST_WAVES
        shares = [self._scorer.explained(leader.deviance), *(s.explained for s in self._sketches)]
        bends = sum(part.free for part in leader.formula.parts)
        most = (2 if bends > 1 else 1) if self.is_at_the_noise(leader) else _MOST_LOOKS
        return max(shares) > _PRECISE and self._looks < most

    def look(self, leader: AdditiveCandidate) -> Dialogue[list[Additive]]:
        """Formulas that are worth a trial on the sites' rows."""
        self._looks += 1
        schema, held = self._problem.schema, inputs(leader.tree())
        columns = sorted(sorted(self._columns, key=lambda c: c not in held)[:_MOST_INPUTS])
        reference, least = self._scorer.reference, self._scorer.least_share

        def measurer(terms: Sequence[Node]) -> Dialogue[Measured]:
            part = Terms(tuple(terms), tuple(range(len(terms))), (), reference, least)
            return (yield from measure(self._problem, [part], "fit"))[0]

        drawn = yield from sketch(schema, columns, leader.tree(), self._waves, measurer, self._rng)
        if drawn is None:
            return []
        self._sketches.append(drawn)
        if drawn.explained < self._scorer.lawlike or not held <= {*columns}:
            return []
        found: list[Proposal] = []
        most = math.inf if drawn.explained > _PRECISE else _SHORT
        levels = [input_(column) for column in schema.two_valued]
        for rows in choices(self._as_a_product(drawn), levels):
            found += proposals(rows, self._problem.config.ops, self._price, most)
            if any(own.is_exact for own in found):
                break
        return [self._formula(own.tree) for own in _worth_a_trial(found)]

    def _as_a_product(self, drawn: Sketch) -> Sketch:
        """Under a log link, the law is the predictor's exponential."""
        if self._problem.family.link is not LOG:
            return drawn
        y = np.exp(drawn.y)
        return drawn._replace(
            y=y, slopes=y * drawn.slopes, variances=y**2 * drawn.variances, noise=y**2 * drawn.noise
        )

    def _formula(self, tree: Node) -> Additive:
        if self._problem.family.link is LOG:
            tree = add(map(_logarithm, operands(coefficient(tree)[1], "mul")))
        form = self._scorer.form
        has_level = any(coefficient(addend)[1] == ONE for addend in operands(tree, "add"))
        intercept = has_level or self._problem.needs_intercept or not form.is_law
        return form.completed(Additive.of_terms(bare_terms(tree), intercept))

    def _price(self, tree: Node) -> float:
        try:
            formula, prices = self._formula(tree), self._scorer.prices
        except ArithmeticError:
            return math.inf
        if not formula.terms or not all(map(self._allows, formula.terms)):
            return math.inf
        own = prices.penalty * formula.size + prices.constant * formula.constants
        return own + prices.surcharges(formula)


def _logarithm(factor: Node) -> Node:
    """Up to a weight."""
    is_power = factor.op == "pow" and not inputs(factor.args[1])
    return build("log", factor.args[0] if is_power else factor)


def _worth_a_trial(found: Sequence[Proposal]) -> Iterator[Proposal]:
    """The best, and those that no shorter one beats: the sketch may be wrong about the details."""
    ranked = sorted(found, key=lambda own: own.merit)
    yield from ranked[:_OFFERED]
    for own in ranked[_OFFERED : 4 * _OFFERED]:
        if not any(other.price < own.price and other.misfit < own.misfit for other in found):
            yield own
