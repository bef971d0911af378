"""Made-up rows that stand for the sites' own, so that the coordinator can screen terms unasked."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...formulas.evaluation import Array, Program, gather
from ...formulas.tree import Node
from ...protocol.questions import Terms
from ...statistics import moments
from ...statistics.ridge import Loss, ridge
from .. import settings
from ..measuring import Measured
from .regression import Reference

_ROWS = 640
_SLACK = 0.1  # a ridge on the tilt, for means that no weights could match
_RESOLUTION = 1e-4  # of a column's sum of squares; finer directions are not corrected


class Surrogate(NamedTuple):
    x: Array  # with one row for each of the study's inputs
    y: Array  # the working outcome
    weights: Array  # which add up to those of the real rows
    rss: float  # that the real rows leave about `y`
    loss: Loss
    correction: tuple[Array, Array] | None = None  # two factors; times a column, they add to it

    @np.errstate(all="ignore")
    def measure(
        self, terms: Sequence[Node], crossed: Sequence[int], groups: Sequence[tuple[int, ...]] = ()
    ) -> Measured:
        """What the sites would probably answer."""
        part = Terms(tuple(terms), tuple(crossed), tuple(groups))
        program, registers = part.code
        table = gather([*program.run(self.x), self.y], [*registers, -1], len(self.y))
        if self.correction:
            split, change = self.correction
            table[:-1] += (table[:-1] - table[:-1, :1]) @ split @ change
        found = moments.measure(table, part.layout, self.weights)
        found.crossed[-1, -1] += self.rss
        found.paired[-1] += self.rss
        return Measured(part.terms, part.layout, found, self.loss)

    def sample(self, count: int) -> Array:
        """So many of the rows' inputs, which stand for all with equal weights."""
        shares = np.cumsum(self.weights) / self.weights.sum()
        return self.x[:, np.searchsorted(shares, (np.arange(count) + 0.5) / count)]


def values(terms: Sequence[Node], x: Array) -> Array:
    program = Program()
    registers = [program.value(term) for term in terms]
    return gather(program.run(x), registers, x.shape[1])


def surrogate(reference: Reference, rng: np.random.Generator) -> Surrogate:
    """A term is split into what the reference's columns explain of it, and a rest.

    The first part's sums follow from the sites' own sums of those columns. So only the split, and
    the size of the rest, depend on how well the made-up rows resemble the real ones.
    """
    measured, x, products = reference.measured, _from_a_copula(reference, rng), reference.products
    weight, means = measured.moments.rows, measured.moments.means[reference.kept]
    columns = (values(reference.terms, x) - means[:, None]) / reference.scales[:, None]
    columns = np.nan_to_num(columns, posinf=0, neginf=0)
    weights = weight * _balancing(columns * np.sqrt(weight))
    centred = columns - (columns @ weights)[:, None] / weight
    sizes, vectors = np.linalg.eigh((centred * weights) @ centred.T)
    whiten = vectors * (sizes > _RESOLUTION) / np.sqrt(sizes.clip(_RESOLUTION)) @ vectors.T
    real = root(products.gram) @ (white := whiten @ centred)  # with the real cross-products
    fit = ridge(products, np.full(len(means), _RESOLUTION), measured.loss)
    y = measured.moments.means[-1] + fit.weights @ real
    correction = (whiten @ white * weights).T, real - columns
    return Surrogate(x, y, weights, fit.rss, measured.loss, correction)


def root(covariance: Array) -> Array:
    """The symmetric one."""
    sizes, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(sizes.clip(0)) @ vectors.T


def _from_a_copula(reference: Reference, rng: np.random.Generator) -> Array:
    """With each input's own distribution, and the correlations of a normal copula."""
    axes, correlations, _ = reference.columns.inputs
    normal = root(correlations) @ rng.normal(size=(len(axes), _ROWS))
    x = np.tile(np.array(reference.problem.schema.means)[:, None], _ROWS)
    shares = (np.arange(_ROWS) + 0.5) / _ROWS
    for axis, own in zip(axes, normal, strict=True):
        x[axis.column, own.argsort()] = axis.quantiles(shares)
        if axis.is_level:  # however rare, both values occur
            x[axis.column, [own.argmin(), own.argmax()]] = math.floor(axis.mean) + np.arange(2)
    return x


def _balancing(columns: Array) -> Array:
    """Shares of the rows, as even as can be, under which each standardised column's mean is near 0.

    That is Hainmueller's entropy balancing (2012). It gives the made-up rows the real ones' shape,
    as far as the reference's columns show it, and the weights that the family puts on them.
    """
    tilt, columns = np.zeros(len(columns)), columns.clip(-5, 5)
    shares = np.full(columns.shape[1], 1 / columns.shape[1])
    for _ in range(settings.BALANCING_STEPS if len(columns) else 0):
        means = columns @ shares
        curvature = (columns * shares) @ columns.T - np.outer(means, means)
        step = np.linalg.solve(curvature + _SLACK * np.eye(len(tilt)), means + _SLACK * tilt)
        tilt -= step / max(1.0, float((step @ columns).std()))
        shares = np.exp((logs := tilt @ columns) - logs.max())
        shares /= shares.sum()
    return shares
