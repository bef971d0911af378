"""Exact scores where the likelihood is not least squares.

Moments that all children share are weighted as the best formula weights the rows, so they give any
other formula's deviance only approximately. Here each promising formula is measured under its own
weights. That gives its exact deviance, and a Newton step for its constants.
"""

import math
from collections.abc import Sequence

from ..protocol.dialogue import Dialogue
from ..protocol.messages import Measure
from .problem import Problem
from .scoring import Measured, Member, Scorer

_SETTLED = 0.5  # a smaller predicted gain in deviance is right to within a few hundredths


class Confirmer:
    def __init__(self, problem: Problem, scorer: Scorer) -> None:
        self._problem, self._scorer = problem, scorer
        self._before: dict[Member, float] = {}  # an unsettled member's deviance before its step
        self._best = math.inf

    def confirm(self, members: Sequence[Member]) -> Dialogue[list[Member | None]]:
        """Each member's successor, or None if its steps lead nowhere.

        A successor that is not yet `confirmed` has the score from before its step, as a bound.
        """
        questions = [
            Measure(m.formula.parts, (), (tuple(range(len(m.formula.parts))),), m.tree())
            for m in members
        ]
        answers = yield from self._problem.federation.measure_each(questions, "evaluate")
        successors: list[Member | None] = []
        for member, question, by_site in zip(members, questions, answers, strict=True):
            moments = self._problem.federation.pooled(by_site, question.layout)
            (new,) = self._scorer.solve([member.formula], Measured(question, moments))
            if new is None or moments.misfit > self._before.pop(member, math.inf):
                successors.append(None)
                continue
            new.waive(member.waived)
            new.snapped, gain = member.snapped, max(moments.misfit - new.solution.rss, 0)
            new.confirmed = gain < _SETTLED
            if not new.confirmed:
                self._before[new] = moments.misfit
                new.solution = new.solution._replace(rss=moments.misfit)
                new.bic, new.score, new.outlook = (
                    new.bic + gain,
                    new.score + gain,
                    new.outlook + gain,
                )
            if new.score < self._best:
                self._best, self._scorer.reference = new.score, new.tree()
            successors.append(new)
        return successors
