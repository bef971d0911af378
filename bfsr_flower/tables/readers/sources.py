"""A file's bytes, out of the gzip or ZIP archive that may hold them."""

import gzip
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from ...errors import BFSRError
from ..limits import MAX_BYTES, MAX_LINE_BYTES, check_limit

ZIP = b"PK\x03\x04"
_GZIP = b"\x1f\x8b"
_IN_A_WORKBOOK = {"[Content_Types].xml", "content.xml"}
_CATALOGUE = ".sas7bcat"
_STATISTICAL = (".sav", ".zsav", ".dta", ".sas7bdat", ".xpt")
_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", *_STATISTICAL)
SUFFIXES = (*_TABLES, ".csv.gz", ".tsv.gz", ".zip")


@dataclass(frozen=True)
class Source:
    name: str  # for messages
    open: Callable[[], AbstractContextManager[Any]]
    catalogue: "Source | None" = None  # SAS keeps its value labels in a file of their own
    encoding: str | None = None  # as the user named it, for a file that does not state its own

    def start(self) -> bytes:
        with self.open() as file:
            return file.read(64)

    def chunks(self, limit: int = MAX_BYTES) -> Iterator[bytes]:
        size = 0
        with self.open() as file:
            while chunk := file.read(MAX_LINE_BYTES):
                check_limit(self.name, size := size + len(chunk), limit, "bytes")
                yield chunk

    def read(self, limit: int = MAX_BYTES) -> bytes:
        """A first pass finds the size, so that a refusal takes no memory."""
        size = sum(map(len, self.chunks(limit)))
        with self.open() as file:
            return file.read(size)


def source_of(path: Path) -> Source:
    plain = _file(path)
    if (start := plain.start()).startswith(_GZIP):
        return Source(str(path), partial(gzip.open, path))
    if start.startswith(ZIP):
        with zipfile.ZipFile(path) as archive:
            if _IN_A_WORKBOOK.isdisjoint(archive.namelist()):
                return _only_table(path, archive.infolist())
    beside = (path.with_suffix(_CATALOGUE), path.with_name(f"formats{_CATALOGUE}"))
    return Source(plain.name, plain.open, next((_file(p) for p in beside if p.exists()), None))


def _file(path: Path) -> Source:
    return Source(str(path), partial(path.open, "rb"))


def _only_table(path: Path, members: list[zipfile.ZipInfo]) -> Source:
    """Notes and the hidden files of an operating system may lie beside it."""

    def source(name: str, catalogue: Source | None = None) -> Source:
        return Source(str(path), partial(_member, path, name), catalogue)

    if any(own.flag_bits & 1 for own in members):
        raise BFSRError(f"{path} has a password. Unpack it first.")
    names = [own.filename for own in members if not own.is_dir()]
    names = [name for name in names if not PurePosixPath(name).name.startswith((".", "~$"))]
    tables = [name for name in names if name.lower().endswith(_TABLES)] or names
    if len(tables) != 1:
        raise BFSRError(f"{path} holds {len(tables)} files. Unpack it, and name the one to read.")
    catalogues = (source(name) for name in names if name.lower().endswith(_CATALOGUE))
    return source(tables[0], next(catalogues, None))


@contextmanager
def _member(path: Path, name: str) -> Iterator[Any]:
    with zipfile.ZipFile(path) as archive, archive.open(name) as file:
        yield file
