"""A site's folder: its key, policy and audit log."""

import re
import shutil
from pathlib import Path
from typing import ClassVar

from ..errors import BFSRError
from ..site.policy import TEMPLATE
from .folders import AUTHORITY, HOST, Settings, make_private
from .keys import certificate_fingerprint, make_node_key

POLICY, AUDIT, KEY = "policy.toml", "audit.jsonl", "node.key"


class SiteSettings(Settings):
    file: ClassVar[str] = "site.json"
    name: str
    data: Path
    coordinator: str
    site_column: str | None = None  # in a rehearsal, where one file may hold several sites


def init_site(folder: Path, settings: SiteSettings, authority: Path) -> Path:
    """Returns the public key's file."""
    if not re.fullmatch(rf"{HOST}:\d{{1,5}}", settings.coordinator):
        raise BFSRError(f"Give the coordinator as HOST:PORT, and not as {settings.coordinator!r}.")
    if not settings.data.is_file():
        raise BFSRError(f"The file {settings.data} does not exist. Check its name and folder.")
    certificate_fingerprint(authority)
    make_private(folder)
    shutil.copyfile(authority, folder / AUTHORITY)
    (folder / POLICY).write_text(TEMPLATE)
    make_node_key(folder / KEY, public := folder / "node.pub")
    settings.write(folder)
    return public


def node_config(folder: Path) -> dict[str, str]:
    """What the ClientApp is told, as by `flower-supernode --node-config`."""
    settings, folder = SiteSettings.read(folder), folder.absolute()
    return {
        "site-name": settings.name,
        "site-column": settings.site_column or "",
        "data-path": str(settings.data),
        "policy-path": str(folder / POLICY),
        "audit-path": str(folder / AUDIT),
    }
