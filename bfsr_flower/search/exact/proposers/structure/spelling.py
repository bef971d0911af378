"""A draft as a tree, written as briefly as its exponents allow."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .....formulas.canonical import add, build, coefficient, multiply, power
from .....formulas.operators import FUNCTIONS
from .....formulas.tree import MINUS_ONE, ONE, Node, constant, number
from .draft import SUM, Draft
from .variables import Variables


def spellings(draft: Draft, rows: Variables, exponent: Node = ONE) -> list[Node]:
    """To an `exponent`: as it is, and with each plain sum multiplied out into the sum around it."""
    trees = []
    for own in (draft, _opened(draft, False), _opened(draft, True)):
        if own is draft or own.factors != draft.factors:
            with contextlib.suppress(ArithmeticError, ValueError):
                trees.append(power(_spelt(own, rows), exponent))
    return trees


def _opened(draft: Draft, at_the_top: bool) -> Draft:
    factors, size = list(draft.factors), draft.table.size
    draft = draft.copy()
    free, hosts = draft.free[:size].reshape(draft.table.shape), [own.host for own in factors]
    for i in range(len(factors) - 1, 0, -1):
        op, host, parts = factors[i]
        owner = next(k for k, own in enumerate(factors) if host in own.parts)
        is_plain = op == SUM and draft.powers[i] == 1 and hosts.count(host) == 1
        if is_plain and (owner or (at_the_top and factors[0].parts[1:])):
            draft.table[list(parts)] += draft.table[host]
            draft.signs[list(parts)] *= draft.signs[host]
            draft.odd[list(parts)] = draft.odd[list(parts)] != draft.odd[host]
            free[list(parts)] |= free[host]
            others = (own for own in factors[owner].parts if own != host)
            factors[owner] = factors[owner]._replace(parts=(*others, *parts))
            factors[i] = factors[i]._replace(parts=())
    return replace(draft, factors=tuple(factors))


def _spelt(draft: Draft, rows: Variables) -> Node:
    """Raises ArithmeticError if a scale is beyond a float."""
    exponents, size = draft.table[:, 1:].copy(), draft.table.size
    scales = draft.table[:, 0] - exponents @ rows.centres
    free = draft.free[:size].reshape(draft.table.shape)
    loose, outside = free[:, 1:].copy(), np.zeros(len(rows.trees))
    odd = np.vstack([draft.odd, outside])  # its last row is for what stands outside
    for host in reversed(range(-1, len(exponents))):
        sums = [
            ([p for p in own.parts if draft.signs[p]], float(draft.powers[i]))
            for i, own in enumerate(draft.factors)
            if own.host == host
            and own.op == SUM
            and draft.signs[list(own.parts)].any()
            and own.parts[1:]
            and not draft.free[size + i]
        ]
        outer = exponents[host] if host >= 0 else outside
        for v in range(len(outer)) if sums else ():
            if not (
                loose[[p for parts, _ in sums for p in parts], v].any()
                or (host >= 0 and loose[host, v])
            ):
                inner = [(exponents[parts, v].tolist(), exponent) for parts, exponent in sums]
                shifts = _best_shifts(inner, float(outer[v]), rows.whole[v], rows.signed[v])
                for (parts, exponent), shift in zip(sums, shifts, strict=True):
                    exponents[parts, v] -= shift
                    outer[v] += shift * exponent
                    odd[parts, v] += shift
                    odd[host, v] += shift * exponent * (shift % 2)

    def powers(row: np.ndarray, moving: np.ndarray, odd: np.ndarray) -> list[Node]:
        found = []
        for x, a, f, sign, is_signed in zip(
            rows.trees, row.tolist(), moving, (odd % 2).tolist(), rows.signed, strict=True
        ):
            if is_signed and (f or (a - sign) % 2):  # a power of its size
                found += [
                    power(x, number(sign)),
                    power(power(x, number(2)), (constant if f else number)((a - sign) / 2)),
                ]
            elif a:
                found.append(power(x, (constant if f else number)(a)))
        return found

    def product(p: int) -> Node:
        scale = draft.signs[p] * math.exp(scales[p])
        hosted = [factor(i) for i, own in enumerate(draft.factors) if own.host == p]
        is_free = draft.signs[p] and (free[p, 0] or abs(scales[p]) > 1e-9)
        first = constant(scale) if is_free else number(draft.signs[p])
        return multiply((first, *powers(exponents[p], loose[p], odd[p]), *hosted))

    def factor(i: int) -> Node:
        op, _, parts = draft.factors[i]
        total = add(map(product, parts))
        exponent = (constant if draft.free[size + i] else number)(draft.powers[i])
        scale, rest = coefficient(total)
        if op == "log" and rest.op == "pow" and scale.value > 0:  # a weight can be that exponent
            base, weight = rest.args
            root = multiply((power(scale, power(weight, MINUS_ONE)), base))
            return power(multiply((weight, build(op, root))), exponent)
        return power(
            total if op == SUM else build(op, *(total, ONE)[: FUNCTIONS[op].arity]), exponent
        )

    return multiply((*powers(outside, np.zeros(len(outside), bool), odd[-1]), factor(0)))


def _best_shifts(
    sums: Sequence[tuple[list[float], float]], outer: float, is_whole: bool, is_signed: bool
) -> Sequence[float]:
    """How much of a variable's power to take out of each sum, so that it is written least often.

    A sum is given by the variable's exponent in each of its products, and by its own power.
    """

    def cost(shifts: Sequence[float]) -> float:
        pairs = list(zip(sums, shifts, strict=True))
        inner = [own - shift for (exponents, _), shift in pairs for own in exponents]
        left = outer + sum(shift * exponent for (_, exponent), shift in pairs)
        written = sum(10 + (own != 1) + 2 * (own % 1 > 0) for own in (*inner, left) if own)
        return written + sum(own < 0 for own in inner) / 4

    if is_whole:
        return [min(exponents) * (exponent % 1 == 0) for exponents, exponent in sums]
    options = [
        [
            shift
            for shift in sorted({0.0, *exponents, -outer / exponent})
            if shift % (0.5 if not is_signed else 2 if exponent % 1 else 1) == 0
        ]
        for exponents, exponent in sums
    ]
    return min(itertools.product(*options), key=cost)
