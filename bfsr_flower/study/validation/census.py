"""How each column's values are spread in each class of the outcome, from totals of counts."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...formulas.evaluation import Array
from ...protocol.dialogue import Dialogue, Federation
from ...protocol.questions import Tabulate
from ...statistics import quantiles
from ...statistics.judging.bins import FEWEST_IN_BIN
from ...tables.encoding import MISSING_LEVEL
from ..handshake.stage import Introductions

Quartiles = tuple[float, float, float]
_NOT_ASKED = np.empty(0)


class Histogram(NamedTuple):
    """Of one input's recorded values. With one edge, it tells a level from the others."""

    edges: Array
    counts: Array  # (bins, classes)

    def quartiles(self, stratum: int | None = None) -> Quartiles | None:
        """Of one class, or of all. None for a level, and for too few values."""
        counts = self.counts.sum(axis=1) if stratum is None else self.counts[:, stratum]
        if len(self.edges) < 2 or counts.sum() < FEWEST_IN_BIN:
            return None
        lower, median, upper = quantiles.quantiles(self.edges, counts, quantiles.QUARTILES)
        return lower, median, upper

    def finer(self, shares: Sequence[float] = quantiles.QUARTILES) -> Array:
        if len(self.edges) < 2:
            return self.edges
        groups = [*self.counts.T, self.counts.sum(axis=1)]
        return quantiles.fine_edges(self.edges, groups, shares)


def census(federation: Federation, met: Introductions) -> Dialogue[list[Histogram]]:
    """One for each input, and then one for the outcome. It takes two round trips."""
    coarse = yield from _counted(federation, _first_edges(met))
    return (yield from _counted(federation, [own.finer() for own in coarse]))


def pooled_quantiles(
    federation: Federation, met: Introductions, shares: Mapping[int, Collection[float]]
) -> Dialogue[dict[int, dict[float, float]]]:
    """Of some inputs' recorded values, by their shares. It takes two round trips."""
    edges = [own if i in shares else _NOT_ASKED for i, own in enumerate(_first_edges(met))]
    coarse = yield from _counted(federation, edges)
    fine = yield from _counted(
        federation, [own.finer([*shares.get(i, ())]) for i, own in enumerate(coarse)]
    )
    return {
        i: dict(
            zip(
                own,
                quantiles.quantiles(fine[i].edges, fine[i].counts.sum(axis=1), [*own]),
                strict=True,
            )
        )
        for i, own in shares.items()
    }


def two_valued(met: Introductions) -> dict[int, int]:
    """The lower value of each input that holds two whole numbers in a row, as sex coded 1 and 2."""
    schema = met.schema
    return {i: math.floor(schema.means[i]) for i in schema.two_valued}


def _first_edges(met: Introductions) -> list[Array]:
    encoding, schema, lower = met.encoding, met.schema, two_valued(met)
    numbers = {variable.name for variable in encoding.variables if variable.kind == "number"}
    edges = []
    for i, x in enumerate(encoding.inputs):
        if x.level == MISSING_LEVEL:
            edges.append(_NOT_ASKED)
        elif i in lower:
            edges.append(np.array([lower[i] + 0.5]))
        elif x.level is None and x.column in numbers:
            scale = schema.means[i], schema.spreads[i], schema.lows[i], schema.highs[i]
            edges.append(quantiles.coarse_edges(*scale))
        else:
            edges.append(np.array([0.5]))
    if encoding.classes:
        return [*edges, np.array([0.5])]
    scale = schema.target_mean, schema.target_spread, *schema.target_range
    return [*edges, quantiles.coarse_edges(*scale)]


def _counted(federation: Federation, edges: Sequence[Array]) -> Dialogue[list[Histogram]]:
    question = Tabulate(tuple(edges))
    total = (yield from federation.total(question, "evaluate")).values.round()
    return list(map(Histogram, edges, np.split(total, np.cumsum(question.bins))))


def updated_quartiles(
    old: Quartiles | None, new: Quartiles | None, share: float
) -> Quartiles | None:
    """The old rows are gone, so their quartiles move towards the new rows' by their `share`."""
    if not (old and new):
        return old
    lower, median, upper = (a + share * (b - a) for a, b in zip(old, new, strict=True))
    return lower, median, upper
