"""Says in plain words when a posterior should not be trusted."""

import math

from .closing import WORST_PARETO_K
from .inference import Inference

_WORST_R_HAT = 1.05
_FEWEST_EFFECTIVE_DRAWS = 100


def posterior_warnings(inference: Inference, names: list[str]) -> list[str]:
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
            f"{', '.join(names[i] for i in positions)}. Their values and intervals mean nothing. "
            "Take a formula without the redundant ones."
        )
    return warnings
