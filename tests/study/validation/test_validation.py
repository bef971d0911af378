import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import curve_fit
from sklearn.metrics import brier_score_loss, log_loss, r2_score, roc_auc_score

from bfsr_flower import BFSRError, load_model, update
from bfsr_flower.api import run_study
from bfsr_flower.site.policy import Policy
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.reading import Table
from tests.cases import QUICK, clinic_table, decay_table, fit, linear_table, split, values

LINE, SCORE = "c0 + c1*a + c2*b", "c0 + c1*age + c2*[sex=F]"
FIFTH = {"validation.fraction": 0.2}


def validation(model, scheme):
    return model.summary()["validation"][scheme]


def shifted_sites():
    sites = split(linear_table(400), 220, 120)
    return sites | {"site02": sites["site02"].eval("y = 0.8 * y + 1")}


def others(sites, name):
    return pd.concat([table for site, table in sites.items() if site != name])


def design(table):
    if "a" in table:
        return sm.add_constant(table[["a", "b"]])
    return sm.add_constant(np.column_stack([table.age, table.sex == "F"]))


def under_policy(sites, formula, settings, target="y", features=None):
    study = Fitting(Plan(target, make_config(QUICK | settings), features, formula=formula))
    return run_study(study, {name: Table.of(t, name) for name, t in sites.items()}, Policy())


def test_in_sample_figures_are_those_of_predict_for_each_site_and_for_all():
    sites = shifted_sites()
    model = fit(sites, formula=LINE)
    scheme = validation(model, "in_sample")
    assert (scheme["label"], validation(model, "held_out")) == ("in-sample", None)
    for name, table in (sites | {"all": pd.concat(sites.values())}).items():
        got, p = scheme["sites"].get(name, scheme["overall"]), model.predict(table)
        wanted = {
            "rows": len(table),
            "rmse": np.sqrt(np.mean((p.prediction - table.y) ** 2)),
            "r2": r2_score(table.y, p.prediction),
            "coverage_50": table.y.between(p.lower_50, p.upper_50).mean(),
            "coverage_95": table.y.between(p.lower_95, p.upper_95).mean(),
            "calibration_intercept": (table.y - p.prediction).mean(),
            "calibration_slope": np.polyfit(p.prediction, table.y, 1)[0],
        }
        assert {key: got[key] for key in wanted} == pytest.approx(wanted, abs=1e-9)


def test_yes_no_figures_match_scikit_learn_and_statsmodels():
    sites = split(clinic_table(700).round(0), 400, 200)
    model = fit(sites, target="ill", formula=SCORE)
    for name, table in sites.items():
        got = validation(model, "in_sample")["sites"][name]
        p, y = model.predict(table).prediction, (table.ill == "yes").astype(float)
        odds = np.log(p / (1 - p))
        wanted = {
            "auc": roc_auc_score(y, p),
            "log_loss": log_loss(y, p),
            "brier": brier_score_loss(y, p),
            "calibration_slope": sm.Logit(y, sm.add_constant(odds)).fit(disp=0).params.iloc[1],
            "calibration_intercept": sm.Logit(y, 1 + 0 * y, offset=odds).fit(disp=0).params.iloc[0],
        }
        assert {key: got[key] for key in wanted} == pytest.approx(wanted, abs=1e-6)
        groups = pd.DataFrame(got["calibration_groups"])
        assert groups.rows.sum() == len(table)
        assert groups.rows.min() >= 10
        assert groups.rows @ groups.observed == pytest.approx(y.sum())
        assert groups.predicted.is_monotonic_increasing


def test_held_out_rows_stay_out_of_the_fit_and_make_the_held_out_figures():
    table = linear_table(60)
    model = fit({"only": table}, FIFTH, formula=LINE)
    held = []
    for row in range(len(table)):  # a held-out row is one whose outcome moves no constant
        moved = table.assign(y=table.y + 5 * (table.index == row))
        if values(fit({"only": moved}, FIFTH, formula=LINE)) == values(model):
            held.append(row)
    scheme, test = validation(model, "held_out"), table.loc[held]
    assert (len(held), scheme["label"], scheme["optimistic"]) == (12, "held-out", False)
    assert scheme["overall"]["r2"] == pytest.approx(
        r2_score(test.y, model.predict(test).prediction)
    )
    assert model.summary()["sites"] == [{"name": "only", "rows": 48, "rows_dropped": 0}]
    assert values(fit({"only": table}, FIFTH, formula=LINE, seed=1)) != values(model)


def test_dropped_rows_are_counted_against_the_whole_file():
    table = linear_table(100).assign(a=lambda t: t.a.mask(t.index < 5))
    (warning,) = fit({"only": table}, FIFTH | {"data.missing": "drop"}, formula=LINE).summary()[
        "warnings"
    ]
    assert "5 of 100 rows" in warning


def test_each_class_is_held_out_alike():
    table = clinic_table(200).assign(ill=["yes"] * 20 + ["no"] * 180)
    scheme = validation(fit({"only": table}, FIFTH, target="ill", formula="c0"), "held_out")
    assert scheme["overall"]["calibration_groups"] == [
        {"rows": 40, "predicted": pytest.approx(0.1), "observed": 0.1}
    ]


def test_site_whose_policy_forbids_so_few_rows_holds_none_out():
    model = under_policy(split(linear_table(230), 200), LINE, FIFTH)
    scheme, summary = validation(model, "held_out"), model.summary()
    assert (list(scheme["sites"]), list(scheme["withheld"])) == (["site00"], ["site01"])
    assert [site["rows"] for site in summary["sites"]] == [160, 30]
    assert any("No rows are held out at 'site01'" in text for text in summary["warnings"])


