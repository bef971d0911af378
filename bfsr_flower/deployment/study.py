"""A coordinator's folder: its certificates, roster and Flower app, and its servers."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from subprocess import Popen
from typing import ClassVar

from pydantic import BaseModel, Field

from ..errors import BFSRError, SiteError, suggest
from ..flower.run_config import DEFAULTS
from ..tables.schema import column_key
from .folders import HOST, Settings, as_toml, make_private
from .keys import make_certificates, read_public_key
from .processes import environment, program, running

CONNECTION = "study"
AUTHORITY = "ca.crt"
_NOBODY = 65534
# The bundle names the installed package's apps, and has no code but this.
_APP = "from bfsr_flower.flower import {0}_app\n\napp = {0}_app.app\n"
_PROJECT = """\
[project]
name = "bfsr-study"
version = "{version}"
description = "A study with bfsr-flower"
license = "Apache-2.0"

[tool.flwr.app]
publisher = "bfsr"
fab-include = ["bfsr_study/server.py", "bfsr_study/client.py"]

[tool.flwr.app.components]
serverapp = "bfsr_study.server:app"
clientapp = "bfsr_study.client:app"

[tool.flwr.app.config]
"""


class Member(BaseModel):
    key: str
    node: str | None = None  # its id, once the SuperLink knows the key


class StudySettings(Settings):
    file: ClassVar[str] = "study.json"
    host: str
    port: int = Field(ge=1, le=65535)
    link_port: int = Field(ge=1, le=65535)
    sites: dict[str, Member] = Field(default_factory=dict)


def init_study(folder: Path, host: str, port: int, link_port: int) -> None:
    if not re.fullmatch(HOST, host):
        raise BFSRError(f"{host!r} is no host name or IPv4 address. Give it without a port.")
    if port == link_port:
        raise BFSRError("The sites' port and the SuperLink's own must differ.")
    make_private(folder)
    make_certificates(host, folder / AUTHORITY, folder / "server.crt", folder / "server.key")
    listen = f"127.0.0.1:{port}" if host in ("127.0.0.1", "localhost") else str(port)
    template = files(__package__).joinpath("nginx.conf").read_text()
    filled = template.replace("@LISTEN@", listen).replace("@LINK_PORT@", str(link_port))
    (folder / "nginx.conf").write_text(filled)
    StudySettings(host=host, port=port, link_port=link_port).write(folder)
    refresh(folder)


def refresh(folder: Path) -> None:
    """Write the app and Flower's connection, which follow the installation and the folder."""
    settings = StudySettings.read(folder)
    for path in (package := folder / "app" / "bfsr_study"), folder / "flwr":
        path.mkdir(parents=True, exist_ok=True)
    for role in ("server", "client"):
        (package / f"{role}.py").write_text(_APP.format(role))
    project = _PROJECT.format(version=version("bfsr-flower")) + as_toml({**DEFAULTS, "dataset": ""})
    (package.parent / "pyproject.toml").write_text(project)
    link = {
        "address": f"127.0.0.1:{settings.link_port}",
        "root-certificates": str(folder.absolute() / AUTHORITY),
    }
    head = f'[superlink]\ndefault = "{CONNECTION}"\n\n[superlink.{CONNECTION}]\n'
    (folder / "flwr" / "config.toml").write_text(head + as_toml(link), encoding="utf-8")


def add_site(folder: Path, name: str, key_file: Path) -> None:
    settings, key = StudySettings.read(folder), read_public_key(key_file)
    for known, member in settings.sites.items():
        if column_key(known) == column_key(name) or member.key == key:
            raise BFSRError(f"The site {known!r} already has this name or key. Remove it first.")
    settings.sites[name] = Member(key=key)
    settings.write(folder)


def remove_site(folder: Path, name: str) -> None:
    settings = StudySettings.read(folder)
    if name not in settings.sites:
        raise BFSRError(f"The study has no site {name!r}. {suggest(name, settings.sites)}")
    del settings.sites[name]
    settings.write(folder)


@contextmanager
def serving(folder: Path, proxy: bool) -> Iterator[list[Popen[bytes]]]:
    """The SuperLink on loopback, and before it nginx."""
    settings, folder = StudySettings.read(folder), folder.absolute()
    nginx = program("nginx") if proxy else None
    refresh(folder)
    env = environment(folder / "flwr")
    link = [
        *(program("flower-superlink"), "--host", "127.0.0.1", "--port", settings.link_port),
        *("--ssl-ca-certfile", folder / AUTHORITY, "--ssl-certfile", folder / "server.crt"),
        *("--ssl-keyfile", folder / "server.key", "--enable-supernode-auth"),
        *("--database", folder / "superlink.db", "--disable-runtime-dependency-installation"),
    ]
    with ExitStack() as stack:
        processes = [
            stack.enter_context(running(link, env, folder / "superlink.log", settings.link_port))
        ]
        if nginx:
            command = [nginx, "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr"]
            if _is_only_user(folder):
                command += ["-g", "user root; master_process off;"]
            processes.append(
                stack.enter_context(running(command, env, folder / "nginx.log", settings.port))
            )
        yield processes


def _is_only_user(folder: Path) -> bool:
    """As root is in a rootless container, where nginx has no other user for its workers."""
    (temporary := folder / "nginx-temp").mkdir(exist_ok=True)
    try:
        if os.geteuid() == 0:
            os.chown(temporary, _NOBODY, -1)
    except OSError:
        return True
    return False


def watch(processes: list[Popen[bytes]], folder: Path) -> None:
    while all(process.poll() is None for process in processes):
        time.sleep(0.5)
    raise SiteError(f"The SuperLink or nginx has stopped. See their logs in {folder}.")
