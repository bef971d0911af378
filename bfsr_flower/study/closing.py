"""The closing round: removes the error and the order dependence of the normal hand-offs.

The coordinator sends draws from a proposal, every site returns its log likelihood for each, and
Pareto-smoothed importance weights turn them into the pooled posterior and evidence. The proposal
mixes the last site's posterior with the pooled Laplace approximation, so that either can cover
for the other. While the weights are poor, a proposal fitted to them joins the mixture.
"""

import math

import numpy as np

from ..bayes.diagnostics import smooth_weights
from ..bayes.proposals import StudentT
from ..formulas.evaluation import Array
from ..protocol.dialogue import Dialogue
from ..protocol.messages import Weigh
from ..search.problem import Problem
from .inference import CHAINS, Inference

WORST_PARETO_K = 0.7
_MOST_ROUNDS = 3
_OVERSAMPLING = 4  # proposals in a round, for each draw that is kept


class _Importance:
    def __init__(self, inference: Inference, proposals: list[StudentT], count: int) -> None:
        self.inference, self._waiting, self._count = inference, proposals, count
        self._used: list[tuple[StudentT, int]] = []
        self._points = np.empty((0, len(inference.prior.mean)))
        self._log_joint = np.empty(0)

    def propose(self, rng: np.random.Generator) -> Array:
        share = self._count // len(self._waiting)
        self._used += [(proposal, share) for proposal in self._waiting]
        new = np.vstack([proposal.draw(share, rng) for proposal in self._waiting])
        self._points = np.vstack([self._points, new])
        return self.inference.coordinates.draws(new)

    @np.errstate(all="ignore")
    def weigh(self, log_likelihoods: Array) -> None:
        prior, new = self.inference.prior, self._points[-len(log_likelihoods) :]
        log_prior = prior.log_density(prior.standardise(new)) - prior.log_volume
        self._log_joint = np.append(self._log_joint, log_likelihoods + log_prior)
        # Every point counts as drawn from the mixture of all proposals so far.
        densities = [math.log(share) + q.log_density(self._points) for q, share in self._used]
        ratios = self._log_joint - np.logaddexp.reduce(densities, axis=0)
        self._log_ratios = np.where(np.isfinite(ratios), ratios, -np.inf)
        if self.lost:
            return
        self._weights, self.pareto_k = smooth_weights(self._log_ratios)
        self.effective = _effective(self._weights)

    @property
    def lost(self) -> bool:
        """Whether nearly all points have no likelihood, or are so far out that they overflow."""
        return bool(np.isfinite(self._log_ratios).mean() < 0.02)

    def adapt(self) -> None:
        """Fit the next proposal, to weights flattened until enough points carry them."""
        weights = self._weights
        for _ in range(20):
            if _effective(weights) >= min(10 * self._points.shape[1], len(weights) / 4):
                break
            weights = weights**0.7 / (weights**0.7).sum()
        self._waiting = [StudentT.fit(self._points, weights)]

    def conclude(self, draws: int, rng: np.random.Generator) -> None:
        """Each chain is resampled from its own share of the points, so R-hat compares them."""
        inference, count, chains = self.inference, draws // CHAINS, []
        for chain in range(CHAINS):
            total = np.cumsum(self._weights[chain::CHAINS])
            chosen = np.searchsorted(
                total[:-1], total[-1] * (np.arange(count) + rng.random()) / count
            )
            chains.append(self._points[chain::CHAINS][rng.permutation(chosen)])
        inference.points = np.concatenate(chains)
        inference.log_evidence = float(np.logaddexp.reduce(self._log_ratios))
        inference.diagnostics["ess_importance"] = self.effective
        if math.isfinite(self.pareto_k):
            inference.diagnostics["pareto_k"] = self.pareto_k


def _effective(weights: Array) -> float:
    return float(1 / (weights * weights).sum())


def close(
    problem: Problem,
    inferences: list[Inference],
    draws: int,
    trips: float,
    rng: np.random.Generator,
) -> Dialogue[None]:
    """Takes one round trip, and more if they are needed and `trips` allows them."""
    states = []
    for inference in inferences:
        laplace = inference.laplace(problem.likelihood, draws, rng)[0]
        proposals = [StudentT.fit(inference.points), StudentT.fit(laplace)]
        states.append(_Importance(inference, proposals, _OVERSAMPLING * draws))
    unsettled = states
    for _ in range(int(np.clip(trips, 1, _MOST_ROUNDS))):
        question = Weigh(
            tuple(state.inference.candidate.tree for state in unsettled),
            tuple(state.propose(rng) for state in unsettled),
            problem.likelihood,
        )
        powers, likelihood = np.array(problem.federation.powers), problem.likelihood
        answers = yield from problem.federation.ask(question, "evaluate")
        for i, state in enumerate(unsettled):
            total, sent = powers @ [answer.values[i] for answer in answers], question.draws[i]
            if memory := state.inference.candidate.memory:
                total += memory.log_likelihood(likelihood, sent)
            state.weigh(total)
        unsettled = [
            s
            for s in unsettled
            if not (s.lost or (s.pareto_k <= WORST_PARETO_K and s.effective >= draws / 2))
        ]
        for state in unsettled:
            state.adapt()
        if not unsettled:
            break
    for state in states:
        if state.lost:  # the last site's draws stand, and get a warning
            state.inference.diagnostics["ess_importance"] = 0.0
        else:
            state.conclude(draws, rng)
