"""A site's folder: its key, policy and audit log, and the SuperNode that uses them."""

import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import ClassVar

from ..errors import BFSRError
from ..site.policy import TEMPLATE, read_policy
from .folders import HOST, Settings, as_toml, make_private
from .keys import certificate_fingerprint, make_node_key
from .processes import environment, free_ports, program

POLICY, AUDIT = "policy.toml", "audit.jsonl"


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
    shutil.copyfile(authority, folder / "ca.crt")
    (folder / POLICY).write_text(TEMPLATE)
    make_node_key(folder / "node.key", public := folder / "node.pub")
    settings.write(folder)
    return public


def node_command(folder: Path) -> tuple[list[str], dict[str, str]]:
    """The command that starts the site's SuperNode, and its environment."""
    settings, folder = SiteSettings.read(folder), folder.absolute()
    read_policy(folder / POLICY)
    config = {
        "site-name": settings.name,
        "site-column": settings.site_column or "",
        "data-path": str(settings.data),
        "policy-path": str(folder / POLICY),
        "audit-path": str(folder / AUDIT),
        "cache-path": str(folder / "rows-cache.npz"),
    }
    (folder / "node-config.toml").write_text(as_toml(config), encoding="utf-8")
    command = [
        *(program("flower-supernode"), "--superlink", settings.coordinator),
        *("--root-certificates", str(folder / "ca.crt")),
        *("--auth-supernode-private-key", str(folder / "node.key")),
        *("--host", "127.0.0.1", "--port", str(free_ports(1)[0])),
        *("--node-config", str(folder / "node-config.toml")),
    ]
    own = {
        "PATH": str(_only_programs(folder / "bin")),
        "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.25",
        "PYTENSOR_FLAGS": f"cxx=,base_compiledir={folder / 'pytensor'}",
        "OPENBLAS_NUM_THREADS": "1",
    }
    return command, environment(folder / "flwr") | own


def _only_programs(folder: Path) -> Path:
    """A folder for the node's whole PATH.

    Flower starts a program by name for each task, and that program runs the coordinator's code.
    Here the one for a ClientApp runs this installation's instead, and those for other tasks are
    absent.
    """
    folder.mkdir(exist_ok=True)
    commands = {
        "flower-superexec": [program("flower-superexec")],
        "flwr-clientapp": [sys.executable, "-P", "-m", "bfsr_flower.flower.installed_app"],
    }
    for name, command in commands.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (folder / name).chmod(0o700)
    return folder
