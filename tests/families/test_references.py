"""Given formulas against statsmodels, and against the truth of simulations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import norm
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.miscmodels.tmodel import TLinearModel

from bfsr_flower import BFSRError, update
from bfsr_flower.families import FAMILIES
from tests.cases import fit, split, values
from tests.families.outcomes import CASES, CUTS, GRADES, TRUTH, design, risk, score, simulate


def fitted(name, table, **settings):
    return fit(table, CASES[name].settings | settings, formula=CASES[name].formula)


def reference(name, table):
    """The estimates and standard errors of the last two constants, and how near ours must be."""
    x, y = design(table), table.y
    if name == "ordinal":
        grades = y.map(GRADES.index).to_numpy()
        found = OrderedModel(grades, x[:, 1:], distr="logit").fit(method="newton", disp=False)
        return found.params[:2], found.bse[:2], 0.05
    if name == "survival":
        found = sm.PHReg(y.to_numpy(), x[:, 1:], table.died.to_numpy(), ties="efron").fit()
        return found.params, found.bse, 0.25
    if name == "proportional":

        class Growing(GenericLikelihoodModel):
            def loglikeobs(self, params):
                mean = x @ params[:3]
                return norm.logpdf(y, mean, np.hypot(params[3], params[4] * mean))

        start = [*TRUTH.values(), 0.1, 0.25]
        growing = Growing(y.to_numpy(), x, extra_params_names=["additive", "proportional"])
        found = growing.fit(start, method="bfgs", disp=False)
        return found.params[1:3], found.bse[1:3], 0.05
    y, log = y.to_numpy(), sm.families.links.Log()
    found = {
        "student_t": lambda: TLinearModel(y, x).fit(method="bfgs", disp=False, gtol=1e-6),
        "lognormal": lambda: sm.OLS(np.log(y), x).fit(),
        "gamma": lambda: sm.GLM(y, x, sm.families.Gamma(log)).fit(),
        "poisson": lambda: sm.GLM(y, x, sm.families.Poisson()).fit(),
        "negative_binomial": lambda: sm.NegativeBinomial(y, x).fit(method="newton", disp=False),
        "weighted": lambda: sm.WLS(y, x, table.w.to_numpy()).fit(cov_type="HC3"),
        "visits": lambda: sm.OLS(y, x).fit(cov_type="cluster", cov_kwds={"groups": table.patient}),
        "site_noise": lambda: sm.WLS(y, x, np.where(table.index < len(y) // 2, 1, 25)).fit(),
    }[name]()
    return found.params[1:3], found.bse[1:3], 0.25 if name == "site_noise" else 0.05


def slopes(model, field="value"):
    return np.array([values(model, field)[name] for name in ("c1", "c2")])


@pytest.mark.filterwarnings("ignore:::statsmodels")
@pytest.mark.parametrize("name", CASES)
def test_given_formula_matches_statsmodels(name):
    table = simulate(name)
    model, (wanted, errors, near) = fitted(name, split(table, 300, 120)), reference(name, table)
    assert np.abs((slopes(model) - wanted) / errors).max() < near
    np.testing.assert_allclose(slopes(model, "sd"), errors, rtol=0.1)
    assert set(model.summary()["warning_codes"]) <= {"sites_disagree"}  # which chance may raise


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"site_noise"}))
@pytest.mark.quick_cases("student_t|visits")
def test_result_does_not_depend_on_how_rows_are_split(name):
    table = simulate(name)
    draws = {"posterior.draws": 10_000}  # so that an SD's sampling error is well within 2%
    one, many = (fitted(name, own, **draws) for own in ({"all": table}, split(table, 12, 300, 90)))
    assert values(many) == pytest.approx(values(one), rel=1e-5)
    assert values(many, "sd") == pytest.approx(values(one, "sd"), rel=0.02)


@pytest.mark.sampler
@pytest.mark.parametrize(
    ("name", "sampler"),
    [
        *((name, "smc") for name in CASES),
        *(
            pytest.param(name, sampler, marks=pytest.mark.slow)
            for name in CASES
            for sampler in ("nuts", "hmc", "metropolis")
        ),
    ],
)
@pytest.mark.quick_cases("survival|lognormal")
def test_samplers_agree_with_laplace(name, sampler):
    sites = split(simulate(name), 300)
    quick = fitted(name, sites)
    drawn = fitted(name, sites, **{"posterior.sampler": sampler, "posterior.draws": 600})
    assert np.abs((slopes(drawn, "mean") - slopes(quick)) / slopes(quick, "sd")).max() < 0.3
    np.testing.assert_allclose(slopes(drawn, "sd"), slopes(quick, "sd"), rtol=0.2)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.quick_cases("survival|weighted")
def test_update_gives_what_one_fit_to_all_rows_gives(name):
    table = simulate(name, 1200)
    old = {"a": table[:300], "b": table[600:900]}
    new = {"a": table[300:600], "b": table[900:1080], "c": table[1080:]}
    both = {site: pd.concat([old.get(site), rows]) for site, rows in new.items()}
    updated, wanted = update(fitted(name, old), new), fitted(name, both)
    assert np.abs((slopes(updated) - slopes(wanted)) / slopes(wanted, "sd")).max() < 0.3
    np.testing.assert_allclose(slopes(updated, "sd"), slopes(wanted, "sd"), rtol=0.1)
    assert not updated.summary()["drift"]["detected"]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.quick_cases("ordinal|site_noise")
def test_update_notices_an_effect_that_has_turned_round(name):
    new = simulate(name, seed=1).assign(age=lambda table: 120 - table.age)
    updated = update(fitted(name, simulate(name)), split(new, 300))
    assert updated.summary()["drift"]["relation"]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.quick_cases("ordinal|gamma")
def test_search_finds_the_two_inputs(name):
    table = simulate(name, 1500).assign(other=np.random.default_rng(5).normal(size=1500))
    formula = fit(table, CASES[name].settings | {"validation.fraction": 0.2}).formula
    assert "age" in formula
    assert "[sex=" in formula
    assert "other" not in formula


@pytest.mark.parametrize("name", CASES)
@pytest.mark.quick_cases("survival|visits")
def test_site_intercepts_go_with_it(name):
    table = simulate(name, 1200)
    sites, plain = split(table, *[120] * 9), fitted(name, table)
    model = fitted(name, sites, **{"model.site_intercepts": True})
    assert np.abs((slopes(model) - slopes(plain)) / slopes(plain, "sd")).max() < 0.6
    np.testing.assert_allclose(slopes(model, "sd"), slopes(plain, "sd"), rtol=0.15)
    assert model.predict(table[:5], site="site03").prediction.notna().all()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.quick_cases("survival|ordinal")
def test_searched_constants_and_predictions_lie_well_within_their_intervals(name):
    table = simulate(name, 300)
    model = fit(table, CASES[name].settings | {"search.generations": 2})
    for own in model.summary()["parameters"].values():
        assert 0.15 < (own["value"] - own["lower_95"]) / (own["upper_95"] - own["lower_95"]) < 0.85
    found = model.predict(table)
    assert found.prediction.between(found.lower_50, found.upper_50).mean() > 0.98


def inside(name, model, new):
    """For each new row, the chance that its interval holds. A count's end holds in part."""
    if name == "survival":
        found, truth = model.predict(new, at=3), risk(new, 3)
    elif name == "ordinal":
        found = model.predict(new)
        truth = 1 + (1 / (1 + np.exp(CUTS - score(new)[:, None]))).sum(axis=1)
    else:
        found, truth = (
            model.predict(new, **{"site": "site00"} if name == "site_noise" else {}),
            new.y,
        )
    return ((found.lower_95 <= truth) & (truth <= found.upper_95)).to_numpy()


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("name", CASES)
def test_intervals_hold_in_simulations(name):
    """One site is quicker, and another test shows that the split changes nothing."""
    constants, predictions = [], []
    for seed in range(150):
        table = simulate(name, 360, seed)
        sites = table if name == "site_noise" else {"all": table}
        model = fitted(name, sites, **{"posterior.draws": 400})
        low, high = values(model, "lower_95"), values(model, "upper_95")
        constants += [low[c] <= truth <= high[c] for c, truth in TRUTH.items() if c in low]
        predictions.append(inside(name, model, simulate(name, 120, 1000 + seed)[:60]).mean())
    print(name, np.mean(constants), np.mean(predictions))
    # Three standard errors of about 300 independent intervals.
    assert np.mean(constants) == pytest.approx(0.95, abs=0.04)
    # The ends of a count's interval are whole numbers, so it holds more.
    highest = 0.99 if name in ("poisson", "negative_binomial") else 0.98
    assert 0.92 <= np.mean(predictions) <= highest


@pytest.mark.parametrize("method", ["paper", "mean_shift", "multi_objective"])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.quick_cases("survival|weighted|site_noise")
def test_other_methods_take_it_or_say_at_once_that_they_cannot(name, method):
    small = {"search.generations": 1, "search.population": 8, "search.offspring": 20}
    table, settings = simulate(name), CASES[name].settings | small
    has_parameters = name not in ("poisson", "weighted", "visits")
    if name == "site_noise" or (has_parameters and method != "multi_objective"):
        with pytest.raises(BFSRError, match="'exact'"):
            fit(table, settings, method=method)
    else:
        assert fit(table, settings, method=method).predict(table).prediction.notna().mean() > 0.9


@pytest.mark.parametrize("name", ["gamma", "lognormal", "negative_binomial"])
def test_one_wild_draw_hardly_moves_an_interval(name):
    family = FAMILIES[name]("log", 5.0, 2.0)
    predictors, parameters = np.full((1000, 1), 1.5), np.zeros((1000, 1))
    usual = family.predictive(predictors, parameters, None)
    predictors[7] = 200
    found = family.predictive(predictors, parameters, None)
    for end in "lower_95", "upper_50":
        assert found[end] == pytest.approx(usual[end], rel=0.01)
