"""Curvatures as sums, and back.

Roots cannot be added, and cross-products in floats would square the condition number. So a site
gives its root's cross-products as exact integers, and the coordinator factors their total in
integers. That keeps the precision of least squares on the rows.
"""

import math

import numpy as np

from ...formulas.evaluation import Array
from ...statistics.curvature import Curvature, compressed
from .words import WIDE, Integers, Reader, Writer, as_floats, shifted

_BITS = 80  # of a root's column at the site
_WORKING = 200  # bits of the total, once its diagonal is near 1
_SEEN = 60  # a pivot of fewer of those bits is a direction that a root in floats cannot hold


def write_curvature(to: Writer, width: int, own: Curvature | None) -> None:
    is_void, own = own is None, own or Curvature.empty(width - 1)
    i, j = np.triu_indices(width)
    exponents = np.frexp(np.abs(own.root).max(axis=0))[1].astype(np.int64)
    root = to.integers(own.root, _BITS - exponents)
    products = (root.T @ root)[i, j]
    by = WIDE.point - 2 * _BITS + exponents[i] + exponents[j]
    to.put(to.widened(products, by, products == 0), WIDE, is_void)
    with np.errstate(over="ignore"):
        sums = [own.rows, own.weight, own.excess, *own.errors, *own.weight * own.means]
    to.floats(np.array(sums), WIDE, is_void)


def read_curvature(total: Reader, width: int) -> Curvature | None:
    i, j = np.triu_indices(width)
    products, void = total.take(i.shape, WIDE)
    sums = total.floats((5 + width,), WIDE)
    if void.any() or np.isnan(sums).any():
        return None
    matrix = np.empty((width, width), object)
    matrix[i, j] = matrix[j, i] = products
    rows, weight, excess = sums[:3].tolist()
    means = sums[5:] / (weight or 1)
    return Curvature(rows, weight, compressed(_root(matrix)), means, excess, sums[3:5])


def _root(products: Integers) -> Array:
    """Cholesky's factor, with the largest pivot first. A column below 1e-157 counts as zero."""
    halves = np.array([own.bit_length() // 2 for own in products.diagonal()])
    seen = 2 * halves > _WORKING
    rest = shifted(products, _WORKING - halves[:, None] - halves)
    rest[~seen], rest[:, ~seen] = 0, 0
    root = np.zeros(products.shape, object)
    for row in root:
        best = rest.diagonal().argmax()
        if rest[best, best] < 1 << _SEEN:
            break
        row[:] = (rest[best] << _WORKING) // math.isqrt(rest[best, best] << _WORKING)
        rest = rest - (np.outer(row, row) >> _WORKING)
    return as_floats(root, _WORKING + WIDE.point // 2 - halves)
