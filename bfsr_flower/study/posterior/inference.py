"""One formula's state during the posterior stage."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy

from ...families.family import Family
from ...fitting.level import LEVEL
from ...fitting.problem import Candidate
from ...formulas.evaluation import Array, Evaluator, evaluate
from ...formulas.tree import constant_names
from ...results.evidence.records import StabilityRecord
from ...sampling.boundary import BoundaryLaplace
from ...sampling.coordinates import Coordinates
from ...sampling.importance import Proposal
from ...sampling.laplace import Laplace
from ...sampling.limits import Limits, Region
from ...sampling.matching import matched, quantiles
from ...sampling.priors import Prior, unidentified
from ...statistics.curvature import Curvature
from ...statistics.site_curvatures import SiteCurvatures

CHAINS = 2
_LARGEST = 1e150
_TAIL = 0.025  # of the draws, beyond either limit of a published interval
_STEP = 1e-6  # for derivatives
_FOR_QUANTILES = 16_000  # draws, whose 95% limits are off by 0.4% of the interval


class Allowance(NamedTuple):
    """For the search that chose a formula."""

    constants: float  # that its terms are worth, with their choice
    signal: float  # its predictor's covariance with the outcome, in the same unit
    stability: Callable[[], StabilityRecord]


@dataclass
class Inference:
    candidate: Candidate
    family: Family
    coordinates: Coordinates
    measured: Curvature  # of all rows, by the point's own values
    curvature: Curvature  # the same, by those coordinates
    prior: Prior
    sites: SiteCurvatures | None = None  # with site effects, what `measured` is the marginal of
    limits: Limits = field(default_factory=Limits)
    # For weights, visits and gaps, a draw's located coordinates x become `offset + matrix @ x`.
    stretch: tuple[Array, Array] | None = None
    spreads: Array = field(default_factory=lambda: np.empty(0))  # of those effects, at each draw
    points: Array = field(default_factory=lambda: np.empty(0))  # (draws, coordinates and scale)
    scatter: Array | None = None  # the root of the patients' scores, by the point's own values
    imputed: Array | None = None  # likewise of the scores' covariance between imputations
    log_evidence: float = 0.0
    chains: int = 1
    allowance: Allowance | None = None
    wild: float = 0.0  # the share of a searched formula's draws that had a pole or an overflow
    diagnostics: dict[str, float] = field(default_factory=dict)

    @property
    def region(self) -> Region | None:
        """Where the draws must lie, so that they are within the limits once they are stretched."""
        if not self.limits:
            return None
        region = self.limits.region(len(self.coordinates.estimate))
        return region.before(*self.stretch) if self.stretch else region

    def finish(self) -> None:
        """Stretches the draws. Rounding error may have left one just beyond a limit."""
        if self.stretch:
            offset, matrix = self.stretch
            located, scale = np.split(self.points, [len(offset)], axis=1)
            self.points = np.hstack([offset + located @ matrix.T, scale])
        lows, highs = self.limits.ends(len(self.coordinates.estimate))
        for i in self.limits.positions:
            self._reach(i, lows[i], 1)
            self._reach(i, highs[i], -1)
        self.points = self.limits.clipped(self.points)

    def _reach(self, position: int, bound: float, inwards: int) -> None:
        """An estimate at a bound lies outside a central interval, unless that tail is on it too."""
        values, estimate = self.points[:, position] - bound, self.coordinates.estimate[position]
        tail = np.argsort(inwards * values)[: math.ceil(_TAIL * len(values)) + 1]
        if np.isfinite(bound) and abs(estimate - bound) < inwards * values[tail[-1]] < values.std():
            slopes = np.polynomial.polynomial.polyfit(values, self.points, 1)[1]
            self.points[tail] -= np.outer(values[tail], slopes)
            self.points[tail, position] = bound

    def laplace(self, prior: Prior | None = None, curvature: Curvature | None = None) -> Laplace:
        estimate = self.coordinates.estimate
        return (BoundaryLaplace if self.family.has_boundary else Laplace)(
            prior or self.prior, estimate, curvature or self.curvature, self.family, self.region
        )

    def usable_draws(self, laplace: Proposal, count: int, rng: np.random.Generator) -> Array:
        """The linearisation does not see where a loosely held constant makes its term overflow."""
        points = laplace.draw(count, rng)
        own = points[:, points.shape[1] - len(self.prior.mean) :]  # without any spread
        usable = (np.abs(self.coordinates.values(own)) < _LARGEST).all(axis=1)
        if usable.any() and not usable.all():
            points[~usable] = rng.choice(points[usable], int((~usable).sum()))
        return points

    def even_draws(self, laplace: Proposal, count: int) -> Array:
        """As the nodes of a quadrature rule, they take no seed."""
        rng, directions = np.random.default_rng(0), self.directions()
        draws = self.usable_draws(laplace, count, rng)
        if count >= _FOR_QUANTILES / 2:
            return draws
        many = self.usable_draws(laplace, _FOR_QUANTILES, rng)
        return matched(draws, directions, quantiles(many, directions, count))

    def directions(self) -> Array:
        """Those of the published parameters, among the points that `keep` takes."""
        point, first = self.candidate.point, int(bool(self.sites))
        published = np.eye(size := len(point.vector))
        if self.family.has_level:
            is_level = np.array([name == LEVEL for name in constant_names(point.formula)], bool)
            steps = _STEP * np.eye(size + 1, size)
            level = steps[:, point.blocks.constants] @ is_level
            ancillary = point.ancillary + steps[:, point.blocks.ancillary]
            table = np.array([*self.family.reported(ancillary, np.ones(size + 1), level).values()])
            published = np.vstack([published[: len(is_level)], table[:, :-1] - table[:, -1:]])
        published = published @ self.coordinates.jacobian()
        published = published @ self.stretch[1] if self.stretch else published
        return np.asarray(
            scipy.linalg.block_diag(np.eye(first), published, np.eye(len(self.prior.mean) - size))
        )

    def keep(self, points: Array) -> None:
        """As its draws. With site effects they start with the logarithm of the spread."""
        if self.sites:
            self.spreads, points = np.exp(points[:, 0]), points[:, 1:]
        self.points = points

    def unidentified(self, believed: Iterable[int]) -> list[int]:
        """The constants that neither the rows nor the priors at these positions determine."""
        rest = sorted(set(range(len(self.coordinates.estimate))).difference(believed))
        chain = self.coordinates.jacobian()[np.ix_(rest, rest)]
        found = (rest[i] for i in unidentified(self.curvature.slopes[:, rest], chain))
        return [i for i in found if i < self.candidate.point.blocks.constants.stop]

    @np.errstate(all="ignore")
    def nonlinearity(self, anchors: Array) -> float:
        """How far the formula is from its linearisation, in sigmas, at one draw in twenty."""
        point, chart = self.candidate.point, self.coordinates
        formula = Evaluator(
            point.formula, anchors[:, np.isfinite(evaluate(point.formula, anchors))]
        )
        blocks, at = point.blocks, point.vector[point.blocks.constants]
        shifts = (self.points[:, blocks.located] - chart.estimate) @ chart.jacobian().T
        linear = formula.values(at) + shifts[:, blocks.constants] @ formula.jacobian(at)
        errors = np.abs(formula.values(chart.values(self.points)[:, blocks.constants]) - linear)
        errors /= self.family.noise(self.curvature.deviance, self.curvature.rows, point.ancillary)
        errors = np.where(errors < _LARGEST, errors, _LARGEST)
        return float(np.quantile(errors.mean(axis=1), 0.95)) if errors.size else 0.0
