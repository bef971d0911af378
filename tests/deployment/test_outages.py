"""A study over real processes ends as an unbroken one does, whatever stops on the way."""

import contextlib
import socket
import threading
import time

import pytest

from tests.deployment.machine import SEARCH, SITES, edit_json, needs_nginx, until

pytestmark = [pytest.mark.slow, pytest.mark.ci, needs_nginx]


class Line:
    """Relays connections to a port, unless it is cut."""

    def __init__(self, target):
        self._target, self._listener = target, socket.create_server(("127.0.0.1", 0))
        self.port, self._ends, self._fault = self._listener.getsockname()[1], [], None
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            self._ends.append(near := self._listener.accept()[0])
            threading.Thread(target=self._connect, args=[near], daemon=True).start()

    def _connect(self, near):
        try:
            self._ends.append(far := socket.create_connection(("127.0.0.1", self._target)))
        except OSError:
            return self._close(near)
        for end in near, far:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=self._relay, args=[far, near], daemon=True).start()
        return self._relay(near, far)

    def _relay(self, source, sink):
        with contextlib.suppress(OSError):
            while (data := source.recv(2**16)) and not self._fault:
                sink.sendall(data)
        if self._fault != "silent":
            self._close(source, sink)

    def _close(self, *ends):
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def cut(self, seconds, fault):
        """Connections are `closed`, or go `silent` for good, as when a firewall forgets them."""
        self._fault = fault
        if fault == "closed":
            self._close(*self._ends)
        time.sleep(seconds)
        self._fault = None


class Midway:
    """A search over three sites that has got past its first generation."""

    def __init__(self, machine):
        self.machine = machine
        machine.set_up_study(SITES)
        self.line = Line(machine.port)
        for name in SITES:
            edit_json(
                machine.folder / name / "site.json", coordinator=f"127.0.0.1:{self.line.port}"
            )
        machine.serve()
        self.nodes = {name: machine.start_site(name) for name in SITES}
        self.run = self.fit()
        until((machine.folder / "out/checkpoint/000003.zip").exists)

    def fit(self, *words):
        return self.machine.start(
            "fit.log", "study", "fit", "study", *SEARCH, "--out", "out", *words
        )

    def assert_ends_as_if_unbroken(self):
        assert self.run.poll() is None
        assert self.run.wait(300) == 0, self.machine.log("fit.log")
        assert all(node.poll() is None for node in self.nodes.values())
        self.machine.assert_as_local_fit("out", self.machine.files, *SEARCH)


@pytest.fixture
def study(machine):
    return Midway(machine)


@pytest.mark.parametrize("fault", ["closed", "silent"])
@pytest.mark.parametrize("seconds", [10, 120])
def test_connections_are_cut(machine, study, seconds, fault):
    study.line.cut(seconds, fault)
    study.assert_ends_as_if_unbroken()
    assert machine.log("site00.log").count("Connected to") > 1


def test_nginx_is_killed(machine, study):
    nginx = machine.server_process("nginx")
    for process in nginx, *nginx.children():
        process.kill()
    study.assert_ends_as_if_unbroken()
    assert "nginx had stopped, and runs again" in machine.log("serve.log")


def test_superlink_is_killed(machine, study):
    machine.server_process("superlink").kill()
    study.assert_ends_as_if_unbroken()
    assert "Resumed after" in machine.log("fit.log")


def test_coordinator_loses_every_process_and_resumes(machine, study):
    for log in "fit", "serve":
        machine.kill(log)
    machine.serve("again.log")
    study.run = study.fit("--resume")
    study.assert_ends_as_if_unbroken()
    assert "Resumed after" in machine.log("fit.log")
