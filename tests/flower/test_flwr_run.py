"""`flwr run` with the real SuperLink and Ray."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
from flwr.app import Context, RecordDict
from typer.testing import CliRunner

from bfsr_flower import load_model, update
from bfsr_flower.api import run_study
from bfsr_flower.cli import app
from bfsr_flower.config import PartitionConfig
from bfsr_flower.flower.client_app import make_client
from bfsr_flower.protocol.packing import pack, unpack
from bfsr_flower.protocol.questions import Request, Survey
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.datasets import simulate_sites
from tests.cases import fit, linear_table, split

ROOT, BIN = Path(__file__).parents[2], Path(sys.executable).parent
QUICK = "posterior.sampler=laplace search.generations=4 search.offspring=150"
needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="needs the simulation extra")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs commands with a Flower home of their own, and ends the SuperLink that they leave."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes cloud metadata addresses
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    environment = os.environ | {
        "HOME": str(home),
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "FLWR_HOME": str(home / "flwr"),
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(port),
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    }

    def command(*words):
        done = subprocess.run(
            words, cwd=home, env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    command.home = home
    yield command
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("FLWR_HOME") == environment["FLWR_HOME"]:
                process.kill()


def flwr_run(run, nodes, **config):
    settings = " ".join(f"{key}={json.dumps(value)}" for key, value in config.items())
    federation = f"num-supernodes={nodes} client-resources-num-cpus=1"
    return run(
        "flwr", "run", ROOT, "--stream", "--federation-config", federation, "--run-config", settings
    )


@needs_ray
@pytest.mark.slow
@pytest.mark.ci
def test_three_nodes_give_the_model_of_one_process(run):
    log = flwr_run(run, 3, seed=1)
    sites = simulate_sites("diabetes", "target", PartitionConfig(), 1).sites
    run_study(Fitting(Plan("target", make_config(seed=1))), sites).save(run.home / "results/direct")
    assert f"Results are in {run.home / 'results/flwr'}" in log
    assert "Secure sums" not in log
    assert "<h2>Calculator</h2>" in (run.home / "results/flwr/report.html").read_text("utf-8")
    simulated, direct = (
        (run.home / "results" / name / "model.json").read_text() for name in ("flwr", "direct")
    )
    assert json.loads(simulated) == json.loads(direct)


@pytest.mark.slow
@needs_ray
def test_simulated_nodes_under_a_policy_use_secure_sums_and_keep_their_keys_and_ledgers(
    run, tmp_path
):
    sites = split(linear_table(), 120, 80)
    for name, table in sites.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    config = {"target": "y", "out": str(tmp_path / "out")}
    (policy := tmp_path / "policy.toml").write_text("")
    config |= {"overrides": "posterior.sampler=laplace", "policy": str(policy)}
    log = flwr_run(run, 3, dataset=str(tmp_path), **config)
    assert "Secure sums are on." in log
    assert "new keys" not in log
    words = ["fit", *map(str, sorted(tmp_path.glob("*.csv"))), "--target", "y"]
    words += ["--set", config["overrides"], "--policy", str(policy), "--out", str(tmp_path / "own")]
    assert CliRunner().invoke(app, words).exit_code == 0
    assert load_model(tmp_path / "out").formula == load_model(tmp_path / "own").formula


@pytest.mark.slow
@needs_ray
def test_folder_of_site_files_resumes_a_local_study_to_the_model_of_fit(run, tmp_path):
    sites = split(linear_table(), 150)
    for name, table in sites.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    config = {"dataset": str(tmp_path), "target": "y", "method": "paper", "overrides": QUICK}
    (tmp_path / "policy.toml").write_text("max_questions = 2\nmin_category = 1\nmax_leverage = 1")
    words = ["fit", *map(str, sorted(tmp_path.glob("*.csv"))), "--target", "y", "--method", "paper"]
    words += [word for setting in QUICK.split() for word in ("--set", setting)]
    words += ["--out", str(tmp_path / "out"), "--policy", str(tmp_path / "policy.toml")]
    assert "--resume" in CliRunner().invoke(app, words).stderr
    log = flwr_run(run, 2, out=str(tmp_path / "out"), resume=True, **config)
    assert "Resumed after 2 round trips" in log
    assert not (tmp_path / "out/checkpoint").exists()
    assert f"y = {fit(sites, method='paper').formula}" in log


@pytest.mark.slow
@needs_ray
def test_multi_objective_and_its_update_give_the_models_of_python(run, tmp_path):
    first, later = split(linear_table(), 150), split(linear_table(90, seed=1), 60)
    for folder, sites in ("first", first), ("later", later):
        (tmp_path / folder).mkdir()
        for name, table in sites.items():
            table.to_csv(tmp_path / folder / f"{name}.csv", index=False)
    old, new = str(tmp_path / "old"), str(tmp_path / "new")
    config = {"target": "y", "method": "multi_objective", "overrides": QUICK}
    flwr_run(run, 2, dataset=str(tmp_path / "first"), out=old, **config)
    flwr_run(run, 2, dataset=str(tmp_path / "later"), out=new, model=old)
    model = fit(first, method="multi_objective")
    assert load_model(old).formula == model.formula
    assert load_model(new).formula == update(model, later).formula != model.formula


@pytest.mark.slow
@needs_ray
@pytest.mark.skipif(not find_spec("hydra"), reason="needs the experiments extra")
def test_job_of_a_sweep_gives_the_same_model(run, tmp_path):
    overrides = f"{QUICK} partition.clients=2 partition.gamma=0.5 partition.alpha=10"
    flwr_run(run, 2, dataset="ripple", seed=3, out=str(tmp_path / "flwr"), overrides=overrides)
    job = ["dataset=ripple", "seed=3", *overrides.split(), f"hydra.run.dir={tmp_path / 'job'}"]
    run("env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "simulations.run", *job)
    simulated, swept = ((tmp_path / name / "model.json").read_text() for name in ("flwr", "job"))
    assert json.loads(simulated) == json.loads(swept)


@pytest.mark.parametrize(
    ("nodes", "overrides", "advice"),
    [(1, "", "num-supernodes=2"), (2, "partition.alpha=10", "leave out the partition keys")],
)
def test_node_refuses_a_folder_that_does_not_suit_the_run(tmp_path, nodes, overrides, advice):
    for name, table in split(linear_table(), 150).items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    node = {"partition-id": 0, "num-partitions": nodes}
    context = Context(0, 0, node, RecordDict(), {"dataset": str(tmp_path), "overrides": overrides})
    assert advice in unpack(make_client(context).reply(pack(Request(Survey("y"))))).answer.reason


def test_bundle_carries_no_data_and_no_copy_of_the_package(run):
    run("flwr", "build", "--app", ROOT)
    names = zipfile.ZipFile(next(run.home.glob("*.fab"))).namelist()
    assert set(names) == {"pyproject.toml", "LICENSE", ".info/CONTENT"}
