"""The sequential posterior: each site updates a normal fitted to the last one's draws."""

import math

import numpy as np

from ...config import MCMC_SAMPLERS, PosteriorConfig
from ...fitting.problem import Problem
from ...formulas.evaluation import Array
from ...protocol.answers import Chains
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Sample
from ...sampling.diagnostics import chain_diagnostics
from ...sampling.priors import Prior, fit_normal
from ..monitor import Monitor
from .inference import CHAINS, Inference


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
    priors = [_first_prior(inference, config.draws, rng) for inference in inferences]
    for turn, (site, power) in enumerate(federation.powers.items()):
        monitor.report("Posterior", turn, len(federation.sites))
        question = Sample(
            points=tuple(inference.candidate.point for inference in inferences),
            priors=tuple(priors),
            anchors=anchors,
            plain=tuple(inference.coordinates.plain for inference in inferences),
            power=power,
            sampler=config.sampler,
            chains=CHAINS,
            draws=config.draws if is_mcmc else math.ceil(config.draws / CHAINS),
            seed=int(rng.integers(2**62)),
        )
        answer = yield from federation.one(site, question)
        sampled = []
        for inference, chains in zip(inferences, answer.chains, strict=True):
            if chains is not None:
                _absorb(inference, chains, is_mcmc)
                sampled.append(inference)
        if not sampled:
            problem.warn(
                "sampling_failed",
                f"Site {site!r} could not sample any formula, so the posterior is the laplace "
                "sampler's.",
            )
            return []
        if failed := len(inferences) - len(sampled):
            problem.warn(
                "sampling_failed", f"Site {site!r} could not sample {failed} of the formulas."
            )
        inferences, priors = sampled, [fit_normal(inference.points) for inference in sampled]
    monitor.report("Posterior", len(federation.sites), len(federation.sites))
    return inferences


def _first_prior(inference: Inference, draws: int, rng: np.random.Generator) -> Prior:
    """In an update, the posterior of the old rows is handed to the first site."""
    candidate = inference.candidate
    if not (old := candidate.memory and candidate.memory.curvature(candidate.point.vector)):
        return inference.prior
    laplace = inference.laplace(curvature=old.through(inference.coordinates.jacobian()))
    inference.log_evidence = laplace.log_evidence
    return fit_normal(inference.usable_draws(laplace, draws, rng))


def _absorb(inference: Inference, chains: Chains, is_mcmc: bool) -> None:
    inference.points, inference.chains = np.concatenate(chains.points), CHAINS
    inference.log_evidence += float(np.logaddexp.reduce(chains.log_evidence) - math.log(CHAINS))
    figures, earlier = chain_diagnostics(chains.points), inference.diagnostics
    if is_mcmc:  # a site's poor chains spoil what it hands on, so the worst site's figures count
        for name in figures.keys() & earlier.keys():
            figures[name] = (max if name == "r_hat" else min)(figures[name], earlier[name])
        figures["divergences"] = earlier.get("divergences", 0) + chains.divergences
    inference.diagnostics = figures
