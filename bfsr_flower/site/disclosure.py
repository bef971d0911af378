"""Whether a term or a formula would tell of single rows.

A column singles out k rows if they carry nearly all its variation. Its cross-product with the
outcome would then be little else than their outcomes.
"""

import numpy as np
from numpy.typing import NDArray

from ..families.observations import Observations
from ..formulas.evaluation import Array, evaluate, jacobian
from ..formulas.linear import linear_parts
from ..formulas.tree import Node, labelled, parameters
from .policy import Policy

_NEARLY_ALL = 0.95


class Concentration:
    """Follows some columns over blocks of rows."""

    def __init__(self, fewest: int) -> None:
        self._few, self._rows = fewest - 1, 0

    @np.errstate(all="ignore")
    def add(self, block: Array) -> None:
        block = np.nan_to_num(block, posinf=0, neginf=0)
        if not self._rows:
            self._centre = np.median(block, axis=1, keepdims=True)
            self._sums, self._squares = np.zeros((2, len(block)))
            self._extremes = block[:, :0]
        block -= self._centre
        self._rows += block.shape[1]
        self._sums += block.sum(axis=1)
        self._squares += np.einsum("ij,ij->i", block, block)
        both = np.hstack([self._extremes, block])
        if both.shape[1] > self._few:
            order = np.argpartition(-np.abs(both), self._few, axis=1)[:, : self._few]
            both = np.take_along_axis(both, order, axis=1)
        self._extremes = both

    @np.errstate(all="ignore")
    def singles_out(self) -> NDArray[np.bool_]:
        total = self._squares - self._sums**2 / self._rows
        others = max(self._rows - self._extremes.shape[1], 1)
        rest = self._squares - (self._extremes**2).sum(axis=1)
        rest -= (self._sums - self._extremes.sum(axis=1)) ** 2 / others
        varies = total > self._rows * (1e-15 * self._centre[:, 0]) ** 2
        return varies & ~(rest >= (1 - _NEARLY_ALL) * total)


def singles_out(columns: Array, fewest: int) -> NDArray[np.bool_]:
    concentration = Concentration(fewest)
    concentration.add(columns)
    return concentration.singles_out()


def objection(policy: Policy | None, tree: Node, rows: Observations) -> str:
    """Why the policy refuses a whole formula; empty if it does not."""
    if policy is None:
        return ""
    rows = rows.source or rows
    slopes = jacobian(tree, rows.x)
    if len(slopes) > (most := policy.most_constants(len(rows))):
        return f"it allows at most {most} constants on so few rows (max_constants_per_row)"
    if fixed := linear_parts(labelled(tree)).fixed:
        slopes = np.vstack([slopes, evaluate(fixed, rows.x)])
    if (found := singles_out(slopes, policy.min_term_rows)).any():
        names = [f"the term of c{leaf.label}" for leaf in parameters(labelled(tree))]
        which = [*names, "a term"][int(found.argmax())]
        return f"{which} singles out fewer than {policy.min_term_rows} rows (min_term_rows)"
    return ""
