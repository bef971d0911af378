"""What release 0.2.0 wrote still works: models of each family, a checkpoint and a roster."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from bfsr_flower import BFSRError, load_model, update
from bfsr_flower.flower.identities import read_roster
from tests.releases import test_0_1_0 as first
from tests.releases.test_0_1_0 import assert_holds, bfsr

RELEASE = first.RELEASE.with_name("0.2.0")
FAMILIES = ["gaussian", "student_t", "lognormal", "gamma", "poisson", "negative_binomial"]
FAMILIES += ["bernoulli", "ordinal", "survival"]
BY_SITE = ["site_intercepts", "site_intercepts_counts", "site_noise"]
MODELS = [*FAMILIES, *BY_SITE, "weights", "visits", "shrunk", "given"]


def load(name):
    return load_model(RELEASE / "models" / name)


def table(model_name, site):
    folder = "tables/markers" if model_name == "shrunk" else "tables"
    return pd.read_csv(RELEASE / folder / f"{site}.csv")


def beside_the_release(model, name, suffix=""):
    """Pairs of the model's predictions and the stored ones: without a site, and then by site."""
    files = {"predictions": None}
    if name in BY_SITE:
        files["predictions-by-site"] = "hospital"
    for file, site_column in files.items():
        path = RELEASE / "models" / name / f"{file}{suffix}.csv"
        wanted = pd.read_csv(path, dtype={"note": str}).fillna({"note": ""})
        yield model.predict(table(name, "new"), site_column=site_column)[wanted.columns], wanted


def assert_predicts_as_released(model, name):
    for got, wanted in beside_the_release(model, name):
        first.assert_same_predictions(got, wanted)


@pytest.mark.parametrize("name", MODELS)
def test_model_of_each_kind_opens_and_predicts_the_same(name):
    model = load(name)
    assert name not in FAMILIES or model.summary()["likelihood"] == name
    assert_predicts_as_released(model, name)


@pytest.mark.parametrize("name", MODELS)
def test_model_writes_its_report_and_opens_again(name, tmp_path):
    (model := load(name)).save(tmp_path)
    assert model.summary()["target"] in (tmp_path / "report.html").read_text("utf-8")
    assert load_model(tmp_path).summary() == model.summary()
    assert_predicts_as_released(load_model(tmp_path), name)


@pytest.mark.parametrize("name", MODELS)
def test_model_updates_as_in_the_release_and_knows_its_rows(name):
    sites = {"later": table(name, "later"), "south": table(name, "south-later")}
    model = update(load(name), sites, settings={"data.accept": "repeated_patients"})
    assert model.summary()["baseline"]
    for got, wanted in beside_the_release(model, name, "-updated"):
        assert got["prediction"].isna().equals(wanted["prediction"].isna())
        wanted = wanted.dropna(subset="prediction")
        got, width = got.loc[wanted.index], wanted["upper_95"] - wanted["lower_95"]
        # A tenth of a standard deviation leaves room for a better optimiser.
        np.testing.assert_array_less((got["prediction"] - wanted["prediction"]).abs(), width / 40)
        # Other draws move the ends of an interval further.
        assert ((got["upper_95"] - got["lower_95"]) / width).mean() == pytest.approx(1, abs=0.2)
    with pytest.raises(BFSRError, match="already absorbed"):
        update(load(name), {"again": table(name, "north")})


@pytest.mark.parametrize("name", MODELS)
def test_baseline_stays_the_plain_regression_that_was_stored(name):
    stored = json.loads((RELEASE / "models" / name / "model.json").read_bytes())["baseline"]
    opened = load(name).summary()["baseline"]
    assert (opened["weights"], opened["terms"]) == (stored["weights"], {})


def test_site_offsets_of_0_1_that_were_saved_again_predict_the_same_and_update():
    model, new = load_model(RELEASE / "from_0_1"), first.TABLES["new"]
    wanted = pd.read_csv(RELEASE / "from_0_1/predictions.csv").fillna({"note": ""})
    first.assert_same_predictions(model.predict(new, site_column="hospital"), wanted)
    offsets = update(model, {"west": first.TABLES["west"]}).summary()["site_offsets"]
    assert offsets.keys() == {*first.FIRST_SITES, "later", "west"}


def test_model_has_the_same_summary_and_predictions():
    model, stored = load_model(RELEASE / "model"), pd.read_csv(RELEASE / "model/predictions.csv")
    summary = json.loads((RELEASE / "model/summary.json").read_bytes())
    del summary["seconds"], summary["round_trips"]  # they are the run's, and not the model's
    assert_holds(model.summary(), summary)
    columns = ["prediction", "lower_95", "upper_95"]
    got = model.predict(first.TABLES["new"])[columns]
    pd.testing.assert_frame_equal(got, stored[columns], rtol=1e-5)


@pytest.mark.parametrize(("folder", "was_masked"), [("model", True), ("models/gaussian", False)])
def test_summary_says_whether_the_model_was_fitted_on_secure_sums(folder, was_masked):
    assert load_model(RELEASE / folder).summary()["secure_sums"] is was_masked


@pytest.mark.slow
@pytest.mark.ci
def test_secure_search_that_was_cut_short_resumes_to_the_result_of_an_unbroken_one(tmp_path):
    out = shutil.copytree(RELEASE / "unfinished", tmp_path / "resumed")
    (policy := tmp_path / "policy.toml").touch()
    words = ["fit", *(first.RELEASE / f"tables/{site}.csv" for site in first.FIRST_SITES)]
    words += [*json.loads((RELEASE / "options.json").read_bytes()), "--policy", policy]
    resumed = bfsr(*words, "--out", out, "--resume")
    assert (resumed.exit_code, resumed.stderr[:7]) == (0, "Resumed")
    assert bfsr(*words, "--out", tmp_path / "unbroken").exit_code == 0
    assert load_model(out).formula == load_model(tmp_path / "unbroken").formula


def test_roster_keeps_the_fingerprint_that_sites_confirmed():
    members = read_roster(RELEASE / "roster.json")
    assert members.names == ["east", "north", "south"]
    assert members.fingerprint == "a976 766c 0990 b9f4 eee5 5cf6 1385 2e3d a148 3c11 88c6 7583"
