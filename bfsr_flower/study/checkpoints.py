"""A study's checkpoint: the sites' replies to each question so far, or their total.

A study is a function of its plan and those replies. So it resumes by running again from the start,
with the stored replies in place of the sites, and in any runtime. Each question is a file that is
written whole or not at all. Should a question differ from the stored one, as it may with another
version or processor, the sites are asked from there on.

Each version of the package writes a journal of its own: the one that began the study in the
checkpoint's folder, and any other in a subfolder. A version reads every journal but changes only
its own, so the one that began the study can still finish it.
"""

import contextlib
import hashlib
import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ..errors import BFSRError
from ..protocol import packing
from ..results.files import replacing

FORMAT_VERSION = 2
_FOLDER, _HEADER = "checkpoint", "study.json"
_VERSIONS_OF_FORMAT_1 = {"package_version": "0.1.0", "protocol_version": 1}  # it records neither

_Decoded = TypeVar("_Decoded")


def holds_checkpoint(out: Path) -> bool:
    return (out / _FOLDER / _HEADER).exists()


def _read_header(folder: Path) -> dict[str, Any]:
    """Empty if it is damaged."""
    with contextlib.suppress(OSError, ValueError):
        if isinstance(header := json.loads((folder / _HEADER).read_bytes()), dict):
            return _VERSIONS_OF_FORMAT_1 | header if header.get("format_version") == 1 else header
    return {}


@dataclass
class _Journal:
    """The round trips that one version has stored, each in a file named by its number."""

    folder: Path
    header: dict[str, Any]
    reused: int = 0
    obstacle: str = ""  # why the first round trip that was not reused could not be

    def path(self, number: int) -> Path:
        return self.folder / f"{number:06}.zip"

    def numbers(self) -> list[int]:
        return [int(path.stem) for path in self.folder.glob("[0-9]" * 6 + ".zip")]

    def read(
        self, number: int, question: str, decode: Callable[[bytes], _Decoded]
    ) -> _Decoded | None:
        if not self.path(number).exists():
            return None
        if (protocol := self.header.get("protocol_version")) != packing.VERSION:
            cause = (
                f"the replies have protocol version {protocol}, and this installation speaks "
                f"{packing.VERSION}"
            )
        elif number == 0 and not self.path(1).exists():
            cause = "the first replies alone cannot show whether a site's rows have changed"
        else:
            try:
                with zipfile.ZipFile(self.path(number)) as file:
                    if file.read("question") == question.encode():
                        decoded = decode(file.read("replies"))
                        self.reused += 1
                        return decoded
                cause = f"the study now asks another question in round trip {number + 1}"
            except (OSError, zipfile.BadZipFile, BFSRError, LookupError, TypeError, ValueError):
                cause = f"the replies of round trip {number + 1} cannot be read"
        self.obstacle = self.obstacle or cause
        return None

    def write(self, number: int, question: str, replies: bytes) -> None:
        with replacing(self.path(number)) as partial, zipfile.ZipFile(partial, "w") as file:
            file.writestr("question", question)
            file.writestr("replies", replies)

    def write_header(self) -> None:
        with replacing(self.folder / _HEADER) as partial:
            partial.write_text(json.dumps(self.header))

    def truncate(self, length: int) -> None:
        for number in self.numbers():
            if number >= length:
                self.path(number).unlink()

    def remove(self) -> None:
        self.truncate(0)
        for path in (self.folder / _HEADER, *self.folder.glob(".*.partial")):
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # it stays if it holds anything else
            self.folder.rmdir()


class Checkpoint:
    def __init__(self, out: Path, identity: str, resume: bool, force: bool) -> None:
        """`identity` stands for all that the study was asked to do."""
        self._folder = out / _FOLDER
        self._next, self._recording = 0, False
        header = {
            "format_version": FORMAT_VERSION,
            "study": hashlib.sha256(identity.encode()).hexdigest(),
            "package_version": packing.package_version(),
            "protocol_version": packing.VERSION,
        }
        self._own = _Journal(self._folder, header)
        self._others: list[_Journal] = []
        self._resumed = resume and holds_checkpoint(out)
        if holds_checkpoint(out) and not (resume or force):
            raise BFSRError(
                f"{out} holds an unfinished study. Pass --resume to go on with it, or --force to "
                "start afresh."
            )
        if not self._resumed:
            return
        first = _read_header(self._folder)
        if first.get("study") != header["study"]:
            raise BFSRError(
                f"The unfinished study in {out} had other settings, or its checkpoint is damaged. "
                "Give the same settings, or pass --force without --resume to start afresh."
            )
        if first != header:
            self._own.folder /= "version-{package_version}-{protocol_version}".format_map(header)
        self._others = [j for j in self._on_disk() if j.folder != self._own.folder]

    def _on_disk(self) -> list[_Journal]:
        """The first journal comes last, so that its folder is empty when it is removed."""
        folders = [*sorted(self._folder.glob("version-*/")), self._folder]
        return [_Journal(folder, _read_header(folder)) for folder in folders]

    def _to_replay(self) -> list[_Journal]:
        return [self._own, *self._others] if self._resumed else []

    def replay(self, question: str, decode: Callable[[bytes], _Decoded]) -> _Decoded | None:
        """The stored replies to the next question, if that has this digest.

        Replies that `decode` cannot read count as not stored.
        """
        for journal in self._to_replay():
            if (decoded := journal.read(self._next, question, decode)) is not None:
                self._next += 1
                return decoded
        return None

    def describe_replay(self) -> str:
        """How many round trips were reused, and why the rest were not. Empty for a new study."""
        stored, causes = 0, []
        for journal in self._to_replay():
            stored += (count := len(journal.numbers()))
            if unused := count - journal.reused:
                version = journal.header.get("package_version", "unknown")
                cause = journal.obstacle or "the study did not reach them"
                causes.append(f"Not reused: {unused} from version {version}, since {cause}.")
        if not causes:
            return f"Resumed after {self._next} round trips." if stored else ""
        kept = ["Another version's replies are kept until the result is saved."]
        opening = f"Resumed with {self._next} of the {stored} stored round trips."
        return " ".join([opening, *causes, *kept * bool(self._others)])

    def record(self, question: str, replies: bytes) -> None:
        if not self._recording:
            if not self._resumed:
                self.discard()
            self._own.truncate(self._next)  # what lies beyond followed from other replies
            self._own.write_header()
            self._recording = True
        self._own.write(self._next, question, replies)
        self._next += 1

    def abandon(self) -> None:
        """When a mistake ends the study, and this version's replies would lead to it again."""
        if not self._next:
            return
        if self._others:
            self._own.truncate(0)
        else:
            self.discard()

    def discard(self) -> None:
        """Once the result is saved."""
        for journal in self._on_disk():
            journal.remove()
