"""Restricted cubic splines, written out as Harrell does: a cubic between knots, straight beyond."""

from collections.abc import Sequence

import numpy as np

from .tree import ZERO, Node, branch, join, number

FEWEST_KNOTS, MOST_KNOTS = 3, 7
_DIGITS = 10  # of a factor; the tails are then straight to as many


def knot_shares(count: int) -> list[float]:
    """Of the rows, below each knot."""
    outer = {3: 0.1, MOST_KNOTS: 0.025}.get(count, 0.05)
    return [*np.linspace(outer, 1 - outer, count).tolist()]


def basis(x: Node, knots: Sequence[float]) -> list[Node]:
    """The input, and a term for each knot but the last two. All are in the input's unit."""
    *inner, second_last, last = knots

    def cube(knot: float, factor: float) -> Node:
        beyond = branch("max", join("add", [x, number(-knot)]) if knot else x, ZERO)
        weight = float(f"{factor / (last - knots[0]) ** 2:.{_DIGITS}g}")
        return branch("mul", number(weight), branch("pow", beyond, number(3.0)))

    def term(knot: float) -> Node:
        cubes = (
            cube(knot, 1),
            cube(second_last, (knot - last) / (last - second_last)),
            cube(last, (second_last - knot) / (last - second_last)),
        )
        return join("add", cubes)

    return [x, *map(term, inner)]
