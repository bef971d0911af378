"""The residual sum of squares (RSS) near an estimate, as a quadratic. It adds up over rows."""

import math
from dataclasses import dataclass

import numpy as np

from ..formulas.evaluation import Array
from .moments import Layout, Moments

_UNSEEN = 1e-13  # an eigenvalue of the information's correlation matrix


@dataclass(frozen=True)
class Curvature:
    """RSS(estimate + d) is about rss - 2 gradient'd + d' information d.

    `gram` holds the cross-products of the formula's derivatives and, last, its residuals, and
    `means` their means.
    """

    rows: float  # their total weight
    gram: Array
    means: Array
    tails: float  # the sum of the rows' squared misfits

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, moments: Moments, layout: Layout, chain: Array) -> "Curvature":
        """From the moments of a whole formula, with `chain` the derivative of its constants."""
        columns = np.array([*layout.derivatives[0], 0, layout.outcome])
        mix = np.zeros((len(columns), len(chain) + 1))
        mix[:-2, :-1], mix[-2:, -1] = chain, (-1, 1)
        means = moments.means[columns] @ mix
        centred = mix.T @ moments.products(layout, columns[:, None], columns[None, :]) @ mix
        return cls(
            moments.rows, centred + moments.rows * np.outer(means, means), means, moments.tails
        )

    def __add__(self, other: "Curvature") -> "Curvature":
        rows = self.rows + other.rows
        means = (self.rows * self.means + other.rows * other.means) / rows
        return Curvature(rows, self.gram + other.gram, means, self.tails + other.tails)

    @property
    def rss(self) -> float:
        return max(float(self.gram[-1, -1]), 0.0)

    @property
    def gradient(self) -> Array:
        return self.gram[-1, :-1]

    @property
    def information(self) -> Array:
        return self.gram[:-1, :-1]

    def root(self) -> Array:
        """A square matrix R with R'R = gram: a few made-up rows that stand for all real ones."""
        scale, values, vectors = spectrum(self.information)
        lengths, root = np.sqrt(np.maximum(values, 0)), np.zeros_like(self.gram)
        root[:-1, :-1] = (vectors * lengths).T * scale
        # The residuals come second, so that their rounding error cannot disturb the information.
        seen = np.flatnonzero(values > _UNSEEN * len(values))
        root[seen, -1] = (self.gradient / scale) @ vectors[:, seen] / lengths[seen]
        root[-1, -1] = math.sqrt(max(self.rss - float(root[:, -1] @ root[:, -1]), 0))
        return root

    @property
    def kurtosis(self) -> float:
        """Of the residuals, under least squares; 3 is a normal distribution's."""
        return self.rows * (self.tails / self.rss / self.rss) if self.rss > 1e-140 else 3.0

    def inverse(self, damping: float = 0.0) -> tuple[Array, int]:
        """The information's inverse in the directions that it sees, and how many those are."""
        scale, values, vectors = spectrum(self.information)
        seen = values > _UNSEEN * len(values)
        half = vectors[:, seen] / np.sqrt(values[seen] + damping) / scale[:, None]
        return half @ half.T, int(seen.sum())

    def least(self) -> tuple[float, int]:
        """The lowest RSS, and the number of constants that it takes."""
        inverse, rank = self.inverse()
        return max(self.rss - float(self.gradient @ inverse @ self.gradient), 0.0), rank


def spectrum(gram: Array) -> tuple[Array, Array, Array]:
    """Each column's length, and the eigenvalues and vectors once all have length 1."""
    scale = np.sqrt(np.where(gram.diagonal() > 1e-280, gram.diagonal(), 1))
    values, vectors = np.linalg.eigh(gram / np.outer(scale, scale))
    return scale, values, vectors
