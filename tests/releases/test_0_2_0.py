"""The formats that release 0.2.0 brought still open: model 2, checkpoint 2 and roster 1."""

import json
import shutil

import pandas as pd

from bfsr_flower import load_model
from bfsr_flower.flower.identities import read_roster
from tests.releases import test_0_1_0 as first
from tests.releases.test_0_1_0 import assert_holds, bfsr

RELEASE = first.RELEASE.with_name("0.2.0")


def test_model_has_the_same_summary_and_predictions():
    model, stored = load_model(RELEASE / "model"), pd.read_csv(RELEASE / "model/predictions.csv")
    summary = json.loads((RELEASE / "model/summary.json").read_bytes())
    del summary["seconds"], summary["round_trips"]  # they are the run's, and not the model's
    assert_holds(model.summary(), summary)
    columns = ["prediction", "lower_95", "upper_95"]
    got = model.predict(first.TABLES["new"])[columns]
    pd.testing.assert_frame_equal(got, stored[columns], rtol=1e-5)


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
