"""Flower's programs and nginx as child processes, none of which outlives its caller."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sysconfig
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import BFSRError, SiteError

_STARTUP = 120.0  # seconds
_GRACE = 10.0


def program(name: str) -> str:
    """Flower's programs are those of this installation, whether or not it is on the PATH."""
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", ""), "/usr/sbin"]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise BFSRError(f"The program {name} is not installed.")


def environment(home: Path) -> dict[str, str]:
    """With a Flower home of its own, and none of Flower's outbound calls."""
    return os.environ | {
        "FLWR_HOME": str(home),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "NO_PROXY": ",".join(filter(None, [os.environ.get("NO_PROXY"), "127.0.0.1"])),
        "PATH": os.pathsep.join([str(Path(program("flwr")).parent), os.environ.get("PATH", "")]),
    }


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(
    command: Sequence[object], env: Mapping[str, str], log: Path, port: int | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """The process, once it listens on `port`. It ends with the block, with all that it started."""
    if port and is_listening(port):
        raise BFSRError(f"The port {port} is in use. Is the study being served already?")
    with log.open("ab") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            env=env,
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + _STARTUP
        while port and not is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                last = log.read_text(errors="replace").strip().splitlines()[-3:]
                raise SiteError("\n".join([f"{Path(str(command[0])).name} did not start:", *last]))
            time.sleep(0.1)
        yield process
    finally:
        _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    try:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(_GRACE)
    finally:  # also on a second Ctrl-C
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def ending_on_signals() -> Iterator[None]:
    """A request to terminate unwinds the stack as Ctrl-C does, so that children are ended."""

    def leave(number: int, _: Any) -> None:
        raise SystemExit(128 + number)

    before = {number: signal.signal(number, leave) for number in (signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
