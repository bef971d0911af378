"""Asks the sites to judge a model: each for itself, or under secure sums perhaps together."""

from collections.abc import Sequence

import numpy as np

from ...families.family import Family
from ...formulas.evaluation import Array
from ...protocol.answers import IN_SUMS_ONLY, Validation
from ...protocol.dialogue import FEWEST_IN_A_TOTAL, TOGETHER, Dialogue, Federation
from ...protocol.questions import Appraise, Validate
from ...protocol.secure.keys import FEWEST_SITES
from ...statistics.judging.bins import THRESHOLDS

_STEPS = np.linspace(-3, 3, 61)  # of the predictor's spread


def verdicts_on(
    question: Validate, federation: Federation, secure: bool, kinds: Sequence[str]
) -> Dialogue[dict[str, Validation]]:
    """Figures of these `kinds` that the sites keep back come as their total, under `TOGETHER`.

    A total is not asked beside any site's own figures, which could be taken from it.
    """
    answers: dict[str, Validation] = yield from federation.each(question, "evaluate")
    # Of a total of two sites' figures, each could work out what the other withholds.
    fewest = FEWEST_SITES if any(own.is_withheld for own in answers.values()) else FEWEST_IN_A_TOTAL
    summed = []
    for kind in kinds if secure else ():
        given = [getattr(own, kind) for own in answers.values()]
        if all(isinstance(own, str) for own in given) and given.count(IN_SUMS_ONLY) >= fewest:
            summed.append(kind)
    if summed:
        names = tuple(own.name for own in federation.encoding.subgroups)
        together = Appraise(question, tuple(summed), *_grid(federation.family), names)
        answers[TOGETHER] = yield from federation.total(together, "evaluate")
    return answers


@np.errstate(all="ignore")
def _grid(family: Family) -> tuple[Array, float]:
    """The edges of the cells of predictions, and their centre."""
    if family.predicts_risk:
        return THRESHOLDS, 0.0
    offset = np.full(len(_STEPS), np.log(family.exposure))
    predictor = family.centre + family.spread * _STEPS
    edges = np.sort(family.expected(predictor, family.ancillary_start(), offset))
    return edges, float(np.median(edges))
