"""The Hydra entry point and the tables, through their commands."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

pytest.importorskip("hydra", reason="needs the experiments extra")

import yaml

from bfsr_flower.config import PartitionConfig
from bfsr_flower.study.monitor import Monitor
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.datasets import simulate_sites
from simulations import comparison, measures
from simulations.jobs import Job
from tests.cases import QUICK, linear_table
from tests.families.outcomes import simulate

ROOT = Path(__file__).parents[2]
TINY = ("search.generations=1", "search.offspring=20", "posterior.sampler=laplace")


def command(folder, module, *words, code=0):
    done = subprocess.run(
        [sys.executable, "-m", f"simulations.{module}", *map(str, words)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def finished(folder, pattern="*"):
    paths = sorted(folder.rglob(f"{pattern}/metrics.json"))
    return {path.parent.name: json.loads(path.read_text()) for path in paths}


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    command(folder := tmp_path_factory.mktemp("smoke"), "run", "experiment=smoke")
    return folder


@pytest.mark.slow
def test_each_job_has_its_metrics_beside_its_resolved_config(smoke):
    assert len(finished(smoke)) == 14
    ((name, metrics),) = finished(smoke, "ripple-paper-seed1-*").items()
    assert {"r2", "complexity", "w50", "w95", "round_trips", "seconds"} <= metrics.keys()
    assert 0 < metrics["bytes_to_sites"] < metrics["bytes_sent"]
    config = yaml.safe_load((smoke / "results/sweeps/smoke" / name / "config.yaml").read_text())
    assert (config["search"]["generations"], config["search"]["fusion"]) == (2, "fedavg")


@pytest.mark.slow
def test_finished_jobs_are_skipped_however_they_are_spelt(smoke):
    before = finished(smoke)
    log = command(smoke, "run", "experiment=smoke", "seed=1,0", "partition.size_ratio=0.1")
    assert log.count("Skipped") == 14
    assert finished(smoke) == before


@pytest.mark.slow
def test_least_squares_baseline_matches_statsmodels(smoke):
    split = simulate_sites("ripple", "target", PartitionConfig(), 0)
    pooled = pd.concat(site.frame for site in split.sites.values())
    y = split.test.frame.target.to_numpy()
    expected = smf.ols("target ~ u + v", pooled).fit().get_prediction(split.test.frame)
    low, high = expected.conf_int(obs=True, alpha=0.05).T
    (metrics,) = finished(smoke, "ripple-least_squares-seed0-*").values()
    assert metrics["r2"] == pytest.approx(1 - np.mean((expected.predicted_mean - y) ** 2) / y.var())
    assert metrics["w95"] == pytest.approx(np.mean((low <= y) & (y <= high)))


@pytest.mark.slow
def test_each_site_alone_is_scored_on_the_common_test_set(smoke):
    (metrics,) = finished(smoke, "ripple-alone-seed0-*").values()
    assert [site["rows"] for site in metrics["sites"].values()] == [424, 134, 42]
    assert metrics["r2"] == pytest.approx(np.mean([s["r2"] for s in metrics["sites"].values()]))


@pytest.mark.slow
def test_tables_hold_the_jobs_means_and_paired_tests(smoke):
    command(smoke, "tables", "results/sweeps/smoke", "--out", "tables")
    written = {path.name for path in (smoke / "tables").iterdir()}
    assert {"table2.md", "table2.tex", "figure1.png", "figure3.pdf"} <= written
    row = pd.read_csv(smoke / "tables/table2.csv").set_index("method").loc["exact"]
    ours, theirs = (
        [job["r2"] for job in finished(smoke, f"ripple-{method}-*").values()]
        for method in ("exact", "mean_shift")
    )
    assert (row.r2_mean, row.r2_std) == pytest.approx((np.mean(ours), np.std(ours, ddof=1)))
    assert row.r2_p == pytest.approx(stats.ttest_rel(ours, theirs).pvalue)


def test_names_stay_text_in_every_format():
    figures = {"r2": [0.1, 0.2], "complexity": 3.0, "w50": 0.5, "w95": 0.9, "seed": [0, 1]}
    jobs = pd.DataFrame(figures).assign(setting="s", dataset=r"=a|b*_\x{<i>%", method="exact")
    summary = comparison.summarise(jobs)
    assert r"=a\|b\*\_\\x{\<i\>%" in comparison.markdown(summary, ["r2"])
    assert r"b*\_\textbackslash{}x\{\textless{}i\textgreater{}\%" in comparison.latex(
        summary, ["r2"]
    )
    assert ",'=a|b" in comparison.plain(summary, "")["csv"]


@pytest.mark.slow
def test_failed_job_does_not_end_a_sweep_on_a_users_file(tmp_path):
    linear_table().assign(ward=["x", "y", "z"] * 80).to_csv(tmp_path / "mine.csv", index=False)
    words = ["-m", "dataset=file", "dataset.source=mine.csv", "dataset.target=yy,y", *TINY]
    words += ["partition=site_column", "dataset.site_column=ward"]
    log = command(tmp_path, "run", *words, code=2)
    assert "has no column 'yy'" in log
    assert "Traceback" not in log
    (metrics,) = finished(tmp_path).values()
    assert metrics["r2"] > 0.8
    assert "failed, and is left out" in command(tmp_path, "tables", "results")
    assert "sites by ward" in (tmp_path / "results/tables/table4.md").read_text()


@pytest.mark.slow
def test_result_of_another_job_is_never_replaced(tmp_path):
    words = ["dataset=ripple", "method=least_squares", "hydra.run.dir=job"]
    command(tmp_path, "run", *words)
    before = finished(tmp_path)
    assert "another job" in command(tmp_path, "run", *words, "seed=1", code=2)
    assert finished(tmp_path) == before


def test_result_of_bfsr_fit_is_never_replaced(tmp_path):
    (tmp_path / "model.json").write_text("mine")
    assert "another job" in command(tmp_path, "run", "dataset=ripple", "hydra.run.dir=.", code=2)
    assert (tmp_path / "model.json").read_text() == "mine"


def test_keys_that_a_job_ignores_do_not_make_it_another_job():
    def name(**keys):
        return Job.of({"dataset": {"source": "statin", "target": "target"}} | keys).folder_name()

    by_column = {"site_column": "site"}
    assert name(partition=by_column) == name(partition=by_column | {"alpha": 10})
    assert name() != name(partition={"alpha": 10})
    assert name(baseline="least_squares") == name(baseline="least_squares", method="paper")


def test_site_column_is_no_input_under_any_partition():
    dataset = {"source": "mine.csv", "target": "y", "site_column": "ward"}
    assert Job.of({"dataset": dataset}).plan.exclude == ("ward",)
    split = {"dataset": dataset | {"exclude": ["Ward"]}, "partition": {"site_column": "ward"}}
    assert Job.of(split).plan.exclude == ()


def test_site_too_small_to_fit_alone_is_reported():
    split = simulate_sites("ripple", "target", PartitionConfig(clients=2, size_ratio=0.003), 0)
    metrics = measures.alone(Plan("target", make_config(QUICK), formula="c0*u*v"), split)
    assert "A fit needs 3" in metrics["sites"]["site-2"]["error"]
    assert metrics["r2"] == metrics["sites"]["site-1"]["r2"]


def test_interrupted_job_gives_no_result(monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr(Monitor, "report", lambda *_: signal.raise_signal(signal.SIGINT))
    split = simulate_sites("ripple", "target", PartitionConfig(), 0)
    with pytest.raises(KeyboardInterrupt):
        measures.federated(Plan("target", make_config(QUICK)), split)


def test_unknown_key_suggests_the_nearest(tmp_path):
    log = command(tmp_path, "run", "search.generation=3", code=2)
    assert "Did you mean 'search.generations'?" in log


@pytest.mark.parametrize("launcher", ["launcher=joblib", "hydra/launcher=submitit_local"])
@pytest.mark.slow
def test_launcher_gives_the_same_results_and_outlives_a_failure(smoke, tmp_path, launcher):
    words = ["experiment=smoke", "method=exact", "seed=0", "partition.clients=900,3", launcher]
    assert "too few for 900 sites" in command(tmp_path, "run", *words, code=2)
    ((name, metrics),) = finished(tmp_path).items()
    assert metrics["formula"] == finished(smoke)[name]["formula"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["experiment=table2"], "partition.alpha: 100,10,1"),
        (["experiment=table3"], "method: paper,exact"),
        (["experiment=table4", "launcher=slurm"], "SlurmLauncher"),
    ],
)
@pytest.mark.slow
def test_grid_composes(tmp_path, words, expected):
    assert expected in command(tmp_path, "run", *words, "--cfg", "hydra")


@pytest.mark.sampler
@pytest.mark.slow
def test_second_papers_experiments_give_their_tables(tmp_path):
    small = ("dataset=statin", "partition.rows=300", "seed=0", "formula='c0 + c1*age'")
    command(tmp_path, "run", "experiment=samplers", "chains=hmc_1000,metropolis_1000", *small)
    command(tmp_path, "run", "experiment=continual", "posterior.draws=200", *small)
    command(tmp_path, "tables", "results", "--out", "out")
    samplers, stages = (pd.read_csv(tmp_path / f"out/{n}.csv") for n in ("samplers", "continual"))
    assert list(samplers["Sampler"]) == ["hmc", "metropolis"]
    assert samplers["ESS bulk"].is_monotonic_decreasing
    (metrics,) = finished(tmp_path, "statin-continual-*").values()
    assert [stage["site"] for stage in metrics["stages"]] == ["rural", "urban-1", "urban-2"]
    assert list(stages["First site's RMSE"]) == pytest.approx(
        [stage["first_rmse"] for stage in metrics["stages"]]
    )


@pytest.mark.parametrize(
    ("name", "key"),
    [("survival", "data.event=died"), ("ordinal", "data.order=[none,mild,bad,worst]")],
)
@pytest.mark.slow
def test_sweep_takes_times_and_grades(tmp_path, name, key):
    simulate(name).to_csv(tmp_path / "rows.csv", index=False)
    command(
        tmp_path, "run", "dataset=file", "dataset.source=rows.csv", "dataset.target=y", key, *TINY
    )
    (metrics,) = finished(tmp_path).values()
    assert metrics["concordance"] > 0.55
    assert 0 < metrics["r2"] < 0.3
