"""Drives a served study through the `flwr` command, and tells a failed run from a finished one."""

import contextlib
import json
import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import BFSRError, SiteError
from ..flower.run_config import MISTAKE, list_of
from ..study.plan import Monitor
from .folders import as_toml
from .processes import environment, is_listening, program
from .study import CONNECTION, StudySettings, refresh

_PROGRESS = re.compile(r"(Fitting|Search|Updating|Posterior) (\d+)/(\d+) ?(.*)")
_NEWS = ("No answer came", "Waiting for", "Resumed", "A node called", "The reply of", "Finished:")


def _flwr(folder: Path, *words: object) -> Any:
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


def register_sites(folder: Path) -> None:
    """Tell the running SuperLink of each key that it does not know yet."""
    for name, member in StudySettings.read(folder).sites.items():
        if member.node is None:
            with tempfile.TemporaryDirectory() as scratch:
                (key := Path(scratch, "key.pub")).write_text(member.key)
                node = str(_flwr(folder, "supernode", "register", key)["node-id"])
            settings = StudySettings.read(folder)
            settings.sites[name].node = node
            settings.write(folder)


def unregister(folder: Path, node: str) -> None:
    _flwr(folder, "supernode", "unregister", node)


def launch(folder: Path, run_config: Mapping[str, object], monitor: Monitor) -> None:
    """Returns when the run has finished. Ctrl-C stops it, and leaves its checkpoint."""
    if not StudySettings.read(folder).sites:
        raise BFSRError("The study has no sites. Add each with `bfsr study add-site`.")
    if not is_served(folder):
        raise BFSRError(f"The study is not being served. Start `bfsr study serve {folder}` first.")
    refresh(folder)
    register_sites(folder)
    roster = list_of(f"{n}@{member.node}" for n, member in StudySettings.read(folder).sites.items())
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "run.toml")
        path.write_text(as_toml({**run_config, "roster": roster}), encoding="utf-8")
        run = _flwr(folder, "run", "--run-config", path, folder / "app")["run-id"]
    try:
        while not (facts := _follow(folder, run, monitor))["status"].startswith("finished"):
            monitor.notice("The log broke off, and the run goes on.")
    except (KeyboardInterrupt, SystemExit):
        with contextlib.suppress(SiteError):
            _flwr(folder, "stop", run)
        raise
    if facts["status"] != "finished:completed":
        details = str(facts["status-details"] or facts["status"])
        if MISTAKE in details:
            raise BFSRError(details.partition(MISTAKE)[2])
        raise SiteError(f"The run failed: {details}")


def _follow(folder: Path, run: str, monitor: Monitor) -> Any:
    """Relay the run's log until it ends, and return the run's state."""
    with subprocess.Popen(
        [program("flwr"), "log", run, CONNECTION, "--stream"],
        env=environment(folder.absolute() / "flwr"),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        encoding="utf-8",
    ) as process:
        try:
            for line in process.stdout or ():
                if progress := _PROGRESS.match(line):
                    monitor.report(progress[1], int(progress[2]), int(progress[3]), progress[4])
                elif line.startswith(_NEWS):
                    monitor.notice(line.rstrip())
        finally:
            process.kill()
    if not is_served(folder):
        raise SiteError("The SuperLink has stopped. Serve the study again.")
    return _flwr(folder, "ls", "--run-id", run)["runs"][0]
