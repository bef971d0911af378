"""A site's encoded rows, and their cache between messages."""

import contextlib
import hashlib
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..bayes.likelihood import Bernoulli, Gaussian, Likelihood
from ..formulas.evaluation import Array
from ..tables.encoding import Encoding


@dataclass(frozen=True)
class Rows:
    encoding: Encoding
    values: Array  # one row for each input, one for each site's intercept, and the outcome
    dropped: int
    imputed: Array  # for each input, as is the next
    unknown: Array
    fingerprint: str

    @property
    def x(self) -> Array:
        return self.values[:-1]

    @property
    def y(self) -> Array:
        return self.values[-1]

    @property
    def likelihood(self) -> Likelihood:
        """For misfits, which do not depend on the outcome's spread."""
        return Bernoulli() if self.encoding.classes else Gaussian(1.0)


class RowCache:
    """A deployed site starts a process for each message, and should not parse its file for each."""

    def __init__(self, path: Path, source: Path, context: object) -> None:
        """`context` is whatever else decides the rows, besides the file and the encoding."""
        self._path, self._stamp = path, ""
        with contextlib.suppress(OSError):  # taken before the file is read, so never too new
            facts = source.stat()
            times = facts.st_mtime_ns, facts.st_ctime_ns
            self._stamp = repr((str(source), facts.st_ino, facts.st_size, times, context))

    def _key(self, encoding: Encoding) -> str:
        return hashlib.sha256(f"{self._stamp}{encoding!r}".encode()).hexdigest()

    def load(self, encoding: Encoding) -> Rows | None:
        unreadable = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
        with contextlib.suppress(*unreadable), np.load(self._path) as stored:
            if self._stamp and str(stored["key"]) == self._key(encoding):
                counts = int(stored["dropped"]), stored["imputed"], stored["unknown"]
                return Rows(encoding, stored["values"], *counts, str(stored["fingerprint"]))
        return None

    def store(self, rows: Rows) -> None:
        partial = self._path.with_suffix(".partial")
        fields = {name: value for name, value in vars(rows).items() if name != "encoding"}
        with contextlib.suppress(OSError):  # without a cache the site is only slower
            with open(
                partial, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)
            ) as file:
                np.savez(file, key=self._key(rows.encoding), **fields)
            partial.replace(self._path)
