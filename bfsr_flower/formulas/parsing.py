"""Reads a formula's text into a tree. The text is never evaluated as code.

sum     = product (("+" | "-") product)*
product = signed (("*" | "/") signed)*
signed  = ("+" | "-") signed | atom (("**" | "^") signed)?
atom    = number | cN | column | `column` | "[" column "=" level "]"
        | function "(" sum ("," sum)* ")" | "(" sum ")"
        | "[" sum (">=" | ">" | "<=" | "<") sum "]" | "spline(" column ("," number)+ ")"

A name is a function only before a bracket, so a new function takes no name away from columns.
A spline is written out as it is read, with constants that follow the highest one in the text.
"""

import math
import re
from collections.abc import Callable, Sequence
from itertools import count
from typing import Literal

from ..errors import BFSRError, suggest
from .operators import BY_SPELLING, COMPARISONS, EXTREMES, OPERATORS, POWERS
from .splines import FEWEST_KNOTS, MOST_KNOTS, basis, knot_shares
from .tree import MINUS_ONE, Node, branch, constant, input_, join, number, paired

Knots = Callable[[int, int], Sequence[float]]  # of a spline, from its input and their number
MAX_LENGTH = 20_000
MAX_SIZE = 2_000
MAX_DEPTH = 50
_CONSTANT = re.compile(r"c(0|[1-9][0-9]{0,3})")
_NAME = re.compile(r"[^\W\d]\w*")
_CALLS = {name: op for name, op in BY_SPELLING.items() if _NAME.fullmatch(name)}
_PLAIN_PART = r"[^\[\]=`]+"
_PART = rf"\s*`(?:[^`]|``)*`\s*|{_PLAIN_PART}"
_INDICATOR = re.compile(rf"\[({_PART})(?<![<>])=({_PART})\]")
_SIGNS = {own.sign: op for op, own in COMPARISONS.items()} | {"≥": "at_least", "≤": "at_most"}
_TOKEN = re.compile(
    rf"(?P<indicator>\[(?:{_PART})(?<![<>])=(?:{_PART})\])|"
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
    rf"|(?P<name>{_NAME.pattern})|`(?P<quoted>(?:[^`]|``)*)`|(?P<sign>\*\*|[<>]=|\S)"
)


def is_constant_name(name: str) -> bool:
    return bool(_CONSTANT.fullmatch(name))


def quote(name: str) -> str:
    """A column's name as a formula spells it. Inside backticks, a backtick is doubled."""
    if _NAME.fullmatch(name) and not _CONSTANT.fullmatch(name):
        return name
    if (parts := split_indicator(name)) and indicator(*parts) == name:
        return name
    return in_backticks(name)


