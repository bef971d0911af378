"""A site integrates its own effect out of its likelihood, by adaptive Gauss-Hermite quadrature."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from ..families.family import Family, Slopes
from ..families.observations import Observations
from ..formulas.evaluation import Array, Evaluator
from .blocks import Point

_NODES_AT_A_POINT = 15  # the mode finder compares heights far more finely than a sampler does
_NODES_AT_A_DRAW = 5
_MOST_STEPS = 60
_TOLERANCE = 1e-10  # the share of the height below which a step gains nothing
_NEGLIGIBLE = 1e-10  # a node's share of the integral
_OFF_CENTRE = 0.75  # in SDs; nodes that are further from the effect's mean are moved there
_MOST_MOVES = 8
_CELLS_IN_CACHE = 2**15
_WIDTH = 2.5  # in the predictor's typical spread


def effect_sd(family: Family) -> float:
    """The most that sites' effects plausibly spread.

    It is the SD of their prior in the search, and keeps one finite at a site with one class only.
    """
    return _WIDTH * family.spread


class OwnPrior(NamedTuple):
    mean: float
    spread: float  # the SD, in units of the family's scale if it has one
    power: float  # of the site's likelihood


@dataclass(frozen=True)
class EffectPrior:
    """An `OwnPrior` for each site with an effect. An array of one entry holds for all of them."""

    means: Array
    spreads: Array
    powers: Array

    def of(self, site: int | None) -> OwnPrior:
        arrays = self.means, self.spreads, self.powers
        return OwnPrior(*(float(own[site if len(own) > 1 else 0]) for own in arrays))


class Averaged(NamedTuple):
    """Over the posterior of a site's effect."""

    effect: float
    slopes: Slopes
    deviance: float  # minus twice the log of the integral, at the site's power


@cache
def _rule(count: int) -> tuple[Array, Array]:
    """Nodes z and log weights, which integrate a function of z over the root of two pi."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, np.log(weights / weights.sum()) + nodes**2 / 2


def best_effect(
    family: Family, predictor: Array, ancillary: Array, rows: Observations, prior: OwnPrior
) -> tuple[float, Slopes]:
    """The mode of the effect that is added to this predictor, and the slopes there."""
    mean, spread, power = prior

    def height(effect: float) -> float:
        deviance = float(family.deviances(predictor + effect, ancillary, rows).sum())
        return power * deviance + ((effect - mean) / spread) * ((effect - mean) / spread)

    effect, lowest, share = mean, height(mean), 1.0
    slopes = family.slopes(predictor + effect, ancillary, rows)
    for _ in range(_MOST_STEPS):
        pull = power * slopes.score.sum() - (effect - mean) / spread**2
        step = share * pull / (power * slopes.weights.sum() + spread**-2)
        if not step * pull > _TOLERANCE * abs(lowest):
            break
        if (new := height(effect + step)) < lowest:
            effect, lowest, share = effect + step, new, min(2 * share, 1.0)
            slopes = family.slopes(predictor + effect, ancillary, rows)
        else:
            share /= 4
    return float(effect), slopes


def averaged(
    family: Family, predictor: Array, ancillary: Array, rows: Observations, prior: OwnPrior
) -> Averaged | None:
    """For a family without a scale. The average score is the gradient of the integral's log."""
    centre, slopes = best_effect(family, predictor, ancillary, rows, prior)
    sd = (prior.power * slopes.weights.sum() + prior.spread**-2) ** -0.5
    nodes, logs = _rule(_NODES_AT_A_POINT)
    effects, repeated = centre + sd * nodes, np.tile(ancillary, (len(nodes), 1))
    deviances = family.deviances(predictor + effects[:, None], repeated, rows).sum(axis=1)
    logs = logs - (prior.power * deviances + ((effects - prior.mean) / prior.spread) ** 2) / 2
    logs = np.where(np.isfinite(logs), logs, -np.inf)
    if not np.isfinite(total := np.logaddexp.reduce(logs)):
        return None
    shares = np.exp(logs - total)
    effects, shares = effects[shares > _NEGLIGIBLE], shares[shares > _NEGLIGIBLE]
    by_node = (family.slopes(predictor + effect, ancillary, rows) for effect in effects)
    means = (np.moveaxis(np.array(own), 0, -1) @ shares for own in zip(*by_node, strict=True))
    deviance = -2 * float(total + np.log(sd / prior.spread))
    return Averaged(float(shares @ effects), Slopes(*means), deviance)


class MarginalLikelihood:
    """As `DrawLikelihood`, with an effect that is normal around zero, and at the site's power."""

    def __init__(self, family: Family, point: Point, rows: Observations, power: float) -> None:
        self._family, self._point, self._rows, self._power = family, point, rows, power
        self._formula = Evaluator(point.formula, rows.x)
        self._count = rows.count

    @np.errstate(all="ignore")
    def __call__(self, draws: Array, spreads: Array) -> Array:
        """The rows' weights at the point say where each draw's nodes belong."""
        point, blocks, results = self._point, self._point.blocks, []
        usual = self._formula.values(point.vector[blocks.constants])
        prior = OwnPrior(0.0, float(np.median(spreads)), self._power)
        effect, slopes = best_effect(self._family, usual, point.ancillary, self._rows, prior)
        weights = self._power * slopes.weights
        pull = weights @ (usual + effect) + self._power * slopes.score.sum()
        step = max(1, _CELLS_IN_CACHE // len(self._rows))
        for start in range(0, len(draws), step):
            own, spread = draws[start : start + step], spreads[start : start + step]
            predictors = self._formula.values(own[:, blocks.constants])
            predictors = np.broadcast_to(predictors, (len(own), len(usual)))
            variances = 1 / (weights.sum() + spread**-2)
            centres = (pull - predictors @ weights) * variances
            results.append(self._integral(predictors, own, spread, centres, np.sqrt(variances)))
        return np.concatenate(results)

    def _integral(
        self, predictors: Array, draws: Array, spreads: Array, centres: Array, widths: Array
    ) -> Array:
        family, blocks, (nodes, weights) = self._family, self._point.blocks, _rule(_NODES_AT_A_DRAW)
        scales = np.exp(draws[:, blocks.scale].sum(axis=1))
        totals, open_ = np.empty(len(draws)), np.arange(len(draws))
        for _ in range(_MOST_MOVES):
            own, values, sds = draws[open_], predictors[open_], (widths * scales)[open_]
            effects = centres[open_] + nodes[:, None] * sds
            logs = weights[:, None] - (effects / (spreads * scales)[open_]) ** 2 / 2
            for log, effect in zip(logs, effects, strict=True):
                each = family.deviances(
                    values + effect[:, None], own[:, blocks.ancillary], self._rows
                )
                log += self._power * family.log_likelihood(
                    each.sum(axis=1), self._count, own[:, blocks.scale]
                )
            logs = np.where(np.isfinite(logs), logs, -math.inf)
            totals[open_] = np.logaddexp.reduce(logs, axis=0)
            misses = nodes @ np.exp(logs - totals[open_])
            centres[open_] += misses * sds
            if not len(open_ := open_[np.abs(misses) > _OFF_CENTRE]):
                break
        totals += np.log(widths / spreads)
        return np.where(np.isfinite(totals), totals, -math.inf)
