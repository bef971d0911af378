"""What a draft is written in: the inputs, or sums of inputs that only ever act together."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from .....formulas.canonical import add, multiply
from .....formulas.evaluation import Array, evaluate
from .....formulas.tree import MINUS_ONE, Node, constant, input_, number
from ....reference.sketch import Sketch

_IN_STEP = 0.97  # the cosine between two inputs' slopes
_EQUAL = 0.08  # slopes that differ by less than this share are taken as equal
_IDLE = 0.004  # of the steepest input's effect


class Variables:
    """A sketch's rows, in units of the noise and with logarithms of the variables' sizes."""

    def __init__(
        self, drawn: Sketch, trees: Sequence[Node], slopes: Array, levels: Sequence[Node]
    ) -> None:
        values = np.array([evaluate(tree, drawn.x) for tree in trees])
        negative = values.max(axis=1) < 0
        self.trees = [
            multiply((MINUS_ONE, tree)) if flip else tree
            for tree, flip in zip(trees, negative, strict=True)
        ]
        self.slopes = slopes * values  # by the logarithms
        values[negative] *= -1
        self.signs = np.where(values < 0, -1.0, 1.0)
        self.levels = np.array([tree in levels for tree in trees])
        # Some take whole positive powers only. Where errors count in proportion, the power of a
        # signed one's size can move, and its sign is a factor apart.
        self.signed = np.asarray((values < 0).any(axis=1))
        is_sized = values.all(axis=1) if drawn.wide is not None else (values > 0).all(axis=1)
        self.whole = ~is_sized | self.levels
        logs = np.log(np.abs(values) + 1e-100 * (values == 0))
        self.centres = np.where(self.whole, np.log((values**2).mean(axis=1)) / 2, logs.mean(axis=1))
        self.logs = np.vstack([np.ones(len(drawn.y)), logs - self.centres[:, None]])
        self.y, self.weights = drawn.y, drawn.weights
        self.floor = float(np.mean(drawn.variances * self.weights**2))

    def signs_of(self, exponents: Array) -> Array:
        """Of the products with these whole exponents."""
        signs = np.ones((*exponents.shape[:-1], len(self.y)))
        for v in np.flatnonzero(self.signed):
            signs[exponents[..., v] % 2 == 1] *= self.signs[v]
        return signs


def choices(drawn: Sketch, levels: Sequence[Node]) -> Iterator[Variables]:
    """Inputs whose slopes are in step are joined: with equal weights, with any, and not at all."""
    scaled = drawn.slopes * drawn.weights
    sizes = np.linalg.norm(scaled, axis=1) + 1e-300
    spans = [drawn.x[i] if i in (drawn.wide or ()) else drawn.x[i].std() for i in drawn.columns]
    effects = [np.linalg.norm(own * span) for own, span in zip(scaled, spans, strict=True)]
    plain = {i: input_(c) for i, c in enumerate(drawn.columns) if effects[i] > _IDLE * max(effects)}
    cosines = (scaled / sizes[:, None]) @ (scaled / sizes[:, None]).T
    ratios = {
        (i, j): math.copysign(sizes[j] / sizes[i], cosines[i, j])
        for i, j in combinations(plain, 2)
        if abs(cosines[i, j]) > _IN_STEP and not {plain[i], plain[j]} & {*levels}
    }
    equal = {pair: number(np.sign(r)) for pair, r in ratios.items() if abs(abs(r) - 1) < _EQUAL}
    seen = []
    for scales in equal, {pair: equal.get(pair, constant(r)) for pair, r in ratios.items()}, {}:
        trees = dict(plain)
        for (i, j), scale in scales.items():
            if i in trees and j in trees:
                trees[i] = add((trees[i], multiply((scale, trees.pop(j)))))
        if trees and trees not in seen:
            seen.append(trees)
            yield Variables(drawn, [*trees.values()], drawn.slopes[[*trees]], levels)
