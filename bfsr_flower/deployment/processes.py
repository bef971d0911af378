"""Flower's programs and nginx as child processes, none of which outlives its caller."""

import _thread
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from ..errors import BFSRError, SiteError

_STARTUP = 120.0  # seconds
_GRACE = 10.0
_SIGNAL_AGAIN = 0.05
_MARK = "BFSR_STARTED_AS"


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
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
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
            env={**env, _MARK: (mark := uuid.uuid4().hex)},
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        # Written first, so that whoever finds the port open again can see that the process is new.
        log.with_suffix(".pid").write_text(f"{process.pid}\n")
        deadline = time.monotonic() + _STARTUP
        while port and not is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                last = log.read_text(errors="replace").strip().splitlines()[-3:]
                raise SiteError("\n".join([f"{log.stem} did not start:", *last]))
            time.sleep(0.1)
        yield process
    finally:
        _end(process, mark)


def _end(process: subprocess.Popen[bytes], mark: str) -> None:
    try:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(_GRACE)
    finally:  # also on a second Ctrl-C
        process.kill()
        process.wait()
        deadline = time.monotonic() + _GRACE
        while (left := _descendants(mark)) and time.monotonic() < deadline:
            for other in left:
                with contextlib.suppress(psutil.Error):
                    other.kill()
            time.sleep(0.05)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)  # nginx's workers clear their environment


def _descendants(mark: str) -> list[psutil.Process]:
    """By what they inherited, since orphans lose their parent and may leave their group."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(_MARK) == mark:
                found.append(process)
    return found


@contextlib.contextmanager
def ending_on_signals() -> Iterator[None]:
    """A request to terminate unwinds the stack as Ctrl-C does, so that children are ended."""

    def leave(number: int, _: Any) -> None:
        raise SystemExit(128 + number)

    def repeat_if_lost(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised in a finalizer or a callback from C, such as numba's."""
        match lost.exc_value:
            case KeyboardInterrupt():
                number = int(signal.SIGINT)
            case SystemExit(code=int(code)) if code - 128 in heeded:
                number = code - 128
            case _:
                report(lost)
                return
        threading.Timer(_SIGNAL_AGAIN, _thread.interrupt_main, [number]).start()

    wanted = [own for own in signal.Signals if own.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]
    heeded = [own for own in wanted if signal.getsignal(own) != signal.SIG_IGN]  # as under nohup
    before = {number: signal.signal(number, leave) for number in heeded}
    report, sys.unraisablehook = sys.unraisablehook, repeat_if_lost
    try:
        yield
    finally:
        sys.unraisablehook = report
        for number, handler in before.items():
            signal.signal(number, handler)
