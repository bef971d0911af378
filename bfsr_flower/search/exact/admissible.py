"""Which terms may be tried, and the rules of range and of influence for fitted ones."""

import math

import numpy as np

from ...families.links import IDENTITY, LOG
from ...fitting.constraints import safe_box, safe_ranges
from ...formulas.evaluation import evaluate
from ...formulas.operators import EXTREMES
from ...formulas.ranges import Box, Interval, RowsBox
from ...formulas.tree import Node, input_, inputs, is_scalar, operands
from ...statistics.regression import Solution
from .. import settings
from ..measuring import Measured, fewest_carriers
from ..reference.guide import Guide
from .additive import Additive, weighted_size
from .form import Form

_FEWEST_IN_A_LEVEL = 4.5  # rows; a rarer level's weight would rest on a few outcomes
_MOST_INNER_CONSTANTS = 6  # in a new term; so many guesses would never converge


class Rules:
    def __init__(self, guide: Guide) -> None:
        problem = guide.reference.problem
        self._problem, schema, family = problem, problem.schema, problem.family
        self.rows, self.box, self._ops = schema.rows, safe_box(schema), set(problem.config.ops)
        self.safe = self.box
        if guide.canvas:  # only laws are wanted
            self.box = RowsBox(safe_ranges(schema), guide.canvas.x)
        self._rows_box = Box([*zip(schema.lows, schema.highs, strict=True)])
        self.forms = {is_law: Form(problem, self.box, is_law) for is_law in (False, True)}
        self._given = {*problem.terms, *map(input_, problem.required)}
        self._room = [end - family.centre for end in family.reach(*schema.target_range)]
        self._reached: dict[Node, Interval | None] = {}
        # Only a precise table can pay what a constant costs once there are few rows for each.
        is_precise = guide.unexplained < settings.LAW_LEAVES
        most = max(schema.rows - 3, min(schema.rows - 2, 3)) if is_precise else schema.rows // 3
        self.most_constants = min(max(2, most), problem.most_constants or schema.rows)
        fewer = np.minimum(schema.means % 1, -schema.means % 1) * self.rows
        rare = [i for i in schema.two_valued if fewer[i] < min(_FEWEST_IN_A_LEVEL, self.rows / 10)]
        # The inputs that a search may choose.
        self.columns = [i for i in problem.varying if i not in rare] or problem.varying
        self._choosable = {*self.columns, *problem.required}

    def in_range(self, term: Node) -> bool:
        """No pole, overflow or racing sine anywhere in the widened ranges of the inputs."""
        return term in self._given or self.box.range(term) is not None

    def allows(self, term: Node, is_law: bool) -> bool:
        factors = [own.shape for own in operands(term, "mul")]
        return term in self._problem.terms or (
            weighted_size(term) <= self._problem.config.max_size + 1
            and inputs(term) <= self._choosable
            and len(factors) == len(set(factors))
            and self.forms[is_law].allows(term)
            and self.in_range(term)
            and self._is_spelt_with_operators(term)
        )

    def accepts(self, term: Node, is_law: bool) -> bool:
        """As a new term, whose constants are guesses."""
        return term.free <= _MOST_INNER_CONSTANTS and self.allows(term, is_law)

    def is_within_limits(self, formula: Additive, is_law: bool) -> bool:
        problem, form = self._problem, self.forms[is_law]
        return (
            formula.size <= problem.config.max_size
            and formula.constants <= self.most_constants
            and (formula.intercept or (is_law and not problem.needs_intercept))
            and not form.missing(formula.parts)
            and form.is_sound(formula)
            and (is_law or all(own in self._given or form.allows(own) for own in formula.parts))
        )

    def is_in_reach(self, term: Node, weight: float, measured: Measured, noisiness: float) -> bool:
        """The rule of range: no inputs take a typical prediction far beyond the outcomes.

        Nor may the term swing so much more than the outcome that others must cancel it. A law does
        both, so the room grows as the noise vanishes.
        """
        family = self._problem.family
        if term in self._given or self._problem.lens or not (term.args or family.link is LOG):
            return True
        if term not in self._reached:
            self._reached[term] = self.box.reached(term)
        if (ends := self._reached[term]) is None:
            return False
        place, weight = measured.position[term], weight * noisiness**2
        spread = math.sqrt(measured.squares[place] / measured.moments.rows)
        gaps, (below, above) = [end - measured.moments.means[place] for end in ends], self._room
        is_tame = len(inputs(term)) == 1 and max(map(abs, gaps)) < settings.TAME * spread
        is_near = is_tame or all(below <= weight * gap <= above for gap in gaps)
        return is_near and abs(weight) * spread <= settings.MOST_SWING * family.spread

    def is_carried(self, term: Node, formula: Additive, measured: Measured) -> bool:
        """The rule of influence: more than a handful of rows decide a curved term's weight.

        Beside its own input, a threshold must be flat on most rows. Otherwise the two would cancel
        there, and could single out a few rows between them.
        """
        if not term.args or term in self._given or self._problem.lens:
            return True
        if term.op in EXTREMES and [*map(input_, inputs(term))] in ([x] for x in formula.terms):
            flat = np.mean(evaluate(term, self._problem.schema.anchors) == term.args[1].value)
            if flat < (1 / 3 if term.op == "max" else 2 / 3):  # so each knot has one spelling
                return False
        return measured.carriers[measured.position[term]] * self.rows >= fewest_carriers(self.rows)

    def predicts_every_row(self, formula: Additive, solution: Solution) -> bool:
        """A positive outcome has no prediction where a sum is below zero."""
        family = self._problem.family
        if not (family.is_positive and family.link is IDENTITY):
            return True
        ends = self._rows_box.reached(formula.tree(solution.intercept, solution.weights))
        return ends is not None and ends[0] > 0

    def _is_spelt_with_operators(self, term: Node) -> bool:
        """Whether the user's operators can write a canonical term. Scaling is always allowed."""
        if not term.args:
            return True
        ways = {term.op}
        if term.op == "add":
            ways.add("sub")
        elif term.op == "mul":
            factors = [arg for arg in term.args if not is_scalar(arg)]
            if sum(arg.op != "pow" or arg.args[1].value >= 0 for arg in factors) < 2:
                return all(map(self._is_spelt_with_operators, factors))
        elif term.op == "pow" and term.args[1].op == "number":
            exponent = term.args[1].value
            if exponent > 0 or "div" in self._ops:
                spelt = {1: {"div"}, 2: {"mul", "square"}, 3: {"mul"}, 0.5: {"sqrt"}}
                ways |= spelt.get(abs(exponent), set())
        return not ways.isdisjoint(self._ops) and all(map(self._is_spelt_with_operators, term.args))
