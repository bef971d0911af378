"""Lets a law's constants differ between the two groups that a level sets apart."""

import contextlib
from collections.abc import Iterator

import numpy as np
import scipy

from ....formulas.canonical import add, bare_terms, canonical, multiply
from ....formulas.evaluation import Array, evaluate
from ....formulas.tree import (
    ONE,
    ZERO,
    Node,
    branch,
    constant,
    constant_leaves,
    input_,
    inputs,
    join,
    map_leaves,
    number,
    with_constants,
    with_leaves,
)
from ....tables.schema import Schema

_ROWS, _STEPS = 200, 40
_MOST_LEVELS = 3  # in a formula; each costs a few fits
_MOST_MISFIT = 0.1  # of the formula's SD


def by_level(tree: Node, schema: Schema) -> Iterator[Node]:
    """For each group of each level: a term of its formula, with other constants in the other group.

    A formula may imitate such differences with further terms, and then only all of the changes
    together do better. So they start where they agree with the formula, on made-up rows.
    """
    levels = sorted(inputs(tree) & schema.two_valued)
    if not 0 < len(levels) <= _MOST_LEVELS:
        return
    rng = np.random.default_rng(0)
    x = rng.uniform(schema.lows, schema.highs, (_ROWS, len(schema.lows))).T
    x[levels] = schema.means[levels, None] // 1 + rng.integers(2, size=(len(levels), _ROWS))
    y = evaluate(tree, x)
    for column in levels:
        for group in np.unique(x[column]).tolist():
            with contextlib.suppress(ArithmeticError, np.linalg.LinAlgError):
                for term in _stratified(tree, input_(column), number(group)):
                    for simpler in _with_ever_fewer_changes(term, x, y, 1 / y.std()):
                        yield from bare_terms(simpler)


def across_groups(tree: Node, column: int, x: Array, y: Array, weights: Array) -> Iterator[Node]:
    """The law of the group in which a level is 0, with other constants in the other group."""
    with contextlib.suppress(ArithmeticError, np.linalg.LinAlgError):
        if len(terms := bare_terms(tree)) == 1:
            term = _changing(_loosened(terms[0]), input_(column))
            weights = weights / np.sqrt(np.mean((weights * y) ** 2))
            yield from _with_ever_fewer_changes(term, x, y, weights)


def _loosened(tree: Node) -> Node:
    """One group's exponent may be near a half by chance."""
    if tree.op == "pow" and tree.args[1].op == "number" and abs(tree.args[1].value) not in (1, 2):
        return branch("pow", _loosened(tree.args[0]), constant(tree.args[1].value))
    return branch(tree.op, *map(_loosened, tree.args)) if tree.args else tree


def _stratified(tree: Node, level: Node, group: Node) -> Iterator[Node]:
    """The group's terms, with changes of 0."""
    alone = canonical(map_leaves(tree, lambda leaf: group if leaf == level else leaf))
    # Without constants only a term's weight could differ, which other moves see to.
    return (_changing(term, level) for term in bare_terms(alone) if term.free)


def _changing(term: Node, level: Node) -> Node:
    change = multiply((constant(0.0), level))
    own = map_leaves(term, lambda leaf: add((leaf, change)) if leaf.free else leaf)
    return join("mul", (add((ONE, change)), own))


def _with_ever_fewer_changes(
    term: Node, x: Array, y: Array, weights: Array | float
) -> Iterator[Node]:
    """Each time without the change that matters least, while a multiple of it stays near y."""
    y = y * weights
    constants = np.array([leaf.value for leaf in constant_leaves(term)])
    is_change, free = constants == 0, np.ones(len(constants), bool)

    def misfits(values: Array) -> Array:
        constants[free] = values
        own = evaluate(with_constants(term, constants.tolist()), x) * weights
        return np.nan_to_num(own * (own @ y) / (own @ own) - y, nan=1e3).clip(-1e3, 1e3)

    while (is_change & free).any():
        with np.errstate(all="ignore"):
            start = constants[free]
            fit = scipy.optimize.least_squares(misfits, start, x_scale="jac", max_nfev=_STEPS)
            if np.mean(misfits(fit.x) ** 2) > _MOST_MISFIT**2:
                return
            losses = fit.x**2 / np.linalg.pinv(fit.jac.T @ fit.jac).diagonal()
        leaves = (
            constant(float(c)) if own else ZERO for c, own in zip(constants, free, strict=True)
        )
        yield canonical(with_leaves(term, leaves))
        least = np.flatnonzero(free & is_change)[losses[is_change[free]].argmin()]
        constants[least], free[least] = 0, False
