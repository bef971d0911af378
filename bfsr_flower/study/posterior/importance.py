"""The closing round: removes the error and the order dependence of the normal hand-offs.

The coordinator sends draws from a proposal, the sites return their total log likelihood for each,
and importance weights turn them into the pooled posterior and evidence. The proposal mixes the last
site's posterior with the pooled Laplace approximation, so that either can cover for the other.

With site effects, bounds or secure sums nothing is handed off, and it corrects the Laplace
approximation alone.

Resampling would leave its noise in the published limits. So where the Laplace approximation is
near, the weights only say how to move its evenly spread draws.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ...fitting.problem import Problem
from ...fitting.site_effects import site_powers
from ...fitting.spread import SpreadPrior
from ...formulas.evaluation import Array
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Predictor, Weigh
from ...sampling.importance import WORST_PARETO_K, ImportanceSample, Proposal
from ...sampling.priors import log_normal
from ...sampling.proposals import StudentT
from .inference import CHAINS, Inference
from .site_effects import SpreadMixture, with_spread

_MOST_ROUNDS = 3
_OVERSAMPLING = 4  # proposals in a round, for each draw that is kept
_WITH_EFFECTS = 2  # the same, where each costs a quadrature


class _Correction(NamedTuple):
    inference: Inference
    laplace: Proposal
    even: Array  # draws of that approximation
    sample: ImportanceSample

    @classmethod
    def of(cls, problem: Problem, inference: Inference, draws: int) -> Self:
        laplace = SpreadMixture(problem, inference) if inference.sites else inference.laplace()
        wider = StudentT.fit(even := inference.even_draws(laplace, draws))
        if inference.sites:
            prior = with_spread(inference.prior)
            sample = ImportanceSample(prior, (laplace, wider), _WITH_EFFECTS * draws)
        else:
            proposals = laplace, wider, StudentT.fit(inference.points)
            sample = ImportanceSample(inference.prior, proposals, _OVERSAMPLING * draws)
        return cls(inference, laplace, even, sample)

    @property
    def is_settled(self) -> bool:
        sample, enough = self.sample, len(self.even) / 2
        return sample.lost or (sample.pareto_k <= WORST_PARETO_K and sample.effective >= enough)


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


def correct(problem: Problem, inferences: list[Inference], draws: int) -> Dialogue[None]:
    """Takes one round trip, and more while the weights are poor.

    Its random numbers are fixed, so the seed bears only on where the hand-offs put their proposal.
    """
    corrections = [_Correction.of(problem, inference, draws) for inference in inferences]
    unsettled, rng = corrections, np.random.default_rng(1)
    for _ in range(_MOST_ROUNDS):
        proposed = [own.sample.propose(rng) for own in unsettled]
        totals = yield from _log_likelihoods(problem, [c.inference for c in unsettled], proposed)
        for own, total in zip(unsettled, totals, strict=True):
            own.sample.weigh(total)
        if not (unsettled := [own for own in unsettled if not own.is_settled]):
            break
        for own in unsettled:
            own.sample.adapt()
    for inference, laplace, even, sample in corrections:
        # If the sample is lost, the earlier draws stand, and get a warning.
        inference.diagnostics["ess_importance"] = 0.0 if sample.lost else sample.effective
        if not sample.lost:
            directions = inference.directions()
            points = sample.moved(laplace, even, directions)
            if points is None:
                points = sample.resample(CHAINS, draws, directions, rng)
            inference.keep(points)
            inference.chains = CHAINS
            inference.log_evidence = sample.log_evidence
            if math.isfinite(sample.pareto_k):
                inference.diagnostics["pareto_k"] = sample.pareto_k
