"""Which of a site's rows may be judged as subgroups, so that no difference tells of a few rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..formulas.evaluation import Array
from ..statistics.moments import Indices
from ..tables.encoding import Subgroup

_ROUNDING = 1e-9  # of a leverage, or of a singular value beside the largest


class Grouping(NamedTuple):
    """The subgroups of one column."""

    names: list[str]
    labels: Indices  # each row's place in `names`, or -1


def groupings(subgroups: Sequence[Subgroup], values: Array) -> list[Grouping]:
    """`values` has each subgroup's column as a row."""
    found: dict[str, Grouping] = {}
    for group, own in zip(subgroups, values, strict=True):
        names, labels = found.setdefault(group.variable.name, Grouping([], np.full(len(own), -1)))
        labels[(group.low < own) & (own <= group.high)] = len(names)
        names.append(group.name)
    return [*found.values()]


def allowed_members(labels: Indices, allowed: Callable[[Indices], bool]) -> dict[int, Indices]:
    """The rows of each subgroup that is allowed.

    The figures of all rows less theirs are those of the rest, so the rest must be allowed too.
    Where it is not, it takes random rows from the largest subgroup, which biases nothing.
    """
    every = {label: np.flatnonzero(labels == label) for label in np.unique(labels).tolist()}
    given = {label: own for label, own in every.items() if label >= 0 and allowed(own)}
    rest, rng = np.flatnonzero(~np.isin(labels, [*given])), np.random.default_rng(0)
    while given and len(rest) and not allowed(rest):
        label = max(given, key=lambda own: len(given[own]))
        moved, kept = np.split(rng.permutation(given.pop(label)), [max(len(rest) // 4, 1)])
        if len(kept) and allowed(kept):
            given[label], rest = np.sort(kept), np.append(rest, moved)
        else:
            rest = np.concatenate([rest, moved, kept])
    return given


class Cuts:
    """The sets of rows that a site gives sums over.

    If some sums and differences of those sets left only `m` rows, each of them would have a
    leverage of at least `1/m` among the sets. So a limit on leverage rules all of that out.
    """

    def __init__(self, sets: Sequence[Indices], rows: int, fewest: int) -> None:
        self._rows, self._fewest = rows, fewest
        self._labels = [self._labelled(sets)]

    def _labelled(self, sets: Sequence[Indices]) -> Indices:
        labels = np.full(self._rows, -1)
        for label, own in enumerate(sets):
            labels[own] = label
        return labels

    def admit(self, sets: Sequence[Indices]) -> bool:
        """Adds these sets, which share no row, unless they would single out too few rows."""
        labels = [*self._labels, self._labelled(sets)]
        if self._fewest > 1:
            kinds, counts = np.unique(labels, axis=1, return_counts=True)
            members = np.hstack([own[:, None] == np.unique(own) for own in kinds])
            basis, sizes, _ = np.linalg.svd(members * np.sqrt(counts)[:, None], full_matrices=False)
            leverages = (basis[:, sizes > _ROUNDING * sizes[0]] ** 2).sum(axis=1) / counts
            if leverages.max() > 1 / (self._fewest - 1) - _ROUNDING:
                return False
        self._labels = labels
        return True
