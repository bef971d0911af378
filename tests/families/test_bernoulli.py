import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

from bfsr_flower import BFSRError, load_model, update
from tests.cases import clinic_table, fit, split, values

FORMULA = "c0 + c1*age + c2*[sex=F] + c3*[ward=west]"


def rows(count=1500, seed=0):
    return clinic_table(count, seed).drop(columns="y").rename(columns={"ill": "y"})


def design(table):
    columns = [np.ones(len(table)), table.age, table.sex == "F", table.ward == "west"]
    return np.column_stack(columns).astype(float)


def logit(table):
    return sm.Logit(1.0 * (table.y == "yes").to_numpy(), design(table)).fit(disp=False)


@pytest.mark.parametrize(
    "sampler", ["laplace", *(pytest.param(s, marks=pytest.mark.sampler) for s in ("smc", "hmc"))]
)
@pytest.mark.quick_cases("laplace|smc")
def test_given_formula_matches_statsmodels_though_one_site_has_one_class(sampler):
    table = rows()
    only_ill = table.query("y == 'yes'")[:80]
    sites = {"one class": only_ill, **split(table.drop(only_ill.index), 900)}
    model, reference = fit(sites, {"posterior.sampler": sampler}, formula=FORMULA), logit(table)
    summary, error = model.summary(), 0.002 if sampler == "laplace" else 0.08
    assert list(values(model).values()) == pytest.approx(list(reference.params), rel=1e-4)
    assert list(values(model, "sd").values()) == pytest.approx(list(reference.bse), rel=error)
    assert summary["bic"] == pytest.approx(reference.bic)
    assert summary["log_evidence"] == pytest.approx(-reference.bic / 2, abs=0.1)
    assert (summary["likelihood"], summary["outcome"]) == ("bernoulli", "log odds(y = yes)")


def test_predictions_are_probabilities_with_credible_intervals(tmp_path):
    table, new = rows(), rows(20, seed=1).drop(columns="y")
    fit(table, formula=FORMULA).save(tmp_path)
    got = load_model(tmp_path).predict(new)
    wanted = logit(table).get_prediction(design(new))
    assert list(got.prediction) == pytest.approx(list(wanted.predicted), rel=1e-4)
    for level in (50, 95):
        bounds = got[[f"lower_{level}", f"upper_{level}"]].to_numpy()
        np.testing.assert_allclose(bounds, wanted.conf_int(alpha=1 - level / 100), atol=0.008)


@pytest.mark.parametrize("method", ["exact", "multi_objective"])
def test_search_finds_the_true_terms_and_reports_their_exact_fit(method):
    table = rows()
    model, reference = fit(table, method=method), logit(table)
    assert model.summary()["complexity"] <= 14
    fitted = model.predict(table).prediction
    assert np.abs(fitted - reference.predict()).mean() < 0.02
    if method == "exact":
        deviance = -2 * np.log(np.where(table.y == "yes", fitted, 1 - fitted)).sum()
        price = len(values(model)) * np.log(len(table))
        assert model.summary()["bic"] == pytest.approx(deviance + price, abs=0.05)


def test_search_finds_a_risk_that_no_linear_score_gives():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sodium": rng.normal(140, 5, 2000), "other": rng.normal(size=2000)})
    risk = expit(0.06 * (table.sodium - 140) ** 2 - 2.5)
    model = fit(table.assign(y=rng.random(2000) < risk), {"search.generations": 8})
    assert np.abs(model.predict(table).prediction - risk).mean() < 0.025


@pytest.mark.parametrize("method", ["paper", "mean_shift"])
def test_papers_methods_rank_patients(method):
    table = rows(600)
    settings = {"search.generations": 8, "search.population": 40, "search.offspring": 40}
    fitted = fit(table, settings, method=method).predict(table).prediction
    assert fitted.corr(pd.Series(logit(table).predict())) > 0.55


