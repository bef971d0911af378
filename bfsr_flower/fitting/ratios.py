"""Constants that are printed as factors, as the 3.4 and 0.74 of 3.4*mass**0.7*0.74**[sex=F].

Under a log link they are fitted and remembered as the predictor's intercept and weights. What is
printed and drawn is their exponential, so the printed predictor holds log(c) in their place.
"""

import math
from collections.abc import Collection

import numpy as np

from ..formulas.evaluation import Array
from ..formulas.tree import Node, branch, constant, constant_name, map_leaves, walk

_LARGEST_LOG = 300.0  # a ratio and its square still fit in a float


def as_ratios(values: Array) -> Array:
    return np.exp(np.clip(values, -_LARGEST_LOG, _LARGEST_LOG))


def with_ratios(predictor: Node, names: Collection[str]) -> Node:
    def logged(leaf: Node) -> Node:
        if not (leaf.free and constant_name(leaf.label) in names):
            return leaf
        return branch("log", constant(float(as_ratios(np.array(leaf.value))), leaf.label))

    return map_leaves(predictor, logged)


def _is_ratio(tree: Node) -> bool:
    return tree.op == "log" and tree.args[0].op == "constant"


def ratio_names(predictor: Node) -> tuple[str, ...]:
    """Of a searched formula, which has no other logarithm of a constant."""
    return tuple(constant_name(own.args[0].label) for _, own in walk(predictor) if _is_ratio(own))


def without_ratios(predictor: Node) -> Node:
    """The reverse of `with_ratios`."""
    if _is_ratio(predictor):
        return constant(math.log(predictor.args[0].value), predictor.args[0].label)
    if not predictor.args:
        return predictor
    return branch(predictor.op, *map(without_ratios, predictor.args))
