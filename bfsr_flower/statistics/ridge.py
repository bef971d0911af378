"""Ridge regression from cross-products, with the penalty that the evidence prefers."""

from typing import NamedTuple

import numpy as np

from ..formulas.evaluation import Array

_PENALTIES = np.geomspace(1e-3, 1e3, 61)[:, None]  # in rows' worth of information


class Ridge(NamedTuple):
    height: float  # minus twice the log evidence, but for a constant
    weights: Array
    prior_sds: Array
    rss: float
    shrinkage: float  # the share of the weights' degrees of freedom that the prior takes


def ridge(products: Array, rows: float) -> Ridge:
    """From the centred cross-products of some terms and, last, the outcome.

    Each weight is normal around zero, with the same SD for one SD of its term.
    """
    scales = np.sqrt(products.diagonal()[:-1] / rows)
    values, vectors = np.linalg.eigh(products[:-1, :-1] / np.outer(scales, scales))
    values, pulls = np.maximum(values, 0), products[:-1, -1] / scales @ vectors
    left = np.maximum(products[-1, -1] - (pulls**2 / (values + _PENALTIES)).sum(axis=1), 1e-300)
    heights = (rows - 1) * np.log(left) + np.log1p(values / _PENALTIES).sum(axis=1)
    penalty = _PENALTIES[best := int(heights.argmin()), 0]
    solved = pulls / (values + penalty)
    return Ridge(
        float(heights[best]),
        vectors @ solved / scales,
        np.sqrt(left[best] / (rows - 1) / penalty) / scales,
        float(left[best] - penalty * solved @ solved),
        float(np.mean(penalty / (values + penalty))),
    )
