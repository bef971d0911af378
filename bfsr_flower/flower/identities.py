"""The key by which a site signs for secure sums, and the roster by which it checks the others."""

import hashlib
import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ..errors import BFSRError
from ..protocol.secure.keys import Identity, Members, key_text

ROSTER_FORMAT = 1
_MISSHAPEN = ValueError, LookupError, TypeError, AttributeError  # as other JSON would raise


def roster_text(members: Members) -> str:
    sites = {name: members.keys[name] for name in members.names}
    return json.dumps({"format_version": ROSTER_FORMAT, "sites": sites}, indent=2) + "\n"


def read_roster(path: Path) -> Members:
    try:
        content = json.loads(path.read_bytes())
        keys = {
            n: serialization.load_ssh_public_key(k.encode()) for n, k in content["sites"].items()
        }
        own = {n: key_text(k) for n, k in keys.items() if isinstance(k, ec.EllipticCurvePublicKey)}
        if content["format_version"] == ROSTER_FORMAT and len({*own.values()}) == len(keys):
            return Members(own)
    except OSError as error:
        raise BFSRError(f"Cannot read the roster {path.name}: {error.strerror}.") from None
    except (*_MISSHAPEN, RecursionError, UnsupportedAlgorithm):
        pass
    raise BFSRError(f"{path.name} is not a roster, as `bfsr study roster` writes it.")


def identity_among(members: Members, name: str, key_path: Path) -> Identity:
    key = None
    with suppress(OSError, ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_ssh_private_key(key_path.read_bytes(), None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise BFSRError(f"Cannot read the node key {key_path.name}.")
    if members.keys.get(name) != key_text(key.public_key()):
        raise BFSRError(f"The roster does not have {name!r} with that site's own key.")
    return Identity(key, members)


def _made_up_key(name: str) -> ec.EllipticCurvePrivateKey:
    number = int.from_bytes(hashlib.sha256(name.encode(errors="backslashreplace")).digest())
    return ec.derive_private_key(number, ec.SECP384R1())


@lru_cache(maxsize=1)
def _made_up_members(names: tuple[str, ...]) -> Members:
    return Members({name: key_text(_made_up_key(name).public_key()) for name in names})


def simulated_identity(name: str, names: tuple[str, ...]) -> Identity:
    """Anyone can derive these node keys. Whoever simulates sites has all their rows anyway."""
    return Identity(_made_up_key(name), _made_up_members(names))
