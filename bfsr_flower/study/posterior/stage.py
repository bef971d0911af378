"""A posterior and an evidence for each supported formula."""

import math

import numpy as np

from ...config import MCMC_SAMPLERS, PosteriorConfig
from ...fitting.pooled import of_all_rows, undefined
from ...fitting.problem import Candidate, Problem
from ...formulas.evaluation import Array
from ...formulas.linear import linear_parts
from ...protocol.dialogue import Dialogue, together
from ...sampling.coordinates import Coordinates
from ...sampling.limits import Truncation
from ...sampling.priors import Prior
from ...search.method import Method
from ...statistics.curvature import Curvature
from ...statistics.site_curvatures import SiteCurvatures
from ..monitor import Monitor
from .handoff import visit_sites
from .importance import correct
from .imputed import add_imputations
from .inference import CHAINS, Inference
from .patients import count_patients, stretch
from .site_effects import SpreadMixture

_STREAM = 1  # keeps this stage's random numbers apart from the search's


def infer(
    problem: Problem,
    method: Method,
    candidates: list[Candidate],
    config: PosteriorConfig,
    monitor: Monitor,
) -> Dialogue[list[Inference]]:
    """Best first, by evidence and size."""
    # The paper's prior is on the standardised constants themselves, so those get no anchors.
    anchors = problem.schema.anchors[:, : 0 if candidates[0].standardised else None]
    inferences, found = [], (yield from of_all_rows(problem, candidates))
    measured: Curvature | None
    sites: SiteCurvatures | None
    for candidate, whole in zip(candidates, found, strict=True):
        if isinstance(whole, SiteCurvatures):
            measured, sites = whole.marginal(candidate.spread), whole
        else:
            measured, sites = whole, None
        chart = Coordinates(candidate.point, anchors, problem.plain(candidate))
        if measured and np.isfinite((curvature := measured.through(chart.jacobian())).root).all():
            priors = method.prior(problem, candidate, chart, curvature)
            family, limits = problem.family, problem.limits(candidate)
            inference = Inference(
                candidate, family, chart, measured, curvature, priors.for_draws, sites, limits
            )
            # Both priors are far wider than the posterior, so Laplace's method gives their ratio.
            sampled, wanted = (inference.laplace(prior).log_evidence for prior in priors)
            wanted -= _log_mass_within(inference, priors.for_evidence)
            inferences.append((inference, wanted - sampled))
    if not inferences:
        raise (yield from undefined(problem, candidates[0].point))
    wanting = [own for own, _ in inferences]
    yield from together(count_patients(problem, wanting), add_imputations(problem, wanting))
    for inference in wanting:
        inference.stretch = stretch(problem, inference)
    drawn = yield from _draw(problem, method, wanting, anchors, config, monitor)
    for inference in drawn:
        if not inference.diagnostics:  # its draws are the linearisation's
            inference.diagnostics = {"nonlinearity": inference.nonlinearity(problem.schema.anchors)}
        inference.finish()
    for inference, ratio in inferences:
        inference.log_evidence += ratio
    return sorted(drawn, key=lambda own: own.candidate.penalty / 2 - own.log_evidence)


def _log_mass_within(inference: Inference, prior: Prior) -> float:
    """A truncated prior has to be scaled up by this."""
    if not (region := inference.region):
        return 0.0
    located = prior.leading(size := len(inference.coordinates.estimate))
    means, deviations = np.zeros((1, size)), np.ones((1, size))
    truncation = Truncation(region.before(located.mean, located.root), means[0], deviations[0])
    return float(truncation.log_mass(means, deviations)[0])


def _draw(
    problem: Problem,
    method: Method,
    inferences: list[Inference],
    anchors: Array,
    config: PosteriorConfig,
    monitor: Monitor,
) -> Dialogue[list[Inference]]:
    rng = np.random.default_rng([problem.seed, _STREAM, problem.updates])
    if problem.effects:
        yield from _draw_with_effects(problem, inferences, config)
        return inferences
    # A formula with nothing to sample has its evidence without any sampler.
    open_, sampled = [own for own in inferences if len(own.prior.mean)], []
    # A normal could not hand on a truncated posterior, and a hand-off shows a site's own sums.
    on_totals = bool(problem.bounds) or problem.federation.is_secure
    if config.sampler != "laplace" and open_ and not on_totals:
        sampled = yield from visit_sites(problem, open_, anchors, config, monitor, rng)
        # A chain that met no hand-off needs no correction, and is kept as it ran.
        handed_on = len(problem.federation.sites) > 1 or config.sampler not in MCMC_SAMPLERS
        if sampled and method.corrects_handoffs and (handed_on or problem.updates):
            yield from correct(problem, sampled, len(sampled[0].points))
    rest = [own for own in inferences if not (sampled and len(own.prior.mean))]
    for inference in rest:
        laplace = inference.laplace()
        inference.points = inference.even_draws(laplace, config.draws)
        inference.log_evidence, inference.chains = laplace.log_evidence, 1
    if config.sampler != "laplace" and open_ and on_totals:
        yield from correct(problem, open_, CHAINS * math.ceil(config.draws / CHAINS))
    return sampled + rest


def _draw_with_effects(
    problem: Problem, inferences: list[Inference], config: PosteriorConfig
) -> Dialogue[None]:
    """No site samples: a normal could not hand on what a few sites say of the spread.

    An update has no closing round, since a site's effect is shared with rows that it has no more.
    """
    inexact, count = [], CHAINS * math.ceil(config.draws / CHAINS)
    for inference in inferences:
        mixture = SpreadMixture(problem, inference)
        inference.keep(inference.even_draws(mixture, config.draws))
        inference.log_evidence = mixture.log_evidence
        if linear_parts(inference.candidate.tree).bends or not problem.family.is_least_squares:
            inexact.append(inference)
    if config.sampler != "laplace" and inexact and not problem.updates:
        yield from correct(problem, inexact, count)
