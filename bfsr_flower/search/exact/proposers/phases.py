"""Writes a wave without its phase, where that is about a whole number of quarter turns."""

import math
from collections.abc import Collection, Iterator

from ....formulas.canonical import add, build, multiply
from ....formulas.tree import Node, number, operands, replace, walk

_NEAR = 0.1  # of a quarter turn
_TURNED = ((1, "sin"), (1, "cos"), (-1, "sin"), (-1, "cos"))  # a sine, after each quarter turn


def without_a_phase(tree: Node, ops: Collection[str]) -> Iterator[Node]:
    """One variant of a canonical tree for each such wave."""
    for path, wave in walk(tree):
        if wave.op not in ("sin", "cos"):
            continue
        phase, *rest = operands(wave.args[0], "add")
        turns = phase.value / (math.pi / 2) + (wave.op == "cos")
        sign, op = _TURNED[round(turns) % 4]
        if phase.op == "constant" and rest and abs(turns - round(turns)) < _NEAR and op in ops:
            yield replace(tree, path, multiply((number(sign), build(op, add(rest)))), build)
