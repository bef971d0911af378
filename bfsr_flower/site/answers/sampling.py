"""A site's part in the posterior: its Bayesian update, and its likelihood at others' draws."""

from functools import partial

import numpy as np

from ...families.family import Family
from ...families.observations import Observations
from ...fitting.local import local_mode
from ...fitting.mode import Objective
from ...formulas.evaluation import Array
from ...protocol.answers import Chains, LogLikelihoods, Samples
from ...protocol.questions import Sample, Weigh
from ...sampling.coordinates import Coordinates
from ...sampling.effects import MarginalLikelihood
from ...sampling.laplace import Laplace
from ...sampling.likelihood import DrawLikelihood
from ...sampling.priors import Prior, fit_normal
from ...sampling.proposals import SamplingError, StudentT
from ..disclosure import objection
from ..policy import Policy

_STEP = 2.0**-6  # of a log likelihood under a limit; thousands of exact ones would give the rows
_START_DRAWS = 1000
_START_TOLERANCE = 0.01  # in height; a sampler's start need only be near the mode


class Update:
    """The density that a site samples, and where to start. Both are on the prior's z."""

    def __init__(self, question: Sample, i: int, family: Family, rows: Observations) -> None:
        point, self._prior, self._power = question.points[i], question.priors[i], question.power
        self._coordinates = Coordinates(point, question.anchors, question.plain[i])
        self._log_likelihood = DrawLikelihood(family, point, rows)
        self._family, self._rows = family, rows

    def log_joint(self, z: Array) -> Array:
        """Prior times likelihood, for each row of z. Its integral is the site's evidence."""
        draws = self._coordinates.values(self._prior.points(z))
        return self._prior.log_density(z) + self._power * self._log_likelihood(draws)

    def start(self, rng: np.random.Generator) -> StudentT:
        """A Student-t at the mode. From here SMC needs a stage or two, and from the prior ten.

        The way there starts at the study's estimate, which every site can evaluate.
        """
        chart, prior, family = self._coordinates, self._prior, self._family
        objective = Objective([chart], family, tolerance=_START_TOLERANCE, prior=prior)
        if not (mode := local_mode(objective, self._rows, self._power)):
            raise SamplingError
        points = Laplace(prior, mode.estimate, mode.curvature, family).draw(_START_DRAWS, rng)
        if not np.isfinite(z := prior.standardise(points)).all():
            raise SamplingError
        # The linearisation may lead on from the mode to where the formula is undefined.
        normal, size = fit_normal(z), len(mode.estimate)
        at_mode = prior.standardise(np.append(mode.estimate, points[:, size:].mean(axis=0))[None])
        centres = np.vstack([normal.mean, at_mode])
        return StudentT(Prior(centres[self.log_joint(centres).argmax()], normal.root))


def sample(question: Sample, family: Family, rows: Observations, policy: Policy | None) -> Samples:
    from ...sampling.mcmc import run_chain  # these import PyMC, which takes seconds
    from ...sampling.smc import BatchedKernel

    run = (
        BatchedKernel(question.draws).run
        if question.sampler == "smc"
        else partial(run_chain, question.sampler, question.draws)
    )

    def chains(i: int) -> Chains | None:
        if objection(policy, question.points[i].formula, rows):
            return None
        update, rng = Update(question, i, family, rows), np.random.default_rng([question.seed, i])
        try:
            start = update.start(rng)
            runs = [run(start, update.log_joint, stream) for stream in rng.spawn(question.chains)]
        except SamplingError:
            return None
        z, evidences, divergences = zip(*runs, strict=True)
        found = Chains(
            question.priors[i].points(np.array(z)), np.array(evidences), sum(divergences)
        )
        return found if np.isfinite(found.points).all() and np.isfinite(evidences).all() else None

    return Samples(tuple(map(chains, range(len(question.points)))))


def weigh(
    question: Weigh, family: Family, rows: Observations, policy: Policy | None
) -> LogLikelihoods:
    def at_draws(i: int) -> Array:
        own = question.predictors[i]
        if objection(policy, own.point.formula, rows):
            return np.full(len(own.draws), -np.inf)
        if not question.spreads:
            return DrawLikelihood(family, own.point, rows)(own.draws)
        power = question.powers[rows.site or 0]
        return MarginalLikelihood(family, own.point, rows, power)(own.draws, question.spreads[i])

    values = tuple(map(at_draws, range(len(question.predictors))))
    if policy and policy.has_limit:
        values = tuple(np.round(own / _STEP) * _STEP for own in values)
    return LogLikelihoods(values)
