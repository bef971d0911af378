"""What imputed values leave unknown of the constants.

The fit takes them as known. By Rubin's rules, the covariance between the estimates from proper
imputations has to be added. Each of those estimates is one Newton step from the fit, so the sites
need only give each imputation's scores.

Imputations that follow the fitted formula take its constants as known too. Proper ones would move
with those, by the share of the information that is missing, and so differ more (Louis, 1982).
"""

import math
from collections.abc import Sequence

import numpy as np

from ...fitting.problem import Problem
from ...fitting.site_effects import expansion
from ...formulas.evaluation import Array
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Redraw
from ...statistics.curvature import compressed
from .inference import Inference
from .patients import whitening

_MOST_IMPUTATIONS, _FEWEST_IMPUTATIONS = 200, 20  # a variance is off by 10% and 30%
_MOST_MISSING = 0.95  # of the information in any direction; beyond that the draws cannot tell
_CELLS = 10**6  # imputations times rows


def add_imputations(problem: Problem, inferences: Sequence[Inference]) -> Dialogue[None]:
    """Gives each the root of those scores' covariance, with that of any absorbed rows."""
    for inference in inferences:
        if memory := inference.candidate.memory:
            inference.imputed = memory.imputed
    if not (problem.incomplete_rows and (model := problem.federation.encoding.imputation)):
        return
    count = int(min(max(_CELLS / problem.schema.rows, _FEWEST_IMPUTATIONS), _MOST_IMPUTATIONS))
    asked = expansion(problem, [inference.candidate for inference in inferences])
    question = Redraw(asked.points, asked.effects, count)
    total = (yield from problem.federation.total(question, "fit")).values
    rows, *parts = np.split(total, np.cumsum(question.sizes)[:-1])
    for inference, part in zip(inferences, parts, strict=True):
        if rows.any() and part.size:
            # Sites with few gaps have kept their scores back, and are taken to be like the others.
            factor = max(problem.incomplete_rows / rows[0], 1)
            scores, missing = np.split(
                part.reshape(-1, len(inference.coordinates.estimate)), [count]
            )
            root = scores * math.sqrt(factor / (count - 1))
            if model.given:
                root = _with_moving_constants(problem, inference, root, factor * missing)
            roots = (own for own in (root, inference.imputed) if own is not None)
            inference.imputed = compressed(np.vstack([*roots]))


def _with_moving_constants(
    problem: Problem, inference: Inference, root: Array, missing: Array
) -> Array:
    """Where the fit's covariance is I, the whole one is T = I + root'root + missing T missing."""
    whiten = whitening(problem, inference)
    shares, directions = np.linalg.eigh(whiten.T @ missing @ whiten)
    shares, whiten = shares.clip(0, _MOST_MISSING), whiten @ directions
    whole = np.eye(len(shares)) + (root @ whiten).T @ (root @ whiten)
    values, vectors = np.linalg.eigh(whole / (1 - np.outer(shares, shares)) - np.eye(len(shares)))
    return np.sqrt(np.maximum(values, 0))[:, None] * vectors.T @ np.linalg.pinv(whiten)
