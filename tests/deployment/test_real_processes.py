"""A real SuperLink, nodes and nginx, on loopback."""

import contextlib
import http.client
import json
import signal
import ssl
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from bfsr_flower import load_model
from bfsr_flower.deployment.processes import environment, program, running
from bfsr_flower.flower.run_config import DEFAULTS
from simulations.benchmark.deployment import stock_node
from tests.deployment.machine import SEARCH, TINY, bfsr, needs_nginx, until
from tests.study.test_score import RULE, first_model, patients, points_of

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "words"),
    [pytest.param(2, TINY, marks=pytest.mark.ci, id="short"), pytest.param(3, SEARCH, id="search")],
)
def test_rehearsal_gives_the_summary_of_fit_and_leaves_no_process(machine, count, words):
    run = machine.start("run.log", "rehearse", *machine.files[:count], *words, "--out", "out")
    assert run.wait(600) == 0, machine.log("run.log")
    assert not machine.processes()
    machine.assert_as_local_fit("out", machine.files[:count], *words)


@pytest.mark.slow
def test_rehearsed_validation_gives_the_local_figures(machine):
    first, *others = machine.files[:3]
    model, local = machine.folder / "model", machine.folder / "local"
    bfsr("fit", first, *TINY, "--out", model)
    bfsr("validate", model, *others, "--out", local)
    run = machine.start("run.log", "validate", model, *others, "--rehearse", "--out", "out")
    assert run.wait(600) == 0, machine.log("run.log")
    ours, theirs = (
        json.loads((own / "summary.json").read_text())["validation"]["external"]["overall"]
        for own in (local, machine.folder / "out")
    )
    assert (ours["rows"], ours["r2"]) == (theirs["rows"], pytest.approx(theirs["r2"]))


@pytest.mark.slow
def test_rehearsal_leaves_no_process_after_ctrl_c(machine):
    run = machine.start("run.log", "rehearse", machine.files[0], *SEARCH, "--out", "out")
    until((machine.folder / "out/checkpoint/000000.zip").exists)
    run.send_signal(signal.SIGINT)
    assert run.wait(120) != 0
    assert not machine.processes()
    assert "repeat the command with --resume" in machine.log("run.log")
    bfsr("fit", machine.files[0], *SEARCH, "--out", machine.folder / "out", "--resume")


@pytest.mark.slow
@needs_nginx
def test_behind_nginx_only_a_node_gets_through_and_it_answers_on_its_own_terms(machine):
    machine.set_up_study(["site00"])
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

    machine.start_site("site00")
    run = machine.start("fit.log", "study", "fit", "study", *TINY, "--out", "out")
    assert run.wait(300) == 0, machine.log("fit.log")
    machine.assert_as_local_fit("out", machine.files[:1], *TINY)

    (machine.folder / "site00/policy.toml").write_text('columns = ["y"]')
    run = machine.start("refused.log", "study", "fit", "study", *TINY, "--out", "refused")
    assert run.wait(300) == 2
    assert "Site 'site00': Its policy does not offer the column 't'" in machine.log("refused.log")
    assert list(machine.study.glob("flwr/apps/*"))
    assert not list(machine.folder.glob("site00/**/*.py"))  # the bundle's code never came


@pytest.mark.slow
@needs_nginx
def test_study_runs_with_a_resident_node_and_a_stock_supernode(machine):
    machine.set_up_study(["site00", "site01"])
    machine.serve()
    machine.start_site("site00")
    stock = machine.folder / "site01"
    with running(stock_node(stock), environment(stock), stock / "node.log"):
        run = machine.start("fit.log", "study", "fit", "study", *TINY, "--out", "out")
        assert run.wait(600) == 0, machine.log("fit.log")
    machine.assert_as_local_fit("out", machine.files[:2], *TINY)


@pytest.mark.slow
@needs_nginx
def test_a_deployed_score_finds_the_simulated_points(machine):
    table = patients()
    table.to_csv(machine.files[0], index=False)
    first_model(table).save(machine.folder / "model.json")
    machine.set_up_study(["site00"])
    machine.serve()
    machine.start_site("site00")
    run = machine.start("score.log", "study", "score", "study", "model.json", "--out", "out")
    assert run.wait(300) == 0, machine.log("score.log")
    assert points_of(load_model(machine.folder / "out")) == RULE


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
