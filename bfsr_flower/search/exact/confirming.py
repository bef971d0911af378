"""Exact scores where the likelihood is not least squares.

Moments that all children share are weighted as the best formula weights the rows, so they give any
other formula's deviance only approximately. Here each promising formula is measured under its own
weights. That gives its exact deviance, and the search its next step. Nothing has to converge here:
the mode finder finishes the few formulas that are left at the end.
"""

import math
from collections.abc import Callable, Sequence

from ...fitting.problem import Problem
from ...formulas.tree import Node
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Terms
from .measuring import measure
from .scoring import AdditiveCandidate, Scorer

_SETTLED = 0.5  # a smaller predicted gain in deviance is right to within a few hundredths


Judge = Callable[[AdditiveCandidate, dict[Node, float]], None]  # gets the terms' means


class Confirmer:
    def __init__(self, problem: Problem, scorer: Scorer, judge: Judge) -> None:
        self._problem, self._scorer, self._judge = problem, scorer, judge
        self._before: dict[
            AdditiveCandidate, float
        ] = {}  # an unsettled candidate's deviance before its step
        self._best: AdditiveCandidate | None = None

    def confirm(
        self, candidates: Sequence[AdditiveCandidate]
    ) -> Dialogue[list[AdditiveCandidate | None]]:
        """Each candidate's successor, or None if its steps lead nowhere.

        A successor that is not yet `confirmed` has the score from before its step, as a bound.
        """
        parts = [
            Terms(c.formula.parts, (), (tuple(range(len(c.formula.parts))),), c.point())
            for c in candidates
        ]
        answers = yield from measure(self._problem, parts, "evaluate")
        successors: list[AdditiveCandidate | None] = []
        for candidate, measured in zip(candidates, answers, strict=True):
            (new,), exact = (
                self._scorer.solve([candidate.formula], measured),
                measured.reference_deviance,
            )
            if new is None or exact > self._before.pop(candidate, math.inf):
                successors.append(None)
                continue
            self._judge(new, measured.means())
            new.waive(candidate.waived)
            new.snapped, gain = candidate.snapped, max(exact - new.deviance, 0)
            new.confirmed = gain < _SETTLED
            if not new.confirmed:
                self._before[new] = new.deviance = exact
                new.bic, new.score, new.outlook = (
                    new.bic + gain,
                    new.score + gain,
                    new.outlook + gain,
                )
            if self._best:
                self._scorer.reprice(self._best)
            if not self._best or new.score < self._best.score:
                self._best, self._scorer.reference = new, new.point()
            successors.append(new)
        return successors
