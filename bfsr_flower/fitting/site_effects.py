"""Site intercepts: a number for each site, which is added to the predictor of its rows.

They are normal around the formula, with a spread that is estimated. The mode finder and the
posterior integrate them out of `SiteCurvatures`. The search, whose scores must compare from one
round trip to the next, leaves them all but unshrunk, and to the sites.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import BFSRError
from ..families.family import Family
from ..protocol.answers import Curvatures
from ..protocol.dialogue import Dialogue, Federation
from ..protocol.questions import Expand
from ..sampling.effects import EffectPrior
from ..statistics.curvature import Curvature
from ..statistics.site_curvatures import SiteCurvatures
from ..tables.schema import column_key
from .problem import Candidate, Problem
from .spread import first_spread

MAX_SITES = 1000


def obstacle_to_effects(sites: Sequence[str]) -> str:
    """Why these sites cannot have intercepts; empty if they can."""
    if not 2 <= len(sites) <= MAX_SITES:
        return f"model.site_intercepts needs from 2 to {MAX_SITES:,} sites."
    if len(set(map(column_key, sites))) < len(sites):
        return "Two sites' names differ only in letter case. Spell each site one way."
    return ""


def with_site_effects(problem: Problem, sites: Sequence[str]) -> Problem:
    if obstacle := obstacle_to_effects(sites):
        raise BFSRError(obstacle)
    encoding = replace(problem.federation.encoding, sites=tuple(sites))
    federation = replace(problem.federation, encoding=encoding)
    return replace(problem, federation=federation)


def site_powers(problem: Problem) -> list[float]:
    """Of the sites that have effects, in their order."""
    return [problem.federation.powers.get(site, 1.0) for site in problem.federation.encoding.sites]


def effect_prior(problem: Problem, candidate: Candidate) -> EffectPrior:
    """In an update it holds what a site's earlier rows say of its effect."""
    spread, powers = (
        candidate.spread or first_spread(problem.family),
        np.array(site_powers(problem)),
    )
    means, spreads = np.zeros(1), np.array([spread])
    if old := candidate.memory and candidate.memory.by_site(candidate.point.vector):
        means, spreads = old.effects(old.means[:, -1], spread)
    return EffectPrior(means, spreads, powers if np.ptp(powers) else powers[:1])


def expansion(problem: Problem, candidates: Sequence[Candidate]) -> Expand:
    """The question for the curvature at each candidate's point."""
    priors = tuple(effect_prior(problem, own) for own in candidates) if problem.effects else ()
    return Expand(tuple(own.point for own in candidates), priors)


def by_site(federation: Federation, total: Curvatures) -> list[SiteCurvatures | None]:
    """From the total of an `expansion` with effects."""
    sites = federation.encoding.sites
    places = [sites.index(site) for site in federation.sites]
    return [
        SiteCurvatures.of(within, levels, places, len(sites)) if within else None
        for within, levels in zip(total.parts, total.levels, strict=True)
    ]


def site_curvatures(
    problem: Problem, candidates: Sequence[Candidate]
) -> Dialogue[list[SiteCurvatures | None]]:
    """Of all rows at each candidate's point, remembered ones too."""
    total = yield from problem.federation.total(expansion(problem, candidates), "fit")
    found = []
    for candidate, sites in zip(candidates, by_site(problem.federation, total), strict=True):
        if sites and candidate.memory:
            old = candidate.memory.by_site(candidate.point.vector)
            sites = old and SiteCurvatures.total([sites, old])
        found.append(sites)
    return found


def integrated(family: Family, sites: SiteCurvatures, spread: float) -> Curvature:
    """For the mode finder. With a scale the volume is no part of a deviance, and stays out."""
    marginal = sites.marginal(spread)
    volume = 0.0 if family.has_scale else sites.volume(spread)
    return replace(marginal, excess=marginal.excess + volume)
