"""The closing round: removes the error and the order dependence of the normal hand-offs.

The coordinator sends draws from a proposal, the sites return their total log likelihood for each,
and importance weights turn them into the pooled posterior and evidence. The proposal mixes the last
site's posterior with the pooled Laplace approximation, so that either can cover for the other.

With site effects, bounds or secure sums nothing is handed off, and it corrects the Laplace
approximation alone.
"""

import math

import numpy as np

from ...fitting.problem import Problem
from ...fitting.site_effects import site_powers
from ...fitting.spread import SpreadPrior
from ...formulas.evaluation import Array
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Predictor, Weigh
from ...sampling.importance import WORST_PARETO_K, ImportanceSample
from ...sampling.priors import log_normal
from ...sampling.proposals import StudentT
from .inference import CHAINS, Inference
from .site_effects import SpreadMixture, with_spread

_MOST_ROUNDS = 3
_OVERSAMPLING = 4  # proposals in a round, for each draw that is kept
_WITH_EFFECTS = 2  # the same, where each costs a quadrature


def _first_sample(
    problem: Problem, inference: Inference, draws: int, rng: np.random.Generator
) -> ImportanceSample:
    if inference.sites:
        mixture = SpreadMixture(problem, inference)
        wider = StudentT.fit(inference.usable_draws(mixture, draws, rng))
        return ImportanceSample(
            with_spread(inference.prior), (mixture, wider), _WITH_EFFECTS * draws
        )
    laplace = inference.laplace()
    heavier = StudentT.fit(inference.usable_draws(laplace, draws, rng))
    proposals = StudentT.fit(inference.points), laplace, heavier
    return ImportanceSample(inference.prior, proposals, _OVERSAMPLING * draws)


def _log_likelihoods(
    problem: Problem, inferences: list[Inference], proposed: list[Array]
) -> Dialogue[list[Array]]:
    """Of all rows. With site effects, they also exchange `with_spread`'s prior for the true one."""
    first = int(bool(problem.effects))
    sent = tuple(
        Predictor(inference.candidate.point, inference.coordinates.values(points[:, first:]))
        for inference, points in zip(inferences, proposed, strict=True)
    )
    question = Weigh(sent)
    if problem.effects:
        spreads = tuple(np.exp(np.clip(points[:, 0], -100, 100)) for points in proposed)
        question = Weigh(sent, spreads, tuple(site_powers(problem)))
    totals = list((yield from problem.federation.total(question, "evaluate")).values)
    for i, inference in enumerate(inferences):
        if inference.sites:
            logs = proposed[i][:, 0]
            totals[i] += SpreadPrior(problem.family, inference.sites).log_density(
                logs
            ) - log_normal(logs)
        elif memory := inference.candidate.memory:
            totals[i] += memory.log_likelihood(problem.family, sent[i].draws)
        if region := inference.region:
            totals[i] = np.where(region.holds(proposed[i][:, first:]), totals[i], -np.inf)
    return totals


def correct(
    problem: Problem, inferences: list[Inference], draws: int, rng: np.random.Generator
) -> Dialogue[None]:
    """Takes one round trip, and more while the weights are poor."""
    pairs = [(inference, _first_sample(problem, inference, draws, rng)) for inference in inferences]
    unsettled = pairs
    for _ in range(_MOST_ROUNDS):
        proposed = [sample.propose(rng) for _, sample in unsettled]
        totals = yield from _log_likelihoods(problem, [own for own, _ in unsettled], proposed)
        for (_, sample), total in zip(unsettled, totals, strict=True):
            sample.weigh(total)
        unsettled = [
            (inference, s)
            for inference, s in unsettled
            if not (s.lost or (s.pareto_k <= WORST_PARETO_K and s.effective >= draws / 2))
        ]
        if not unsettled:
            break
        for _, sample in unsettled:
            sample.adapt()
    for inference, sample in pairs:
        # If the sample is lost, the earlier draws stand, and get a warning.
        inference.diagnostics["ess_importance"] = 0.0 if sample.lost else sample.effective
        if not sample.lost:
            inference.keep(sample.resample(CHAINS, draws, rng))
            inference.chains = CHAINS
            inference.log_evidence = sample.log_evidence
            if math.isfinite(sample.pareto_k):
                inference.diagnostics["pareto_k"] = sample.pareto_k
