"""Site intercepts: a number for each site, which is added to the predictor of its rows.

They are normal around the formula, with a spread that is estimated. The mode finder and the
posterior integrate them out of `SiteCurvatures`. The search, whose scores must compare from one
round trip to the next, leaves them all but unshrunk.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..errors import BFSRError
from ..formulas.evaluation import Array
from ..protocol.answers import Measurement
from ..protocol.dialogue import Dialogue
from ..protocol.questions import Expand
from ..sampling.effects import EffectPrior
from ..statistics.curvature import Curvature
from ..statistics.moments import Layout
from ..statistics.site_curvatures import SiteCurvatures
from ..tables.schema import column_key
from .problem import Candidate, Problem
from .spread import first_spread

MAX_SITES = 1000


def with_site_effects(problem: Problem, sites: Sequence[str]) -> Problem:
    if not 2 <= len(sites) <= MAX_SITES:
        raise BFSRError(f"model.site_intercepts needs from 2 to {MAX_SITES:,} sites.")
    if len(set(map(column_key, sites))) < len(sites):
        raise BFSRError("Two sites' names differ only in letter case. Spell each site one way.")
    encoding = replace(problem.federation.encoding, sites=tuple(sites))
    federation = replace(problem.federation, encoding=encoding)
    return replace(problem, federation=federation)


def site_powers(problem: Problem) -> list[float]:
    """Of the sites that have effects, in their order."""
    return [problem.federation.powers.get(site, 1.0) for site in problem.federation.encoding.sites]


def effect_prior(problem: Problem, candidate: Candidate) -> EffectPrior:
    """In an update it holds what a site's earlier rows say of its effect."""
    spread, powers = candidate.spread or first_spread(problem), np.array(site_powers(problem))
    means, spreads = np.zeros(1), np.array([spread])
    if old := candidate.memory and candidate.memory.by_site(candidate.point.vector):
        means, spreads = old.effects(old.means[:, -1], spread)
    return EffectPrior(means, spreads, powers if np.ptp(powers) else powers[:1])


def own_curvatures(
    problem: Problem, candidates: Sequence[Candidate], without: Sequence[str] = ()
) -> Dialogue[list[dict[str, Curvature] | None]]:
    """Each site's at each candidate's point, or None if some site has none there."""
    priors = tuple(effect_prior(problem, own) for own in candidates) if problem.effects else ()
    question = Expand(tuple(own.point for own in candidates), tuple(without), priors)
    answers = yield from problem.federation.each(question, "fit")
    found = ({site: own.parts[i] for site, own in answers.items()} for i in range(len(candidates)))
    return [own if all(own.values()) else None for own in found]


def joined(
    problem: Problem, candidate: Candidate, own: Mapping[str, Curvature]
) -> SiteCurvatures | None:
    """Those sites' curvatures at their powers, together with the remembered rows'."""
    federation, at = problem.federation, candidate.point.vector
    parts = {
        i: own[site].weighted(federation.powers[site])
        for i, site in enumerate(federation.encoding.sites)
        if site in own
    }
    new = SiteCurvatures.of(parts, problem.effects, len(at))
    if not candidate.memory:
        return new
    old = candidate.memory.by_site(at)
    return old and SiteCurvatures.total([new, old])


def site_curvatures(
    problem: Problem, candidates: Sequence[Candidate], without: Sequence[str] = ()
) -> Dialogue[list[SiteCurvatures | None]]:
    """Of all rows at each candidate's point, but for one site's new rows, if those are named."""
    found = yield from own_curvatures(problem, candidates, without)
    return [
        joined(problem, candidate, own) if own else None
        for candidate, own in zip(candidates, found, strict=True)
    ]


def integrated(problem: Problem, sites: SiteCurvatures, spread: float) -> Curvature:
    """For the mode finder. With a scale the volume is no part of a deviance, and stays out."""
    marginal = sites.marginal(spread)
    volume = 0.0 if problem.family.has_scale else sites.volume(spread)
    return replace(marginal, excess=marginal.excess + volume)


class SiteLevels:
    """The search's view of the effects: moments within sites, and what is left of each level."""

    def __init__(
        self,
        by_site: Sequence[Measurement],
        layouts: tuple[Layout, Layout],
        before: Array,
        prior_sd: float,
    ) -> None:
        """`before` holds the reference's effects. With an infinite `prior_sd` none is shrunk."""
        self._weights = np.array([own.moments.rows for own in by_site])
        self._means = np.array([own.moments.means for own in by_site])
        self._before, self._precision = before, prior_sd**-2
        centre = np.average(self._means, axis=0, weights=self._weights)
        within = [replace(own, moments=replace(own.moments, means=centre)) for own in by_site]
        total = Measurement.total(within, [1.0] * len(within), layouts)
        # The prior keeps part of each site's mean residual from being fitted.
        residuals = np.array([own.score for own in by_site]) / self._weights
        left = before + residuals - self._shrunk(before + residuals)
        self.within = replace(total, excess=total.excess + float(self._weights @ left**2))

    def _shrunk(self, levels: Array) -> Array:
        return levels * self._weights / (self._weights + self._precision)

    def effects(self, intercept: float, columns: Sequence[int], weights: Sequence[float]) -> Array:
        """The best ones for a formula with these weights on these columns of the layout."""
        fitted = intercept + self._means[:, list(columns)] @ np.array(weights)
        return self._shrunk(self._before + self._means[:, -1] - fitted)