def test_calibration_groups_hold_no_class_that_the_policy_finds_too_small():
    sites = split(clinic_table(220), 120)
    free, limited = (
        [
            round(group["rows"] * min(group["observed"], 1 - group["observed"]))
            for site in validation(model, "in_sample")["sites"].values()
            for group in site["calibration_groups"]
        ]
        for model in (
            fit(sites, target="ill", formula=SCORE),
            under_policy(sites, SCORE, {}, "ill"),
        )
    )
    assert {1, 2} & set(free)
    assert len(limited) > 4
    assert not {1, 2} & set(limited)


def test_no_rows_are_grouped_twice():
    model = fit(clinic_table(), target="ill", formula=SCORE)
    left_out = validation(model, "leave_site_out")
    assert [own["calibration_groups"] for own in left_out["sites"].values()] == [[], [], []]


def test_leaving_a_site_out_matches_least_squares_on_the_others():
    sites = shifted_sites()
    scheme = validation(fit(sites, formula=LINE), "leave_site_out")
    assert (scheme["label"], scheme["optimistic"]) == ("held-out", False)
    for name, table in sites.items():
        rest, got = others(sites, name), scheme["sites"][name]
        wanted = sm.OLS(rest.y, design(rest)).fit().get_prediction(design(table))
        assert got["r2"] == pytest.approx(r2_score(table.y, wanted.predicted_mean))
        inside = table.y.between(*wanted.conf_int(obs=True).T).mean()
        assert got["coverage_95"] == pytest.approx(inside, abs=1.1 / len(table))


def assert_within_a_tenth_of_an_error(figures, name, wanted):
    low, high = figures["intervals"][name]
    assert figures[name] == pytest.approx(wanted, abs=0.1 * (high - low) / 4)


@pytest.mark.parametrize("unlike", [False, True])
def test_leaving_a_site_out_refits_a_logistic_formula(unlike):
    sites = split(clinic_table(700), 500, 120)
    if unlike:  # one step from the pooled fit then falls far short
        first = sites["site00"]
        sites["site00"] = first.assign(ill=first.ill.where(first.index % 5 == 0, "yes"))
    scheme = validation(fit(sites, target="ill", formula=SCORE), "leave_site_out")
    for name, table in sites.items():
        rest = others(sites, name)
        p = sm.Logit(rest.ill == "yes", design(rest)).fit(disp=0).predict(design(table))
        assert_within_a_tenth_of_an_error(scheme["sites"][name], "log_loss", log_loss(table.ill, p))


@pytest.mark.parametrize("sizes", [(200, 60), (10,) * 29])
@pytest.mark.quick_cases("sizes0")
def test_leaving_a_site_out_refits_inner_constants(sizes):
    sites = split(decay_table(300), *sizes)
    sites["site00"] = sites["site00"].eval("y = y + 0.1 * t")
    scheme = validation(fit(sites, formula="c0 + c1*exp(c2*t)"), "leave_site_out")

    def law(t, a, b, c):
        return a + b * np.exp(c * t)

    for name, table in sites.items():
        rest = others(sites, name)
        wanted = law(table.t, *curve_fit(law, rest.t, rest.y, [1, 8, -0.4])[0])
        assert_within_a_tenth_of_an_error(scheme["sites"][name], "r2", r2_score(table.y, wanted))


def test_site_that_is_left_out_gets_the_others_average_intercept():
    sites = {
        n: t.assign(y=t.y + 4 * i) for i, (n, t) in enumerate(split(linear_table(), 90, 80).items())
    }
    model = fit(sites, {"model.site_intercepts": True}, formula=LINE)
    for name, table in sites.items():
        rest = {site: own for site, own in sites.items() if site != name}
        wanted = fit(rest, {"model.site_intercepts": True}, formula=LINE).predict(table).prediction
        got = validation(model, "leave_site_out")["sites"][name]["calibration_intercept"]
        assert got == pytest.approx((table.y - wanted).mean(), abs=0.01)
        own = validation(model, "in_sample")["sites"][name]
        assert own["calibration_intercept"] == pytest.approx(0, abs=0.01)


def test_searched_structure_makes_leaving_a_site_out_optimistic():
    scheme = validation(fit(linear_table()), "leave_site_out")
    assert scheme["optimistic"]
    assert "helped to choose the formula" in scheme["note"]


def test_constant_that_only_one_site_informs_is_not_passed_off_as_refitted():
    sites = split(clinic_table(), 150, 150)
    sites |= {name: sites[name].assign(ward="east") for name in ("site01", "site02")}
    scheme = validation(fit(sites, formula="c0 + c1*[ward=west]"), "leave_site_out")
    assert (list(scheme["withheld"]), list(scheme["sites"])) == (["site00"], ["site01", "site02"])


def test_update_validates_the_old_model_on_a_new_site_and_knows_held_out_rows(tmp_path):
    table, later = linear_table(), linear_table(100, seed=1)
    fit({"first": table}, FIFTH, formula=LINE).save(tmp_path / "model.json")
    old = load_model(tmp_path / "model.json")
    with pytest.raises(BFSRError, match="holds the 240 rows"):
        update(old, {"again": pd.concat([table, later])})
    new = update(old, {"second": later})
    assert validation(new, "held_out") is None
    wanted = r2_score(later.y, old.predict(later).prediction)
    assert validation(new, "leave_site_out")["overall"]["r2"] == pytest.approx(wanted)
    held = validation(update(old, {"second": later}, settings=FIFTH), "held_out")
    assert held["overall"]["rows"] == 20
