"""Says in plain words when a posterior should not be trusted."""

import math

import numpy as np

from ..results.records import PosteriorRecord
from .closing import WORST_PARETO_K
from .inference import Inference

_WORST_R_HAT = 1.05
_WORST_NONLINEARITY = 0.3
_FEWEST_EFFECTIVE_DRAWS = 100


def _outside_their_draws(record: PosteriorRecord) -> list[str]:
    bounds = {name: np.quantile(draws, [0.005, 0.995]) for name, draws in record.draws.items()}
    return [name for name, (low, high) in bounds.items() if not low <= record.values[name] <= high]


def posterior_warnings(inference: Inference, record: PosteriorRecord) -> list[str]:
    names = list(record.values)
    figures, warnings = inference.diagnostics, []
    if "ess_importance" in figures:  # the closing round stands, however the chains before it did
        effective, shape = figures["ess_importance"], figures.get("pareto_k", math.inf)
        cause, poor = f"Pareto k is {shape:.2f}", shape > WORST_PARETO_K
    else:
        effective = min(figures.get("ess_bulk", math.inf), figures.get("ess_tail", math.inf))
        r_hat = figures.get("r_hat", 1.0)
        cause, poor = f"R-hat is {r_hat:.2f}", r_hat > _WORST_R_HAT
    if poor or effective < min(_FEWEST_EFFECTIVE_DRAWS, len(inference.points) / 4):
        warnings.append(
            f"The posterior is poorly sampled ({cause}, with {effective:.0f} effective draws), so "
            "the constants' intervals are rough. Raise posterior.draws, or take a simpler formula."
        )
    if not inference.candidate.standardised and (positions := inference.unidentified()):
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
    if inference.candidate.local_fits is not None and (strays := _outside_their_draws(record)):
        warnings.append(
            f"The fused estimates of {', '.join(strays)} lie outside their own posteriors, as "
            "happens when sites differ. The method 'exact' does not have this weakness."
        )
    return warnings