@pytest.mark.parametrize(
    ("labels", "settings", "positive", "sign"),
    [
        ((0, 1), {}, "1", 1),
        ((False, True), {}, "1", 1),
        ((2, 10), {}, "10", 1),
        (("alive", "Dead"), {}, "Dead", 1),
        (("control", "case"), {}, "case", 1),
        (("control", "case"), {"model.positive_class": "CONTROL"}, "control", -1),
        ((0, 1), {"model.positive_class": 0}, "0", -1),
    ],
)
def test_positive_class_is_stated(labels, settings, positive, sign):
    table = rows(300)
    recoded = table.assign(y=table.y.map(dict(zip(("no", "yes"), labels, strict=True))))
    model = fit(recoded, settings, formula=FORMULA)
    assert model.summary()["positive_class"] == positive
    assert values(model)["c1"] == pytest.approx(sign * logit(table).params[1], rel=1e-4)


def test_two_values_can_be_fitted_as_numbers_and_others_not_as_classes():
    model = fit(rows(300), {"model.likelihood": "gaussian"}, formula=FORMULA)
    assert "sigma" in values(model)
    with pytest.raises(BFSRError, match="not read as two classes"):
        fit(clinic_table(), {"model.likelihood": "bernoulli"})
    with pytest.raises(BFSRError, match="same value in every row"):
        fit(rows(100).assign(y="no"))


@pytest.mark.parametrize("formula", [FORMULA, None])
@pytest.mark.parametrize("sampler", ["laplace", pytest.param("smc", marks=pytest.mark.sampler)])
@pytest.mark.parametrize("rule", ["age > 60", "y == 'yes' or ward == 'west'"])
@pytest.mark.quick_cases("60-laplace")
def test_separation_gets_a_warning_and_finite_constants(rule, sampler, formula):
    table = rows(300).assign(y=lambda t: t.eval(rule))
    model = fit(table, {"posterior.sampler": sampler}, formula=formula)
    assert any("separates the two classes" in text for text in model.summary()["warnings"])
    predictions = model.predict(table)
    sure = (table.age > 63) if "age" in rule else (table.ward == "west")
    assert predictions.prediction[sure].min() > 0.8
    assert (predictions.upper_95 - predictions.lower_95).mean() > 0.01
    assert max(map(abs, values(model, "sd").values())) < 20


def cut_by_a_line(count):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(count, 2)), columns=["a", "b"])
    return table.eval("y = a + b > 0")


def test_separation_is_found_after_a_long_search_has_run_far_out():
    model = fit(cut_by_a_line(300), {"search.generations": 18, "search.offspring": 100})
    assert any("separates the two classes" in text for text in model.summary()["warnings"])
    assert max(map(abs, values(model).values())) < 20


def test_narrow_separation_of_many_rows_is_found():
    model = fit(cut_by_a_line(20_000), formula="c0 + c1*a + c2*b")
    assert model.summary()["warning_codes"] == ["separation"]


def test_rare_outcome_is_no_separation():
    table = rows(3000).assign(y=lambda t: t.y.where(t.index % 40 == 0, "no"))
    model = fit(table, formula=FORMULA)
    assert not model.summary()["warnings"]
    assert list(values(model).values()) == pytest.approx(list(logit(table).params), rel=1e-3)


def test_update_nears_the_pooled_fit_and_notices_a_changed_risk():
    table = rows()
    model = fit(table[:300], formula=FORMULA)
    for start in range(300, 1500, 300):
        model = update(model, {"later": table[start : start + 300]})
        assert not model.summary()["drift"]["detected"]
    reference = logit(table)
    assert (np.abs(list(values(model).values()) - reference.params) < 0.2 * reference.bse).all()
    assert list(values(model, "sd").values()) == pytest.approx(list(reference.bse), rel=0.05)
    sicker = rows(300, 1).assign(y=lambda t: t.y.where(t.index % 2 == 0, "yes"))
    assert "log odds higher" in update(model, {"new": sicker}).summary()["warnings"][0]
    with pytest.raises(BFSRError, match="data row 1, column 'y'"):
        update(model, {"new": rows(30, 1).assign(y=2)})
