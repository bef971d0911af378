"""What a coordinator wants to know of a study: who is online, and what is about to expire."""

import contextlib
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from ..flower.internals import key_as_sent
from ..protocol.packing import package_version
from ..protocol.secure.keys import FEWEST_SITES
from .control import flwr, is_served
from .folders import AUTHORITY, CERTIFICATE
from .keys import certificate_fingerprint, expiry
from .processes import is_listening
from .study import StudySettings

_NOTICE = timedelta(days=60)


def expiry_warning(folder: Path) -> str:
    left = (end := expiry(folder / CERTIFICATE)) - datetime.now(UTC)
    if left > _NOTICE:
        return ""
    verb = "expires" if left > timedelta() else "expired"
    return f"The certificate {verb} on {end:%Y-%m-%d}. Run `bfsr study renew {folder}`."


def _versions(folder: Path) -> dict[str, str]:
    """By the sites' keys, as nginx has logged them. A stock SuperNode does not say its own."""
    versions = {}
    with contextlib.suppress(OSError), (folder / "nodes.log").open("rb") as log:
        for line in log:
            with contextlib.suppress(ValueError):  # as after a full disk
                joined = json.loads(line)
                versions[joined["key"]] = joined["version"]
    return versions


def study_status(folder: Path) -> tuple[list[str], list[tuple[str, str, str, str]]]:
    """Lines about the study, and for each site its name, state, since when, and version."""
    settings, served = StudySettings.read(folder), is_served(folder)
    address = f"{settings.host}:{settings.port}"
    lines = [f"The study is served at {address}, with bfsr-flower {package_version()}."]
    if not served:
        lines = [f"The study is not being served at {address}. Run `bfsr study serve {folder}`."]
    elif not is_listening(settings.port):
        lines.append(f"The SuperLink runs, but no nginx answers at 127.0.0.1:{settings.port}.")
    lines += [
        expiry_warning(folder) or f"The certificate expires on {expiry(folder / CERTIFICATE):%F}.",
        f"Its authority, {AUTHORITY}, expires on {expiry(folder / AUTHORITY):%F} and has the "
        f"fingerprint {certificate_fingerprint(folder / AUTHORITY)}.",
    ]
    if len(settings.sites) >= FEWEST_SITES:
        lines.append(f"The roster's fingerprint is {settings.members.fingerprint}.")
    listed = flwr(folder, "supernode", "list")["nodes"] if served else []
    nodes, versions, sites = {str(n["node-id"]): n for n in listed}, _versions(folder), []
    for name, member in settings.sites.items():
        node = nodes.get(member.node or "", {"status": "registered" if served else "offline"})
        state, since = node["status"], node.get(f"{node['status']}-at", "")
        if state == "registered":
            state, since = "never connected", ""
        version = versions.get(key_as_sent(load_ssh_public_key(member.key.encode())))
        if version and version != package_version():
            version += f" (needs {package_version()})"
        sites.append((name, state, since, version or "unknown"))
    return lines, sites