def in_backticks(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def from_backticks(text: str) -> str:
    """The reverse of `in_backticks`."""
    return text[1:-1].replace("``", "`")


def indicator(column: str, level: str) -> str:
    """The name of the input that is 1 where a column has a level, such as `[sex=F]`."""
    parts = [p if re.fullmatch(_PLAIN_PART, p) else in_backticks(p) for p in (column, level)]
    if parts[0].endswith(("<", ">")):  # or it would read as a threshold
        parts[0] = in_backticks(column)
    return f"[{'='.join(parts)}]"


def split_indicator(name: str) -> tuple[str, str] | None:
    if not (match := _INDICATOR.fullmatch(name.strip())):
        return None
    parts = (part.strip() for part in match.groups())
    column, level = (from_backticks(p) if p.startswith("`") else p for p in parts)
    return column, level


def parse(text: str, column: Callable[[str], int], knots: Knots | None = None) -> Node:
    """The tree of `text`, with every constant at 1. `column` gives a name's position.

    Without `knots`, a spline has stand-ins for them, and the tree only the right shape.
    """
    if len(text) > MAX_LENGTH:
        raise BFSRError(f"The formula is longer than the limit of {MAX_LENGTH} characters.")
    # A cell of front.csv has an apostrophe before a leading sign, for the sake of spreadsheets.
    parser = _Parser(re.sub(r"^'(?=-)", " ", text), column, knots)
    tree = parser.sum()
    parser.expect("end", "an operator")
    if tree.size > MAX_SIZE:
        raise BFSRError(f"The formula is larger than the limit of {MAX_SIZE} nodes.")
    return tree


def columns_of(text: str) -> list[str]:
    """The columns that a formula names, in order of first use."""
    seen: dict[str, int] = {}
    parse(text, lambda name: seen.setdefault(name, len(seen)))
    return list(seen)


def names_constants(text: str) -> bool:
    """Those of a spline do not count."""
    return any(is_constant_name(token["name"] or "") for token in _TOKEN.finditer(text))


def _negate(tree: Node) -> Node:
    return number(-tree.value) if tree.op == "number" else join("mul", (MINUS_ONE, tree))


class _Parser:
    def __init__(self, text: str, column: Callable[[str], int], knots: Knots | None) -> None:
        self._column, self._knots = column, knots
        self._depth = 0
        self._tokens = [("end", "", len(text))]
        for match in reversed(list(_TOKEN.finditer(text))):
            kind = str(match.lastgroup)
            word = match[kind]
            self._tokens.append((word if kind == "sign" else kind, word, match.start()))
        names = (word for kind, word, _ in self._tokens if kind == "name")
        self._labels = count(
            1 + max((int(w[1:]) for w in names if is_constant_name(w)), default=-1)
        )
        self._splines: set[Node] = set()

    def _take(self, *kinds: str) -> str | None:
        return self._tokens.pop()[1] if self._tokens[-1][0] in kinds else None

    def _error(self, wanted: str) -> BFSRError:
        kind, word, position = self._tokens[-1]
        found = "the end" if kind == "end" else repr(word)
        return BFSRError(
            f"Cannot read the formula: expected {wanted} at character {position + 1}, but found "
            f"{found}. Put a column's name in backticks if it has spaces or signs."
        )

    def expect(self, kind: str, wanted: str) -> None:
        if self._take(kind) is None:
            raise self._error(wanted)

    def sum(self) -> Node:
        addends = [self._product()]
        while sign := self._take("+", "-"):
            addends.append(self._product() if sign == "+" else _negate(self._product()))
        return join("add", addends)

    def _product(self) -> Node:
        factors = [self._signed()]
        while sign := self._take("*", "/"):
            factor = self._signed()
            factors.append(factor if sign == "*" else branch("pow", factor, MINUS_ONE))
        if self._splines.intersection(factors) and any(own.op == "constant" for own in factors):
            raise BFSRError("A spline has constants of its own, so write none before it.")
        return join("mul", factors)

    def _signed(self) -> Node:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise BFSRError(f"The formula is nested deeper than the limit of {MAX_DEPTH} levels.")
        if sign := self._take("+", "-"):
            tree = self._signed() if sign == "+" else _negate(self._signed())
        else:
            tree = self._atom()
            if self._take("**", "^"):
                tree = branch("pow", tree, self._signed())
        self._depth -= 1
        return tree

    def _atom(self) -> Node:
        if self._take("("):
            tree = self.sum()
            self.expect(")", "')'")
            return tree
        if self._take("["):
            return self._comparison()
        if word := self._take("number"):
            if math.isinf(float(word)):
                raise BFSRError(f"The number {word} in the formula is too large.")
            return number(float(word))
        if parts := split_indicator(self._take("indicator") or ""):
            return input_(self._column(indicator(*parts)))
        if (word := self._take("quoted")) is not None:
            return input_(self._column(word.replace("``", "`")))
        if (word := self._take("name")) is None:
            raise self._error("a number, a constant or a column")
        if self._take("("):
            return self._spline() if word == "spline" else self._call(word)
        if _CONSTANT.fullmatch(word):
            return constant(1.0, int(word[1:]))
        return input_(self._column(word))

    def _comparison(self) -> Node:
        left = self.sum()
        if (sign := self._take(*_SIGNS)) is None:
            raise self._error("a sign such as >=")
        tree = branch(_SIGNS[sign], left, self.sum())
        self.expect("]", "']'")
        return tree

    def _spline(self) -> Node:
        x, numbers = self.sum(), []
        while self._take(","):
            numbers.append(self.sum())
        self.expect(")", "')'")
        knots = [own.value for own in numbers if own.op == "number"]
        counts = range(FEWEST_KNOTS, MOST_KNOTS + 1)
        if x.op == "input" and len(knots) == len(numbers) == 1 and knots[0] in counts:
            many = int(knots[0])
            knots = [*(self._knots(x.label, many) if self._knots else knot_shares(many))]
        elif x.free or not (len(knots) == len(numbers) in counts and knots == sorted({*knots})):
            raise BFSRError(
                f"A spline takes a column and from {FEWEST_KNOTS} to {MOST_KNOTS} knots: their "
                "number as in spline(age, 4), or a rising list as in spline(age, 50, 65, 80)."
            )
        terms = (join("mul", (constant(1.0, next(self._labels)), term)) for term in basis(x, knots))
        self._splines.add(tree := join("add", terms))
        return tree

    def _call(self, name: str) -> Node:
        if (op := _CALLS.get(name)) is None:
            hint = suggest(name, [*_CALLS, "spline"])
            raise BFSRError(
                f"The formula calls an unknown function, {name!r}. {hint} "
                "If this is part of a column's name, put the whole name in backticks."
            )
        args = [self.sum()]
        for _ in range(OPERATORS[op].arity - 1):
            self.expect(",", f"',' and another operand of {name}")
            args.append(self.sum())
        while op in EXTREMES and self._take(","):
            args.append(self.sum())
        self.expect(")", "')'")
        if op in POWERS:
            return branch("pow", *args, number(POWERS[op].exponent))
        return paired(op, args) if op in EXTREMES else branch(op, *args)


def respelt(text: str, kind: Literal["number", "sign"], spelt: Callable[[str], str]) -> str:
    """A formula with each token of one kind `spelt` anew. What is part of a name stays."""
    return _TOKEN.sub(lambda token: spelt(token[0]) if token[kind] else token[0], text)
