"""The key by which a site signs for secure sums, and the roster by which it checks the others."""

import hashlib
import json
import logging
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ..errors import BFSRError
from ..protocol.secure.keys import Members, key_text
from ..results.files import replacing

ROSTER, ROSTER_FORMAT = "roster.json", 1  # a study's to be sent, or the one that a site has pinned
_MISSHAPEN = ValueError, LookupError, TypeError, AttributeError  # as other JSON would raise

_log = logging.getLogger(__name__)


def write_roster(path: Path, members: Members) -> None:
    content = {"format_version": ROSTER_FORMAT, "sites": dict(sorted(members.keys.items()))}
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_roster(path: Path) -> Members:
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] == ROSTER_FORMAT:
            return Members.of(content["sites"])
    except OSError as error:
        raise BFSRError(f"Cannot read the roster {path.name}: {error.strerror}.") from None
    except (*_MISSHAPEN, RecursionError):
        pass
    raise BFSRError(f"{path.name} is not a roster, as `bfsr study roster` writes it.")


def changes(old: Members, new: Members) -> str:
    """As in "'west' is new, 'east' has left"."""

    def change(name: str) -> str:
        if name not in old.keys:
            return "is new"
        return "has another key" if name in new.keys else "has left"

    names = sorted({*old.keys, *new.keys})
    return ", ".join(f"{n!r} {change(n)}" for n in names if old.keys.get(n) != new.keys.get(n))


@dataclass(frozen=True)
class NodeIdentity:
    """A real node pins the first roster that it meets, and leaves others to its administrator.

    Its errors travel to the coordinator, so they name no folder.
    """

    name: str
    key_path: Path | None
    roster_path: Path

    @property
    def has_pinned(self) -> bool:
        return self.roster_path.exists()

    @property
    def refused_path(self) -> Path:
        """The last roster that the node refused, which `bfsr site pin` offers to pin."""
        return self.roster_path.with_stem(f"{self.roster_path.stem}-refused")

    def node_key(self) -> ec.EllipticCurvePrivateKey:
        if self.key_path is None:
            raise BFSRError(
                "Its node was started without the key that secure sums need. Its administrator "
                'adds key-path="FILE" to --node-config, with the file of '
                "--auth-supernode-private-key. Or set privacy.secure_sums=false."
            )
        with suppress(OSError, ValueError, TypeError, UnsupportedAlgorithm):
            key = serialization.load_ssh_private_key(self.key_path.read_bytes(), None)
            if isinstance(key, ec.EllipticCurvePrivateKey):
                return key
        raise BFSRError(f"Cannot read the node key {self.key_path.name}.")

    def check_member(self, members: Members) -> None:
        if members.keys.get(self.name) != key_text(self.node_key().public_key()):
            raise BFSRError(f"The roster does not have {self.name!r} with that site's own key.")

    def pin(self, members: Members) -> None:
        write_roster(self.roster_path, members)
        self.refused_path.unlink(missing_ok=True)

    def admit(self, members: Members) -> None:
        self.check_member(members)
        pinned = read_roster(self.roster_path) if self.has_pinned else None
        if pinned == members:
            return
        try:
            if pinned is None:
                self.pin(members)
            else:
                write_roster(self.refused_path, members)
        except BFSRError as error:
            _log.error("%s", error)
            raise BFSRError(f"It cannot write {self.roster_path.name}. See its log.") from None
        if pinned is None:
            _log.warning(
                "Pinned the roster of %s for secure sums. Its fingerprint is %s. The other sites "
                "should see the same.",
                *(", ".join(map(repr, members.names)), members.fingerprint),
            )
            return
        differs = f"The run's roster differs from the pinned one: {changes(pinned, members)}."
        option = f'--fingerprint "{members.fingerprint}"'
        _log.warning(
            "Refused a run. %s If you agree, and the other sites see the same fingerprint, run: "
            "bfsr site pin %s %s",
            *(differs, shlex.quote(str(self.roster_path.parent)), option),
        )
        raise BFSRError(f"{differs} Its administrator agrees with: bfsr site pin DIR {option}")


@dataclass(frozen=True)
class SimulatedIdentity:
    """Anyone can derive its node key. Whoever simulates sites has all their rows anyway."""

    name: str
    has_pinned = False

    def node_key(self) -> ec.EllipticCurvePrivateKey:
        digest = hashlib.sha256(self.name.encode(errors="backslashreplace")).digest()
        return ec.derive_private_key(int.from_bytes(digest), ec.SECP384R1())

    def admit(self, members: Members) -> None:
        """Each run is the first that it meets."""
