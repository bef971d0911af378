"""The paper's two fusions of the sites' own fits.

With a flat prior and one noise level, a site's Laplace posterior is normal around its own least
squares fit m_i, with a precision proportional to H_i = J_i' J_i. Their product has the mean
(sum H_i)^-1 sum H_i m_i. Taking each H_i as proportional to the site's rows gives FedAvg.
"""

import numpy as np

from ..formulas.evaluation import Array


def fedavg(fits: Array, rows: Array) -> Array:
    """The average of the sites' fits, one in each row, weighted by their sizes."""
    return (rows / rows.sum()) @ fits


def precision_weighted(fits: Array, rows: Array, precisions: Array) -> Array:
    """The mean of the product of the local posteriors. What no site informs stays at FedAvg."""
    average, total = fedavg(fits, rows), precisions.sum(axis=0)
    with np.errstate(all="ignore"):
        pull = np.einsum("sij,sj->i", precisions, fits - average)
    if not (len(average) and np.isfinite(pull).all()):
        return average
    scale = np.sqrt(np.where(total.diagonal() > 0, total.diagonal(), 1))
    shift = np.linalg.lstsq(total / np.outer(scale, scale), pull / scale, rcond=1e-13)[0]
    return average + shift / scale
