"""Reads a formula's text into a tree. The text is never evaluated as code.

sum     = product (("+" | "-") product)*
product = signed (("*" | "/") signed)*
signed  = ("+" | "-") signed | atom (("**" | "^") signed)?
atom    = number | cN | column | `column` | "[" column "=" level "]"
        | function "(" sum ")" | "(" sum ")"
"""

import math
import re
from collections.abc import Callable

from ..errors import BFSRError, suggest
from .tree import MINUS_ONE, Node, branch, constant, input_, join, number

MAX_LENGTH = 20_000
MAX_SIZE = 2_000
MAX_DEPTH = 50
FUNCTIONS = ("log", "ln", "exp", "sin", "cos", "tanh", "abs", "sqrt", "square")
_POWERS = {"sqrt": 0.5, "square": 2.0}
_CONSTANT = re.compile(r"c(0|[1-9][0-9]{0,3})")
_NAME = re.compile(r"[^\W\d]\w*")
_PLAIN_PART = r"[^\[\]=`]+"
_PART = rf"\s*`(?:[^`]|``)*`\s*|{_PLAIN_PART}"
_INDICATOR = re.compile(rf"\[({_PART})=({_PART})\]")
_TOKEN = re.compile(
    rf"(?P<indicator>\[(?:{_PART})=(?:{_PART})\])|"
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
    rf"|(?P<name>{_NAME.pattern})|`(?P<quoted>(?:[^`]|``)*)`|(?P<sign>\*\*|\S)"
)


def quote(name: str) -> str:
    """A column's name as a formula spells it. Inside backticks, a backtick is doubled."""
    if _NAME.fullmatch(name) and not _CONSTANT.fullmatch(name) and name not in FUNCTIONS:
        return name
    if (parts := split_indicator(name)) and indicator(*parts) == name:
        return name
    return in_backticks(name)


def in_backticks(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def indicator(column: str, level: str) -> str:
    """The name of the input that is 1 where a column has a level, such as `[sex=F]`."""
    parts = (p if re.fullmatch(_PLAIN_PART, p) else in_backticks(p) for p in (column, level))
    return f"[{'='.join(parts)}]"


def split_indicator(name: str) -> tuple[str, str] | None:
    if not (match := _INDICATOR.fullmatch(name.strip())):
        return None
    parts = (part.strip() for part in match.groups())
    column, level = (p[1:-1].replace("``", "`") if p.startswith("`") else p for p in parts)
    return column, level


def parse(text: str, column: Callable[[str], int]) -> Node:
    """The tree of `text`, with every constant at 1. `column` gives a name's position."""
    if len(text) > MAX_LENGTH:
        raise BFSRError(f"The formula is longer than the limit of {MAX_LENGTH} characters.")
    # A cell of front.csv has an apostrophe before a leading sign, for the sake of spreadsheets.
    parser = _Parser(re.sub(r"^'(?=-)", " ", text), column)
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


def _negate(tree: Node) -> Node:
    return number(-tree.value) if tree.op == "number" else join("mul", (MINUS_ONE, tree))


class _Parser:
    def __init__(self, text: str, column: Callable[[str], int]) -> None:
        self._column = column
        self._depth = 0
        self._tokens = [("end", "", len(text))]
        for match in reversed(list(_TOKEN.finditer(text))):
            kind = str(match.lastgroup)
            word = match[kind]
            self._tokens.append((word if kind == "sign" else kind, word, match.start()))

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

    def _bracketed(self) -> Node:
        tree = self.sum()
        self.expect(")", "')'")
        return tree

    def _atom(self) -> Node:
        if self._take("("):
            return self._bracketed()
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
            return self._call(word)
        if _CONSTANT.fullmatch(word):
            return constant(1.0, int(word[1:]))
        return input_(self._column(word))

    def _call(self, name: str) -> Node:
        if name not in FUNCTIONS:
            raise BFSRError(
                f"The formula calls an unknown function, {name!r}. {suggest(name, FUNCTIONS)} "
                "If this is part of a column's name, put the whole name in backticks."
            )
        if name in _POWERS:
            return branch("pow", self._bracketed(), number(_POWERS[name]))
        return branch("log" if name == "ln" else name, self._bracketed())
