"""A site's resident node: one process that waits for questions and answers them.

After any fault it joins the study anew. That tells the coordinator to ask again whatever may have
been lost, so the node needs no other way to recover.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx
from filelock import FileLock, Timeout

from ..errors import BFSRError
from ..flower import client_app
from ..flower.envelope import unwrap, version_mismatch
from ..flower.internals import PRESUMED_ONLINE, Fleet
from ..protocol.packing import package_version
from ..results.files import replacing, writing
from ..site.policy import read_policy
from .folders import AUTHORITY, VERSION_HEADER
from .keys import read_node_key
from .route import Fault, Route
from .site import KEY, POLICY, SiteSettings, node_config

_NODE_ID, _LOCK = "node.id", "node.lock"
_FIRST_RETRY, _LONGEST_RETRY = 0.25, 5.0
_NOT_ON_ROSTER = (
    "The coordinator does not have this site's key on its roster. Send it {}, for `bfsr study "
    "add-site`. If it has done that, another node uses the key, or did until a minute ago."
)


class Node:
    def __init__(self, folder: Path, trust: Path | None) -> None:
        self._folder, self._settings = folder, SiteSettings.read(folder)
        self.route = Route(self._settings.coordinator, folder / AUTHORITY, trust)
        self.route.http.headers[VERSION_HEADER] = package_version()
        self.route.http.event_hooks["response"].append(self._note_version)
        self.coordinator_version: str | None = None  # its nginx says it, and so does each question
        self._fleet = Fleet(self.route.http, read_node_key(folder / KEY), self._stored_id())
        self._is_joined = threading.Event()  # else a heartbeat would bar the activation
        self._maybe_online_until = 0.0

    def _stored_id(self) -> int:
        with contextlib.suppress(OSError, ValueError):
            return int((self._folder / _NODE_ID).read_text()) % 2**64
        return 0

    def _note_version(self, response: httpx.Response) -> None:
        if response.is_success:
            self.coordinator_version = response.headers.get(VERSION_HEADER)

    @contextlib.contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise self.route.explain(error) from None

    @contextlib.contextmanager
    def _sole(self) -> Iterator[bool]:
        """Whether no other node runs from this folder. If so, it is offline after the block."""
        lock = FileLock(self._folder / _LOCK)
        with writing(self._folder / _LOCK), contextlib.suppress(Timeout):
            lock.acquire(timeout=0)
        try:
            yield lock.is_locked
        finally:
            if lock.is_locked and self._fleet.node:
                self._is_joined.clear()
                with contextlib.suppress(httpx.HTTPError):
                    self.route.http.timeout = httpx.Timeout(_LONGEST_RETRY)
                    self._fleet.deactivate()
            lock.release()

    def _join(self) -> None:
        """With its stored id, a node that has crashed need not wait until it counts as offline."""
        known = self._fleet.node
        self._is_joined.clear()
        try:
            if known:
                self._fleet.deactivate()
        except httpx.HTTPStatusError as error:
            if error.response.is_server_error:
                raise
        else:  # a heartbeat that is on its way may still bar the activation
            self._maybe_online_until = max(
                self._maybe_online_until, time.monotonic() + _LONGEST_RETRY * bool(known)
            )
        try:
            self._fleet.activate()
        except httpx.HTTPError as error:
            self._judge_failed_activation(error)
            raise
        self._is_joined.set()
        if self._fleet.node != known:
            with replacing(self._folder / _NODE_ID) as partial:
                partial.write_text(str(self._fleet.node))
        _check_version(self.coordinator_version)

    def _judge_failed_activation(self, error: httpx.HTTPError) -> None:
        """An activation whose answer was lost bars the next one, as an unknown key does."""
        status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
        if status == httpx.codes.PRECONDITION_FAILED:
            text = _NOT_ON_ROSTER.format(self._folder / "node.pub")
            raise Fault("roster", text, lasting=time.monotonic() > self._maybe_online_until)
        if not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            self._maybe_online_until = time.monotonic() + PRESUMED_ONLINE + _LONGEST_RETRY

    def try_joining(self) -> None:
        """Raises a `Fault`, and does not disturb a node that is running."""
        with self._sole() as sole, self._naming_faults():
            if sole or not self._fleet.node:
                self._join()
            else:
                self._fleet.beat()
                _check_version(self.coordinator_version)

    def run(self, say: Callable[[str], None]) -> None:
        """Until it is interrupted, or meets a fault that it cannot mend."""
        read_policy(self._folder / POLICY)
        with self._sole() as sole:
            if not sole:
                raise BFSRError(f"A node already runs from {self._folder}.")
            done = threading.Event()
            threading.Thread(target=self._beat, args=[done], daemon=True).start()
            try:
                self._keep_serving(say)
            finally:
                done.set()

    def _beat(self, done: threading.Event) -> None:
        """Also while an answer takes long. The main thread meets any fault soon enough."""
        while self._is_joined.wait() and not done.is_set():
            started = time.monotonic()
            with contextlib.suppress(httpx.HTTPError):
                self._fleet.beat(hold=True)
            done.wait(started + _LONGEST_RETRY / 2 - time.monotonic())

    def _keep_serving(self, say: Callable[[str], None]) -> None:
        said, pause = "", _FIRST_RETRY
        while True:
            started = time.monotonic()
            try:
                with self._naming_faults():
                    self._fleet.flush()
                    self._join()
                    say(said := f"Connected to {self.route} as {self._settings.name!r}.")
                    self._serve(say)
            except Fault as fault:
                if fault.lasting:
                    raise BFSRError(fault.text) from None
                if fault.text != said:
                    say(f"{(said := fault.text)} Trying again.")
            recent = time.monotonic() - started < _LONGEST_RETRY
            time.sleep(pause := min(2 * pause, _LONGEST_RETRY) if recent else _FIRST_RETRY)

    def _serve(self, say: Callable[[str], None]) -> None:
        config, runs = node_config(self._folder), set[int]()
        while True:
            if not (received := self._fleet.receive(config)):
                continue
            (question, context), asked = received, time.monotonic()
            if context.run_id not in runs:
                runs.add(context.run_id)
                say(f"Answering the questions of run {context.run_id}.")
            self._fleet.send(client_app.app(question, context), time.monotonic() - asked)
            _check_version(unwrap(question.content)[0])
            client_app.prepare(context)


def _check_version(theirs: str | None) -> None:
    if theirs not in (None, package_version()):
        raise Fault("version", version_mismatch(str(theirs), package_version()), lasting=True)
