"""Whether several sites' estimates of one constant agree, as in a meta-analysis.

With weights w = 1/se^2, Cochran's Q is the weighted sum of squares around the weighted mean, and
I^2 = (Q - df)/Q. The variance between sites, tau^2, is DerSimonian and Laird's. The interval of
the random-effects mean is Hartung and Knapp's, and never narrower than a t interval.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy

from ...formulas.evaluation import Array


class Heterogeneity(NamedTuple):
    q: float
    p: float
    i2: float
    tau: float
    mean: float
    lower_95: float
    upper_95: float


def _scatter(values: Array, errors: Array) -> tuple[float, float, Array]:
    """The weighted mean, the squares around it, and the weights as shares of the largest."""
    weights = np.maximum((errors.min() / errors) ** 2, 1e-290)
    mean = float(np.average(values, weights=weights))
    return mean, float((np.clip((values - mean) / errors, -1e100, 1e100) ** 2).sum()), weights


def heterogeneity(values: Array, errors: Array) -> Heterogeneity:
    """Of at least two estimates, with positive standard errors."""
    (_, q, weights), df = _scatter(values, errors), len(values) - 1
    # Sum w - sum w^2 / sum w, without the cancellation where one weight dwarfs the others.
    spread = 2 * float(weights[1:] @ np.cumsum(weights)[:-1]) / float(weights.sum())
    tau = float(errors.min()) * math.sqrt(max(q - df, 0)) / math.sqrt(spread)
    widened = np.hypot(errors, tau)
    mean, rest, weights = _scatter(values, widened)
    error = float(widened.min()) * math.sqrt(max(rest / df, 1) / weights.sum())
    reach = float(scipy.special.stdtrit(df, 0.975)) * error
    p, i2 = float(scipy.special.chdtrc(df, q)), 1 - df / max(q, df)
    return Heterogeneity(q, p, i2, tau, mean, mean - reach, mean + reach)
