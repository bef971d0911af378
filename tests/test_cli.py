import json
import subprocess
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

from bfsr_flower.cli import app
from tests.cases import QUICK, fit, linear_table, split

SETTINGS = [word for key, value in QUICK.items() for word in ("--set", f"{key}={value}")]
FILES = ["site00.csv", "site01.csv"]


def bfsr(*words):
    return CliRunner().invoke(app, list(words), catch_exceptions=False)


def bfsr_fit(*words):
    return bfsr("fit", "--target", "y", "--out", "run", *SETTINGS, *words)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, table in split(linear_table(), 150).items():
        table.to_csv(f"{name}.csv", index=False)
    return tmp_path


def test_fit_then_predict(folder):
    result = bfsr_fit(*FILES, "--seed", "3")
    summary = json.loads((folder / "run/summary.json").read_text())
    assert summary["formula"] == fit(split(linear_table(), 150), seed=3).formula
    assert summary["formula"] in result.stdout
    assert str(folder / "run") in result.stdout
    assert (summary["method"], summary["seed"]) == ("exact", 3)
    assert summary["seconds"].keys() == {"search", "posterior", "total"}
    assert summary["formula"] in pd.read_csv("run/front.csv")["formula"].tolist()
    for _ in range(2):  # predictions may replace earlier predictions
        assert bfsr("predict", "run/model.json", "site01.csv", "--out", "p.csv").exit_code == 0
    predictions = pd.read_csv("p.csv")
    assert (
        " ".join(predictions)
        == "prediction predictive_mean lower_50 upper_50 lower_95 upper_95 note"
    )
    assert predictions["prediction"].corr(pd.read_csv("site01.csv").y) > 0.9


def test_site_column_and_names_that_look_like_markup():
    table = (
        linear_table().rename(columns={"a": "[/bold] :smile:"}).assign(centre=["[red]", "b"] * 120)
    )
    table.to_csv("all.csv", index=False)
    shown = bfsr_fit("all.csv", "--site-column", "centre").stdout
    assert "`[/bold] :smile:`" in shown
    assert "[red] (120 rows)" in shown


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["absent.csv"], "absent.csv does not exist"),
        (["empty.csv"], "empty.csv is empty"),
        ([*FILES, "--target", "yy"], "no column 'yy'. Did you mean 'y'"),
        ([*FILES, "--set", "search.populaton=5"], "Did you mean 'search.population'"),
        ([*FILES, "--formula", "c0*q"], "no column 'q'"),
        ([*FILES, "--formula", "c0*(a"], "Cannot read the formula"),
        ([*FILES, "--out", "site00.csv"], "is a file"),
    ],
)
def test_mistake_exits_2_with_its_cause_and_writes_nothing(folder, words, cause):
    (folder / "empty.csv").touch()
    result = bfsr_fit(*words)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert not (folder / "run").exists()


def test_result_is_replaced_only_with_force(folder):
    bfsr_fit(*FILES, "--formula", "c0*a")
    before = (folder / "run/model.json").read_bytes()
    refused = bfsr_fit(*FILES, "--formula", "c0*b")
    assert (refused.exit_code, "--force" in refused.stderr) == (2, True)
    assert bfsr_fit(*FILES, "--formula", "c0*q", "--force").exit_code == 2
    assert bfsr("predict", "run", "site00.csv", "--out", "run/model.json").exit_code == 2
    assert (folder / "run/model.json").read_bytes() == before
    assert bfsr_fit(*FILES, "--formula", "c0*b", "--force").exit_code == 0
    assert (folder / "run/model.json").read_bytes() != before


@pytest.mark.parametrize("words", [["--help"], ["predict", "run", "site00.csv", "--out", "p.csv"]])
def test_help_and_predict_import_neither_flower_nor_pymc(words):
    bfsr_fit(*FILES, "--formula", "c0*a")
    command = [sys.executable, "-X", "importtime", "-c", "from bfsr_flower.cli import app; app()"]
    log = subprocess.run([*command, *words], capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"flwr", "pymc", "pytensor", "sympy"}


@pytest.mark.sampler
def test_demo_reports_held_out_figures_within_50_round_trips(folder):
    shown = bfsr("demo").stdout
    summary = json.loads((folder / "results/demo/summary.json").read_text())
    assert float(shown.partition("Held-out R² is ")[2].split()[0]) > 0.35
    assert len({site["rows"] for site in summary["sites"]}) == 3
    assert summary["round_trips"] <= 50


def test_update_reports_drift_and_never_replaces_the_old_model(folder):
    bfsr_fit(*FILES)
    before = (folder / "run/model.json").read_bytes()
    linear_table(100, seed=1).eval("y = y + 3").to_csv("later.csv", index=False)
    result = bfsr("update", "run", "later.csv", "--out", "next", "--set", "update.forgetting=0.5")
    summary = json.loads((folder / "next/summary.json").read_text())
    assert summary["drift"]["detected"]
    assert "Warning: Drift in the relation" in result.stdout
    for words, cause in [
        (("run/model.json", "later.csv", "--out", "./run", "--force"), "is kept"),
        (("next", "later.csv", "--out", "third"), "already absorbed"),
        (("run", "site00.csv", "--out", "third"), "already absorbed"),
    ]:
        result = bfsr("update", *words)
        assert (result.exit_code, cause in result.stderr) == (2, True)
    assert (folder / "run/model.json").read_bytes() == before
    assert not (folder / "third").exists()


def test_pareto_front_is_shown_and_written_with_each_sites_loss():
    result = bfsr_fit(*FILES, "--method", "multi_objective", "--set", "search.objectives=bic,size")
    assert "Pareto front" in result.stdout
    assert {"loss_site00", "loss_site01", "recommended"} <= set(pd.read_csv("run/front.csv"))
