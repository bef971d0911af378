import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from typer.testing import CliRunner

from bfsr_flower import terminal
from bfsr_flower.cli import app
from tests.cases import QUICK, clinic_table, fit, linear_table, split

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
    assert "--site-column=centre" in Path("run/report.html").read_text("utf-8")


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


def test_demo_finds_its_equation_without_a_warning_within_50_round_trips(folder):
    shown = bfsr("demo").stdout
    summary = json.loads((folder / "results/demo/summary.json").read_text())
    assert float(shown.partition("Held-out R² is ")[2].split()[0]) > 0.97
    assert summary["template"] == "c0*age**c2*creatinine**c3*(1 + c1*[sex=F])"
    assert not summary["warnings"]
    assert len({site["rows"] for site in summary["sites"]}) == 3
    assert summary["round_trips"] <= 50


def test_a_long_run_without_a_terminal_gives_its_stage_and_time_left(monkeypatch, capsys):
    monkeypatch.undo()  # of `no_progress_lines`
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: clock.now))
    bar = terminal.ProgressBar()
    for generation in range(4):
        clock.now = 1.5 * generation
        bar.report("Search", generation, 17)
    assert capsys.readouterr().err == "Search 3/17 (up to 21 s left)\n"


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


def test_check_shows_how_a_file_was_read_and_what_would_be_refused():
    table = clinic_table(60).drop(columns="y").assign(patient_id=range(60), crp="1,5")
    table.loc[::2, "crp"] = "n/a"
    Path("ward.csv").write_text("Export\n" + table.to_csv(sep=";", decimal=",", index=False))
    result = bfsr("check", "ward.csv", "--target", "ill", "--set", "data.missing=impute")
    assert result.exit_code == 0
    for text in (
        "60 rows. Text in UTF-8, separated by semicolons. The column names are in row 2.",
        f"F ({(table.sex == 'F').sum()})",
        "with 'yes' as yes. 60 rows and 8 inputs would be used.",
        "'patient_id' was set aside",
        "'crp' (50% of rows)",
    ):
        assert text in result.stdout
    result = bfsr("check", "ward.csv", "--target", "ill", "--set", "data.missing=drop")
    assert (result.exit_code, "patient_id" in result.stdout) == (2, True)
    assert "would lose 30 of its 60 rows" in result.stderr


def test_sites_that_each_export_their_own_way_give_the_clean_result():
    table = clinic_table(900).drop(columns="y").round(2)
    sites, clean = split(table, 300, 300), fit(split(table, 300, 300), target="ill")
    sites["site00"].rename(columns=str.upper).to_excel("site00.xlsx", index=False, startrow=2)
    sites["site01"].iloc[:, ::-1].to_csv("site01.csv", sep=";", decimal=",", encoding="utf-16")
    sites["site02"].assign(ill=lambda t: t.ill == "yes").to_parquet("site02.parquet")
    result = bfsr_fit("site00.xlsx", "site01.csv", "site02.parquet", "--target", "ill")
    assert f"log odds(ill = yes) = {clean.formula}" in result.stdout
    assert bfsr("predict", "run", "site01.csv", "--out", "p.csv").exit_code == 0
    wanted = clean.predict(sites["site01"])["prediction"]
    assert list(pd.read_csv("p.csv")["prediction"]) == pytest.approx(list(wanted))


def test_validate_writes_a_report_of_its_own_and_keeps_the_model(folder):
    bfsr_fit(*FILES)
    before = (folder / "run/model.json").read_bytes()
    linear_table(90, seed=1).assign(place=["p", "q", "r"] * 30).to_csv("new.csv", index=False)
    result = bfsr("validate", "run", "new.csv", "--site-column", "place", "--out", "judged")
    found = json.loads((folder / "judged/summary.json").read_text())["validation"]["external"]
    assert [*found["sites"]] == ["p", "q", "r"]
    assert "External validation" in result.stdout
    assert "External validation" in (folder / "judged/report.html").read_text("utf-8")
    assert "is kept" in bfsr("validate", "run", "new.csv", "--out", "run", "--force").stderr
    assert (folder / "run/model.json").read_bytes() == before


def test_version():
    assert bfsr("--version").stdout == f"bfsr-flower {metadata.version('bfsr-flower')}\n"


def test_predict_keeps_columns_as_they_were_written():
    fit(linear_table(), formula="c0 + c1*a").save("model.json")
    Path("new.csv").write_text("ID,a,=who,note\n007,1,=1+1,x\n-12,,NA,y\n")
    words = "predict", "model.json", "new.csv", "--out"
    for _ in range(2):
        assert bfsr(*words, "p.csv", "--keep", "id,=who").exit_code == 0
    found = pd.read_csv("p.csv", dtype=str, keep_default_na=False)
    assert found.iloc[:, :2].to_dict("list") == {"ID": ["007", "-12"], "'=who": ["'=1+1", "NA"]}
    assert (found.columns[2], found["note"][1]) == ("prediction", "no prediction: a is missing")
    for out, keep, cause in [
        ("q.csv", "idd", "no column 'idd'"),
        ("q.csv", "note", "a column 'note' of their own"),
        ("new.csv", "id", "does not hold predictions"),
    ]:
        assert cause in bfsr(*words, out, "--keep", keep).stderr
