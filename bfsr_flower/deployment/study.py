"""A coordinator's folder: its certificates, roster, Flower app and nginx configuration."""

import re
from importlib.resources import files
from pathlib import Path
from typing import ClassVar

import tomli_w
from pydantic import BaseModel, Field

from ..errors import BFSRError, suggest
from ..flower.identities import ROSTER, write_roster
from ..flower.run_config import DEFAULTS
from ..protocol.packing import package_version
from ..protocol.secure.keys import Members, check_count
from ..results.files import keep_private
from ..tables.schema import column_key
from .folders import AUTHORITY, HOST, VERSION_HEADER, Settings, make_private
from .keys import issue_certificate, read_public_key

CONNECTION, NGINX = "study", "nginx.conf"
# The bundle names the installed package's apps, and has no code but this.
_APP = "from bfsr_flower.flower import {0}_app\n\napp = {0}_app.app\n"
_PROJECT = {
    "name": "bfsr-study",
    "description": "A study with bfsr-flower",
    "license": "Apache-2.0",
}
_FLOWER_APP = {
    "publisher": "bfsr",
    "fab-include": ["bfsr_study/server.py", "bfsr_study/client.py"],
    "components": {"serverapp": "bfsr_study.server:app", "clientapp": "bfsr_study.client:app"},
    "config": {**DEFAULTS, "dataset": ""},
}


class Member(BaseModel):
    key: str
    node: str | None = None  # its id, once the SuperLink knows the key


class StudySettings(Settings):
    file: ClassVar[str] = "study.json"
    host: str
    port: int = Field(ge=1, le=65535)
    link_port: int = Field(ge=1, le=65535)
    sites: dict[str, Member] = Field(default_factory=dict)

    @property
    def members(self) -> Members:
        return Members({name: own.key for name, own in self.sites.items()})


def init_study(folder: Path, host: str, port: int, link_port: int) -> None:
    if not re.fullmatch(HOST, host):
        raise BFSRError(f"{host!r} is no host name or IPv4 address. Give it without a port.")
    if port == link_port:
        raise BFSRError("The sites' port and the SuperLink's own must differ.")
    make_private(folder)
    issue_certificate(folder, host)
    (settings := StudySettings(host=host, port=port, link_port=link_port)).write(folder)
    _write_nginx(folder, settings)
    refresh(folder)


def _write_nginx(folder: Path, settings: StudySettings) -> None:
    interface = "127.0.0.1:" if settings.host in ("127.0.0.1", "localhost") else ""
    text = files(__package__).joinpath(NGINX).read_text()
    text = text.replace("@LISTEN@", f"{interface}{settings.port}")
    (folder / NGINX).write_text(text.replace("@LINK_PORT@", str(settings.link_port)))


def refresh(folder: Path) -> None:
    """Write what follows the installation and the folder: the app, its connection and version."""
    settings = StudySettings.read(folder)
    keep_private(folder)  # again, since a copy or a restored backup may be open
    if folder.stat().st_mode & 0o077:
        raise BFSRError(f"Other accounts cannot be kept out of {folder}. Move it to a local disk.")
    (folder / "version.conf").write_text(f'add_header {VERSION_HEADER} "{package_version()}";\n')
    for path in (package := folder / "app" / "bfsr_study"), folder / "flwr":
        path.mkdir(parents=True, exist_ok=True)
    for role in ("server", "client"):
        (package / f"{role}.py").write_text(_APP.format(role))
    project = _PROJECT | {"version": package_version()}
    tables = {"project": project, "tool": {"flwr": {"app": _FLOWER_APP}}}
    (package.parent / "pyproject.toml").write_text(tomli_w.dumps(tables))
    link = {
        "address": f"127.0.0.1:{settings.link_port}",
        "root-certificates": str(folder.absolute() / AUTHORITY),
    }
    links = {"superlink": {"default": CONNECTION, CONNECTION: link}}
    (folder / "flwr" / "config.toml").write_text(tomli_w.dumps(links), encoding="utf-8")


def add_site(folder: Path, name: str, key_file: Path) -> None:
    settings, key = StudySettings.read(folder), read_public_key(key_file)
    for known, member in settings.sites.items():
        if column_key(known) == column_key(name) or member.key == key:
            raise BFSRError(f"The site {known!r} already has this name or key. Remove it first.")
    settings.sites[name] = Member(key=key)
    settings.write(folder)


def export_roster(folder: Path) -> Members:
    members = StudySettings.read(folder).members
    check_count(len(members.names))
    write_roster(folder / ROSTER, members)
    return members


def remove_site(folder: Path, name: str) -> None:
    settings = StudySettings.read(folder)
    if name not in settings.sites:
        raise BFSRError(f"The study has no site {name!r}. {suggest(name, settings.sites)}")
    del settings.sites[name]
    settings.write(folder)
