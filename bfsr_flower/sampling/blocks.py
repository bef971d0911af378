"""A model's unknowns in named blocks, and where each stands in a vector.

The blocks are the formula's constants, the sites' effects, the family's ancillary parameters and
its log scale. All but the scale are *located*: a `Point` holds them, for the mode finder.

Only a fitted model's points have effects. In the search each site puts in its own, and the mode
finder and the posterior integrate them out.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..formulas.evaluation import Array
from ..formulas.tree import Node, constants, with_constants


class Blocks(NamedTuple):
    constants: slice
    effects: slice
    ancillary: slice
    scale: slice  # empty for a family that has none

    @property
    def located(self) -> slice:
        return slice(0, self.scale.start)

    @property
    def parameters(self) -> slice:
        """The family's: the ancillary ones, and then the scale."""
        return slice(self.ancillary.start, None)


@dataclass(frozen=True, eq=False)
class Point:
    formula: Node  # the predictor, with its constants' values
    effects: Array = field(default_factory=lambda: np.empty(0))  # each is added at its site
    ancillary: Array = field(default_factory=lambda: np.empty(0))

    @cached_property
    def vector(self) -> Array:
        return np.concatenate([constants(self.formula), self.effects, self.ancillary])

    @cached_property
    def blocks(self) -> Blocks:
        c = len(self.vector)
        b = c - len(self.ancillary)
        a = b - len(self.effects)
        return Blocks(slice(0, a), slice(a, b), slice(b, c), slice(c, None))

    def at(self, vector: Array) -> "Point":
        """The same formula, with the located values of this vector."""
        blocks = self.blocks
        formula = with_constants(self.formula, vector[blocks.constants].tolist())
        return Point(formula, vector[blocks.effects], vector[blocks.ancillary])

    def of(self, formula: Node) -> "Point":
        """Another formula, with the same effects and ancillary parameters."""
        return replace(self, formula=formula)
