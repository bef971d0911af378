"""A site's folder: its key, policy, pinned roster and audit log."""

import re
import shutil
from pathlib import Path
from typing import ClassVar

from ..errors import BFSRError
from ..flower.identities import ROSTER, NodeIdentity, read_roster
from ..protocol.secure.keys import Members, check_count
from ..tables.readers.decoding import check_encoding
from .folders import AUTHORITY, HOST, Settings, make_private
from .keys import certificate_fingerprint, make_node_key

POLICY, AUDIT, KEY = "policy.toml", "audit.jsonl", "node.key"


class SiteSettings(Settings):
    file: ClassVar[str] = "site.json"
    name: str
    data: Path
    coordinator: str
    site_column: str | None = None  # in a rehearsal, where one file may hold several sites
    encoding: str | None = None  # of the table, if it is not to be detected


def init_site(folder: Path, settings: SiteSettings, authority: Path, policy: str) -> Path:
    """`policy` is the text of one. Returns the public key's file."""
    if not re.fullmatch(rf"{HOST}:\d{{1,5}}", settings.coordinator):
        raise BFSRError(f"Give the coordinator as HOST:PORT, and not as {settings.coordinator!r}.")
    if not settings.data.is_file():
        raise BFSRError(f"The file {settings.data} does not exist. Check its name and folder.")
    check_encoding(settings.encoding)
    certificate_fingerprint(authority)
    make_private(folder)
    shutil.copyfile(authority, folder / AUTHORITY)
    (folder / POLICY).write_text(policy, encoding="utf-8")
    make_node_key(folder / KEY, public := folder / "node.pub")
    settings.write(folder)
    return public


def own_identity(folder: Path) -> NodeIdentity:
    return NodeIdentity(SiteSettings.read(folder).name, folder / KEY, folder / ROSTER)


def own_roster(folder: Path, file: Path) -> Members:
    """Refuses one that the site could not use."""
    members = read_roster(file)
    own_identity(folder).check_member(members)
    check_count(len(members.names))
    return members


def pin_roster(folder: Path, file: Path, fingerprint: str) -> Members:
    """The `fingerprint` is the one that the administrator has confirmed with the other sites."""
    members = own_roster(folder, file)
    if re.sub(r"[\s:-]", "", fingerprint).lower() != members.fingerprint.replace(" ", ""):
        raise BFSRError(
            f"{file.name} has another fingerprint than the one you gave, so it is not pinned. It "
            "may not be the roster that the other sites have."
        )
    own_identity(folder).pin(members)
    return members


def node_config(folder: Path) -> dict[str, str]:
    """What the ClientApp is told, as by `flower-supernode --node-config`."""
    settings, folder = SiteSettings.read(folder), folder.absolute()
    return {
        "site-name": settings.name,
        "site-column": settings.site_column or "",
        "data-path": str(settings.data),
        "encoding": settings.encoding or "",
        "policy-path": str(folder / POLICY),
        "audit-path": str(folder / AUDIT),
        "key-path": str(folder / KEY),
    }
