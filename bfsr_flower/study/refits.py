"""The chosen formula's constants, refitted without one site at a time.

The moments at hand give each refit's first Newton step, which is exact for a formula that is linear
in its constants under least squares. Other formulas take further steps while round trips are left.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri, ndtri

from ..bayes.coordinates import Coordinates
from ..bayes.laplace import balanced_normal
from ..bayes.moments import Moments
from ..bayes.priors import covariance_root
from ..formulas.evaluation import Array
from ..formulas.linear import linear_parts
from ..formulas.tree import Node, constants, with_constants
from ..protocol.dialogue import Dialogue
from ..protocol.messages import Predictor
from ..results.predictive import between_sites, spread_levels
from ..search.guards import Guards
from ..search.problem import Candidate, Problem
from ..search.settling import Descent, curvature_of, measure_whole
from .inference import Inference

MOST_SITES = 50  # each refit needs every other site's work
_MOST_TRIPS = 20
_MOST_STEPS = 200  # over all refits; among many sites, one moves the optimum little
_CLOSE = 1e-4  # in deviance; the last step, which no trip checks, gains less than this
_SETTLED = 0.5
_DRAWS = 400
_STREAM = 2


@dataclass(frozen=True)
class Refit:
    """An unsettled refit has several `options`, of which the one that fits best counts."""

    options: tuple[Predictor, ...]
    settled: bool


class Refitter:
    def __init__(self, problem: Problem, inference: Inference, given: bool) -> None:
        self._problem, self._inference = problem, inference
        self._guards = Guards(problem.schema, problem.config.ops)
        self._bends = linear_parts(inference.candidate.tree).bends
        self._exact = problem.likelihood.least_squares and not self._bends
        self._guarded = not given and self._in_range(inference.candidate.tree)
        self._rng = np.random.default_rng([problem.seed, _STREAM, problem.updates])

    def _in_range(self, tree: Node) -> bool:
        parts = linear_parts(tree)
        return all(self._guards.in_range(t) for t in (*parts.terms, parts.offset) if t and t.free)

    def _descent(
        self, candidate: Candidate, by_site: Sequence[Moments], site: str, bend: bool = True
    ) -> Descent | None:
        problem, chart = self._problem, Coordinates(candidate.tree, self._problem.schema.anchors)
        if not (curvature := curvature_of(problem, candidate, chart, by_site, site)):
            return None
        return Descent.at(candidate, chart, curvature, problem, curvature.rows, bend)

    def _safe(self, descent: Descent) -> Descent:
        """With a step so short that a searched formula stays as safe as the search left it."""
        while self._guarded and descent.damping < 1e12 and not self._in_range(descent.trial().tree):
            descent = descent.followed_by(None)
        return descent

    def refit(
        self, sites: Sequence[str], remembered: Collection[str], trips: float
    ) -> Dialogue[dict[str, Refit]]:
        """Only for sites without which every constant is still determined."""
        candidate, by_site = self._inference.candidate, self._inference.by_site
        everyone, descents = self._descent(candidate, by_site, ""), {}
        for site in sites:
            own = self._descent(candidate, by_site, site)
            rank = own.curvature.inverse()[1] if own else -1
            if own and everyone and everyone.curvature.inverse()[1] <= rank < own.curvature.rows:
                descents[site] = self._safe(own)
        answers = dict.fromkeys(descents, by_site)
        most = min(_MOST_TRIPS, _MOST_STEPS // max(len(descents), 1))
        for _ in range(0 if self._exact else int(np.clip(trips, 0, most))):
            trials = {site: d.trial() for site, d in descents.items() if d.gain() > _CLOSE}
            if not trials:
                break
            measured = yield from measure_whole(self._problem, list(trials.values()))
            for (site, trial), moments in zip(trials.items(), measured, strict=True):
                best = descents[site].followed_by(self._descent(trial, moments, site))
                if best.height < descents[site].height:
                    answers[site] = moments
                descents[site] = self._safe(best)
        refits = {}
        for site, descent in descents.items():
            settled = self._exact or replace(descent, damping=0.0).gain() < _SETTLED
            options = [descent]
            if not self._exact and descent.gain() > _CLOSE:
                options.append(replace(descent, damping=max(100 * descent.damping, 0.1)))
                options.append(
                    self._descent(descent.candidate, answers[site], site, False) or descent
                )
            trees = dict.fromkeys(self._safe(option).trial().tree for option in options)
            known = site in remembered
            refits[site] = Refit(
                tuple(self._predictor(tree, descent, site, known) for tree in trees), settled
            )
        return refits

    def _predictor(self, tree: Node, descent: Descent, site: str, known: bool) -> Predictor:
        """With draws that give the usual t intervals where the formula is linear."""
        problem, curvature = self._problem, descent.curvature
        values = np.array([constants(tree)])
        sigmas = np.empty((0, 1))
        if problem.likelihood.least_squares:
            chart, (rss, rank) = Coordinates(tree, problem.schema.anchors), curvature.least()
            rss = problem.likelihood.floored(rss, curvature.rows)
            levels = spread_levels(_DRAWS, stream=2)
            sigmas = np.sqrt(rss / chdtri(max(curvature.rows - rank, 1), levels))[:, None]
            noise = balanced_normal(_DRAWS, values.shape[1], self._rng)
            points = chart.estimate + sigmas * noise @ covariance_root(curvature.information).T
            values = np.vstack([values, chart.constants(points)])
        if problem.schema.sites and not known:
            values = _as_new_site(values, problem.federation.encoding.sites, site)
        draws = np.column_stack([values[1:], np.log(sigmas[: len(values) - 1])])
        return Predictor(with_constants(tree, values[0]), draws, site)


def _as_new_site(values: Array, sites: Sequence[str], site: str) -> Array:
    """An estimate and its draws, with the site's offset made up from the other sites'."""
    own = values.shape[1] - len(sites) + sites.index(site)
    others = np.delete(values[:, -len(sites) :], sites.index(site), axis=1)
    values[:, own] = others.mean(axis=1)
    if len(sites) < 3 or len(values) == 1:  # one other site shows no scatter, so no interval
        return values[:1]
    scatter = between_sites((others - values[:, [own]])[1:].T)
    values[1:, own] += scatter * ndtri(spread_levels(len(scatter), stream=1))
    return values
