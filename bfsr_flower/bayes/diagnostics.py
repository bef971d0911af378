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


def smooth_weights(log_ratios: Array) -> tuple[Array, float]:
    """Pareto-smoothed importance weights that sum to one, and the tail's shape k."""
    from arviz_stats.base import array_stats

    # ArviZ takes the negated ratios, as leave-one-out needs them, and wants them finite.
    negated = np.minimum(log_ratios.max() - log_ratios, 700.0)
    try:
        with np.errstate(all="ignore"):
            smoothed, shape = array_stats.psislw(negated)
    except ValueError:  # one point outweighs the rest so far that there is no tail to fit
        smoothed, shape = -negated, np.inf
    weights = np.exp(smoothed - smoothed.max())
    return weights / weights.sum(), float(shape)
