"""Stage two: a posterior and an evidence for each supported formula."""

import math

import numpy as np

from ..bayes.coordinates import Coordinates
from ..bayes.diagnostics import chain_diagnostics
from ..bayes.laplace import Curvature
from ..bayes.priors import Prior, fit_normal, paper_prior, unit_information_prior
from ..config import PosteriorConfig
from ..formulas.evaluation import Array
from ..protocol.dialogue import Dialogue
from ..protocol.messages import Measure, Sample
from ..search.problem import Candidate, Problem
from .closing import close
from .inference import Inference
from .plan import Monitor

CHAINS = 2
_STREAM = 1  # keeps this stage's random numbers apart from the search's


def infer(
    problem: Problem, candidates: list[Candidate], config: PosteriorConfig, monitor: Monitor
) -> Dialogue[list[Inference]]:
    # The paper's prior is on the standardised constants themselves, so those get no anchors.
    standardised = candidates[0].standardised
    anchors = problem.schema.anchors[:, : 0 if standardised else None]
    coordinates = [Coordinates(candidate.tree, anchors) for candidate in candidates]
    curvatures: list[Curvature | None] = [None] * len(candidates)
    if config.sampler == "laplace" or not standardised:
        trees = tuple(candidate.tree for candidate in candidates)
        question = Measure(trees)
        moments = yield from problem.federation.measure(question, "fit")
        curvatures = [
            Curvature.of(i, moments, question.layout, chart.jacobian())
            for i, chart in enumerate(coordinates)
        ]
    inferences = [
        Inference(*parts, _prior(problem, *parts))
        for parts in zip(candidates, coordinates, curvatures, strict=True)
    ]
    rng = np.random.default_rng([problem.seed, _STREAM])
    if config.sampler == "laplace":
        for inference in inferences:
            inference.points, inference.log_evidence = inference.laplace(
                problem.likelihood, config.draws, rng
            )
            inference.diagnostics["nonlinearity"] = inference.nonlinearity(problem.schema.anchors)
        return inferences
    inferences = yield from _visit_sites(problem, inferences, anchors, config.draws, monitor)
    if not inferences:
        quick = config.model_copy(update={"sampler": "laplace"})
        return (yield from infer(problem, candidates, quick, monitor))
    if problem.config.fusion == "exact":
        yield from close(problem, inferences, config.draws, rng)
    return inferences


def _prior(
    problem: Problem, candidate: Candidate, coordinates: Coordinates, curvature: Curvature | None
) -> Prior:
    rows, spread, estimate = problem.schema.rows, problem.schema.target_spread, coordinates.estimate
    if candidate.local_fits is None:
        assert curvature is not None
        sigma = problem.likelihood.sigma(curvature.rss, rows)
        return unit_information_prior(estimate, curvature.information, sigma, rows)
    fits, units = candidate.local_fits, np.ones(len(estimate))
    if not candidate.standardised:
        # A constant's unit is the change that moves the formula by one SD of the outcome.
        assert curvature is not None
        effects = np.sqrt(curvature.information.diagonal() / rows)
        units = spread / np.where(effects > 0, effects, spread)
        fits = np.linalg.solve(coordinates.jacobian(), (fits - fits[0]).T).T
    return paper_prior(estimate, np.ptp(fits, axis=0), units, spread)


def _visit_sites(
    problem: Problem, inferences: list[Inference], anchors: Array, draws: int, monitor: Monitor
) -> Dialogue[list[Inference]]:
    """Each site in turn updates a normal fitted to the last one's draws. Log evidences add up."""
    sites = problem.federation.sites
    priors = [inference.prior for inference in inferences]
    for turn, site in enumerate(sites):
        monitor.report("Posterior", turn, len(sites))
        question = Sample(
            formulas=tuple(inference.candidate.tree for inference in inferences),
            priors=tuple(priors),
            anchors=anchors,
            likelihood=problem.likelihood,
            chains=CHAINS,
            draws=math.ceil(draws / CHAINS),
            seed=(problem.seed, _STREAM, 1 + turn),
        )
        answer = yield from problem.federation.ask_one(site, question)
        sampled = []
        for inference, chains in zip(inferences, answer.chains, strict=True):
            if chains is not None:
                inference.points, inference.chains = np.concatenate(chains.points), CHAINS
                mean_evidence = np.logaddexp.reduce(chains.log_evidence) - math.log(CHAINS)
                inference.log_evidence += float(mean_evidence)
                sampled.append(inference)
        if not sampled:
            problem.warnings.append(
                f"Site {site!r} could not sample any formula, so the posterior is the laplace "
                "sampler's."
            )
            return []
        if failed := len(inferences) - len(sampled):
            problem.warnings.append(f"Site {site!r} could not sample {failed} of the formulas.")
        inferences, priors = sampled, [fit_normal(inference.points) for inference in sampled]
    for inference in inferences:
        by_chain = inference.points.reshape(CHAINS, -1, inference.points.shape[1])
        inference.diagnostics = chain_diagnostics(by_chain)
    monitor.report("Posterior", len(sites), len(sites))
    return inferences
