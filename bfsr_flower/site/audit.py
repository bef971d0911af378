"""A site's record of every question and its answer. It is written before the answer leaves."""

import dataclasses
import gzip
import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from ..formulas.tree import Node
from ..protocol.messages import Refusal, Reply, Request


class AuditLog:
    """One line of JSON for each question, and beside the log a folder with the whole messages."""

    def __init__(self, path: Path, run: str) -> None:
        self._path, self._run = path, run
        self._folder = path.with_name(f"{path.stem}-messages")

    def count(self) -> int:
        return self._path.read_bytes().count(b"\n") if self._path.exists() else 0

    def record(self, request: Request | None, reply: Reply, size: int) -> None:
        now, encoding = datetime.now(UTC), request and request.encoding
        name = f"{now:%Y%m%dT%H%M%S%f}.json.gz"
        names = [x.name for x in encoding.inputs] if encoding else []
        whole = {"asked": _plain(request, names), "sent": _plain(reply, names)}
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with gzip.open(self._folder / name, "xt", compresslevel=1, encoding="utf-8") as messages:
            messages.write(json.dumps(whole))
        line = {
            "time": now.isoformat(timespec="seconds"),
            "run": self._run,
            "asked": type(request.question).__name__ if request else None,
            "columns": encoding and [v.name for v in (*encoding.variables, encoding.target)],
            "sent": type(reply.answer).__name__,
            "reason": reply.answer.reason if isinstance(reply.answer, Refusal) else None,
            "bytes": size,
            "messages": name,
        }
        with self._path.open("a", encoding="utf-8") as log:
            log.write(json.dumps(line) + "\n")
            log.flush()
            os.fsync(log.fileno())


def _plain(value: Any, names: list[str]) -> Any:
    if isinstance(value, Node):
        return _written(value, names)
    if isinstance(value, tuple):
        return [_plain(item, names) for item in value]
    if isinstance(value, np.ndarray):
        return value.tolist()
    if dataclasses.is_dataclass(value):
        fields = {f.name: _plain(getattr(value, f.name), names) for f in dataclasses.fields(value)}
        return {"type": type(value).__name__, **fields}
    return value


def _written(tree: Node, names: list[str]) -> str:
    if tree.args:
        return f"{tree.op}({', '.join(_written(arg, names) for arg in tree.args)})"
    if tree.op == "input":
        return names[tree.label] if 0 <= tree.label < len(names) else f"input {tree.label}"
    return repr(tree.value)
