"""The plain regression beside the formula, the table of patients, and the CSV tables."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.metrics import log_loss, r2_score

from bfsr_flower import load_model, update
from tests.cases import clinic_table, fit, linear_table, split
from tests.families.outcomes import simulate
from tests.study.validation.test_validation import under_policy

FEATURES, AGE = ["age", "sex", "smoker", "ward"], "c0 + c1*age"
TABLE = clinic_table(600)
SITES = split(TABLE, 300, 180)
Y = {"y": TABLE.y, "ill": 1.0 * (TABLE.ill == "yes")}
X = sm.add_constant(pd.get_dummies(TABLE[FEATURES], drop_first=True, dtype=float))
NOISE = {"y": sm.families.Gaussian(), "ill": sm.families.Binomial()}


def predicted(target, fitted, rows):
    return sm.GLM(Y[target][fitted], X.loc[fitted], NOISE[target]).fit().predict(X.loc[rows])


@pytest.fixture(scope="module")
def models():
    return {target: fit(SITES, target=target, formula=AGE, features=FEATURES) for target in Y}


@pytest.mark.parametrize(
    ("target", "name", "score"), [("y", "r2", r2_score), ("ill", "log_loss", log_loss)]
)
def test_baseline_is_the_regression_of_statsmodels_with_and_without_each_site(
    models, target, name, score
):
    summary = models[target].summary()
    for site, table in SITES.items():
        own, others = table.index, TABLE.index.difference(table.index)
        for kind, fitted in ("in_sample", TABLE.index), ("leave_site_out", others):
            found = summary["validation"][kind]["baseline"]["sites"][site][name]
            # A site places its logistic refit only roughly, and then takes one step by itself.
            close = 5e-3 if (target, kind) == ("ill", "leave_site_out") else 5e-4
            wanted = score(Y[target][own], predicted(target, fitted, own))
            assert found == pytest.approx(wanted, rel=close)
    assert "baseline_better" in summary["warning_codes"]
    assert summary["validation"]["in_sample"]["baseline"]["better"] is None


def test_baseline_costs_a_normal_outcome_no_round_trip(models):
    alone = fit(SITES, formula=AGE).summary()
    assert alone["no_baseline"] == "The formula is itself the plain regression on all inputs."
    assert models["y"].summary()["round_trips"] == alone["round_trips"]


def test_better_formula_raises_no_warning():
    table = linear_table().assign(y=lambda t: t.y + 2 * (t.a - 5) ** 2)
    summary = fit(table, formula="c0 + c1*a + c2*b + c3*a**2").summary()
    assert summary["validation"]["leave_site_out"]["baseline"]["better"] == "formula"
    assert "baseline_better" not in summary["warning_codes"]


def test_baseline_of_survival_is_near_that_of_cox():
    table = simulate("survival")
    model = fit(table, {"data.event": "died"}, formula="c1*age", features=["age", "sex"])
    x = np.column_stack([table.age, table.sex == "F"])
    wanted = sm.PHReg(table.y, x, status=table.died).fit().params
    assert [*model.summary()["baseline"]["weights"].values()] == pytest.approx(wanted, rel=0.03)


def test_baseline_has_the_models_site_intercepts():
    table = TABLE.assign(site=np.arange(600) % 6).eval("y = y + site + age * (site > 2) / 50")
    sites = {f"s{site}": own for site, own in table.groupby("site")}
    model = fit(sites, {"model.site_intercepts": True}, formula=AGE, features=FEATURES)
    wanted, summary = sm.MixedLM(table.y, X, table.site).fit(), model.summary()
    assert summary["baseline"]["weights"]["age"] == pytest.approx(wanted.params["age"], rel=1e-4)
    found = summary["validation"]["in_sample"]["baseline"]["overall"]["r2"]
    assert found == pytest.approx(r2_score(table.y, wanted.fittedvalues), rel=1e-4)


@pytest.mark.parametrize(("target", "tolerance"), [("y", 1e-6), ("ill", 0.03)])
def test_update_gives_the_baseline_of_all_rows(models, tmp_path, target, tolerance):
    first = {name: SITES[name] for name in ("site00", "site01")}
    fit(first, target=target, formula=AGE, features=FEATURES).save(tmp_path / "model.json")
    new = update(load_model(tmp_path / "model.json"), {"site02": SITES["site02"]}).summary()
    wanted = models[target].summary()["baseline"]["weights"]["age"]
    assert new["baseline"]["weights"]["age"] == pytest.approx(wanted, rel=tolerance)
    old, rows = TABLE.index[:480], TABLE.index[480:]
    error = np.mean((Y[target][rows] - predicted(target, old, rows)) ** 2)
    found = new["validation"]["leave_site_out"]["baseline"]["overall"]
    assert (found["brier"] or found["rmse"] ** 2) == pytest.approx(error, rel=1e-3)


def test_redundant_and_separating_inputs_leave_a_finite_baseline():
    table = TABLE.assign(months=12 * TABLE.age, sign=Y["ill"] * (TABLE.index % 5 == 0))
    summary = fit(table, target="ill", formula=AGE, features=["age", "months", "sign"]).summary()
    weights, rest = summary["baseline"]["weights"], table.sign == 0
    wanted = sm.Logit(Y["ill"][rest], sm.add_constant(table.age[rest])).fit(disp=0).params["age"]
    assert weights["age"] + 12 * weights["months"] == pytest.approx(wanted, rel=0.01)
    assert 4 < weights["sign"] < 30


def test_too_many_inputs_give_a_reason_and_no_baseline():
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(30, 21)), columns=[*"abcdefghjklmnopqrstuy"]
    )
    summary = fit(table, formula="c0 + c1*a", features=list(table.columns[:-1])).summary()
    assert summary["baseline"] is summary["validation"]["in_sample"]["baseline"] is None
    assert "21 constants, which is too many for 30 patients" in summary["no_baseline"]


def test_input_that_a_policy_refuses_is_left_out_and_hidden_at_that_site(tmp_path):
    table = TABLE.assign(rare=1 * ((TABLE.index < 60) | (TABLE.index == 599)))
    model = under_policy(split(table, 300), AGE, {}, features=("age", "sex", "rare"))
    model.save(tmp_path)
    summary, lines = model.summary(), pd.read_csv(tmp_path / "tables" / "patients.csv")
    assert lines.query("column == 'rare'")["count"].isna().tolist() == [False, False, True]
    assert (summary["baseline"]["left_out"], [*summary["baseline"]["weights"]]) == (
        ["rare"],
        ["age", "[sex=F]"],
    )
    assert [own["means"][1] for own in summary["patients"]["sites"].values()] == [0.2, None]


def test_tables_hold_the_patients_and_the_summarys_figures(models, tmp_path):
    models["ill"].save(tmp_path)
    tables = {path.stem: pd.read_csv(path) for path in (tmp_path / "tables").iterdir()}
    patients = (
        tables["patients"].fillna({"site": "", "level": ""}).set_index(["site", "column", "level"])
    )
    for site, own in (SITES | {"": TABLE}).items():
        age = patients.loc[site, "age", ""]
        assert (age["mean"], age.sd) == pytest.approx((own.age.mean(), own.age.std()))
        assert (age.rows, age.events) == (len(own), (own.ill == "yes").sum())
        assert patients.loc[site, "ward", "west"]["count"] == (own.ward == "west").sum()
    wanted = models["ill"].summary()["validation"]["leave_site_out"]
    lines = tables["performance"].query("validation == 'leave_site_out' and figure == 'auc'")
    lines = lines.drop_duplicates(["model", "scope"]).set_index(["model", "scope"])[
        ["lower_95", "upper_95"]
    ]
    assert [*lines.loc["formula", "overall"]] == pytest.approx(
        wanted["overall"]["intervals"]["auc"]
    )
    assert [*lines.loc["formula", "new site"]] == pytest.approx(
        wanted["between_sites"]["auc"]["new_site"]
    )
    assert tables.keys() == {
        "flow",
        "patients",
        "performance",
        "calibration",
        "decision_curve",
        "effects",
    }
    models["y"].save(tmp_path, force=True)
    assert not (tmp_path / "tables" / "decision_curve.csv").exists()


def test_tables_keep_names_as_text_and_give_a_tiny_site_no_column(tmp_path):
    table = linear_table()
    fit({"=1+1": table[3:], "tiny": table[:3]}, formula="c0 + c1*a").save(tmp_path)
    assert set(pd.read_csv(tmp_path / "tables" / "patients.csv").site.dropna()) == {"'=1+1"}
