"""Writes a printed formula in another notation, in its own order and at full precision.

`Notation` knows where signs and brackets go, and a subclass how each part is spelt.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from .operators import FUNCTIONS, Function
from .tree import MINUS_ONE, ONE, Node, join, number, operands


def signed(addend: Node) -> tuple[bool, Node]:
    """Whether a product is negated, and the product without its sign."""
    negative, factors = False, []
    for factor in operands(addend, "mul"):
        flips = factor.op == "number" and factor.value < 0
        negative ^= flips
        if factor != MINUS_ONE:
            factors.append(number(-factor.value) if flips else factor)
    return negative, join("mul", factors)


class Notation(ABC):
    plus, minus, negative, times = " + ", " - ", "-", " * "

    def __init__(self, input_: Callable[[int], str]) -> None:
        self._input = input_

    def write(self, tree: Node) -> str:
        return "".join(self.addends(tree))

    def addends(self, tree: Node) -> list[str]:
        """Each with its sign, so that a line can break between them."""
        texts: list[str] = []
        for negative, rest in map(signed, operands(tree, "add")):
            signs = (self.plus, self.minus) if texts else ("", self.negative)
            texts.append(signs[negative] + self._product(rest))
        return texts

    def _product(self, tree: Node) -> str:
        above, below = [], []
        for factor in operands(tree, "mul"):
            if factor.op == "pow" and factor.args[1] == MINUS_ONE:
                below.append(factor.args[0])
            elif factor != ONE:
                above.append(factor)
        return self.fraction(above or [ONE], below) if below else self.factors(above or [ONE])

    def factors(self, trees: Sequence[Node]) -> str:
        return self.times.join(map(self._factor, trees))

    def _factor(self, tree: Node) -> str:
        if tree.op in ("add", "mul") or (tree.op == "number" and tree.value < 0):
            return self.brackets(self.write(tree))
        if tree.op == "pow":
            return self.power(*tree.args)
        if tree.args:
            return self.call(FUNCTIONS[tree.op], [self.write(arg) for arg in tree.args])
        return self._input(tree.label) if tree.op == "input" else self.number(tree.value)

    def atom(self, tree: Node) -> str:
        """Safe on either side of a power's sign."""
        return self.brackets(self.write(tree)) if tree.op == "pow" else self._factor(tree)

    def brackets(self, text: str) -> str:
        return f"({text})"

    def number(self, value: float) -> str:
        return repr(value)

    @abstractmethod
    def fraction(self, above: Sequence[Node], below: Sequence[Node]) -> str: ...

    @abstractmethod
    def power(self, base: Node, exponent: Node) -> str: ...

    @abstractmethod
    def call(self, function: Function, arguments: Sequence[str]) -> str: ...
