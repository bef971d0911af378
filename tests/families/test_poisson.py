import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from bfsr_flower import BFSRError, load_model, update
from bfsr_flower.families.observations import Observations
from bfsr_flower.site.policy import Policy, allows
from bfsr_flower.statistics.judging.bins import calibration_groups
from tests.cases import fit, split, values

RATE, FORMULA = {"data.exposure": "years"}, "exp(c0 + c1*age + c2*[sex=F])"


def falls(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.normal(70, 8, rows), "sex": rng.choice(["F", "M"], rows)})
    table["years"], table["other"] = rng.uniform(0.2, 5, rows), rng.normal(size=rows)
    rate = np.exp(-3.2 + 0.05 * table.age - 0.6 * (table.sex == "F"))
    return table.assign(y=rng.poisson(rate * table.years))


def design(table):
    return sm.add_constant(np.column_stack([table.age, table.sex == "F"]))


def glm(table, x=None):
    x = design(table) if x is None else x
    return sm.GLM(table.y.to_numpy(), x, sm.families.Poisson(), exposure=table.years).fit(tol=1e-12)


def constants(model, field="value"):
    return np.array([value for name, value in values(model, field).items() if name != "sigma"])


@pytest.mark.parametrize(
    "sampler", ["laplace", *(pytest.param(s, marks=pytest.mark.sampler) for s in ("smc", "nuts"))]
)
@pytest.mark.quick_cases("laplace|smc")
def test_given_formula_with_an_exposure_matches_statsmodels(sampler):
    table, settings = falls(), {"posterior.sampler": sampler, "posterior.draws": 500}
    model, wanted = fit(split(table, 400), RATE | settings, formula=FORMULA), glm(table)
    summary = model.summary()
    np.testing.assert_allclose(constants(model), wanted.params, 1e-7)
    np.testing.assert_allclose(
        constants(model, "sd"), wanted.bse, 0.12 if sampler != "laplace" else 0.005
    )
    assert summary["bic"] == pytest.approx(wanted.bic_llf)
    assert summary["log_evidence"] == pytest.approx(-wanted.bic_llf / 2, abs=0.15)
    assert values(model)["sigma"] == pytest.approx(np.sqrt(np.mean(wanted.resid_response**2)))
    assert (summary["likelihood"], summary["outcome"]) == ("poisson", "y per year")
    assert not summary["warnings"]


def test_prediction_is_the_rate_times_the_exposure_and_its_limits_are_counts(tmp_path):
    table, new = falls(3000), falls(40, seed=1).drop(columns="y")
    fit(table, RATE, formula=FORMULA).save(tmp_path)
    new.loc[0, "years"], new.loc[1, "years"] = np.nan, 0
    got, mean = (
        load_model(tmp_path).predict(new),
        np.exp(design(new) @ glm(table).params) * new.years,
    )
    assert list(got.note[:2]) == [
        "no prediction: years is missing",
        "no prediction: years is not above zero",
    ]
    np.testing.assert_allclose(got.prediction[2:], mean[2:], 1e-7)
    for name, level in ("lower_95", 0.025), ("upper_95", 0.975):
        assert (got[name][2:] == stats.poisson.ppf(level, mean[2:])).mean() > 0.9


@pytest.mark.parametrize("method", ["exact", "multi_objective"])
@pytest.mark.quick_cases("exact")
def test_search_finds_the_rate_and_leaves_the_exposure_out_of_it(method):
    table = falls(1500)
    model, wanted = fit(table, RATE, method=method), glm(table)
    assert model.formula.startswith("exp(")
    assert "years" not in model.formula
    assert np.abs(model.predict(table).prediction / wanted.fittedvalues - 1).mean() < 0.03


def test_papers_fusion_is_near_the_pooled_fit():
    table, settings = falls(), RATE | {"search.fusion": "laplace"}
    model, wanted = fit(table, settings, formula=FORMULA, method="paper"), glm(table)
    assert np.abs((constants(model) - wanted.params) / wanted.bse).max() < 0.2


def test_sum_is_fitted_as_it_stands_with_a_hint():
    table = falls().assign(y=lambda t: np.random.default_rng(1).poisson(t.age / 10 - 2))
    model = fit(table, {"model.likelihood": "poisson"}, formula="c0 + c1*age")
    family = sm.families.Poisson(sm.families.links.Identity())
    with pytest.warns(Warning, match="link function does not respect"):
        wanted = sm.GLM(table.y, sm.add_constant(table.age), family).fit(tol=1e-12)
    np.testing.assert_allclose(constants(model), wanted.params, 1e-5)
    assert model.summary()["warning_codes"] == ["formula_is_a_sum"]
    assert "undefined" in model.predict(pd.DataFrame({"age": [1.0]})).note[0]


