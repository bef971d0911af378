"""Orders to a study's SuperLink, through the `flwr` command."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from ..errors import SiteError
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


def is_served(folder: Path) -> bool:
    return is_listening(StudySettings.read(folder).link_port)


def superlink_process(folder: Path) -> str:
    """Its id changes whenever `bfsr study serve` starts it anew."""
    return path.read_text() if (path := folder / "superlink.pid").exists() else ""


def register_sites(folder: Path) -> None:
    """Tell the running SuperLink of each key that it does not know yet."""
    for name, member in StudySettings.read(folder).sites.items():
        if member.node is None:
            with tempfile.TemporaryDirectory() as scratch:
                (key := Path(scratch, "key.pub")).write_text(member.key)
                node = str(flwr(folder, "supernode", "register", key)["node-id"])
            settings = StudySettings.read(folder)
            settings.sites[name].node = node
            settings.write(folder)
