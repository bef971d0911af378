"""Messages as bytes: a JSON header, then the arrays' contents. Nothing is pickled.

One message is one array on the wire, since Flower's cost grows with the number of arrays. Trees
go into one table of nodes, so a subtree that many formulas share is sent once.
"""

import dataclasses
import hashlib
import json
import math
from functools import cache
from importlib import metadata
from typing import Any, get_args

import numpy as np

from ..errors import BFSRError
from ..families import FAMILIES
from ..formulas.tree import Node, branch, constant, input_, number
from ..sampling.blocks import Point
from ..sampling.effects import EffectPrior
from ..sampling.limits import Limits
from ..sampling.priors import Prior
from ..statistics.changes import Alarm, Earlier
from ..statistics.curvature import Curvature
from ..statistics.follow_up import OverTime
from ..statistics.imputation import Column, Imputation, Outcome, Regression, Scale
from ..statistics.judging.performance import Joint, Performance
from ..statistics.moments import Moments
from ..statistics.site_curvatures import SiteCurvatures
from ..tables.encoding import Encoding, Fold, Holdout, Input, Role, Subgroup, Variable
from .answers import (
    Answer,
    Chains,
    ColumnReport,
    Estimates,
    Measurement,
    PatientColumn,
    Refusal,
    Reply,
    Suspect,
)
from .questions import Frame, Lens, Pooled, Predictor, Question, Request, Sealed, Subject, Terms

VERSION = 3
_PARTS = (
    *(Request, Encoding, Input, Variable, Role, Holdout, Fold, Subgroup, *FAMILIES.values()),
    *(Sealed, Subject, Frame, Lens, Terms, Point, Prior, EffectPrior, Predictor),
    *(Pooled, Limits, SiteCurvatures, Earlier, Alarm),
    *(Reply, Refusal, ColumnReport, PatientColumn, Suspect, Measurement, Moments, Curvature),
    *(Chains, Performance, Joint, Estimates, OverTime),
    *(Imputation, Column, Outcome, Regression, Scale),
)
_TYPES = {kind.__name__: kind for kind in (*get_args(Question), *get_args(Answer), *_PARTS)}
_LEAVES = {"input": input_, "number": number, "constant": constant}
_WORD = 8


@cache
def package_version() -> str:
    """The coordinator and the sites of a study must have the same."""
    return metadata.version("bfsr-flower")


class _Packer:
    def __init__(self) -> None:
        self.nodes: list[list[Any]] = []
        self.chunks: list[bytes] = []
        self._numbers: dict[Node, int] = {}
        self._length = 0

    def _node(self, tree: Node) -> int:
        found = self._numbers.get(tree)
        if found is None:
            fields: list[Any]
            if tree.args:
                fields = [self._node(arg) for arg in tree.args]
            elif tree.op == "constant":
                fields = [tree.value, tree.label]
            else:
                fields = [tree.label if tree.op == "input" else tree.value]
            found = self._numbers[tree] = len(self.nodes)
            self.nodes.append([tree.op, *fields])
        return found

    def encode(self, value: Any) -> Any:
        if isinstance(value, int):
            return value
        if isinstance(value, Node):
            return {"node": self._node(value)}
        if isinstance(value, tuple):
            return [self.encode(item) for item in value]
        if isinstance(value, np.ndarray):
            start = self._length
            self.chunks.append(value.astype("<f8", copy=False).tobytes())
            self._length += value.size
            return {"array": start, "shape": value.shape, "flags": value.dtype.kind == "b"}
        if isinstance(value, bytes):
            start, padding = self._length, bytes(-len(value) % _WORD)
            self.chunks += value, padding
            self._length += (len(value) + len(padding)) // _WORD
            return {"bytes": start, "length": len(value)}
        if dataclasses.is_dataclass(value):
            fields = [
                self.encode(getattr(value, field.name)) for field in dataclasses.fields(value)
            ]
            return {"type": type(value).__name__, "fields": fields}
        return value


def pack(message: Request | Sealed | Reply | tuple[Any, ...]) -> bytes:
    packer = _Packer()
    body = packer.encode(message)
    content = {"version": VERSION, "nodes": packer.nodes, "body": body}
    header = json.dumps(content, separators=(",", ":")).encode()
    header += b" " * (-len(header) % _WORD)
    return b"".join([len(header).to_bytes(_WORD, "little"), header, *packer.chunks])


def digest(message: bytes) -> str:
    return hashlib.sha256(message).hexdigest()[:32]


def unpack(data: bytes | bytearray) -> Any:
    end = _WORD + int.from_bytes(data[:_WORD], "little")
    content = json.loads(data[_WORD:end])
    if content["version"] != VERSION:
        raise BFSRError(
            f"A message has protocol version {content['version']}, and this installation speaks "
            f"{VERSION}. Install the same version of bfsr-flower everywhere."
        )
    numbers = np.frombuffer(data, "<f8", offset=end)
    nodes: list[Node] = []
    for op, *fields in content["nodes"]:
        leaf: Any = _LEAVES.get(op)
        nodes.append(leaf(*fields) if leaf else branch(op, *[nodes[i] for i in fields]))
    return _decode(content["body"], nodes, numbers)


def _decode(value: Any, nodes: list[Node], numbers: Any) -> Any:
    if isinstance(value, list):
        return tuple([_decode(item, nodes, numbers) for item in value])
    if not isinstance(value, dict):
        return value
    if "node" in value:
        return nodes[value["node"]]
    if "bytes" in value:
        return numbers[value["bytes"] :].view(np.uint8)[: value["length"]].tobytes()
    if "array" in value:
        start, shape = value["array"], value["shape"]
        array = numbers[start : start + math.prod(shape)].reshape(shape)
        return array != 0 if value["flags"] else array
    return _TYPES[value["type"]](*_decode(value["fields"], nodes, numbers))
