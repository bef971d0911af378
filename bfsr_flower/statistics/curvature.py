"""The deviance near a point, as a quadratic that adds up over rows and sites.

With J the predictor's derivatives and r the working residuals, both weighted, a step d changes the
deviance by |r - J d|^2 - |r|^2. That depends on the rows only through [J r]'[J r]. What is kept is
a root R of that matrix: a few made-up rows that stand for all real ones. Roots add by stacking, and
unlike the cross-products themselves they keep the precision of least squares on the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..formulas.evaluation import Array

# A singular value below this is rounding error, once all columns have length 1.
UNSEEN = 3e-12
LEAST_SHARE = 1e-8  # of the cross-products in a direction; less is lost when rows are taken away
_TRUSTED = 1e-2  # a sum that is this share of its summands has kept enough digits for that


def lengths(matrix: Array) -> Array:
    """Each column's length, or 1 for a column of zeros. No square overflows."""
    largest = np.abs(matrix).max(axis=0, initial=0)
    unit = np.where(largest > 1e-290, largest, 1)
    return np.where(largest > 1e-290, unit * np.linalg.norm(matrix / unit, axis=0), 1)


class Spectrum(NamedTuple):
    """matrix / scale = left @ diag(values) @ right, in the directions that the matrix sees."""

    scale: Array  # (columns,)
    left: Array  # (rows, rank)
    values: Array  # (rank,)
    right: Array  # (rank, columns)
    unseen: Array  # (columns - rank, columns): the other directions

    @classmethod
    def of(cls, matrix: Array, scale: Array | None = None, least: float = UNSEEN) -> Self:
        scale = lengths(matrix) if scale is None else scale
        count, width = matrix.shape
        left, values, right = np.linalg.svd(matrix / scale, full_matrices=count < width)
        rank = int((values > least).sum())
        return cls(scale, left[:, :rank], values[:rank], right[:rank], right[rank:])

    @property
    def half_inverse(self) -> Array:
        """H, of the shape (columns, rank), such that H H' is the inverse of matrix'matrix."""
        return self.right.T / self.values / self.scale[:, None]

    def solve(self, target: Array) -> Array:
        """The least squares solution."""
        return self.half_inverse @ (self.left.T @ target)


def compressed(rows: Array) -> Array:
    """A square matrix with the same cross-products, which depends on nothing else.

    A triangular factor would do for the arithmetic, but where a column is redundant it keeps a
    trace of one real row.
    """
    scale = lengths(rows)
    triangle = np.linalg.qr(rows / scale, mode="r")
    _, values, right = np.linalg.svd(triangle, full_matrices=False)
    return (right.T * values) @ right * np.where(rows.any(axis=0), scale, 0)


def _without(root: Array, rows: Array) -> Array:
    """A root whose cross-products lack those of some rows that went into them.

    They are taken away where the root is orthonormal, which does not square its condition number.
    """
    spectrum = Spectrum.of(root)
    taken = rows @ spectrum.half_inverse
    shares, directions = np.linalg.eigh(np.eye(len(spectrum.values)) - taken.T @ taken)
    kept = directions * np.sqrt(np.where(shares > LEAST_SHARE, shares, 0))
    rest = kept.T * spectrum.values @ spectrum.right * np.where(root.any(axis=0), spectrum.scale, 0)
    return compressed(np.vstack([rest, np.zeros(root.shape[1])]))


def _without_rounding_error(slopes: Array, summands: Array) -> Array:
    """Columns that are sums of far larger ones, less the directions in which only noise is left.

    Centring a constant term leaves such a column, and a fit would take its noise for a signal.
    """
    own, least = lengths(slopes) * slopes.any(axis=0), _TRUSTED * lengths(summands)
    if (own >= least).all() or not np.isfinite(summands).all():
        return slopes
    scale = np.maximum(own, least)
    unseen = Spectrum.of(slopes, scale).unseen
    return (slopes - slopes / scale @ unseen.T @ unseen * scale) * (own > UNSEEN * scale)


