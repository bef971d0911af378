"""A study's checkpoint: the sites' replies to each question so far, or their total.

A study is a function of its plan and those replies. So it resumes by running again from the start,
with the stored replies in place of the sites, and in any runtime. Each question is a file that is
written whole or not at all. Should a question differ from the stored one, as it may on another
processor, the sites are asked from there on. If another version began the study, they are asked
from the start.
"""

import contextlib
import hashlib
import json
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ..errors import BFSRError
from ..protocol import packing
from ..results.files import keep_private, replacing

FORMAT_VERSION = 2
_FOLDER, _HEADER, _ROUND_TRIPS = "checkpoint", "study.json", "[0-9]" * 6 + ".zip"
_LEDGERS = "ledgers"

_Decoded = TypeVar("_Decoded")


def holds_checkpoint(out: Path) -> bool:
    return (out / _FOLDER / _HEADER).exists()


def _read_header(folder: Path) -> dict[str, Any]:
    """Empty if it is damaged."""
    with contextlib.suppress(OSError, ValueError):
        if isinstance(header := json.loads((folder / _HEADER).read_bytes()), dict):
            return header
    return {}


class Checkpoint:
    def __init__(self, out: Path, identity: str, resume: bool, force: bool) -> None:
        """`identity` stands for all that the study was asked to do."""
        self._folder = out / _FOLDER
        self._next, self._recording = 0, False
        self._stored, self._replays = 0, False
        self._obstacle = "the study did not reach them"  # why stored round trips were not reused
        versions = {
            "format_version": FORMAT_VERSION,
            "package_version": packing.package_version(),
            "protocol_version": packing.VERSION,
        }
        self._header = versions | {"study": hashlib.sha256(identity.encode()).hexdigest()}
        if holds_checkpoint(out):
            keep_private(self._folder)  # an earlier release left it open
        if holds_checkpoint(out) and not (resume or force):
            raise BFSRError(
                f"{out} holds an unfinished study. Pass --resume to go on with it, or --force to "
                "start afresh."
            )
        if not (resume and holds_checkpoint(out)):
            return
        self._stored = len([*self._folder.glob(_ROUND_TRIPS)])
        header = _read_header(self._folder)
        if header == self._header:
            self._replays = True
        elif "study" in header and any(header.get(key) != versions[key] for key in versions):
            # Its defaults may differ, so the digests of the settings cannot be compared.
            self._obstacle = "another version of bfsr-flower stored them"
        else:
            raise BFSRError(
                f"The unfinished study in {out} had other settings, or its checkpoint is damaged. "
                "Give the same settings, or pass --force without --resume to start afresh."
            )

    def ledgers(self, site: str) -> Path:
        """Where a site in the coordinator's process keeps its own, which its answers depend on."""
        return self._folder / _LEDGERS / hashlib.sha256(ascii(site).encode()).hexdigest()[:16]

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:06}.zip"

    def replay(self, question: str, decode: Callable[[bytes], _Decoded]) -> _Decoded | None:
        """The stored replies to the next question, if that has this digest.

        Replies that `decode` cannot read count as not stored.
        """
        if not (self._replays and self._path(self._next).exists()):
            return None
        if self._next == 0 and not self._path(1).exists():
            self._obstacle = (
                "the first replies alone cannot show whether a site's rows have changed"
            )
            return None
        try:
            with zipfile.ZipFile(self._path(self._next)) as file:
                if file.read("question") == question.encode():
                    decoded = decode(file.read("replies"))
                    self._next += 1
                    return decoded
            self._obstacle = f"the study now asks another question in round trip {self._next + 1}"
        except (OSError, zipfile.BadZipFile, BFSRError, LookupError, TypeError, ValueError):
            self._obstacle = f"the replies of round trip {self._next + 1} cannot be read"
        return None

    def describe_replay(self) -> str:
        """How many round trips were reused, and why the rest were not. Empty for a new study."""
        if self._next == self._stored:
            return f"Resumed after {self._next} round trips." if self._stored else ""
        return (
            f"Resumed with {self._next} of the {self._stored} stored round trips. The rest are not "
            f"reused, since {self._obstacle}."
        )

    def record(self, question: str, replies: bytes) -> None:
        if not self._recording:
            if not self._next:
                self.discard()
            for path in self._folder.glob(_ROUND_TRIPS):
                if int(path.stem) >= self._next:  # it followed from other replies
                    path.unlink()
            keep_private(self._folder)
            with replacing(self._folder / _HEADER) as partial:
                partial.write_text(json.dumps(self._header))
            self._recording = True
        with replacing(self._path(self._next)) as partial, zipfile.ZipFile(partial, "w") as file:
            file.writestr("question", question)
            file.writestr("replies", replies)
        self._next += 1

    def abandon(self) -> None:
        """When a mistake ends the study, and the stored replies would lead to it again."""
        if self._next:
            self.discard()

    def discard(self) -> None:
        """Removes every reply, also those that release 0.2.0 kept in a subfolder."""
        shutil.rmtree(self._folder / _LEDGERS, ignore_errors=True)
        for folder in (*self._folder.glob("version-*/"), self._folder):
            for path in (*folder.glob(_ROUND_TRIPS), folder / _HEADER, *folder.glob(".*.partial")):
                path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # it stays if it holds anything else
                folder.rmdir()