@pytest.mark.parametrize("formula", [FORMULA, None])
@pytest.mark.quick_cases("exp")
def test_site_intercepts_multiply_the_rate(formula):
    sites = {f"s{i}": falls(500, i).eval(f"years = years*{1 + i}") for i in range(3)}
    table = pd.concat([rows.assign(site=name) for name, rows in sites.items()], ignore_index=True)
    model = fit(sites, RATE | {"model.site_intercepts": True}, formula=formula)
    wanted = glm(table, np.column_stack([design(table), table.site == "s1", table.site == "s2"]))
    got = model.predict(table, site_column="site").prediction
    np.testing.assert_allclose(got, wanted.fittedvalues, 5e-3 if formula else 0.1)


def test_update_nears_the_pooled_fit_and_notices_a_changed_rate():
    table = falls(1200)
    model = update(fit(table[:600], RATE, formula=FORMULA), {"later": table[600:]})
    wanted = glm(table)
    assert np.abs((constants(model) - wanted.params) / wanted.bse).max() < 0.05
    assert not model.summary()["drift"]["detected"]
    faster = update(model, {"new": falls(300, 1).eval("years = years/1.5")})
    assert "relation_drift" in faster.summary()["warning_codes"]


def test_validation_figures_are_those_of_predict():
    sites = split(falls(), 400)
    model = fit(sites, RATE, formula=FORMULA)
    for name, table in sites.items():
        got, p = model.summary()["validation"]["in_sample"]["sites"][name], model.predict(table)
        assert got["rmse"] == pytest.approx(np.sqrt(np.mean((p.prediction - table.y) ** 2)))
        assert got["coverage_95"] == pytest.approx(table.y.between(p.lower_95, p.upper_95).mean())
        assert got["calibration_intercept"] == pytest.approx(
            np.log(table.y.sum() / p.prediction.sum()), abs=1e-6
        )


def test_group_without_any_event_keeps_finite_constants():
    model = fit(falls().assign(y=lambda t: t.y * (t.sex == "M")), RATE, formula=FORMULA)
    assert model.summary()["warning_codes"][0] == "separation"
    assert -12 < values(model)["c2"] < -4


@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        ("y = y + 0.5*(index == 7)", RATE, "data row 8, column 'y': with the likelihood 'poisson'"),
        ("y = y - 99*(index == 7)", RATE, "whole number that is not negative"),
        ("years = years*(index != 7)", RATE, "data row 8, column 'years': data.exposure must be"),
        ("y = y", {"data.exposure": "yaers"}, "Did you mean 'years'"),
        ("y = y", {"data.exposure": "y"}, "cannot also be data.exposure"),
        ("y = y", RATE | {"model.likelihood": "gaussian"}, "It needs 'poisson'"),
        ("y = y", {"model.likelihood": "poison"}, "choose from auto, "),
    ],
)
def test_mistake_is_named(change, settings, cause):
    with pytest.raises(BFSRError, match=cause):
        fit({"only": falls(40).eval(change)}, settings, formula=FORMULA)


def test_product_of_exponentials_has_the_log_link():
    table = falls()
    model = fit(split(table, 400), RATE, formula="exp(c0)*exp(c1*age + c2*[sex=F])")
    np.testing.assert_allclose(constants(model), glm(table).params, 1e-7)
    assert model.summary()["link"] == "log"


def test_longer_exposure_at_one_site_is_no_other_unit():
    table = falls()
    longer = table[400:].assign(years=lambda t: 300 * t.years, y=lambda t: 300 * t.y)
    model = fit({"a": table[:400], "b": longer}, RATE, formula=FORMULA)
    assert not any("'y' in another unit" in text for text in model.summary()["warnings"])


def test_policy_counts_the_rows_with_events_as_a_class():
    policy, y = Policy(min_category=5), np.zeros(200)
    y[[3, 150]] = 1, 2
    rows = Observations(np.empty((0, 200)), y[None])
    assert not allows(policy, rows)
    y[::20] = 1
    assert allows(policy, rows)
    groups = calibration_groups(np.arange(200.0), lambda own: allows(policy, rows.take(own)))
    assert len(groups) == 2
    assert all(y[own].sum() >= 5 for own in groups)
