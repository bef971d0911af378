"""A beam search on a sketch's rows: from one product of powers, a graft at a time."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from ....formulas.tree import Node
from .bank import WAVES
from .draft import SUM, Draft, Factor, fitted
from .ranking import grown
from .rounding import WORTH, rounded
from .spelling import spelt
from .variables import Variables

_BEAM = (2, 5, 5, 3, 2)  # how many drafts grow at each depth
_GRAFTS = 32  # for each of those, and twice as many at first
_THAWED = 5  # of those
_ROUNDED = 24  # at each depth
_LEAST_GAIN = 8.0  # of a graft, in merit
_LEAST_PRICE = 15.0
_EXACT = 1.5  # a misfit within so many times the sketch's own error may be the law's
Price = Callable[[Node], float]  # in the score's units; infinite for what the search would refuse


class Proposal(NamedTuple):
    tree: Node
    misfit: float  # the mean square, in units of the noise
    price: float
    merit: float  # a score for rows whose errors are far from independent
    is_exact: bool


class _Parent(NamedTuple):
    merit: float
    price: float
    shape: str
    draft: Draft


@np.errstate(all="ignore")
def proposals(rows: Variables, ops: Collection[str], price: Price) -> list[Proposal]:
    """The best for each shape. Once one fits, only shorter drafts grow."""
    found: dict[str, Proposal] = {}

    def merit(draft: Draft, cost: float) -> float:
        return WORTH * math.log(math.hypot(draft.misfit, rows.floor)) + cost

    def rough(draft: Draft) -> float:
        functions = sum(3 if own.op in WAVES else own.op != SUM for own in draft.factors)
        scales = draft.free[: draft.table.size : len(rows.logs)].sum()
        written = np.sum(np.abs(draft.table[:, 1:]) > 0.25)
        return merit(draft, 8.0 * scales + 5.0 * written + 6.0 * functions)

    def judged(draft: Draft) -> Iterator[_Parent]:
        for own in rounded(draft, rows):
            with contextlib.suppress(ArithmeticError, ValueError):
                tree, is_exact = spelt(own, rows), own.misfit < _EXACT * rows.floor
                new = Proposal(tree, own.misfit, cost := price(tree), merit(own, cost), is_exact)
                if new.merit < math.inf and new.merit <= found.get(tree.shape, new).merit:
                    found[tree.shape] = new
                cost = min(cost, 8.0 * tree.size)  # an unsafe draft may lead to a safe one
                thawed = fitted(own.thawed(rows), rows, 4)
                yield _Parent(
                    (merit(own, cost) + merit(thawed, cost)) / 2, cost, tree.shape, thawed
                )

    starts = list(_starts(rows))
    level = [_Parent(0, 0, str(i), start) for i, start in enumerate(starts)]
    list(judged(starts[0]))
    grew = set[str]()
    for depth, width in enumerate(_BEAM):
        bound = min((own.price for own in found.values() if own.is_exact), default=math.inf)
        children, misfits = [], list[float]()
        for _, cost, shape, parent in sorted(level, key=lambda own: own.merit):
            is_twin = any(abs(parent.misfit - own) < 1e-2 * own for own in misfits)
            if len(misfits) == width or is_twin or shape in grew or cost > bound - _LEAST_PRICE:
                continue
            grew.add(shape)
            misfits.append(parent.misfit)
            grafted = grown(parent, rows, ops, _GRAFTS * (1 if depth else 2))
            own = sorted((fitted(child, rows, 6) for child in grafted), key=rough)
            own += [fitted(child.thawed(rows), rows, 15) for child in own[:_THAWED]]
            children += [c for c in own if merit(c, _LEAST_GAIN) < merit(parent, 0)]
        level, seen = [], list[float]()
        for child in sorted(children, key=rough):
            if len(seen) < _ROUNDED and all(abs(child.misfit - own) > 1e-3 * own for own in seen):
                seen.append(child.misfit)
                level += judged(child)
    return sorted(found.values(), key=lambda own: own.merit)


def _starts(rows: Variables) -> Iterator[Draft]:
    """The product of powers that fits best, and the one that follows the outcome's size."""
    free = np.append(True, ~rows.whole)
    size = np.hypot(rows.y, 0.3 / rows.weights)
    trust = np.minimum(size * rows.weights, 10)
    row = np.zeros(len(free))
    row[free] = np.linalg.lstsq((rows.logs[free] * trust).T, np.log(size) * trust)[0]
    sign = 1.0 if rows.y @ rows.weights >= 0 else -1.0
    start = Draft(
        (Factor(SUM, -1, (0,)),), np.array([sign]), np.append(row, 1.0), np.append(free, False)
    )
    yield fitted(start, rows, 20)
    if not ((rows.y > 0).all() or (rows.y < 0).all()):
        yield fitted(start, rows, 0)
