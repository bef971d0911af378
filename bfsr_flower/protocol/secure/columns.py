"""The columns' exact means, SDs and covariances with the outcome as sums, and back."""

import numpy as np

from ..answers import Summary
from .words import WIDE, Reader, Writer, as_floats

_POINT = WIDE.point
_ROUNDING = 1e-14  # a constant column's SD may come out as this share of its mean


def write_summary(to: Writer, own: Summary) -> None:
    means, count = to.integers(own.means, _POINT), own.patients
    variances, covariances = (to.integers(x, _POINT) for x in (own.spreads**2, own.covariances))
    squares, products = means * means >> _POINT, means * means[-1] >> _POINT
    to.floats(np.array([count, own.weight, count * own.exposure]), WIDE)
    to.put(count * np.array([means, variances + squares, covariances + products]), WIDE)


def read_summary(total: Reader, width: int) -> Summary:
    patients, weight, exposure = total.floats((3,), WIDE).tolist()
    sums, _ = total.take((3, width), WIDE)  # a table's limits keep them within their slots
    means, squares, products = sums // round(patients)
    variances = as_floats(squares - (means * means >> _POINT), _POINT)
    covariances = as_floats(products - (means * means[-1] >> _POINT), _POINT)
    centres, spreads = as_floats(means, _POINT), np.sqrt(np.maximum(variances, 0))
    spreads[spreads <= _ROUNDING * np.abs(centres)] = 0
    return Summary(round(patients), weight, exposure / patients, centres, spreads, covariances)
