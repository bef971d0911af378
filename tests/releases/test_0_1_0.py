"""What release 0.1.0 wrote, and what was written for it, still works. Only the public interface."""

import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from typer.testing import CliRunner

from bfsr_flower import BFSRError, load_model, update
from bfsr_flower.cli import app

RELEASE = Path(__file__).parent / "0.1.0"
TABLES = {path.stem: pd.read_csv(path) for path in RELEASE.glob("tables/*.csv")}
FIRST_SITES = ["north", "south", "east"]
SEARCHED = ["exact", "paper", "mean_shift", "multi_objective", "yes_no_imputed"]
GIVEN = ["given", "priors", "nonlinear", "updated", "separated"]
SITE_INTERCEPTS = ["site_intercepts", "site_intercepts_yes_no"]
MODELS = SEARCHED + GIVEN + SITE_INTERCEPTS
PLACES = {  # the files of predictions, and how each was asked for
    "predictions": {},
    "predictions-known-site": {"site": "south"},
    "predictions-new-site": {"site": "elsewhere"},
    "predictions-site-column": {"site_column": "hospital"},
}


def load(name):
    return load_model(RELEASE / "models" / name)


def stored_predictions(name, file="predictions"):
    path = RELEASE / "models" / name / f"{file}.csv"
    return pd.read_csv(path, dtype={"note": str}).fillna({"note": ""})


def assert_holds(got, wanted, place="summary"):
    """A later version may add keys, at any depth."""
    if isinstance(wanted, dict):
        assert got.keys() >= wanted.keys(), place
        for key in wanted.keys() - {"fingerprint"}:  # which a summary no longer fills in
            assert_holds(got[key], wanted[key], f"{place}.{key}")
    elif isinstance(wanted, list):
        assert len(got) == len(wanted), place
        for i, (ours, theirs) in enumerate(zip(got, wanted, strict=True)):
            assert_holds(ours, theirs, f"{place}[{i}]")
    elif isinstance(wanted, float):
        assert got == pytest.approx(wanted, rel=1e-9, abs=1e-12), place
    else:
        assert got == wanted, place


def assert_same_predictions(got, wanted):
    ends = wanted.filter(regex="^(lower|upper)_").columns if "lower_50" in wanted else []
    for end in ends:  # of a new outcome's interval, which a quick expansion gives
        width = wanted[end.replace("lower", "upper")] - wanted[end.replace("upper", "lower")]
        assert got[end].isna().equals(wanted[end].isna())
        assert not ((got[end] - wanted[end]).abs() > 2e-3 * width).any()
    got, wanted = got.drop(columns=ends), wanted.drop(columns=ends)
    pd.testing.assert_frame_equal(got, wanted, check_dtype=False, rtol=1e-9, atol=1e-12)


def assert_as_released(model, name):
    summary = json.loads((RELEASE / "models" / name / "summary.json").read_text("utf-8"))
    assert_holds(model.summary(), summary)
    for file in PLACES if name in SITE_INTERCEPTS else ["predictions"]:
        wanted = stored_predictions(name, file)
        got = model.predict(TABLES["new"], **PLACES[file])[wanted.columns]
        assert_same_predictions(got, wanted)


def bfsr(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.mark.parametrize("name", MODELS)
def test_model_has_the_same_summary_and_predictions(name):
    assert_as_released(load(name), name)


@pytest.mark.parametrize("name", MODELS)
def test_model_saves_to_a_folder_and_opens_again(name, tmp_path):
    load(name).save(tmp_path)
    written = {path.name for path in tmp_path.iterdir()}
    assert written >= {"report.html", "model.json", "summary.json", "front.csv", "posterior.nc"}
    assert_as_released(load_model(tmp_path), name)


@pytest.mark.parametrize(
    ("name", "file"),
    [(name, "predictions") for name in MODELS]
    + [(name, "predictions-known-site") for name in SITE_INTERCEPTS],
)
def test_model_exports_in_every_format_and_its_python_predicts_the_same(name, file, tmp_path):
    model = load(name)
    used = [column for column in ("age", "dose") if column in model.formula]
    for format_ in ("text", "latex", "python", "r", "sql", "excel"):
        assert used[0] in model.export(format_, **PLACES[file])
    (path := tmp_path / "exported.py").write_text(model.export("python", **PLACES[file]), "utf-8")
    got = runpy.run_path(str(path))["predict"](TABLES["new"])
    np.testing.assert_allclose(got, stored_predictions(name, file)["prediction"], 1e-9, 1e-12)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.sampler] * (name == "exact")) for name in MODELS],
)
def test_model_updates_as_in_the_release_and_knows_its_rows(name):
    model = update(RELEASE / "models" / name, {"later": TABLES["later"]})
    assert model.summary()["batches"][-1]["site"] == "later"
    wanted = stored_predictions(name, "predictions-updated").dropna(subset="prediction")
    got = model.predict(TABLES["new"])["prediction"][wanted.index]
    # A tenth of a standard deviation leaves room for a better optimiser.
    room = (wanted["upper_95"] - wanted["lower_95"]) / 40 + 1e-6
    np.testing.assert_array_less((got - wanted["prediction"]).abs(), room)
    with pytest.raises(BFSRError, match="already absorbed"):
        update(load(name), {"again": TABLES["south"]})


