"""What a real site has been asked about one set of rows, in a file that outlasts the run.

It holds terms and no value of any row. Each line is one `Charge`.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import BFSRError
from ...formulas.tree import Node, branch, constant, input_, number

FORMAT = 1


class Charge(NamedTuple):
    terms: tuple[Node, ...]  # each stands for its derivatives too
    blur: float  # the noise that is asked for; 0 for exact sums
    most: float  # a term that would have a larger error is refused
    max_leverage: float
    span: float  # of its stage, in the logarithm of what is unknown; 0 if it may use all at once


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path

    def charges(self) -> Iterator[Charge]:
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            try:
                own = json.loads(line)
            except ValueError:
                continue  # a line that was cut off had no answer either
            if own.pop("format_version", None) != FORMAT:
                raise BFSRError(f"Its ledger {self._path.name} is damaged, or of a later version.")
            yield Charge(**own | {"terms": tuple(map(_tree, own["terms"]))})

    def record(self, charge: Charge) -> None:
        """Before the answer leaves."""
        line = {
            "format_version": FORMAT,
            **charge._asdict(),
            "terms": [*map(_listed, charge.terms)],
        }
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps(line))
            file.flush()
            os.fsync(file.fileno())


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
