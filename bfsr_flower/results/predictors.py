"""A formula's values at every draw of its constants, mostly as one matrix product.

A term is a weight, which depends on the draw, times a column, which depends on the row. A column
with one inner constant, as `x**c` has, is computed at a few values of that constant only. The
polynomial through those is again a sum of weights times columns. Rows in which it is not as good as
exact, as near a pole, are computed at every draw.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander
from numpy.typing import NDArray

from ..formulas.evaluation import Array, Program
from ..formulas.tree import ONE, Node, branch, input_, inputs, join, operands, parameters, walk
from ..statistics.expansion import BLOCK_ROWS, LOT_ROWS, batches, product

_NODES = chebpts2(18)  # with both ends, so that no draw lies beyond them
_TO_SERIES = np.linalg.inv(chebvander(_NODES, len(_NODES) - 1))
_TOLERANCE = 1e-12  # of the last two coefficients, as a share of the first
_Function = Callable[[Any], Array]  # of inputs, each (rows, 1) or (rows, draws)


class _Term(NamedTuple):
    columns: _Function  # at the nodes, if it has an inner constant
    weights: Array  # (columns, draws)
    exact: _Function


def _function(tree: Node, constants: Mapping[int, Array]) -> _Function:
    program = Program()
    register = program.value(tree)
    for leaf in parameters(tree):
        program.registers[program.value(leaf)] = constants[leaf.label]
    return lambda x: program.run(x)[register]


def _interpolation(draws: Array) -> tuple[Array, Array]:
    """Nodes that span a constant's draws, and Lagrange's polynomials as (nodes, draws)."""
    middle, half = (draws.max() + draws.min()) / 2, np.ptp(draws) / 2
    polynomials = chebvander((draws - middle) / (half or 1), len(_NODES) - 1) @ _TO_SERIES
    return middle + half * _NODES, polynomials.T


def _is_column(tree: Node) -> bool:
    """Whether it has at most one constant, and no kink that moves with it."""
    has_kink = any(node.free and node.op in ("abs", "min", "max") for _, node in walk(tree))
    return len(parameters(tree)) <= 1 and not has_kink


class Predictors:
    def __init__(self, tree: Node, draws: Mapping[int, Array], effects: Array, width: int) -> None:
        """`draws` go by the constants' labels, `effects` are added, and `width` counts inputs."""
        self._terms = [_Term(one := _function(ONE, {}), effects[None], one)]
        self._parts: list[Predictors] = []  # of the other terms, which take them as further inputs

        def with_parts(node: Node) -> Node:
            if node.op not in ("add", "mul") and node.free and inputs(node) and _is_column(node):
                self._parts.append(Predictors(node, draws, np.zeros(len(effects)), width))
                return input_(width + len(self._parts) - 1)
            return branch(node.op, *map(with_parts, node.args)) if node.free and node.args else node

        self._others: list[_Function] = []
        for term in operands(tree, "add"):
            factors = operands(term, "mul")
            column = join("mul", (factor for factor in factors if inputs(factor)))
            if not _is_column(column):
                self._others.append(_function(with_parts(term), draws))
                continue
            weight = _function(join("mul", (f for f in factors if not inputs(f))), draws)(())
            nodes, basis = {}, np.ones((1, len(effects)))
            if inner := parameters(column):
                nodes[inner[0].label], basis = _interpolation(draws[inner[0].label])
            columns, exact = _function(column, nodes), _function(term, draws)
            self._terms.append(_Term(columns, weight * basis, exact))
        self._weights = np.vstack([term.weights for term in self._terms])

    def blocks(self, x: Array) -> Iterator[Array]:
        """The values for each `BLOCK_ROWS` of the rows, in the shape (rows, draws)."""
        for start in range(0, x.shape[1], LOT_ROWS):
            lot = x[:, start : start + LOT_ROWS]
            columns, inexact = self._columns(lot[:, :, None])
            parts = [part.blocks(lot) for part in self._parts]
            for rows in batches(np.arange(lot.shape[1]), BLOCK_ROWS):
                values = product(columns[rows], self._weights)
                for term, is_rough in inexact:
                    if len(rough := np.flatnonzero(is_rough[rows])):
                        values[rough] += term.exact(lot[:, rows[rough], None])
                if self._others:
                    given = [*lot[:, rows, None], *map(next, parts)]
                    for other in self._others:
                        values += other(given)
                yield values

    def _columns(self, x: Array) -> tuple[Array, list[tuple[_Term, NDArray[np.bool_]]]]:
        """All terms' columns, and the rows left out of each term with an inner constant."""
        columns, inexact = [], []
        for term in self._terms:
            values = np.broadcast_to(term.columns(x), (x.shape[1], len(term.weights)))
            if len(term.weights) > 1:
                first, *last = np.abs(product(values, _TO_SERIES[[0, -2, -1]].T)).T
                is_rough = ~(sum(last) <= _TOLERANCE * first) | np.isinf(first)
                values = np.where(is_rough[:, None], 0, values)
                inexact.append((term, is_rough))
            columns.append(values)
        return np.hstack(columns), inexact
