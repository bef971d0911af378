"""Adaptive importance sampling, with Pareto-smoothed weights.

Each round draws from some proposals, and every point so far counts as drawn from the mixture of
them all. While the weights are poor, a proposal fitted to them joins that mixture.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import scipy

from ..formulas.evaluation import Array
from .matching import matched, quantiles, transported
from .priors import Prior
from .proposals import StudentT

WORST_PARETO_K = 0.7
_FEWEST_USABLE = 0.02  # of the points
_NEGLIGIBLE = 600.0  # a log ratio so far below the largest is zero in float64, once squared too
_FEWEST_IN_TAIL_FIT = 25
# Of an approximation's mass. If more is misplaced, so may be how its coordinates go together.
_MOST_MOVED = 0.3


class Proposal(Protocol):
    def draw(self, count: int, rng: np.random.Generator) -> Array: ...

    def log_density(self, points: Array) -> Array: ...


def smooth_weights(log_ratios: Array) -> tuple[Array, float]:
    """Weights that sum to one, and the tail's shape k, which is infinite if it cannot be fitted."""
    from arviz_stats.base import array_stats  # slow to import

    # ArviZ is given only the ratios that count. With many ties among the rest, its fit gives NaN.
    usable = log_ratios > log_ratios.max() - _NEGLIGIBLE
    logs, shape = log_ratios[usable] - log_ratios.max(), math.inf
    if len(logs) >= _FEWEST_IN_TAIL_FIT:
        try:
            with np.errstate(all="ignore"):  # it takes negated ratios, as leave-one-out needs them
                smoothed, fitted = array_stats.psislw(-logs)
            if np.isfinite(smoothed).all() and np.isfinite(fitted):
                logs, shape = smoothed - smoothed.max(), float(fitted)
        except ValueError:  # one point outweighs the rest so far that there is no tail
            pass
    weights = np.zeros(len(log_ratios))
    weights[usable] = np.exp(logs)
    return weights / weights.sum(), shape


def _effective(weights: Array) -> float:
    return float(1 / (weights * weights).sum())


class ImportanceSample:
    def __init__(self, prior: Prior, proposals: Sequence[Proposal], count: int) -> None:
        """`count` is the number of points in a round."""
        self._prior, self._waiting, self._count = prior, proposals, count
        self._used: list[tuple[Proposal, int]] = []
        self._points, self._log_joint = np.empty((0, len(prior.mean))), np.empty(0)

    def propose(self, rng: np.random.Generator) -> Array:
        share = self._count // len(self._waiting)
        self._used += [(proposal, share) for proposal in self._waiting]
        new = np.vstack([proposal.draw(share, rng) for proposal in self._waiting])
        self._points = np.vstack([self._points, new])
        return new

    @np.errstate(all="ignore")
    def weigh(self, log_likelihoods: Array) -> None:
        """Takes those of the points that were last proposed."""
        prior, new = self._prior, self._points[-len(log_likelihoods) :]
        log_prior = prior.log_density(prior.standardise(new)) - prior.log_volume
        self._log_joint = np.append(self._log_joint, log_likelihoods + log_prior)
        densities = [math.log(share) + q.log_density(self._points) for q, share in self._used]
        self._log_proposed = np.logaddexp.reduce(densities, axis=0)
        ratios = self._log_joint - self._log_proposed
        self._log_ratios = np.where(np.isfinite(ratios), ratios, -np.inf)
        if not self.lost:
            self._weights, self.pareto_k = smooth_weights(self._log_ratios)
            self.effective = _effective(self._weights)

    @property
    def lost(self) -> bool:
        """Whether nearly all points have no likelihood, or are so far out that they overflow."""
        return bool(np.isfinite(self._log_ratios).mean() < _FEWEST_USABLE)

    @property
    def log_evidence(self) -> float:
        return float(np.logaddexp.reduce(self._log_ratios))

    def adapt(self) -> None:
        """Fit the next proposal, to weights flattened until enough points carry them."""
        weights = self._weights
        for _ in range(20):
            if _effective(weights) >= min(10 * self._points.shape[1], len(weights) / 4):
                break
            weights = weights**0.7 / (weights**0.7).sum()
        self._waiting = [StudentT.fit(self._points, weights)]

    @np.errstate(all="ignore")
    def moved(self, approximation: Proposal, draws: Array, directions: Array) -> Array | None:
        """An approximation's draws as the posterior's, or None if the two are too far apart."""
        usable = np.isfinite(self._log_ratios)
        ratios = (approximation.log_density(self._points) - self._log_proposed)[usable]
        before, after = map(scipy.special.softmax, (ratios, self._log_ratios[usable]))
        if not np.abs(after - before).sum() / 2 <= _MOST_MOVED:
            return None
        return transported(draws, directions, self._points[usable], before, after)

    def resample(
        self, chains: int, draws: int, directions: Array, rng: np.random.Generator
    ) -> Array:
        """So many draws in all. Each chain has its own share of the points, for R-hat's sake."""
        count, results = draws // chains, []
        for chain in range(chains):
            own = slice(chain, None, chains) if self._weights[chain::chains].any() else slice(None)
            total = np.cumsum(self._weights[own])
            levels = total[-1] * (np.arange(count) + rng.random()) / count
            chosen = np.searchsorted(total[:-1], levels)
            results.append(self._points[own][rng.permutation(chosen)])
        usable = self._weights > 0
        wanted = quantiles(self._points[usable], directions, count * chains, self._weights[usable])
        return matched(np.concatenate(results), directions, wanted)
