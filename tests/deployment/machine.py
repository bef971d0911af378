"""Real `bfsr` processes on loopback, with a study and its sites in one folder."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time

import psutil
import pytest
from typer.testing import CliRunner

from bfsr_flower.cli import app
from bfsr_flower.deployment.processes import free_ports, program
from tests.cases import decay_table, split

needs_nginx = pytest.mark.skipif(
    not shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin"), reason="needs nginx"
)
SITES = split(decay_table().round(4), 100, 80)
TINY = ("--target", "y", "--formula", "c0 + c1*t", "--set", "posterior.sampler=laplace")
SEARCH = ("--target", "y", "--seed", "2", "--set", "search.generations=1")
SEARCH += ("--set", "search.offspring=40", "--set", "posterior.sampler=laplace")


def bfsr(*words, code=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return " ".join(result.output.split())


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


class Machine:
    """Starts commands in a folder, and knows all that descends from them by a mark."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "policy.toml").write_text("")
        for name, table in SITES.items():
            table.to_csv(folder / f"{name}.csv", index=False)
        self.files = sorted(folder.glob("*.csv"))

    def start(self, log, *words):
        return self.spawn(log, program("bfsr"), *words)

    def spawn(self, log, *words):
        with (self.folder / log).open("ab") as output:
            return subprocess.Popen(
                list(map(str, words)),
                cwd=self.folder,
                env=os.environ | {"TEST_MARK": f"{self.folder}/{log}", "PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=output,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def log(self, name):
        return (self.folder / name).read_text(errors="replace")

    def processes(self, log=""):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TEST_MARK", "").startswith(f"{self.folder}/{log}"):
                    found.append(process)
        return found

    def kill(self, log=""):
        marked = self.processes(log)
        for process in marked[:]:
            with contextlib.suppress(psutil.Error):
                marked += process.children()  # nginx's workers clear their environment
        for process in marked:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def set_up_study(self, names):
        self.study, (self.port, link_port) = self.folder / "study", free_ports(2)
        ports = "--port", self.port, "--link-port", link_port
        bfsr("study", "init", self.study, "--host", "127.0.0.1", *ports)
        for name in names:
            self.set_up_site(name, name, self.study / "ca.crt")
            bfsr("study", "add-site", self.study, name, self.folder / name / "node.pub")

    def set_up_site(self, folder, name, authority):
        options = "--name", name, "--data", self.folder / f"{name}.csv", "--ca", authority
        return bfsr(
            "site",
            "init",
            self.folder / folder,
            *options,
            "--coordinator",
            f"127.0.0.1:{self.port}",
        )

    def serve(self, log="serve.log"):
        server = self.start(log, "study", "serve", self.study)
        until(lambda: "Serving" in self.log(log) or server.poll() is not None)
        assert server.poll() is None, self.log(log)
        return server

    def server_process(self, name):
        return psutil.Process(int((self.study / f"{name}.pid").read_text()))

    def start_site(self, name):
        return self.start(f"{name}.log", "site", "start", name)

    def files_that_hold(self, content):
        """Of the study's folder."""
        files = (path for path in self.study.rglob("*") if path.is_file())
        return sorted(path.name for path in files if content in path.read_bytes())

    def assert_as_local_fit(self, out, files, *words, new_keys=0):
        """Each time that the sites agreed on `new_keys` has added a round trip."""
        local = self.folder / f"{out}-local"
        bfsr("fit", *files, *words, "--policy", self.folder / "policy.toml", "--out", local)
        ours, theirs = (
            json.loads((f / "summary.json").read_text()) for f in (self.folder / out, local)
        )
        theirs["round_trips"] += new_keys
        assert ours | {"seconds": None} == theirs | {"seconds": None}
