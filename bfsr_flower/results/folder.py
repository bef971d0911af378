"""A result folder: one run has it at a time, and its files change together or not at all."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

import filelock

from ..errors import BFSRError
from .evidence.paper_tables import TABLE_FILES
from .files import FIGURE_FILE, FIGURES, METHODS, MODEL, RESULT_FILES, TABLES, writing

_LOCK, _WORK = ".lock", ".replacing"
_NAMES = (*RESULT_FILES, METHODS, *(f"{TABLES}/{name}" for name in TABLE_FILES))


@dataclass(frozen=True)
class ResultFolder:
    """Get one from `claim`.

    The folder may hold the user's own files, or be a mount point, so it cannot be swapped for
    another. Instead each of the result's names is made a link that leads through `shown` to a copy
    of the old file. One rename then points `shown` at the new files, which move in one by one.
    Where there are no links, the names are absent meanwhile. After a kill, the next claim settles
    on the result that was shown.
    """

    path: Path

    def replace(self, files: Mapping[str, bytes]) -> None:
        work = self.path / _WORK
        new, copies = work / "new", work / "copies"
        try:
            for name, content in files.items():
                with writing(self.path / name):
                    _store(new / name, content)
            for name in self._names():
                with writing(old := self.path / name):
                    old.parent.mkdir(exist_ok=True)
                    if old.exists():
                        _store(copies / name, old.read_bytes())
            with writing(self.path):
                copies.mkdir(exist_ok=True)
                copies.rename(work / "old")
                self._switch(work)
        finally:
            self.settle()

    def _names(self) -> list[str]:
        """Of the old result and of the new one, whose figures need not be the same."""
        folders = (own / FIGURES for own in (self.path, *(self.path / _WORK).glob("*")))
        found = {name for folder in folders if folder.is_dir() for name in os.listdir(folder)}
        return [*_NAMES, *(f"{FIGURES}/{n}" for n in sorted(found) if FIGURE_FILE.fullmatch(n))]

    def _switch(self, work: Path) -> None:
        shown = work / "shown"

        def point(link: Path, target: Path) -> None:
            (work / "link").symlink_to(os.path.relpath(target, link.parent))
            (work / "link").replace(link)

        try:
            point(shown, work / "old")
        except OSError:  # as on a memory stick, or on Windows
            for name in self._names():
                (self.path / name).unlink(missing_ok=True)
            (work / "new").rename(shown)
            return
        for name in self._names():
            point(self.path / name, shown / name)
        point(shown, work / "new")

    def settle(self) -> None:
        if not (work := self.path / _WORK).exists():
            return
        source = work / "shown" if (work / "shown").exists() else work / "old"
        with writing(self.path):
            for name in self._names():
                if (source / name).exists():
                    (source / name).replace(self.path / name)
                elif not (self.path / name).exists():  # a link to nothing
                    (self.path / name).unlink(missing_ok=True)
            # The result that was not shown goes before `shown`, or it would be settled on next.
            for own in ("old", "new", ""):
                shutil.rmtree(work / own, ignore_errors=True)


def _store(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def claim(path: Path, force: bool, given: Path | None = None) -> Iterator[ResultFolder]:
    """Refuses, before any work is done, a folder that is in use or holds a result.

    Not even `force` replaces the `given` model, which the run starts from. The lock ends with the
    process, however that ends. A folder that was made for nothing is removed.
    """
    if path.suffix == ".json":
        raise BFSRError(f"{path} is the name of a file. Name a folder for the results.")
    with writing(path):
        line = (path, *path.absolute().parents)
        made = list(takewhile(lambda own: not own.exists(), line))
        if not (nearest := line[len(made)]).is_dir():
            raise BFSRError(f"{nearest} is a file. Name a folder for the results.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise BFSRError(f"There is no permission to write to {nearest}. Name another folder.")
        lock = filelock.FileLock(path / _LOCK, blocking=False, thread_local=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise BFSRError(
                f"Another run is using {path}. Wait for it to end, or name another folder."
            ) from None
    try:
        (folder := ResultFolder(path)).settle()
        _check_contents(path, force, given)
        yield folder
    finally:
        with suppress(OSError):
            (path / _LOCK).unlink()
        lock.release()
        with suppress(OSError):  # each stays if it holds anything
            for own in made:
                own.rmdir()


def check_folder(path: Path, force: bool, given: Path | None = None) -> None:
    """For a run that another process will make."""
    with claim(path, force, given):
        pass


def _check_contents(path: Path, force: bool, given: Path | None) -> None:
    model = path / MODEL
    if given and model.exists() and model.samefile(given / MODEL if given.is_dir() else given):
        raise BFSRError(f"{path} holds the given model, which is kept. Name another folder.")
    if not force and (held := [name for name in RESULT_FILES if (path / name).exists()]):
        raise BFSRError(
            f"{path} already holds a result ({held[0]}). Name another folder, or pass --force "
            "(force=True in Python) to replace it."
        )


def fresh_folder(stem: str) -> Path:
    """The first of results/STEM, results/STEM-2, ... that does not exist."""
    names = (stem if i == 1 else f"{stem}-{i}" for i in count(1))
    return next(path for name in names if not (path := Path("results", name)).exists())
