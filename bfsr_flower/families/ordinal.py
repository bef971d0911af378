"""Ordered levels under proportional odds: logit P(y > level j) = formula - cut j.

The outcome is a level's position. While fitting, the cuts are centred on zero and the predictor has
an intercept, and the ancillary parameters are the logarithms of the gaps between them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np

from ..formulas.evaluation import Array
from ..formulas.tree import MINUS_ONE, Node, constant, join, number
from .family import ANY_CLASSES, Family, Normal, Slopes
from .links import LOGIT, Link
from .observations import Observations

_WIDEST_SHARED = 300  # between cuts, in log odds: the ratio of their odds is far from underflow


def _softplus(x: Array) -> Array:
    return np.logaddexp(0, x)


@dataclass(frozen=True)
class Ordinal(Family):
    scores: tuple[float, ...] = (1.0, 2.0)  # each level's number, or else its position from 1
    shares: tuple[float, ...] = (0.5, 0.5)  # of the first rows

    name: ClassVar[str] = "ordinal"
    links: ClassVar[tuple[Link, ...]] = (LOGIT,)
    classes: ClassVar[int] = ANY_CLASSES
    figures: ClassVar[tuple[str, ...]] = ("concordance", "log_loss", "rmse")
    max_size: ClassVar[int] = 30
    has_level: ClassVar[bool] = True
    least_deviance: ClassVar[float] = 0.0
    separated_deviance: ClassVar[float] = 2 * np.log(2)

    def __post_init__(self) -> None:
        if not (len(self.scores) == len(self.shares) > 1 and min(self.shares) > 0):
            raise ValueError("each of at least two levels needs a score and a share")

    def of_classes(self, scores: Sequence[float], counts: Sequence[float]) -> Self:
        padded = np.add(counts, 0.5)
        return replace(self, scores=tuple(scores), shares=tuple((padded / padded.sum()).tolist()))

    @cached_property
    def _marginal(self) -> tuple[Array, Array]:
        """The cuts of a constant formula, and how much each weighs in their centre.

        Those weights leave the gaps nearly independent of the intercept.
        """
        shares = np.array(self.shares)
        below = np.cumsum(shares)[:-1]
        weights = below * (1 - below) * (shares[:-1] + shares[1:])
        return np.log(below / (1 - below)), weights / weights.sum()

    @property
    def centre(self) -> float:
        return -float(np.dot(*self._marginal))

    @property
    def ancillary(self) -> Mapping[str, Normal]:
        gaps = np.log(np.diff(self._marginal[0])).tolist()
        return {f"gap{j}": (gap, 3.0) for j, gap in enumerate(gaps, 1)}

    def _cuts(self, ancillary: Array) -> Array:
        cuts = np.insert(np.cumsum(np.exp(ancillary), axis=-1), 0, 0.0, axis=-1)
        return cuts - (cuts @ self._marginal[1])[..., None]

    def _margins(self, predictor: Array, ancillary: Array, y: Array) -> tuple[Array, Array, Array]:
        """The predictor less the cut below each row's level, less that above, and their gap."""
        pad = [(0, 0)] * (ancillary.ndim - 1) + [(1, 1)]
        cuts, level = np.pad(self._cuts(ancillary), pad), y.astype(int)
        cuts[..., 0], cuts[..., -1] = -np.inf, np.inf
        over, under = predictor - cuts[..., level], predictor - cuts[..., level + 1]
        return over, under, np.diff(cuts)[..., level]

    def deviances(self, predictor: Array, ancillary: Array, rows: Observations) -> Array:
        over, under, gap = self._margins(predictor, ancillary, rows.y)
        return rows.weighted(2 * (_softplus(-over) + _softplus(under) - np.log(-np.expm1(-gap))))

    def slopes(self, predictor: Array, ancillary: Array, rows: Observations) -> Slopes:
        """The log likelihood is concave in the predictor and cuts, so its own curvature serves."""
        over, under, gap = self._margins(predictor, ancillary, rows.y)
        short, past = LOGIT.inverse(-over), LOGIT.inverse(under)
        low, high = rows.weighted(short * (1 - short)), rows.weighted(past * (1 - past))
        narrow, gaps, level = 1 / np.expm1(gap), np.exp(ancillary), rows.y.astype(int)
        # Each cut's derivatives by the parameters, between those of the two infinite ones.
        chain = np.tri(len(gaps) + 1, len(gaps), -1) * gaps
        chain = np.pad(chain - self._marginal[1] @ chain, ((1, 1), (0, 0)))
        below, above = chain[level].T, chain[level + 1].T
        score = above * rows.weighted(past + narrow) - below * rows.weighted(short + narrow)
        apart = (above - below) * rows.weighted(narrow * (1 + narrow)) @ (above - below).T
        information = below * low @ below.T + above * high @ above.T + apart
        coupling = -(below * low + above * high)
        return Slopes(rows.weighted(short - past), low + high, coupling, score, information)

    @property
    def reported_names(self) -> tuple[str, ...]:
        return tuple(f"cut{j}" for j in range(1, len(self.scores)))

    def reported(self, parameters: Array, residual_sd: Array, level: Array) -> dict[str, Array]:
        return dict(zip(self.reported_names, self._cuts(parameters).T - level, strict=True))

    def unconstrained(self, reported: Mapping[str, Sequence[float]], count: int) -> Array:
        gaps = np.diff(self._table(reported))
        return np.log(np.where(gaps >= 0, np.maximum(gaps, 1e-300), np.nan))

    def level(self, reported: Mapping[str, Sequence[float]], count: int) -> Array:
        return -self._table(reported) @ self._marginal[1]

    @np.errstate(over="ignore")
    def expected(self, predictor: Array, ancillary: Array, offset: Array | None) -> Array:
        """Each step between scores counts by the chance of a level above its cut."""
        cuts, total = self._cuts(ancillary), np.array(self.scores[0], float)
        is_wide = np.ptp(cuts) > _WIDEST_SHARED
        for j, step in enumerate(np.diff(self.scores)):
            if j == 0 or is_wide:  # else the cuts share one exponential, which is the costly part
                origin = cuts[..., j, None]
                against = np.exp(origin - predictor)
            odds = np.exp(origin - cuts[..., j, None])
            part = against + odds
            total = np.add(np.divide(step * odds, part, out=part), total, out=part)
        return total

    def _chances_above(self, value: Node) -> list[Node]:
        cuts = (join("mul", (MINUS_ONE, constant(0.0, j))) for j in range(len(self.scores) - 1))
        return [LOGIT.inverse_formula(join("add", (value, cut))) for cut in cuts]

    def response(self, value: Node, exposure: Node | None) -> Node:
        steps = zip(np.diff(self.scores).tolist(), self._chances_above(value), strict=True)
        addends = (own if step == 1 else join("mul", (number(step), own)) for step, own in steps)
        return join("add", [number(self.scores[0]), *addends])

    def class_responses(self, value: Node) -> list[Node]:
        above = pairwise([number(1.0), *self._chances_above(value), number(0.0)])
        return [join("add", (own, join("mul", (MINUS_ONE, higher)))) for own, higher in above]

    def response_constants(self, parameters: Array, level: float) -> Array:
        return self._cuts(parameters) - level

    @property
    def outcome_units(self) -> tuple[float, float] | None:
        steps = np.diff(self.scores)
        return (self.scores[0], float(steps[0])) if np.allclose(steps, steps[0]) else None

    def observed(self, rows: Observations) -> Array:
        return np.array(self.scores)[rows.y.astype(int)]
