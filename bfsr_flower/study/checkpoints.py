"""A study's checkpoint: the sites' replies to each question so far.

A study is a function of its plan and those replies. So it resumes by running again from the start,
with the stored replies in place of the sites, and in any runtime. Each question is a file that is
written whole or not at all. Should a question differ from the stored one, as it may with another
version or processor, the sites are asked from there on.
"""

import contextlib
import hashlib
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path

from ..errors import BFSRError
from ..results.files import replacing

FORMAT_VERSION = 1
_FOLDER, _HEADER = "checkpoint", "study.json"


def holds_checkpoint(out: Path) -> bool:
    return (out / _FOLDER / _HEADER).exists()


class Checkpoint:
    def __init__(self, out: Path, identity: str, resume: bool, force: bool) -> None:
        """`identity` stands for all that the study was asked to do."""
        self._folder, self._next, self._made_out = out / _FOLDER, 0, not out.exists()
        self._header = {
            "format_version": FORMAT_VERSION,
            "study": hashlib.sha256(identity.encode()).hexdigest(),
        }
        self._resume = resume
        if not holds_checkpoint(out):
            return
        if not (resume or force):
            raise BFSRError(
                f"{out} holds an unfinished study. Pass --resume to go on with it, or --force to "
                "start afresh."
            )
        if resume and self._stored_header() != self._header:
            raise BFSRError(
                f"The unfinished study in {out} had other settings, or its checkpoint is damaged. "
                "Give the same settings, or pass --force without --resume to start afresh."
            )

    def _stored_header(self) -> object:
        with contextlib.suppress(OSError, ValueError):
            return json.loads((self._folder / _HEADER).read_bytes())
        return None

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:06}.zip"

    def replay(self, question: str) -> list[bytes] | None:
        """The stored replies to the next question, if that has this digest."""
        if not self._path(1).exists():  # a survey alone has no fingerprint to show a changed file
            return None
        unreadable = OSError, KeyError, zipfile.BadZipFile
        with contextlib.suppress(*unreadable), zipfile.ZipFile(self._path(self._next)) as file:
            if self._resume and file.read("question") == question.encode():
                replies = [file.read(name) for name in file.namelist() if name != "question"]
                self._next += 1
                return replies
        return None

    def record(self, question: str, replies: Sequence[bytes]) -> None:
        if self._resume or not self._next:  # whatever lies beyond belongs to another course
            self._remove(self._next)
            self._resume = False
        if not self._next:
            with replacing(self._folder / _HEADER) as partial:
                partial.write_text(json.dumps(self._header))
        with replacing(self._path(self._next)) as partial, zipfile.ZipFile(partial, "w") as file:
            file.writestr("question", question)
            for i, reply in enumerate(replies):
                file.writestr(f"reply-{i}", reply)
        self._next += 1

    def _remove(self, first: int) -> None:
        for path in self._folder.glob("[0-9]" * 6 + ".zip"):
            if int(path.stem) >= first:
                path.unlink()

    def discard(self) -> None:
        """Once the result is saved, or when a mistake ends the study and would do so again."""
        if not self._next:
            return
        self._remove(0)
        for path in (self._folder / _HEADER, *self._folder.glob(".*.partial")):
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # they stay if they hold anything else
            self._folder.rmdir()
            if self._made_out:
                self._folder.parent.rmdir()
