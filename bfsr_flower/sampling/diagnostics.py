"""Diagnostics of draws, from ArviZ."""

import numpy as np

from ..formulas.evaluation import Array


def chain_diagnostics(chains: Array) -> dict[str, float]:
    """The worst R-hat and effective sample sizes of an array (chain, draw, parameter)."""
    from arviz_stats.base import array_stats  # slow to import

    by_parameter = np.moveaxis(chains, -1, 0)
    with np.errstate(all="ignore"):
        figures = {
            "r_hat": array_stats.rhat(by_parameter).max(),
            "ess_bulk": array_stats.ess(by_parameter).min(),
            "ess_tail": array_stats.ess(by_parameter, method="tail", prob=(0.05, 0.95)).min(),
        }
    return {name: float(value) for name, value in figures.items() if np.isfinite(value)}
