"""A real SuperLink, SuperNodes and nginx, on loopback. Those marked `slow` take minutes each."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import ssl
import subprocess
import sys
import time
import tomllib
import zipfile
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from bfsr_flower.cli import app
from bfsr_flower.deployment.processes import environment, free_ports, program
from bfsr_flower.flower.run_config import DEFAULTS
from tests.cases import decay_table, split

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
needs_nginx = pytest.mark.skipif(
    not shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin"), reason="needs nginx"
)
SITES = split(decay_table().round(4), 100, 80)
TINY = ("--target", "y", "--formula", "c0 + c1*t", "--set", "posterior.sampler=laplace")
SEARCH = ("--target", "y", "--seed", "2", "--set", "search.generations=1")
SEARCH += ("--set", "search.offspring=40", "--set", "posterior.sampler=laplace")


def bfsr(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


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
        with (self.folder / log).open("ab") as output:
            return subprocess.Popen(
                [program("bfsr"), *map(str, words)],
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
        for process in self.processes(log):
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
        bfsr(
            "site",
            "init",
            self.folder / folder,
            *options,
            "--coordinator",
            f"127.0.0.1:{self.port}",
        )

    def serve(self, log="serve.log"):
        self.start(log, "study", "serve", self.study)
        until(lambda: "Serving" in self.log(log))

    def start_site(self, name):
        return self.start(f"{name}.log", "site", "start", name)

    def assert_as_local_fit(self, out, files, *words):
        local = self.folder / f"{out}-local"
        bfsr("fit", *files, *words, "--policy", self.folder / "policy.toml", "--out", local)
        ours, theirs = (
            json.loads((f / "summary.json").read_text()) for f in (self.folder / out, local)
        )
        assert ours | {"seconds": None} == theirs | {"seconds": None}


@pytest.fixture
def machine(tmp_path):
    yield (machine := Machine(tmp_path))
    machine.kill()


def test_rehearsal_gives_the_summary_of_fit_and_leaves_no_process(machine):
    run = machine.start("run.log", "rehearse", *machine.files, *SEARCH, "--out", "out")
    assert run.wait(600) == 0, machine.log("run.log")
    assert not machine.processes()
    machine.assert_as_local_fit("out", machine.files, *SEARCH)


def test_rehearsal_leaves_no_process_after_ctrl_c(machine):
    run = machine.start("run.log", "rehearse", machine.files[0], *SEARCH, "--out", "out")
    until((machine.folder / "out/checkpoint/000000.zip").exists)
    run.send_signal(signal.SIGINT)
    assert run.wait(120) != 0
    assert not machine.processes()
    assert "repeat the command with --resume" in machine.log("run.log")
    bfsr("fit", machine.files[0], *SEARCH, "--out", machine.folder / "out", "--resume")


@needs_nginx
def test_behind_nginx_only_the_rostered_site_works_and_on_its_own_terms(machine):
    machine.set_up_study(["site00"])
    machine.set_up_site("unregistered", "site01", machine.study / "ca.crt")
    bfsr("study", "init", machine.folder / "other", "--host", "127.0.0.1")
    machine.set_up_site("distrustful", "site02", machine.folder / "other/ca.crt")
    bfsr("study", "add-site", machine.study, "site02", machine.folder / "distrustful/node.pub")
    machine.serve()

    def status(path, port=machine.port):
        context = ssl.create_default_context(cafile=machine.study / "ca.crt")
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=context)
        connection.request("POST", path, b"", {"Content-Type": "application/protobuf"})
        with contextlib.closing(connection):
            return connection.getresponse().status

    link_port = json.loads((machine.study / "study.json").read_text())["link_port"]
    assert status("/v1/control/list-runs", link_port) == 200
    for path in (
        "/v1/control/list-runs",
        "/v1/control/start-run",
        "/v1/runtime/pull-task-input",
        "/v1/fleet/register-node",
        "/v1/fleet/get-run/../../control/list-runs",
        "/v1/fleet/%2e%2e/control/list-runs",
        "/docs",
    ):
        assert status(path) == 403

    strangers = [machine.start_site(name) for name in ("unregistered", "distrustful")]
    assert strangers[0].wait(120) != 0
    until(lambda: "CERTIFICATE" in machine.log("distrustful.log").upper())
    assert not any(
        "SuperNode ID" in machine.log(f"{n}.log") for n in ("unregistered", "distrustful")
    )
    machine.kill("distrustful")
    bfsr("study", "remove-site", machine.study, "site02")

    machine.start_site("site00")
    run = machine.start("fit.log", "study", "fit", "study", *TINY, "--out", "out")
    assert run.wait(300) == 0, machine.log("fit.log")
    machine.assert_as_local_fit("out", machine.files[:1], *TINY)

    (machine.folder / "site00/policy.toml").write_text('columns = ["y"]')
    run = machine.start("refused.log", "study", "fit", "study", *TINY, "--out", "refused")
    assert run.wait(300) == 2
    assert "Site 'site00': Its policy does not offer the column 't'" in machine.log("refused.log")
    # The bundle reached the site and was not installed, so its code cannot have run there.
    assert list(machine.study.glob("flwr/apps/*"))
    assert not list(machine.folder.glob("site00/flwr/apps/*"))


def test_bundle_of_a_study_holds_only_its_two_modules(machine):
    machine.set_up_study(["site00"])
    for name in ("rows.json", "bfsr_study/secret.py"):
        (machine.study / "app" / name).write_text("{}")
    command = [program("flwr"), "build", "--app", machine.study / "app"]
    subprocess.run(
        command, cwd=machine.folder, env=environment(machine.folder / "home"), check=True
    )
    names = set(zipfile.ZipFile(next(machine.folder.glob("*.fab"))).namelist())
    assert names == {
        "pyproject.toml",
        ".info/CONTENT",
        "bfsr_study/client.py",
        "bfsr_study/server.py",
    }
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert project["tool"]["flwr"]["app"]["config"] == DEFAULTS


@pytest.fixture
def midway(machine):
    """A search over three sites that has got past its first generation."""
    machine.set_up_study(SITES)
    machine.serve()
    nodes = {name: machine.start_site(name) for name in SITES}
    run = machine.start("fit.log", "study", "fit", "study", *SEARCH, "--out", "out")
    until((machine.folder / "out/checkpoint/000003.zip").exists)
    return nodes, run


@pytest.mark.slow
@needs_nginx
def test_node_that_is_killed_and_restarted_changes_nothing(machine, midway):
    (nodes, run), node = midway, None
    machine.kill("site01")
    nodes["site01"].wait()
    while run.poll() is None:  # as systemd does; Flower refuses a restart for about a minute
        if node is None or node.poll() is not None:
            node = machine.start_site("site01")
        time.sleep(10)
    assert run.returncode == 0, machine.log("fit.log")
    assert "'site01'" in machine.log("fit.log")
    machine.assert_as_local_fit("out", machine.files, *SEARCH)


@pytest.mark.slow
@needs_nginx
def test_study_whose_superlink_is_killed_resumes_to_the_same_result(machine, midway):
    nodes, run = midway
    machine.kill("serve")
    assert run.wait(300) == 1
    machine.serve("again.log")
    run = machine.start("resumed.log", "study", "fit", "study", *SEARCH, "--out", "out", "--resume")
    while run.poll() is None:
        nodes = {n: p if p.poll() is None else machine.start_site(n) for n, p in nodes.items()}
        time.sleep(10)
    assert run.returncode == 0, machine.log("resumed.log")
    assert "Resumed after" in machine.log("resumed.log")
    machine.assert_as_local_fit("out", machine.files, *SEARCH)
