"""What a site has been asked in one study, as text from which its ledger can be made again.

It holds terms and no value of any row. Each line is one `Charge`.
"""

import json
import os
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import BFSRError
from ...formulas.tree import Node, branch, constant, input_, number

Journals = MutableMapping[str, Any]  # each one's text, by its ledger's name
FORMAT = 1


class Charge(NamedTuple):
    terms: tuple[Node, ...]  # each stands for its derivatives too
    blur: float  # the noise that is asked for; 0 for exact sums
    most: float  # a term that would have a larger error is refused
    max_leverage: float
    span: float  # of its stage, in the logarithm of what is unknown; 0 if it may use all at once


class Journal:
    def __init__(self, journals: Journals, name: str) -> None:
        self._journals, self._name, self._text = journals, name, journals.get(name, "")

    def charges(self) -> list[Charge]:
        try:
            lines = [json.loads(line) for line in self._text.splitlines()]
            if all(own.pop("format_version") == FORMAT for own in lines):
                return [Charge(**own | {"terms": (*map(_tree, own["terms"]),)}) for own in lines]
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise BFSRError(f"Its ledger {self._name} is damaged, or of a later version. Restore it.")

    def record(self, charge: Charge) -> None:
        """Before the answer leaves."""
        line = {
            "format_version": FORMAT,
            **charge._asdict(),
            "terms": [*map(_listed, charge.terms)],
        }
        self._journals[self._name] = text = f"{self._text}{json.dumps(line)}\n"
        self._text = text


class InFolder(Journals):
    """A file for each, which is written whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __getitem__(self, name: str) -> str:
        try:
            return (self._folder / name).read_text(encoding="ascii", errors="replace")
        except FileNotFoundError:
            raise KeyError(name) from None

    def __setitem__(self, name: str, text: str) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (partial := self._folder / f".{name}.partial").open("w", encoding="ascii") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._folder / name)

    def __delitem__(self, name: str) -> None:
        (self._folder / name).unlink()

    def __iter__(self) -> Iterator[str]:
        return (path.name for path in self._folder.glob("*.jsonl"))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _listed(tree: Node) -> list[Any]:
    return [tree.op, *(map(_listed, tree.args) if tree.args else (tree.value, tree.label))]


def _tree(listed: list[Any]) -> Node:
    match listed:
        case ["input", _, column]:
            return input_(column)
        case ["number", value, _]:
            return number(value)
        case ["constant", value, label]:
            return constant(value, label)
    return branch(listed[0], *map(_tree, listed[1:]))
