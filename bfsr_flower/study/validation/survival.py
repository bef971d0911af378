"""The check of proportional hazards, and survival curves by risk group."""

import math
from collections.abc import Sequence
from statistics import NormalDist

from ...fitting.level import LEVEL
from ...fitting.problem import Problem
from ...formulas.tree import Node, constant_names, with_numbers
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Measure, Terms
from ...results.evidence.records import CurveRecord, SurvivalRecord, TrendRecord
from ...statistics.follow_up import RISK_GROUPS, OverTime, proportional_hazards, survival_curves
from .agreement import columns_in, term_at, term_of

_CHANCE = 0.01  # of a false warning in a run, shared among its constants


def risk_cuts(problem: Problem, tree: Node) -> Dialogue[tuple[float, ...]]:
    """Values of the predictor that would cut it into equal groups if it were normal."""
    part = Terms((with_numbers(tree),))
    moments = (yield from problem.federation.total(Measure((part,)), "evaluate")).parts[0].moments
    sd = math.sqrt(abs(moments.squares(part.layout)[0]) / moments.rows)
    if not (moments.defined[0] and sd):
        return ()
    spread = NormalDist(moments.means[0], sd)
    return tuple(spread.inv_cdf(i / RISK_GROUPS) for i in range(1, RISK_GROUPS))


def over_time(problem: Problem, tree: Node, parts: Sequence[OverTime]) -> SurvivalRecord:
    """Warnings go to the problem's."""
    scores = zip(constant_names(tree), proportional_hazards(parts).tolist(), strict=True)
    trends = {
        name: TrendRecord(
            term=term_of(tree, i, problem.schema.inputs), z=z, p=math.erfc(abs(z) / math.sqrt(2))
        )
        for i, (name, z) in enumerate(scores)
        if name != LEVEL and z
    }
    changing = [name for name, own in trends.items() if own.p * len(trends) < _CHANCE]
    if terms := [term_at(tree, constant_names(tree).index(name)) for name in changing]:
        problem.warn(
            "hazards_not_proportional",
            f"The effect of {columns_in(terms, problem)} changes over time, so a hazard ratio is "
            "an average over follow-up. Check that the predicted risks come true, in the plot of "
            "calibration. If not, end follow-up at the time that you predict for, and fit again.",
        )
    times = parts[0].ends[:-1].tolist()
    curves = [
        CurveRecord(rows=rows, times=times, observed=seen.tolist(), predicted=expected.tolist())
        for rows, seen, expected in survival_curves(parts)
        if times
    ]
    return SurvivalRecord(proportional_hazards=trends, curves=curves)
