"""Made-up rows that stand for the sites' own, so that the coordinator can screen terms unasked."""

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

ROWS = 384
_DRAWN = 4 * ROWS  # from which those are chosen
_TILTS = 6  # Newton's steps
_SLACK = 0.1  # a ridge on the tilt, for means that no weights could match


class Surrogate(NamedTuple):
    x: Array  # with one row for each of the study's inputs
    y: Array  # the predictor
    weights: Array  # which add up to those of the real rows
    rss: float  # that the real rows leave about `y`
    loss: Loss

    def measure(
        self, terms: Sequence[Node], crossed: Sequence[int], groups: Sequence[tuple[int, ...]] = ()
    ) -> Measured:
        """What the sites would probably answer."""
        part = Terms(tuple(terms), tuple(crossed), tuple(groups))
        program, registers = part.code
        table = gather([*program.run(self.x), self.y], [*registers, -1], len(self.y))
        found = moments.measure(table, part.layout, self.weights)
        found.crossed[-1, -1] += self.rss
        found.paired[-1] += self.rss
        return Measured(part.terms, part.layout, found, self.loss)


def values(terms: Sequence[Node], x: Array) -> Array:
    program = Program()
    registers = [program.value(term) for term in terms]
    return gather(program.run(x), registers, x.shape[1])


def surrogate(reference: Reference, rng: np.random.Generator) -> Surrogate:
    """Its outcome is the reference with hardly any penalty, which foretells the sites' sums best."""
    measured, x = reference.measured, _from_a_copula(reference, rng)
    weight, means = measured.moments.rows, measured.moments.means[reference.kept]
    columns = (values(reference.terms, x) - means[:, None]) / reference.scales[:, None]
    columns = np.nan_to_num(columns, posinf=0, neginf=0)
    shares = _balancing(columns * np.sqrt(weight))
    chosen = np.searchsorted(np.cumsum(shares), (np.arange(ROWS) + 0.5) / ROWS)
    penalties = np.minimum(reference.fit.penalties, settings.LOOSE)
    fit = ridge(reference.products, penalties, measured.loss)
    y = measured.moments.means[-1] + fit.weights @ columns[:, chosen]
    return Surrogate(x[:, chosen], y, np.full(ROWS, weight / ROWS), fit.rss, measured.loss)


def root(covariance: Array) -> Array:
    """The symmetric one."""
    sizes, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(sizes.clip(0)) @ vectors.T


def _from_a_copula(reference: Reference, rng: np.random.Generator) -> Array:
    """With each input's own distribution, and the correlations of a normal copula."""
    axes, correlations, _ = reference.columns.inputs
    normal = root(correlations) @ rng.normal(size=(len(axes), _DRAWN))
    x = np.tile(np.array(reference.problem.schema.means)[:, None], _DRAWN)
    shares = (np.arange(_DRAWN) + 0.5) / _DRAWN
    for axis, own in zip(axes, normal, strict=True):
        x[axis.column, own.argsort()] = axis.quantiles(shares)
    return x


def _balancing(columns: Array) -> Array:
    """Shares of the rows, as even as can be, under which each standardised column's mean is near 0.

    That is Hainmueller's entropy balancing (2012). It gives the made-up rows the real ones' shape,
    as far as the reference's columns show it, and the weights that the family puts on them.
    """
    tilt, columns = np.zeros(len(columns)), columns.clip(-5, 5)
    shares = np.full(columns.shape[1], 1 / columns.shape[1])
    for _ in range(_TILTS if len(columns) else 0):
        means = columns @ shares
        curvature = (columns * shares) @ columns.T - np.outer(means, means)
        step = np.linalg.solve(curvature + _SLACK * np.eye(len(tilt)), means + _SLACK * tilt)
        tilt -= step / max(1.0, float((step @ columns).std()))
        shares = np.exp((logs := tilt @ columns) - logs.max())
        shares /= shares.sum()
    return shares