@pytest.mark.parametrize(
    ("name", "sites"), [("given", FIRST_SITES), ("updated", [*FIRST_SITES, "west"])]
)
def test_linear_formula_updates_to_pooled_least_squares(name, sites):
    got = update(load(name), {"later": TABLES["later"]}).summary()["parameters"]
    rows = pd.concat([TABLES[site] for site in (*sites, "later")])
    rows["female"] = 1.0 * (rows.sex == "F")
    wanted = smf.ols("score ~ age + female + dose", rows).fit().params
    values = [got[constant]["value"] for constant in ("c0", "c1", "c2", "c3")]
    assert values == pytest.approx(list(wanted[["Intercept", "age", "female", "dose"]]), rel=1e-8)


def test_site_intercepts_update_to_the_mixed_model_of_all_rows():
    summary = update(load("site_intercepts"), {"later": TABLES["later"]}).summary()
    sites = [TABLES[site].assign(site=site) for site in (*FIRST_SITES, "later")]
    rows = pd.concat(sites, ignore_index=True)
    rows["female"] = 1.0 * (rows.sex == "F")
    wanted = smf.mixedlm("shifted ~ age + female + dose", rows, groups="site").fit()
    values = [summary["parameters"][constant]["value"] for constant in ("c0", "c1", "c2", "c3")]
    assert ((values - wanted.fe_params).abs() < 0.01 * wanted.bse_fe).all()
    # The prior of the SD ends its tail, which four sites leave long.
    assert summary["site_sd"]["value"] == pytest.approx(wanted.cov_re.iloc[0, 0] ** 0.5, rel=0.1)


@pytest.mark.slow
@pytest.mark.ci
def test_search_that_was_cut_short_resumes_to_the_result_of_an_unbroken_one(tmp_path):
    out = shutil.copytree(RELEASE / "unfinished", tmp_path / "resumed")
    words = ["fit", *(RELEASE / f"tables/{site}.csv" for site in FIRST_SITES)]
    words += [*json.loads((out / "options.json").read_text()), "--policy", tmp_path / "policy.toml"]

    (tmp_path / "policy.toml").write_text("max_questions = 3")
    stopped = bfsr(*words, "--out", out, "--resume")
    assert stopped.stderr.startswith("Resumed with 0 of the 8 stored round trips")
    assert "allows 3 questions" in stopped.stderr

    (tmp_path / "policy.toml").write_text("")
    assert bfsr(*words, "--out", out, "--resume").exit_code == 0
    assert bfsr(*words, "--out", tmp_path / "unbroken").exit_code == 0
    assert_holds(load_model(out).summary(), load_model(tmp_path / "unbroken").summary())
    assert not (out / "checkpoint").exists()


def test_study_folder_keeps_its_address_and_roster(tmp_path):
    settings = json.loads((RELEASE / "study/study.json").read_text())
    with socket.socket() as unserved:  # the commands look for a SuperLink at the stored port
        unserved.bind(("127.0.0.1", 0))
        settings["link_port"] = unserved.getsockname()[1]
        (tmp_path / "study.json").write_text(json.dumps(settings))
        add = "study", "add-site", tmp_path, "north", RELEASE / "site/node.pub"
        assert "already has this name or key" in bfsr(*add).stderr
        assert bfsr("study", "remove-site", tmp_path, "north").exit_code == 0
        assert bfsr(*add).exit_code == 0
    del settings["format_version"]
    assert_holds(json.loads((tmp_path / "study.json").read_text()), settings, "study")


def test_site_folder_keeps_its_address_and_table(tmp_path):
    assert bfsr("study", "init", tmp_path / "study", "--host", "127.0.0.1").exit_code == 0
    site, authority = tmp_path / "site", tmp_path / "study/ca.crt"
    words = "--name", "n", "--data", authority, "--coordinator", "127.0.0.1:1", "--ca", authority
    assert bfsr("site", "init", site, *words).exit_code == 0  # for a key, which the sample lacks
    shutil.copytree(RELEASE / "site", site, dirs_exist_ok=True)
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unserved.getsockname()[1]}"
        settings = site / "site.json"
        settings.write_text(settings.read_text().replace("127.0.0.1:9443", address))
        said = bfsr("site", "test", site).stdout
    assert f"Cannot reach {address}" in said
    assert "/var/lib/bfsr/north.csv" in said


def test_policy_keeps_its_limits(tmp_path):
    check = "--target", "score", "--features", "age", "--policy", RELEASE / "site/policy.toml"
    for rows, code in (9, 2), (10, 0):
        TABLES["north"][:rows].to_csv(tmp_path / "north.csv", index=False)
        assert bfsr("check", tmp_path / "north.csv", *check).exit_code == code


needs_nginx = pytest.mark.skipif(
    not shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin"), reason="needs nginx"
)


@pytest.mark.parametrize(
    ("options", "last"),
    [
        ([], "set_up_study"),
        pytest.param(["--all"], "deployed", marks=[pytest.mark.slow, needs_nginx]),
    ],
)
def test_script_runs_unchanged(tmp_path, options, last):
    command = [sys.executable, RELEASE / "script.py", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith(f"{last}: done\n")
