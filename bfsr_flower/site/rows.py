"""A site's encoded rows, and their cache between messages."""

import contextlib
import hashlib
import os
import zipfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from ..bayes.likelihood import Bernoulli, Gaussian, Likelihood
from ..bayes.moments import Indices
from ..formulas.evaluation import Array
from ..tables.encoding import Encoding


@dataclass(frozen=True)
class Rows:
    encoding: Encoding
    usable: Array  # one row for each input, one for each site's intercept, and the outcome
    dropped: int
    imputed: Array  # for each input, as is the next
    unknown: Array
    fingerprint: str
    held: Indices = field(default_factory=lambda: np.empty(0, np.intp))  # positions in `usable`

    @cached_property
    def values(self) -> Array:
        """The rows to fit."""
        return np.delete(self.usable, self.held, axis=1) if len(self.held) else self.usable

    @property
    def held_out(self) -> Array:
        return self.usable[:, self.held]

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
                return Rows(encoding, stored["usable"], *counts, str(stored["fingerprint"]))
        return None

    def store(self, rows: Rows) -> None:
        partial = self._path.with_suffix(".partial")
        names = "usable", "dropped", "imputed", "unknown", "fingerprint"
        fields = {name: getattr(rows, name) for name in names}
        with contextlib.suppress(OSError):  # without a cache the site is only slower
            with open(
                partial, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)
            ) as file:
                np.savez(file, key=self._key(rows.encoding), **fields)
            partial.replace(self._path)
