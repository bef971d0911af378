"""The secret under which a site fingerprints rows that could otherwise be guessed."""

import os
import secrets
import tempfile
from pathlib import Path

from ..errors import BFSRError
from ..tables.fingerprints import KEY_BYTES

_FILE = "fingerprint.key"


def fingerprint_key(home: Path) -> bytes:
    """Made on first use, and readable by its owner alone."""
    path = home / _FILE
    try:
        if not path.exists():
            _create(path)
        key = path.read_bytes()
    except OSError as error:
        raise BFSRError(f"It cannot keep its {_FILE} in {home.name}: {error.strerror}.") from None
    if len(key) != KEY_BYTES or not any(key):
        raise BFSRError(f"Its {_FILE} in {home.name} is damaged. Restore that file, or delete it.")
    return key


def _create(path: Path) -> None:
    """The key appears whole or not at all."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle, partial = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(secrets.token_bytes(KEY_BYTES))
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
