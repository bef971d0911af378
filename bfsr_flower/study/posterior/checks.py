"""Says in plain words when a posterior should not be trusted."""

import math
from collections.abc import Iterator

import numpy as np

from ...cautions import Caution
from ...fitting.problem import Priors, Problem
from ...formulas.tree import constant_names
from ...results.records import PosteriorRecord
from ...sampling.importance import WORST_PARETO_K
from .inference import CHAINS, Inference

_WORST_R_HAT = 1.05
WORST_NONLINEARITY = 0.3
_FEWEST_EFFECTIVE_DRAWS = 100
_CONFLICT = 4  # standard deviations
_SMC = "Set posterior.sampler=smc."
_REFIT = "An update with site intercepts has no other, so fit all rows afresh if you can."


def outside_their_draws(record: PosteriorRecord) -> list[str]:
    bounds = {name: np.quantile(draws, [0.005, 0.995]) for name, draws in record.draws.items()}
    return [name for name, (low, high) in bounds.items() if not low <= record.values[name] <= high]


def _sampler_warnings(figures: dict[str, float], draws: int) -> Iterator[Caution]:
    effective = min(figures.get("ess_bulk", math.inf), figures.get("ess_tail", math.inf))
    r_hat = figures.get("r_hat", 1.0)
    if divergences := figures.get("divergences"):
        yield Caution(
            "divergences",
            f"The sampler had {divergences:.0f} divergences: there are parts of the posterior that "
            "it cannot enter, so the intervals may be too narrow. Set posterior.sampler=smc, or "
            "take a simpler formula.",
        )
    cause, poor = f"R-hat is {r_hat:.2f}", r_hat > _WORST_R_HAT
    if "divergences" in figures and (poor or effective < CHAINS * _FEWEST_EFFECTIVE_DRAWS):
        yield Caution(
            "poor_sampling",
            f"The chains have not mixed well ({cause}, with an effective sample size of "
            f"{effective:.0f}), so the constants' intervals are rough. Raise posterior.draws, or "
            "set posterior.sampler=smc.",
        )
        return
    if "ess_importance" in figures:  # the closing round stands, however the particles before it did
        effective, shape = figures["ess_importance"], figures.get("pareto_k", math.inf)
        cause, poor = f"Pareto k is {shape:.2f}", shape > WORST_PARETO_K
    if poor or effective < min(_FEWEST_EFFECTIVE_DRAWS, draws / 4):
        yield Caution(
            "poor_sampling",
            f"The posterior is poorly sampled ({cause}, with {effective:.0f} effective draws), so "
            "the constants' intervals are rough. Raise posterior.draws, or take a simpler formula.",
        )


def _prior_conflicts(inference: Inference, priors: Priors, names: list[str]) -> list[str]:
    """The constants whose prior and whose estimate from the rows alone are far apart."""
    curvature, chain = inference.curvature, inference.coordinates.jacobian()
    spectrum, (deviance, rank) = curvature.spectrum(), curvature.least()
    estimates = inference.candidate.point.vector + chain @ spectrum.solve(curvature.residuals)
    sigma = math.sqrt(inference.family.dispersion(deviance, max(curvature.rows - rank, 1)))
    errors = sigma * np.hypot.reduce(chain @ spectrum.half_inverse, axis=1, initial=0)
    vague = inference.unidentified(())
    return [
        name
        for i, name in enumerate(names)
        if name in priors and i not in vague
        if abs(estimates[i] - priors[name][0]) > _CONFLICT * math.hypot(priors[name][1], errors[i])
    ]


def posterior_warnings(
    problem: Problem, inference: Inference, record: PosteriorRecord, priors: Priors, given: bool
) -> Iterator[Caution]:
    """`priors` are the user's own."""
    candidate, figures = inference.candidate, inference.diagnostics
    names = constant_names(candidate.tree)
    yield from _sampler_warnings(figures, len(inference.points))
    if priors and (conflicts := _prior_conflicts(inference, priors, names)):
        yield Caution(
            "prior_conflict",
            f"The rows contradict the prior of {', '.join(conflicts)}, and the result is a "
            "compromise that neither supports. Check the prior's units.",
        )
    vague = [] if candidate.standardised else inference.unidentified(problem.beliefs(candidate))
    if vague:
        yield Caution(
            "unidentified",
            "The data cannot tell these constants apart, or say nothing about them: "
            f"{', '.join(names[i] for i in vague)}. Their values and intervals mean nothing, "
            "and the fit may not be the best one. Leave out redundant constants, or centre an "
            "input that lies far from zero, as in (year - 2020)**3.",
        )
    elif figures.get("nonlinearity", 0) > WORST_NONLINEARITY:
        yield Caution(
            "too_nonlinear",
            "The formula is too far from linear in its constants for the laplace sampler, so the "
            f"intervals are unreliable. {_REFIT if problem.effects and problem.updates else _SMC}",
        )
    # With bounds the values are the mode, which may well lie at the edge of the draws.
    strays = [] if problem.bounds else outside_their_draws(record)
    if strays and candidate.local_fits is not None:
        yield Caution(
            "value_outside_interval",
            f"The fused estimates of {', '.join(strays)} lie outside their own posteriors, as "
            "happens when sites differ. The method 'exact' does not have this weakness.",
        )
    elif not given and (held := [name for name in strays if name in names]):
        yield Caution(
            "value_outside_interval",
            f"The values of {', '.join(held)} lie outside their own intervals. The search stopped "
            "short of this formula's best fit, as it does where that fit is unsafe on new rows. "
            "To get the best fit, give the template as --formula, with the posterior means as "
            "search.initial_values.",
        )
