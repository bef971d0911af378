"""The last test of a search: whether a longer formula's gain rests on a few rows or on their noise.

The difference of two formulas is a term like any other. Sites give its sandwich variance and the
number of rows that carry it, and each limits the gain that counts.
"""

from collections.abc import Iterable

from ...fitting.problem import Problem
from ...formulas.tree import Node, join, number, with_numbers
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Terms
from .measuring import Measured, measure
from .prices import HARMLESS_INFLATION
from .scoring import AdditiveCandidate

_FEW = 0.05  # of the rows; a smooth difference has more carriers than this
_GAIN_OF_A_CARRIER = 2.0  # m rows can earn this times the square of m


def best_earned(
    problem: Problem, front: Iterable[AdditiveCandidate]
) -> Dialogue[AdditiveCandidate]:
    """From the shortest formula on, a longer one takes over if that gain pays its further price."""
    stairs: list[AdditiveCandidate] = []
    for candidate in sorted(front, key=lambda m: m.size):
        if not stairs or candidate.score < stairs[-1].score:
            stairs.append(candidate)
    curved = [
        (i, own)
        for i, own in enumerate(stairs)
        if i and any(term.args and term not in problem.terms for term in own.formula.parts)
    ]
    if not curved:
        return stairs[-1]
    parts = [
        Terms(
            tuple(_difference(own, rival) for rival in stairs[:i]),
            reference=None if problem.family.is_least_squares else own.point(),
            leader=own.point(),
        )
        for i, own in curved
    ]
    answers = yield from measure(problem, parts, "evaluate")
    measured = {i: answer for (i, _), answer in zip(curved, answers, strict=True)}
    best = 0
    for i, own in enumerate(stairs):
        rival = stairs[best]
        if i not in measured or _loss(problem, own, rival, measured[i]) <= rival.score - own.score:
            best = i
    return stairs[best]


def _loss(
    problem: Problem, own: AdditiveCandidate, rival: AdditiveCandidate, measured: Measured
) -> float:
    """How much of its gain over the rival is not earned."""
    family, rows, term = problem.family, problem.schema.rows, _difference(own, rival)
    fall, moments = rival.deviance - own.deviance, measured.moments
    if fall <= 0:
        return 0.0
    inflation = max(measured.inflations().get(term, 1.0) / HARMLESS_INFLATION, 1.0)
    inverse = inflation * family.dispersion(own.deviance, rows) / fall
    share = moments.effective_rows(measured.layout)[measured.position[term]] / moments.rows
    if 0 < share < _FEW:
        inverse += 1 / (_GAIN_OF_A_CARRIER * (share * rows) ** 2)
    return max(-family.profile_change(rival.deviance, -fall, rows) - 1 / inverse, 0)


def _difference(own: AdditiveCandidate, rival: AdditiveCandidate) -> Node:
    negative = join("mul", (number(-1), with_numbers(rival.tree())))
    return join("add", (with_numbers(own.tree()), negative))
