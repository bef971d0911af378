"""The default method's formula: an intercept plus weighted terms, whose weights are solved for."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Self

from ...formulas.canonical import coefficient
from ...formulas.tree import ONE, Node, constant, constant_leaves, join, operands, with_leaves


def weighted_size(term: Node) -> int:
    """The nodes of weight * term, as it is printed."""
    if term.op == "max" and term.args[1].op == "constant":  # as max(age - 70, 0)
        return term.size + 4
    return term.size + (1 if term.op == "mul" else 2)


class Additive(NamedTuple):
    terms: tuple[Node, ...]
    intercept: bool = True
    fixed: Node | None = None  # a part whose weight is fixed at 1

    @classmethod
    def of_terms(cls, terms: Iterable[Node], intercept: bool = True) -> Self:
        return cls(tuple(sorted(set(terms))), intercept)

    @classmethod
    def of_tree(cls, tree: Node) -> Self:
        """From a canonical tree with anonymous constants."""
        parts = [(addend, *coefficient(addend)) for addend in operands(tree, "add")]
        weighted = {rest for _, scale, rest in parts if scale.free}
        unweighted = [addend for addend, scale, _ in parts if not scale.free]
        fixed = join("add", unweighted) if unweighted else None
        return cls(tuple(sorted(weighted - {ONE})), ONE in weighted, fixed)

    @property
    def parts(self) -> tuple[Node, ...]:
        return self.terms if self.fixed is None else (*self.terms, self.fixed)

    @property
    def shape(self) -> str:
        fixed = "" if self.fixed is None else self.fixed.shape
        return f"{self.intercept:d} {' '.join([term.shape for term in self.terms])};{fixed}"

    @property
    def size(self) -> int:
        """The nodes of the whole formula."""
        addends, nodes = self.intercept + len(self.terms), sum(map(weighted_size, self.terms))
        if self.fixed is not None:
            addends += len(operands(self.fixed, "add"))
            nodes += self.fixed.size - (self.fixed.op == "add")
        return max(1, nodes + self.intercept + (addends > 1))

    @property
    def constants(self) -> int:
        return self.intercept + len(self.terms) + sum(part.free for part in self.parts)

    def without(self, terms: Collection[Node]) -> "Additive":
        return self._replace(terms=tuple([term for term in self.terms if term not in terms]))

    def inner(self) -> list[float]:
        """The values of its inner constants, from left to right."""
        return [leaf.value for part in self.parts for leaf in constant_leaves(part)]

    def with_inner(self, values: Sequence[float]) -> "Additive":
        leaves = map(constant, values)
        terms = tuple([with_leaves(term, leaves) for term in self.terms])
        return Additive(terms, self.intercept, self.fixed and with_leaves(self.fixed, leaves))

    def tree(self, intercept: float, weights: Sequence[float]) -> Node:
        """The whole formula: the intercept, then each weight and term."""
        addends = [constant(intercept)] if self.intercept else []
        addends += [join("mul", (constant(w), t)) for w, t in zip(weights, self.terms, strict=True)]
        return join("add", addends if self.fixed is None else [*addends, self.fixed])


def arranged(
    crossed: Iterable[Node], others: Iterable[Node], formulas: Iterable[Additive]
) -> tuple[list[Node], list[int], list[tuple[int, ...]]]:
    """Each distinct term once, the positions of the crossed ones, and those of each formula's."""
    position: dict[Node, int] = {}

    def place(terms: Iterable[Node]) -> tuple[int, ...]:
        return tuple([position.setdefault(term, len(position)) for term in terms])

    base = list(dict.fromkeys(place(crossed)))
    groups = list(dict.fromkeys(place(formula.parts) for formula in formulas))
    place(others)
    return list(position), base, groups