@dataclass(frozen=True)
class Curvature:
    rows: float
    weight: float  # the sum of the rows' working weights
    root: Array  # R, with a column for each parameter and last one for the residuals
    means: Array  # of [J r], by those weights
    excess: float  # the deviance less |r|^2, which under least squares is zero
    errors: Array  # the sums of the second and fourth powers of outcome less prediction

    @classmethod
    def empty(cls, parameters: int) -> Self:
        width = parameters + 1
        return cls(0.0, 0.0, np.zeros((width, width)), np.zeros(width), 0.0, np.zeros(2))

    @classmethod
    def total(cls, parts: Sequence["Curvature"]) -> Self:
        weight = sum(part.weight for part in parts)
        return cls(
            sum(part.rows for part in parts),
            weight,
            compressed(np.vstack([part.root for part in parts])),
            np.sum([part.weight / (weight or 1) * part.means for part in parts], axis=0),
            sum(part.excess for part in parts),
            np.sum([part.errors for part in parts], axis=0),
        )

    def weighted(self, power: float) -> "Curvature":
        """As if each row counted `power` times."""
        names = "rows", "weight", "excess", "errors"
        sums = {name: power * getattr(self, name) for name in names}
        return replace(self, root=power**0.5 * self.root, **sums)

    def rescaled(self, factor: float) -> "Curvature":
        """As if each row's squared error were so many times as large."""
        errors = self.errors * [factor, factor**2]
        return replace(self.weighted(factor), rows=self.rows, errors=errors)

    def less(self, part: "Curvature") -> "Curvature":
        """Without some of its rows."""
        weight = self.weight - part.weight
        return Curvature(
            self.rows - part.rows,
            weight,
            _without(self.root, part.root),
            (self.weight * self.means - part.weight * part.means) / (weight or 1),
            self.excess - part.excess,
            np.maximum(self.errors - part.errors, 0),
        )

    def centred(self) -> "Curvature":
        """With the root taken about the means."""
        return replace(self, root=_without(self.root, self.weight**0.5 * self.means[None]))

    def through(self, chain: Array) -> "Curvature":
        """In other coordinates, by which the present ones have the derivatives `chain`."""
        slopes = _without_rounding_error(self.slopes @ chain, np.abs(self.slopes) @ np.abs(chain))
        root = np.column_stack([slopes, self.residuals])
        return replace(self, root=root, means=np.append(self.means[:-1] @ chain, self.means[-1]))

    def moved(self, step: Array) -> "Curvature":
        """The same quadratic, about another point."""
        root = np.column_stack([self.slopes, self.residuals - self.slopes @ step])
        level = self.means[-1] - self.means[:-1] @ step
        return replace(self, root=root, means=np.append(self.means[:-1], level))

    @property
    def level(self) -> Array:
        """One row of the weight and the means. It is all that bears on a site's own effect."""
        return np.append(self.weight, self.means)[None]

    @property
    def slopes(self) -> Array:
        return self.root[:, :-1]

    @property
    def residuals(self) -> Array:
        return self.root[:, -1]

    @property
    def deviance(self) -> float:
        return self.excess + float(self.residuals @ self.residuals)

    @property
    def kurtosis(self) -> float:
        """Of outcome less prediction; 3 is a normal distribution's."""
        squares, fourths = self.errors.tolist()
        return self.rows * (fourths / squares / squares) if squares > 1e-140 else 3.0

    def spectrum(self) -> Spectrum:
        return Spectrum.of(self.slopes)

    def least(self) -> tuple[float, int]:
        """The lowest deviance, and the number of parameters that it takes."""
        left = self.spectrum().left
        rest = self.residuals - left @ (left.T @ self.residuals)
        return self.excess + float(rest @ rest), left.shape[1]
