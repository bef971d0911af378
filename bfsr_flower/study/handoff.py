"""The sequential posterior: each site updates a normal fitted to the last one's draws."""

import math
from dataclasses import replace

import numpy as np

from ..bayes.diagnostics import chain_diagnostics
from ..bayes.priors import Prior, fit_normal
from ..config import MCMC_SAMPLERS, PosteriorConfig
from ..formulas.evaluation import Array
from ..formulas.tree import constants
from ..protocol.dialogue import Dialogue
from ..protocol.messages import Chains, Sample
from ..search.problem import Problem
from .inference import CHAINS, Inference
from .plan import Monitor


def visit_sites(
    problem: Problem,
    inferences: list[Inference],
    anchors: Array,
    config: PosteriorConfig,
    monitor: Monitor,
    rng: np.random.Generator,
) -> Dialogue[list[Inference]]:
    """The inferences that every site could sample. Their log evidences add up over the sites."""
    federation, is_mcmc = problem.federation, config.sampler in MCMC_SAMPLERS
    priors = [_first_prior(problem, inference, config.draws, rng) for inference in inferences]
    for turn, (site, power) in enumerate(zip(federation.sites, federation.powers, strict=True)):
        monitor.report("Posterior", turn, len(federation.sites))
        question = Sample(
            formulas=tuple(inference.candidate.tree for inference in inferences),
            priors=tuple(priors),
            anchors=anchors,
            plain=tuple(inference.coordinates.plain for inference in inferences),
            likelihood=replace(problem.likelihood, power=power),
            sampler=config.sampler,
            chains=CHAINS,
            draws=config.draws if is_mcmc else math.ceil(config.draws / CHAINS),
            seed=int(rng.integers(2**62)),
        )
        answer = yield from federation.ask_one(site, question)
        sampled = []
        for inference, chains in zip(inferences, answer.chains, strict=True):
            if chains is not None:
                _absorb(inference, chains, is_mcmc, problem.likelihood.least_squares)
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
    monitor.report("Posterior", len(federation.sites), len(federation.sites))
    return inferences


def _first_prior(
    problem: Problem, inference: Inference, draws: int, rng: np.random.Generator
) -> Prior:
    """In an update, the posterior of the old rows is handed to the first site."""
    memory = inference.candidate.memory
    if memory is None:
        return inference.prior
    at = np.array(constants(inference.candidate.tree))
    old = replace(inference, curvature=memory.curvature(at, inference.coordinates.jacobian()))
    points, inference.log_evidence = old.laplace(problem.likelihood, draws, rng)
    return fit_normal(points)


def _absorb(inference: Inference, chains: Chains, is_mcmc: bool, has_sigma: bool) -> None:
    inference.points, inference.chains = np.concatenate(chains.points), CHAINS
    inference.log_evidence += float(np.logaddexp.reduce(chains.log_evidence) - math.log(CHAINS))
    points = chains.points[:, :, : None if has_sigma or chains.points.shape[2] == 1 else -1]
    figures, earlier = chain_diagnostics(points), inference.diagnostics
    if is_mcmc:  # a site's poor chains spoil what it hands on, so the worst site's figures count
        for name in figures.keys() & earlier.keys():
            figures[name] = (max if name == "r_hat" else min)(figures[name], earlier[name])
        figures["divergences"] = earlier.get("divergences", 0) + chains.divergences
    inference.diagnostics = figures
