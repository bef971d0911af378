"""Starts a run of a served study, follows it, and tells a failed run from a finished one."""

import contextlib
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import tomli_w
from filelock import FileLock, Timeout

from ..errors import BFSRError, SiteError
from ..flower.run_config import MISTAKE, NEWS, list_of
from ..study.monitor import Monitor
from .control import control, flwr, is_served, register_sites, superlink_process
from .processes import environment, program
from .study import CONNECTION, StudySettings, refresh

_PROGRESS = re.compile(r"([A-Z][a-z]+) (\d+)/(\d+) ?(.*)")
_RESTART = 60.0  # seconds to wait for a SuperLink that has stopped
_MOST_RESTARTS = 5


class _SuperLinkStoppedError(Exception):
    """Its run has ended with it."""


def launch(folder: Path, run_config: Mapping[str, object], monitor: Monitor) -> None:
    """Returns when the run has finished. Ctrl-C stops it, and leaves its checkpoint."""
    if not StudySettings.read(folder).sites:
        raise BFSRError("The study has no sites. Add each with `bfsr study add-site`.")
    if not is_served(folder):
        raise BFSRError(f"The study is not being served. Start `bfsr study serve {folder}` first.")
    turn = FileLock(folder / "run.lock")
    try:
        turn.acquire(timeout=0)
    except Timeout:
        monitor.notice("Another study is using these sites. This one starts when that has ended.")
        turn.acquire()
    try:
        _run(folder, run_config, monitor)
    finally:
        turn.release()


def _run(folder: Path, run_config: Mapping[str, object], monitor: Monitor) -> None:
    refresh(folder)
    register_sites(folder)
    roster = list_of(f"{n}@{member.node}" for n, member in StudySettings.read(folder).sites.items())
    config = {**run_config, "roster": roster}
    for _ in range(_MOST_RESTARTS):
        run = _submit(folder, config)
        try:
            return _see_through(folder, run, monitor)
        except _SuperLinkStoppedError:
            monitor.notice("The SuperLink has stopped. The study resumes if it is soon back.")
        except (KeyboardInterrupt, SystemExit):
            _stop(folder, run)
            raise
        deadline = time.monotonic() + _RESTART
        while not is_served(folder):
            if time.monotonic() > deadline:
                raise SiteError("The SuperLink has stopped. Serve the study again.")
            time.sleep(0.5)
        _stop(folder, run)
        config["resume"] = True
    raise SiteError(f"The SuperLink keeps stopping. See {folder / 'superlink.log'}.")


def _submit(folder: Path, config: Mapping[str, object]) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "run.toml")).write_text(tomli_w.dumps(config), encoding="utf-8")
        return flwr(folder, "run", "--run-config", path, folder / "app")["run-id"]


def _stop(folder: Path, run: str) -> None:
    with contextlib.suppress(SiteError):
        flwr(folder, "stop", run)


def _see_through(folder: Path, run: str, monitor: Monitor) -> None:
    process = superlink_process(folder)
    while True:
        _relay_log(folder, run, monitor)
        try:
            with control(folder) as link:
                status, details = link.status(int(run))
        finally:
            if not is_served(folder) or superlink_process(folder) != process:
                raise _SuperLinkStoppedError
        if status.startswith("finished"):
            break
        monitor.notice("The log broke off, and the run goes on.")
    if status != "finished:completed":
        if MISTAKE in details:
            raise BFSRError(details.partition(MISTAKE)[2])
        raise SiteError(f"The run failed: {details or status}")


def _relay_log(folder: Path, run: str, monitor: Monitor) -> None:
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
                elif line.startswith(NEWS):
                    monitor.notice(line.removeprefix(NEWS).rstrip())
        finally:
            process.kill()
