"""The chosen formula's constants, refitted without one site at a time.

Each site's own curvature at the study's estimate gives every refit's first step, which is exact for
a formula that is linear in its constants under least squares. Further steps need only totals.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri

from ...fitting.constraints import within_safe_ranges
from ...fitting.mode import Mode, find_modes
from ...fitting.pooled import curvatures, objective_of
from ...fitting.problem import Candidate, Problem
from ...fitting.site_effects import integrated, joined, site_curvatures
from ...fitting.spread import peak, quantiles, restricted_posterior
from ...formulas.evaluation import Array
from ...formulas.linear import linear_parts
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Predictor
from ...results.predictive import spread_levels
from ...sampling.blocks import Point
from ...sampling.laplace import balanced_normal
from ...sampling.priors import covariance_root
from ...statistics.curvature import Curvature
from ...statistics.site_curvatures import SiteCurvatures
from ..posterior.inference import Inference

MOST_SITES = 50  # each refit needs every other site's work
_TOLERANCE = 1e-4  # in height; the last step, which no trip checks, gains less than this
_SEARCHED = 1.0  # the same for a searched formula, whose thresholds make the last steps slow
_AMONG_MANY = 0.5  # the same beyond `MOST_SITES`, where one site moves the constants little
_DRAWS = 400
_STREAM = 2


def largest_sites(sizes: Mapping[str, int]) -> list[str]:
    """Those that are left out in turn."""
    return sorted(sizes, key=lambda site: -sizes[site])[:MOST_SITES]


class Refit(NamedTuple):
    predictor: Predictor
    converged: bool


class OtherSites:
    """What the rows that are not left out say of the sites' effects."""

    def __init__(self, problem: Problem, sites: SiteCurvatures) -> None:
        self.sites, self._grid = sites, restricted_posterior(problem, sites)
        self.spread = peak(*self._grid)

    def with_effect(self, table: Array, origin: Point, site: int) -> Array:
        """An estimate and its draws, with a site's effect in the intercept.

        It is a new site's, unless the model remembers earlier rows from there.
        """
        sites, blocks, count = self.sites, origin.blocks, len(table) - 1
        levels = sites.levels(table[:, blocks.located] - origin.vector)
        means, sds = sites.effects(levels, self.spread)
        scales = np.exp(table[1:, blocks.scale].sum(axis=1))
        effect, scatter = means[:, site], sds[site] * scales
        if not sites.weights[site]:
            if sites.count < 2:  # one other site shows no scatter, so no interval
                return table[:1]
            # The intercept's draws already have the doubt about the average at one spread.
            squares = np.exp(2 * quantiles(*self._grid, spread_levels(count, stream=0)))
            squares += (squares - self.spread**2) / sites.count
            scatter = np.sqrt(np.maximum(squares, 0)) * scales
        noise = np.append(0, scatter * ndtri(spread_levels(count, stream=1)))
        table[:, linear_parts(origin.formula).intercept] += effect + noise
        return table


class Without:
    """The curvatures of all rows but one site's, for each of some sites, for the mode finder."""

    def __init__(
        self,
        problem: Problem,
        candidate: Candidate,
        own: Mapping[str, Curvature],
        sites: Sequence[str],
    ) -> None:
        """`own` has each site's at the candidate. Without a name that is no site's, all are in."""
        self._problem, self._candidate, self._sites = problem, candidate, sites
        self._first: list[Curvature | None] = []
        self.others: list[OtherSites] = []  # with site effects; too few, if there is no curvature
        if problem.effects:
            for left in sites:
                kept = {site: curvature for site, curvature in own.items() if site != left}
                if rest := joined(problem, candidate, kept):
                    self.others.append(OtherSites(problem, rest))
                    self._first.append(integrated(problem, rest, self.others[-1].spread))
            return
        weighted = {site: c.weighted(problem.federation.powers[site]) for site, c in own.items()}
        leaving = {site: weighted.pop(site) for site in own if site in sites}
        staying = Curvature.total(
            [Curvature.empty(len(candidate.point.vector)), *weighted.values()]
        )
        for left in sites:
            parts = (curvature for site, curvature in leaving.items() if site != left)
            self._first.append(Curvature.total([staying, *parts]))

    def __bool__(self) -> bool:
        return len(self._first) == len(self._sites)

    def expand(self, trials: list[tuple[int, Point]]) -> Dialogue[Sequence[Curvature | None]]:
        problem, candidate = self._problem, self._candidate
        if all(point is candidate.point for _, point in trials):
            return [self._first[i] for i, _ in trials]
        without = [self._sites[i] for i, _ in trials]
        if not problem.effects:
            return (yield from curvatures(problem, [point for _, point in trials], without))
        asked = [replace(candidate, point=p, spread=self.others[i].spread) for i, p in trials]
        found = zip(asked, (yield from site_curvatures(problem, asked, without)), strict=True)
        return [integrated(problem, rest, there.spread) if rest else None for there, rest in found]


def refit_without(
    problem: Problem,
    inference: Inference,
    own: Mapping[str, Curvature],
    sites: Sequence[str],
    given: bool,
) -> Dialogue[dict[str, Refit]]:
    """Only for sites without which every constant is still determined.

    `own` has each site's curvature at the estimate. A searched formula stays as safe as the search
    left it.
    """
    candidate, federation = inference.candidate, problem.federation
    if not (rest := Without(problem, candidate, own, sites)):
        return {}
    safe = within_safe_ranges(problem.schema)
    allowed = safe if not given and safe(candidate.tree) else None
    tolerance = _AMONG_MANY if problem.effects > MOST_SITES else _TOLERANCE if given else _SEARCHED
    objective = replace(objective_of(problem, candidate), allowed=allowed, tolerance=tolerance)
    modes = yield from find_modes([objective] * len(sites), rest.expand)
    rng, refits = np.random.default_rng([problem.seed, _STREAM, problem.updates]), {}
    needed = inference.curvature.least()[1]
    for i, (site, mode) in enumerate(zip(sites, modes, strict=True)):
        if mode and needed <= mode.curvature.least()[1] < mode.curvature.rows:
            estimate = np.append(mode.point.vector, [0.0] * problem.family.has_scale)
            table = np.vstack([estimate, _draws(problem, mode, rng)])
            table = objective.limits.clipped(table)  # beyond, the formula may be undefined
            if problem.effects:
                place = federation.encoding.sites.index(site)
                table = rest.others[i].with_effect(table, candidate.point, place)
            refits[site] = Refit(Predictor(mode.point.at(table[0]), table[1:]), mode.converged)
    return refits


def _draws(problem: Problem, mode: Mode, rng: np.random.Generator) -> Array:
    """They give the usual t intervals where the formula is linear."""
    family, curvature, size = problem.family, mode.curvature, len(mode.estimate)
    count = _DRAWS * family.predicts_outcomes
    sigmas, (deviance, rank) = np.ones((count, 1)), curvature.least()
    if family.has_scale:
        squares = curvature.rows * family.dispersion(deviance, curvature.rows)
        chi2 = chdtri(max(curvature.rows - rank, 1), spread_levels(count, stream=2))
        sigmas = np.sqrt(squares / chi2)[:, None]
    log_scales = np.log(sigmas) + problem.to_any_row(curvature)
    noise = balanced_normal(count, size, rng) @ covariance_root(mode.slopes).T
    values = mode.coordinates.values(mode.estimate + sigmas * noise)
    return np.hstack([values, log_scales[:, : int(family.has_scale)]])
