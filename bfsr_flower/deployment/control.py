"""Orders to a study's SuperLink."""

import json
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from ..errors import SiteError
from ..flower.internals import Control
from .folders import AUTHORITY
from .processes import environment, is_listening, program
from .study import CONNECTION, StudySettings


def flwr(folder: Path, *words: object) -> Any:
    command = [program("flwr"), *map(str, words), CONNECTION, "--format", "json"]
    done = subprocess.run(
        command, env=environment(folder.absolute() / "flwr"), capture_output=True, encoding="utf-8"
    )
    try:
        result = json.loads(done.stdout)
    except ValueError:
        result = {"error-message": (done.stdout + done.stderr).strip()}
    if not result.get("success"):
        raise SiteError(f"`flwr {words[0]}` failed: {result.get('error-message')}")
    return result


@contextmanager
def control(folder: Path) -> Iterator[Control]:
    url = f"https://127.0.0.1:{StudySettings.read(folder).link_port}"
    trusted = ssl.create_default_context(cafile=folder / AUTHORITY)
    try:
        with httpx.Client(base_url=url, verify=trusted, timeout=60, trust_env=False) as http:
            yield Control(http)
    except httpx.HTTPError as error:
        raise SiteError(f"The SuperLink did not take an order: {error}") from None


def is_served(folder: Path) -> bool:
    return is_listening(StudySettings.read(folder).link_port)


def superlink_process(folder: Path) -> str:
    """Its id changes whenever `bfsr study serve` starts it anew."""
    return path.read_text() if (path := folder / "superlink.pid").exists() else ""


def register_sites(folder: Path) -> None:
    """Tell the running SuperLink of each key that it does not know yet."""
    for name, member in StudySettings.read(folder).sites.items():
        if member.node is None:
            with control(folder) as link:
                node = str(link.register(load_ssh_public_key(member.key.encode())))
            settings = StudySettings.read(folder)
            settings.sites[name].node = node
            settings.write(folder)
