"""A site's record of every question and its answer. It is written before the answer leaves."""

import dataclasses
import gzip
import hashlib
import json
import math
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from ..formulas.tree import Node
from ..protocol.answers import Refusal, Reply
from ..protocol.questions import Request
from ..tables.encoding import Encoding

_LARGEST_TABLE = 500  # numbers; a larger one in an answer follows from the question and the rows


class AuditLog:
    """One line of JSON for each question, and beside the log a folder with the messages."""

    def __init__(self, path: Path, run: str) -> None:
        self._path, self._run = path, run
        self.in_full = False
        self._folder = path.with_name(f"{path.stem}-messages")
        self.home = path.with_name(f"{path.stem}-state")  # for what else must outlast a run

    def count(self) -> int:
        return self._path.read_bytes().count(b"\n") if self._path.exists() else 0

    def record(self, request: Request | None, reply: Reply, size: int, secure: bool) -> None:
        """In a `secure` run, the reply is as it was before any mask."""
        now, encoding = datetime.now(UTC), request and request.encoding
        name = f"{now:%Y%m%dT%H%M%S%f}.json.gz"
        names = [x.name for x in encoding.inputs] if encoding else []
        largest = math.inf if self.in_full else _LARGEST_TABLE
        whole = {"asked": _plain(request, names, math.inf), "sent": _plain(reply, names, largest)}
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        line = {
            "time": now.isoformat(timespec="seconds"),
            "run": self._run,
            "asked": type(request.question).__name__ if request else None,
            "columns": encoding and _columns(encoding),
            "sent": type(reply.answer).__name__,
            "reason": reply.answer.reason if isinstance(reply.answer, Refusal) else None,
            "secure_sums": secure,
            "bytes": size,
            "messages": name,
        }
        with self._path.open("ab", buffering=0) as log:
            end = log.tell()
            try:
                with gzip.open(self._folder / name, "xt", 4, encoding="utf-8") as messages:
                    messages.write(json.dumps(whole))
                rest = f"{json.dumps(line)}\n".encode()
                while rest:
                    rest = rest[log.write(rest) :]
                os.fsync(log.fileno())
            except OSError:  # as on a full disk; half an entry would spoil the next
                (self._folder / name).unlink(missing_ok=True)
                if log.tell() > end:
                    log.truncate(end)
                raise


def _columns(encoding: Encoding) -> list[str]:
    return [*dict.fromkeys([*encoding.columns, *(own.name for own in encoding.grouped_by)])]


def _plain(value: Any, names: list[str], largest: float) -> Any:
    if isinstance(value, Node):
        return _written(value, names)
    if isinstance(value, tuple):
        return [_plain(item, names, largest) for item in value]
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, np.ndarray):
        if value.size <= largest:
            return value.tolist()
        sent = value.astype("<f8", copy=False).tobytes()
        return {"shape": value.shape, "sha256": hashlib.sha256(sent).hexdigest()}
    if dataclasses.is_dataclass(value):
        fields = {
            f.name: _plain(getattr(value, f.name), names, largest)
            for f in dataclasses.fields(value)
        }
        return {"type": type(value).__name__, **fields}
    return value


def _written(tree: Node, names: list[str]) -> str:
    if tree.args:
        return f"{tree.op}({', '.join(_written(arg, names) for arg in tree.args)})"
    if tree.op == "input":
        return names[tree.label] if 0 <= tree.label < len(names) else f"input {tree.label}"
    return repr(tree.value)
