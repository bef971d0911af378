"""The top of a log likelihood that is known on a grid."""

import numpy as np
import scipy

from ..formulas.evaluation import Array


def peak(values: Array, heights: Array) -> tuple[float, float]:
    """Where it is highest, between the grid's rising values, and its height there."""
    best = int(heights.argmax())
    around = slice(max(best - 2, 0), best + 3)
    if not np.isfinite(heights[around]).all():
        return float(values[best]), float(heights[best])
    fine = np.linspace(values[around][0], values[around][-1], 1000)
    between = scipy.interpolate.CubicSpline(values[around], heights[around])(fine)
    return float(fine[between.argmax()]), float(between.max())
