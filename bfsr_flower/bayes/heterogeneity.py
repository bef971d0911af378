"""Whether several sites' estimates of one constant agree, as in a meta-analysis.

With weights w = 1/se^2, Cochran's Q is the weighted sum of squares around the weighted mean, and
I^2 = (Q - df)/Q. The variance between sites, tau^2, is DerSimonian and Laird's. The interval of
the random-effects mean is Hartung and Knapp's, and never narrower than a t interval.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, stdtrit

from ..formulas.evaluation import Array


class Heterogeneity(NamedTuple):
    q: float
    p: float
    i2: float
    tau: float
    mean: float
    lower_95: float
    upper_95: float


def _scatter(values: Array, weights: Array) -> tuple[float, float]:
    mean = float(np.average(values, weights=weights))
    return mean, float(weights @ (values - mean) ** 2)


def heterogeneity(values: Array, errors: Array) -> Heterogeneity:
    """Of at least two estimates, with positive standard errors."""
    unit, df = float(errors.min()), len(values) - 1
    values, weights = values / unit, np.maximum((unit / errors) ** 2, 1e-12)
    _, q = _scatter(values, weights)
    between = max(q - df, 0) / float(weights.sum() - weights @ weights / weights.sum())
    weights = 1 / (1 / weights + between)
    mean, rest = _scatter(values, weights)
    reach = float(stdtrit(df, 0.975)) * math.sqrt(max(rest / df, 1) / weights.sum())
    scaled = (unit * v for v in (math.sqrt(between), mean, mean - reach, mean + reach))
    return Heterogeneity(q, float(chdtrc(df, q)), 1 - df / max(q, df), *scaled)
