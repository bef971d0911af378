"""Sequential Monte Carlo in PyMC, with a kernel that moves all particles in one call.

PyMC chooses the temperatures, resamples, and accumulates the marginal likelihood. Its own kernels
compile each model and then call it one particle at a time; this one needs no compiler, and one
kernel serves every formula.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..formulas.evaluation import Array
from .proposals import SamplingError, StudentT
from .pymc_ import SMC_KERNEL, pymc, uncompiled

_MOST_STAGES = 300
_MOST_SWEEPS = 12
_STUCK = 0.1  # moving stops once fewer than this share of the particles never jumped


class BatchedKernel(SMC_KERNEL):  # type: ignore[misc]
    """Independent Student-t proposals, with random-walk steps where those are rarely accepted.

    Each half of the particles is moved by a proposal fitted to the other half. A proposal fitted
    to the particles that it moves would bias the evidence.
    """

    def __init__(self, draws: int) -> None:
        with uncompiled(), pymc.Model() as model:
            pymc.Normal("z")  # PyMC wants a model; `run` supplies the densities
            super().__init__(draws=draws, model=model, random_seed=0)

    def run(
        self, start: StudentT, log_joint: Callable[[Array], Array], rng: np.random.Generator
    ) -> tuple[Array, float, int]:
        """One chain: equally weighted points of the joint, its log integral, and no divergences.

        The tempered densities run from `start` to the joint. So to PyMC the start is the prior,
        and the joint's ratio to it is the likelihood.
        """
        self._start, self._log_joint = start, log_joint
        self.initialize(None, rng)
        while self.beta < 1:
            if self.iteration == _MOST_STAGES:
                raise SamplingError
            self.update_beta_and_weights()
            self.step()
        return self.tempered_posterior, float(self.log_marginal_likelihood), 0

    def set_rng(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def _initialize_kernel(self) -> None:
        self.tempered_posterior = self._start.draw(self.draws, self.rng)
        self.prior_logp, self.likelihood_logp = self._densities(self.tempered_posterior)
        if np.isfinite(self.likelihood_logp).sum() < 2:
            raise SamplingError

    def _densities(self, z: Array) -> tuple[Array, Array]:
        start = self._start.log_density(z)
        return start, self._log_joint(z) - start

    def mutate(self) -> None:
        z, rng = self.tempered_posterior, self.rng
        # Resampling keeps a particle's copies adjacent, so the halves share at most one ancestor.
        halves = np.array_split(np.arange(self.draws), 2)
        stuck, stride = np.ones(self.draws, bool), 2.38 / np.sqrt(z.shape[1])
        for _ in range(_MOST_SWEEPS):
            proposed, correction = np.empty_like(z), np.empty(self.draws)
            steps = np.empty_like(z)
            for own, other in (halves, halves[::-1]):
                proposal = StudentT.fit(z[other])
                proposed[own] = proposal.draw(len(own), rng)
                correction[own] = proposal.log_density(z[own]) - proposal.log_density(proposed[own])
                steps[own] = rng.standard_normal(z[own].shape) @ proposal.normal.root.T
            jumped = self._accept(proposed, correction)
            stuck &= ~jumped
            if stuck.mean() < _STUCK:
                break
            if jumped.mean() < 0.2:
                stride *= np.exp(3 * (self._accept(z + stride * steps, 0.0).mean() - 0.3))

    def _accept(self, proposed: Array, correction: Array | float) -> NDArray[np.bool_]:
        prior, likelihood = self._densities(proposed)
        with np.errstate(invalid="ignore"):
            change = prior - self.prior_logp + self.beta * (likelihood - self.likelihood_logp)
        accepted = -self.rng.standard_exponential(self.draws) < change + correction
        self.tempered_posterior[accepted] = proposed[accepted]
        self.prior_logp[accepted] = prior[accepted]
        self.likelihood_logp[accepted] = likelihood[accepted]
        return accepted

    def sample_stats(self) -> dict[str, float]:
        return {"beta": self.beta}

    def sample_settings(self) -> dict[str, float]:
        return {"threshold": self.threshold}
