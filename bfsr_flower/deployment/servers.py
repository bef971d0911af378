"""A study's servers: the SuperLink on loopback, and before it nginx."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from ..errors import BFSRError, SiteError
from .control import register_sites
from .folders import AUTHORITY, CERTIFICATE, CERTIFICATE_KEY
from .keys import expiry
from .processes import environment, is_listening, program, running
from .status import expiry_warning
from .study import NGINX, StudySettings, refresh

_NOBODY = 65534


class Server:
    def __init__(self, name: str, folder: Path, port: int, command: Sequence[object]) -> None:
        self.name, self.log = name, folder / f"{name.lower()}.log"
        self._folder, self._port, self._command, self._held = folder, port, command, ExitStack()

    def start(self) -> None:
        env = environment(self._folder / "flwr")
        self._process = self._held.enter_context(running(self._command, env, self.log, self._port))

    def close(self) -> None:
        self._held.close()

    def revive(self) -> bool:
        """Whether it had to be started again. It is not, while another process has its port."""
        if self._process.poll() is None:
            return False
        self.close()
        try:
            self.start()
        except (BFSRError, SiteError):
            if is_listening(self._port):
                return False
            raise
        return True


@contextmanager
def serving(folder: Path, proxy: bool) -> Iterator[list[Server]]:
    settings, folder = StudySettings.read(folder), folder.absolute()
    if expiry(folder / CERTIFICATE) < datetime.now(UTC):
        raise BFSRError(expiry_warning(folder))
    refresh(folder)
    link = [
        *(sys.executable, "-P", "-m", "bfsr_flower.flower.superlink"),
        *("--host", "127.0.0.1", "--port", settings.link_port),
        *("--ssl-ca-certfile", folder / AUTHORITY, "--ssl-certfile", folder / CERTIFICATE),
        *("--ssl-keyfile", folder / CERTIFICATE_KEY, "--enable-supernode-auth"),
        *("--database", folder / "superlink.db", "--disable-runtime-dependency-installation"),
    ]
    servers = [Server("SuperLink", folder, settings.link_port, link)]
    if proxy:
        command = [program("nginx"), "-p", folder, "-c", folder / NGINX]
        if _is_only_user(folder):
            command += ["-g", "user root; master_process off;"]
        servers.append(Server("nginx", folder, settings.port, command))
    with ExitStack() as stack:
        for server in servers:
            stack.enter_context(closing(server)).start()
            register_sites(folder)  # before nginx lets in a node that would be told it is unknown
        yield servers


def _is_only_user(folder: Path) -> bool:
    """As root is in a rootless container, where nginx has no other user for its workers."""
    (temporary := folder / "nginx-temp").mkdir(exist_ok=True)
    try:
        if os.geteuid() == 0:
            os.chown(temporary, _NOBODY, -1)
    except OSError:
        return True
    return False


def watch(servers: list[Server], say: Callable[[str], None]) -> None:
    """Until it is interrupted, or a server that has stopped cannot be started again."""
    while True:
        time.sleep(0.5)
        for server in servers:
            if server.revive():
                say(f"{server.name} had stopped, and runs again. See {server.log}.")
