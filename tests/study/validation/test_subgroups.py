"""Figures by subgroup, against scikit-learn, statsmodels and a count of pairs."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, r2_score, roc_auc_score

from bfsr_flower import BFSRError, update, validate
from bfsr_flower.api import run_study
from bfsr_flower.results.model import result_files
from bfsr_flower.site.policy import Policy
from bfsr_flower.site.subgroups import Cuts, allowed_members
from tests.secure.studies import study, tables_of, three

BY = {"validation.subgroups": "sex,age"}


def patients(rows=900, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=rows), "age": rng.integers(30, 90, rows)})
    table["sex"] = rng.choice(["F", "M", None], rows, p=[0.45, 0.5, 0.05])
    table["ecog"] = rng.integers(0, 3, rows)
    risk = table.x * np.where(table.sex == "F", 2, 0.5)
    table["ill"], table["y"] = 1 * (rng.random(rows) < expit(risk)), risk + rng.normal(size=rows)
    table["days"] = (300 * rng.exponential(np.exp(-risk / 2))).round(1) + 1
    return table.assign(event=1 * (rng.random(rows) < 0.7))


def fitted(sites, target="ill", settings=BY, policy=None):
    return run_study(study("c0 + c1*x", settings, target), tables_of(sites), policy)


def members(table, name):
    column = name.partition("=")[0].partition(">")[0].rstrip("<")
    if name.startswith(f"{column}="):
        return table[table[column].astype(str) == name.partition("=")[2]]
    return table.query(name.replace(" and ", f" and {column}"))


def subgroups(model, kind="in_sample"):
    return model.summary()["validation"][kind]["subgroups"]


@pytest.mark.parametrize("withholds", [False, True])
def test_yes_no_figures_are_those_of_each_subgroups_pooled_rows(withholds):
    table = patients()
    policy = Policy(withhold_own_figures=True) if withholds else None
    model = fitted(three(table), "ill", BY | {"privacy.secure_sums": withholds}, policy)
    table["p"] = model.predict(table).prediction
    found = subgroups(model)
    assert [*found][:2] == ["sex=F", "sex=M"]
    assert [own["rows"] for own in found.values()][2:] == pytest.approx([300] * 3, abs=15)
    for name, own in found.items():
        rows = members(table, name)
        slack = 20 * withholds * name.startswith("sex")  # a small rest takes some rows
        assert own["rows"] == pytest.approx(len(rows), abs=slack)
        line = sm.Logit(rows.ill, sm.add_constant(logit(rows.p))).fit(disp=0).params
        error = 0.02 if slack else 1e-9
        assert own["auc_pooled"] == pytest.approx(
            roc_auc_score(rows.ill, rows.p), abs=0.003 + error
        )
        assert own["brier"] == pytest.approx(brier_score_loss(rows.ill, rows.p), abs=error)
        assert own["calibration_slope"] == pytest.approx(line.iloc[1], rel=0.05 if policy else 0.02)
        assert (own["predicted"], own["observed"]) == pytest.approx(
            rows[["p", "ill"]].mean(), abs=error
        )


def test_naming_a_subgroup_changes_no_input_or_row_and_adds_one_round_trip():
    sites = three(patients(300))
    plain, grouped = (fitted(sites, "y", own).summary() for own in ({}, BY))
    for key in "formula", "sites", "patients", "parameters":
        assert grouped[key] == plain[key]
    assert grouped["round_trips"] == plain["round_trips"] + 1


def test_every_kind_of_validation_has_subgroups():
    table, later = patients(300), patients(200, 1)
    settings = {"validation.subgroups": "ecog", "validation.fraction": 0.3, "validation.folds": 2}
    model = fitted(three(table), "y", settings)
    for kind, rows in (
        ("in_sample", 210),
        ("leave_site_out", 210),
        ("held_out", 90),
        ("cross_validated", 300),
    ):
        assert [*subgroups(model, kind)] == ["ecog=0", "ecog=1", "ecog=2"]
        assert sum(own["rows"] for own in subgroups(model, kind).values()) == rows
    later["p"] = model.predict(later).prediction
    external = validate(model, three(later.drop(columns="p")), settings=BY)
    found = subgroups(external, "external")
    assert len(found) == 5
    for name, own in found.items():
        rows = members(later, name)
        assert own["r2"] == pytest.approx(r2_score(rows.y, rows.p))
        assert own["calibration_slope"] == pytest.approx(np.polyfit(rows.p, rows.y, 1)[0])
    files = result_files(external)
    assert b"external,sex=F,r2," in files["tables/subgroups.csv"]
    assert b"by subgroup" in files["report.html"]
    assert [*subgroups(update(model, {"later": later}, settings=BY))] == [*found]


def test_survival_has_harrells_concordance_and_kaplan_and_meiers_risk():
    table = patients(300)
    model = fitted({"only": table}, "days", BY | {"data.event": "event", "model.horizon": 200})
    for name, own in subgroups(model).items():
        x, days, event = members(table, name)[["x", "days", "event"]].to_numpy(float).T
        earlier = (days[:, None] < days) | ((days[:, None] == days) & (event == 0))
        assert own["concordance"] == pytest.approx(
            (x[:, None] > x)[earlier & (event[:, None] == 1)].mean()
        )
        curve = sm.SurvfuncRight(days, event)
        assert own["observed"] == pytest.approx(1 - curve.surv_prob[curve.surv_times <= 200][-1])


def test_rare_level_is_named_and_has_no_figures():
    table = patients(200)
    table.loc[:4, "sex"] = "X"
    model = fitted({"only": table}, "y", {"validation.subgroups": "sex"}, Policy())
    found = model.summary()["validation"]["corrected"]
    assert ([*found["subgroups"]], found["subgroups_withheld"]) == (["sex=F", "sex=M"], ["sex=X"])
    assert b"No figures for sex=X" in result_files(model)["report.html"]


def test_rest_of_a_few_rows_takes_others_in():
    labels = np.repeat([0, 1, -1], [100, 6, 1])
    given = allowed_members(labels, lambda rows: len(rows) >= 10)
    assert given.keys() == {0}
    assert len(given[0]) == 97
    assert (labels[given[0]] == 0).all()


def test_sets_that_differ_by_a_few_rows_are_refused():
    cuts = Cuts(np.split(np.arange(60), 3), 60, 3)
    assert not cuts.admit(np.split(np.arange(60), [42]))
    assert cuts.admit([np.arange(0, 60, 2), np.arange(1, 60, 2)])
    assert not cuts.admit([np.append(np.arange(0, 60, 2), 1)])
    assert cuts.admit(np.split(np.arange(60), [50]))


@pytest.mark.parametrize(
    ("name", "policy", "cause"),
    [
        ("ill", None, "holds the outcome"),
        ("sexx", None, "Did you mean 'sex'"),
        ("sex", Policy(columns=["x", "ill"]), "does not offer the column 'sex'"),
    ],
)
def test_column_that_cannot_be_used_is_named(name, policy, cause):
    with pytest.raises(BFSRError, match=cause):
        fitted(three(patients(120)), "ill", {"validation.subgroups": name}, policy)
