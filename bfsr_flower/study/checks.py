"""Says in plain words when a posterior should not be trusted."""

import math

import numpy as np

from ..formulas.tree import constant_names, constants
from ..results.records import PosteriorRecord
from ..search.problem import Priors
from .closing import WORST_PARETO_K
from .inference import CHAINS, Inference

_WORST_R_HAT = 1.05
_WORST_NONLINEARITY = 0.3
_FEWEST_EFFECTIVE_DRAWS = 100
_CONFLICT = 4  # standard deviations


def _outside_their_draws(record: PosteriorRecord) -> list[str]:
    bounds = {name: np.quantile(draws, [0.005, 0.995]) for name, draws in record.draws.items()}
    return [name for name, (low, high) in bounds.items() if not low <= record.values[name] <= high]


def _sampler_warnings(figures: dict[str, float], draws: int) -> list[str]:
    effective = min(figures.get("ess_bulk", math.inf), figures.get("ess_tail", math.inf))
    r_hat, warnings = figures.get("r_hat", 1.0), []
    if divergences := figures.get("divergences"):
        warnings.append(
            f"The sampler had {divergences:.0f} divergences: there are parts of the posterior that "
            "it cannot enter, so the intervals may be too narrow. Set posterior.sampler=smc, or "
            "take a simpler formula."
        )
    cause, poor = f"R-hat is {r_hat:.2f}", r_hat > _WORST_R_HAT
    if "divergences" in figures and (poor or effective < CHAINS * _FEWEST_EFFECTIVE_DRAWS):
        warnings.append(
            f"The chains have not mixed well ({cause}, with an effective sample size of "
            f"{effective:.0f}), so the constants' intervals are rough. Raise posterior.draws, or "
            "set posterior.sampler=smc."
        )
        return warnings
    if "ess_importance" in figures:  # the closing round stands, however the particles before it did
        effective, shape = figures["ess_importance"], figures.get("pareto_k", math.inf)
        cause, poor = f"Pareto k is {shape:.2f}", shape > WORST_PARETO_K
    if poor or effective < min(_FEWEST_EFFECTIVE_DRAWS, draws / 4):
        warnings.append(
            f"The posterior is poorly sampled ({cause}, with {effective:.0f} effective draws), so "
            "the constants' intervals are rough. Raise posterior.draws, or take a simpler formula."
        )
    return warnings


def _prior_conflicts(
    inference: Inference, priors: Priors, names: list[str], has_sigma: bool
) -> list[str]:
    """The constants whose prior and whose estimate from the rows alone are far apart."""
    curvature, chain = inference.curvature, inference.coordinates.jacobian()
    (inverse, _), (rss, rank) = curvature.inverse(), curvature.least()
    estimates = constants(inference.candidate.tree) + chain @ inverse @ curvature.gradient
    noise = rss / max(curvature.rows - rank, 1) if has_sigma else 1.0
    variances = (chain @ inverse * chain).sum(axis=1) * noise
    vague = inference.unidentified(())
    return [
        names[i]
        for i, (mean, sd) in inference.candidate.beliefs.items()
        if names[i] in priors and i not in vague
        if abs(estimates[i] - mean) > _CONFLICT * math.sqrt(sd**2 + variances[i])
    ]


def posterior_warnings(
    inference: Inference, record: PosteriorRecord, priors: Priors, given: bool
) -> list[str]:
    names = constant_names(inference.candidate.tree)
    figures = inference.diagnostics
    warnings = _sampler_warnings(figures, len(inference.points))
    if priors and (
        conflicts := _prior_conflicts(inference, priors, names, "sigma" in record.values)
    ):
        warnings.append(
            f"The rows contradict the prior of {', '.join(conflicts)}, and the result is a "
            "compromise that neither supports. Check the prior's units."
        )
    believed = inference.candidate.beliefs
    if not inference.candidate.standardised and (positions := inference.unidentified(believed)):
        warnings.append(
            "The data cannot tell these constants apart, or say nothing about them: "
            f"{', '.join(names[i] for i in positions)}. Their values and intervals mean nothing, "
            "and the fit may not be the best one. Leave out redundant constants, or centre an "
            "input that lies far from zero, as in (year - 2020)**3."
        )
    elif figures.get("nonlinearity", 0) > _WORST_NONLINEARITY:
        warnings.append(
            "The formula is too far from linear in its constants for the laplace sampler, so the "
            "intervals are unreliable. Set posterior.sampler=smc."
        )
    strays = _outside_their_draws(record)
    if strays and inference.candidate.local_fits is not None:
        warnings.append(
            f"The fused estimates of {', '.join(strays)} lie outside their own posteriors, as "
            "happens when sites differ. The method 'exact' does not have this weakness."
        )
    elif not given and (held := [name for name in strays if name in names]):
        warnings.append(
            f"The values of {', '.join(held)} lie outside their own intervals. The search stopped "
            "short of this formula's best fit, as it does where that fit is unsafe on new rows. "
            "To get the best fit, give the template as --formula, with the posterior means as "
            "search.initial_values."
        )
    return warnings
