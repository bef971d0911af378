"""Immutable formula trees.

A leaf is an `input` (a column, by position), a `number` (fixed) or a `constant` (free, to be
fitted). Constants are either all anonymous, and then each leaf is a parameter of its own, or all
labelled, and then leaves with one label are one parameter.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

Path = tuple[int, ...]
ANONYMOUS = -1


class Node(NamedTuple):
    """A tree. Build one with the functions below, which keep the derived fields right."""

    shape: str  # the structure without the constants' values; first, so that trees sort by it
    op: str
    args: tuple[Node, ...]
    value: float
    label: int  # an input's column, or a constant's label
    size: int
    free: int  # the number of constant leaves
    digest: int  # kept, since a tuple's own hash would walk the whole tree at every lookup

    def __hash__(self) -> int:
        return self.digest


_new = tuple.__new__  # twice as fast as calling the class, and a search makes a million nodes


def input_(column: int) -> Node:
    return _new(Node, (f"x{column}", "input", (), 0.0, column, 1, 0, hash((column, 1))))


def number(value: float) -> Node:
    value = float(value) + 0.0  # one spelling of zero
    return _new(Node, (f"#{value!r}", "number", (), value, ANONYMOUS, 1, 0, hash((value, 2))))


def constant(value: float, label: int = ANONYMOUS) -> Node:
    shape, value = "$" if label == ANONYMOUS else f"${label}", float(value)
    return _new(Node, (shape, "constant", (), value, label, 1, 1, hash((value, label, 3))))


def branch(op: str, *args: Node) -> Node:
    size, free, digest, shapes = 1, 0, hash(op), []
    for shape, _, _, _, _, arg_size, arg_free, arg_digest in args:
        size += arg_size
        free += arg_free
        digest = hash((digest, arg_digest))
        shapes.append(shape)
    return _new(Node, (f"{op}({','.join(shapes)})", op, args, 0.0, ANONYMOUS, size, free, digest))


ZERO, ONE, MINUS_ONE = number(0), number(1), number(-1)


def is_scalar(tree: Node) -> bool:
    return tree.op == "number" or tree.op == "constant"


def is_fraction(value: float) -> bool:
    """Whether a fixed number is simple enough to print as an integer or a fraction."""
    fraction = Fraction(value).limit_denominator(4)
    return float(fraction) == value and abs(value) < (1e9 if fraction.denominator == 1 else 10)


def operands(tree: Node, op: str) -> tuple[Node, ...]:
    """The addends (`add`) or factors (`mul`) of any tree."""
    return tree.args if tree.op == op else (tree,)


def join(op: str, args: Iterable[Node]) -> Node:
    """A flat sum or product of any number of trees, with nothing simplified."""
    flat = [part for arg in args for part in operands(arg, op)]
    if not flat:
        return ZERO if op == "add" else ONE
    return flat[0] if len(flat) == 1 else branch(op, *flat)


def nested_operands(tree: Node, op: str) -> list[Node]:
    """Of `min` or `max`, through any nesting of it."""
    return [a for arg in tree.args for a in nested_operands(arg, op)] if tree.op == op else [tree]


def paired(op: str, args: Sequence[Node]) -> Node:
    """The inverse of `nested_operands`, in as few levels as can be."""
    half = (len(args) + 1) // 2
    return branch(op, paired(op, args[:half]), paired(op, args[half:])) if args[1:] else args[0]


def reference_value(tree: Node) -> float | None:
    """The 70 of age/70."""
    match tree.op, tree.args:
        case "mul", (Node(op="input"), Node(op="pow", args=(divisor, exponent))):
            if divisor.op == "number" and exponent == MINUS_ONE:
                return divisor.value
    return None


def walk(tree: Node, path: Path = ()) -> Iterator[tuple[Path, Node]]:
    """Every subtree with its path, parents first."""
    yield path, tree
    for position, arg in enumerate(tree.args):
        yield from walk(arg, (*path, position))


def inputs(tree: Node) -> set[int]:
    if tree.op == "input":
        return {tree.label}
    return set().union(*map(inputs, tree.args))


def replace(tree: Node, path: Path, new: Node, build: Callable[..., Node] = branch) -> Node:
    """The tree with `new` at `path`. `build` makes each node above it."""
    if not path:
        return new
    args = list(tree.args)
    args[path[0]] = replace(args[path[0]], path[1:], new, build)
    return build(tree.op, *args)


def map_leaves(tree: Node, change: Callable[[Node], Node]) -> Node:
    if not tree.args:
        return change(tree)
    return branch(tree.op, *[map_leaves(arg, change) for arg in tree.args])


def constant_leaves(tree: Node) -> list[Node]:
    """Every occurrence of a constant, left to right."""
    if tree.op == "constant":
        return [tree]
    return [leaf for arg in tree.args if arg.free for leaf in constant_leaves(arg)]


def parameters(tree: Node) -> list[Node]:
    """The distinct constants: anonymous ones left to right, labelled ones by label."""
    leaves = constant_leaves(tree)
    if not leaves or leaves[0].label == ANONYMOUS:
        return leaves
    return sorted({leaf.label: leaf for leaf in leaves}.values(), key=lambda leaf: leaf.label)


def constant_name(label: int) -> str:
    return f"c{label}"


def constant_names(tree: Node) -> list[str]:
    """Of a labelled tree's `parameters`."""
    return [constant_name(leaf.label) for leaf in parameters(tree)]


def constants(tree: Node) -> list[float]:
    return [leaf.value for leaf in parameters(tree)]


def with_leaves(tree: Node, leaves: Iterator[Node], build: Callable[..., Node] = branch) -> Node:
    """The tree with its constant leaves, left to right, replaced by the next of `leaves`."""
    if not tree.free:
        return tree
    if not tree.args:
        return next(leaves)
    return build(tree.op, *[with_leaves(arg, leaves, build) for arg in tree.args])


def with_constants(tree: Node, values: Iterable[float]) -> Node:
    """The tree with new values for its parameters, in the order of `parameters`."""
    old = parameters(tree)
    new = [constant(value, leaf.label) for leaf, value in zip(old, values, strict=True)]
    if old and old[0].label != ANONYMOUS:
        by_label = {leaf.label: leaf for leaf in new}
        new = [by_label[leaf.label] for leaf in constant_leaves(tree)]
    return with_leaves(tree, iter(new))


def labelled(tree: Node) -> Node:
    """The tree with anonymous constants labelled 0, 1, ... from left to right."""
    leaves = constant_leaves(tree)
    if leaves and leaves[0].label != ANONYMOUS:
        return tree
    return with_leaves(tree, (constant(leaf.value, i) for i, leaf in enumerate(leaves)))


def anonymous(tree: Node) -> Node:
    return with_leaves(tree, (constant(leaf.value) for leaf in constant_leaves(tree)))


def with_numbers(tree: Node, values: Sequence[float] = ()) -> Node:
    """Each constant fixed at the value that its label picks, or without values at its own."""

    def fixed(leaf: Node) -> Node:
        return number(values[leaf.label] if values else leaf.value) if leaf.free else leaf

    return map_leaves(tree, fixed)
