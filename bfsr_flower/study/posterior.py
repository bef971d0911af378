"""Stage two: a posterior and an evidence for each supported formula."""

import numpy as np

from ..bayes.coordinates import Coordinates
from ..bayes.curvature import Curvature
from ..bayes.priors import Prior, paper_prior, unit_information_prior, with_beliefs
from ..config import MCMC_SAMPLERS, PosteriorConfig
from ..protocol.dialogue import Dialogue
from ..search.given import undefined
from ..search.problem import Candidate, Problem
from ..search.settling import curvature_of, measure_whole
from .closing import close
from .handoff import visit_sites
from .inference import Inference
from .plan import Monitor

_STREAM = 1  # keeps this stage's random numbers apart from the search's


def infer(
    problem: Problem,
    candidates: list[Candidate],
    config: PosteriorConfig,
    trips: float,
    monitor: Monitor,
) -> Dialogue[list[Inference]]:
    """`trips` is how many round trips this stage may take."""
    # The paper's prior is on the standardised constants themselves, so those get no anchors.
    anchors = problem.schema.anchors[:, : 0 if candidates[0].standardised else None]
    answers, inferences = (yield from measure_whole(problem, candidates)), []
    for candidate, by_site in zip(candidates, answers, strict=True):
        chart = Coordinates(candidate.tree, anchors, tuple(candidate.beliefs))
        if curvature := curvature_of(problem, candidate, chart, by_site):
            prior = _prior(problem, candidate, chart, curvature)
            inferences.append(Inference(candidate, chart, curvature, by_site, prior))
    if not inferences:
        raise (yield from undefined(problem, candidates[0].tree))
    rng = np.random.default_rng([problem.seed, _STREAM, problem.updates])
    if config.sampler != "laplace":
        sampled = yield from visit_sites(problem, inferences, anchors, config, monitor, rng)
        # A chain that met no hand-off needs no correction, and is kept as it ran.
        handed_on = len(problem.federation.sites) > 1 or config.sampler not in MCMC_SAMPLERS
        if sampled and (problem.updates or (problem.config.fusion == "exact" and handed_on)):
            left = trips - 1 - len(problem.federation.sites)
            yield from close(problem, sampled, len(sampled[0].points), left, rng)
        if sampled:
            return sampled
    for inference in inferences:
        inference.points, inference.log_evidence = inference.laplace(
            problem.likelihood, config.draws, rng
        )
        inference.chains = 1
        bend = inference.nonlinearity(problem.schema.anchors, problem.likelihood)
        inference.diagnostics = {"nonlinearity": bend}
    return inferences


def _prior(
    problem: Problem,
    candidate: Candidate,
    chart: Coordinates,
    curvature: Curvature,
) -> Prior:
    rows, spread = problem.schema.rows, problem.schema.likelihood.spread
    if candidate.local_fits is None:
        sigma = problem.likelihood.sigma(curvature.rss, rows)
        prior = unit_information_prior(chart.estimate, curvature.information, sigma, rows)
        precision = curvature.information / (rows * sigma**2)
    else:
        fits, units = candidate.local_fits, np.ones(len(chart.estimate))
        if not candidate.standardised:
            # A constant's unit is the change that moves the formula by one SD of the outcome.
            effects = np.sqrt(curvature.information.diagonal() / rows)
            units = spread / np.where(effects > 0, effects, spread)
            fits = np.linalg.solve(chart.jacobian(), (fits - fits[0]).T).T
        prior = paper_prior(chart.estimate, np.ptp(fits, axis=0), units, spread)
        precision = np.diag(prior.root.diagonal()[:-1] ** -2)
    return with_beliefs(prior, precision, candidate.beliefs)
