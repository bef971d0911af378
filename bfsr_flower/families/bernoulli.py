"""A yes/no outcome, coded 1 and 0. The formula gives the log odds of yes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ..formulas.evaluation import Array
from ..formulas.tree import Node
from ..statistics.judging import performance
from .family import Family, Slopes
from .links import LOGIT, Link
from .observations import Observations


@dataclass(frozen=True)
class Bernoulli(Family):
    name: ClassVar[str] = "bernoulli"
    links: ClassVar[tuple[Link, ...]] = (LOGIT,)
    classes: ClassVar[int] = 2
    figures: ClassVar[tuple[str, ...]] = ("auc", "log_loss", "brier")
    # A yes/no row says less than a measurement does, and a score is meant to be short.
    max_size: ClassVar[int] = 30
    predicts_risk: ClassVar[bool] = True
    least_deviance: ClassVar[float] = 0.0
    separated_deviance: ClassVar[float] = 2 * math.log(2)  # of one row at even odds

    def deviances(self, predictor: Array, ancillary: Array, rows: Observations) -> Array:
        softplus = np.log1p(np.exp(-np.abs(predictor))) + np.maximum(predictor, 0)
        return rows.weighted(2 * (softplus - rows.y * predictor))

    def slopes(self, predictor: Array, ancillary: Array, rows: Observations) -> Slopes:
        odds = np.exp(-np.abs(predictor))
        score, weights = rows.y - LOGIT.inverse(predictor), odds / (1 + odds) ** 2
        no_ancillary = np.empty((0, len(score))), np.empty((0, len(score))), np.empty((0, 0))
        return Slopes(rows.weighted(score), rows.weighted(weights), *no_ancillary)

    def smoothed(self, rows: Observations) -> Observations:
        """With half a row of each class."""
        return replace(rows, outcomes=(len(rows) * rows.outcomes + 0.5) / (len(rows) + 1))

    def response(self, value: Node, exposure: Node | None) -> Node:
        return LOGIT.inverse_formula(value)

    def events_among(self, rows: Observations) -> int:
        return int(rows.y.sum())

    def pooled_figures(self, parts: Sequence[performance.Performance]) -> performance.Figures:
        return performance.across_parts(parts) | super().pooled_figures(parts)
