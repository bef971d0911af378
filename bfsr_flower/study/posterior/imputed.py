"""What imputed values leave unknown of the constants.

The fit takes them as known. By Rubin's rules, the covariance between the estimates from proper
imputations has to be added. Each of those estimates is one Newton step from the fit, so the sites
need only give each imputation's scores.
"""

import math
from collections.abc import Sequence

import numpy as np

from ...fitting.problem import Problem
from ...fitting.site_effects import expansion
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Redraw
from ...statistics.curvature import compressed
from .inference import Inference

_MOST_IMPUTATIONS, _FEWEST_IMPUTATIONS = 200, 20  # a variance is off by 10% and 30%
_CELLS = 10**6  # imputations times rows


def add_imputations(problem: Problem, inferences: Sequence[Inference]) -> Dialogue[None]:
    """Gives each the root of those scores' covariance, with that of any absorbed rows."""
    for inference in inferences:
        if memory := inference.candidate.memory:
            inference.imputed = memory.imputed
    if not (problem.incomplete_rows and problem.federation.encoding.imputation):
        return
    count = int(min(max(_CELLS / problem.schema.rows, _FEWEST_IMPUTATIONS), _MOST_IMPUTATIONS))
    asked = expansion(problem, [inference.candidate for inference in inferences])
    question = Redraw(asked.points, asked.effects, count)
    total = (yield from problem.federation.total(question, "fit")).values
    if not total[0]:
        return
    # Sites with few gaps have kept their scores back, and are taken to be like the others.
    factor = math.sqrt(max(problem.incomplete_rows / total[0], 1) / (count - 1))
    parts = np.split(total[1:], np.cumsum([count * len(own.vector) for own in asked.points])[:-1])
    for inference, scores in zip(inferences, parts, strict=True):
        if scores.size:
            roots = factor * scores.reshape(count, -1), inference.imputed
            inference.imputed = compressed(np.vstack([own for own in roots if own is not None]))
