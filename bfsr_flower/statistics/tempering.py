"""Fractional likelihoods, which make sites of unequal size comparable.

A site of n rows has its likelihood raised to a power proportional to n^-temperature. At 0 every
row counts the same, and at 1 every site does. The powers p are scaled so that the sites count as
Kish's effective number of rows, (sum p n)^2 / sum p^2 n. Where sites are alike, the posterior is
then as wide as the weighted estimate really varies.
"""

import numpy as np

from ..formulas.evaluation import Array


def site_powers(rows: Array, temperature: float) -> Array:
    weights = rows**-temperature
    return weights * np.round((weights @ rows) ** 2 / (weights**2 @ rows)) / (weights @ rows)
