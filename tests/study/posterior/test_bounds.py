"""`posterior.bounds`, against bounded least squares and truncated distributions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.optimize import least_squares, lsq_linear

import bfsr_flower
from bfsr_flower import BFSRError
from bfsr_flower.results.model import record_of
from bfsr_flower.sampling.limits import Region, Truncation
from bfsr_flower.setting_texts import as_options, parse_assignments
from bfsr_flower.study.plan import changed_settings, make_config
from tests.cases import clinic_table, decay_table, fit, linear_table, split, values

LINEAR = "c0 + c1*a + c2*b"
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def draws(model, name):
    return np.array(record_of(model).formulas[0].draws[name])


def codes(model):
    return {own.code for own in record_of(model).warnings}


def ols(table, **options):
    return sm.OLS(table.y, sm.add_constant(table[["a", "b"]])).fit(**options)


def assert_truncated(sample, whole, low, high=np.inf, tolerance=0.03):
    """Its quantiles are at their levels of the truncated distribution."""
    assert low <= sample.min() < sample.max() <= high
    above = np.exp(whole.logsf(np.append(np.quantile(sample, LEVELS), high)) - whole.logsf(low))
    np.testing.assert_allclose((1 - above[:-1]) / (1 - above[-1]), LEVELS, atol=tolerance)


@pytest.mark.parametrize("sampler", ["laplace", "smc", "nuts"])
@pytest.mark.parametrize("errors", [-1, 1, 12])
def test_draws_follow_the_truncated_t(sampler, errors):
    table = linear_table()
    wanted = ols(table)
    low = wanted.params.a + errors * wanted.bse.a
    settings = {"posterior.bounds": {"c1": (low, None)}, "posterior.sampler": sampler}
    model = fit(table, settings | {"posterior.draws": 4000}, formula=LINEAR)
    whole = stats.t(wanted.df_resid, wanted.params.a, wanted.bse.a)
    assert_truncated(draws(model, "c1"), whole, low)
    assert values(model)["c1"] == pytest.approx(max(low, wanted.params.a), 1e-10)
    assert values(model, "lower_95")["c1"] <= values(model)["c1"] * (1 + 1e-10)
    assert not codes(model) & {"not_converged", "value_outside_interval", "poor_sampling"}


@pytest.mark.parametrize("lows", [(-0.3, -0.2), (0.5, -3), (1, 0.5)])
@pytest.mark.parametrize("correlation", [-0.7, 0.9])
def test_several_bounds_agree_with_rejection(lows, correlation):
    rng, root = np.random.default_rng(0), np.linalg.cholesky([[1, correlation], [correlation, 1]])
    region = Region(root, np.array(lows, float), np.array([np.inf, 2]))
    plain = rng.standard_normal((2_000_000, 2))
    kept, means, sds = plain[region.holds(plain)], np.zeros((4000, 2)), np.ones((4000, 2))
    truncation = Truncation(region, means[0], sds[0])
    drawn = truncation.moved_inside(means, sds, plain[:4000])
    assert region.holds(drawn).all()
    assert stats.ks_2samp(drawn, kept).statistic.max() < 0.04
    wanted = np.log(len(kept) / len(plain))
    assert truncation.log_mass(means[:1], sds[:1]) == pytest.approx(wanted, abs=0.05)


@pytest.mark.parametrize("method", ["exact", "paper"])
def test_mode_in_a_corner_is_bounded_least_squares(method):
    table = linear_table()
    settings = {"posterior.bounds": "c0=-inf:50,c1=-1:1.1,c2=0:inf"}
    model = fit(table, settings, formula=LINEAR, method=method)
    ends = [-np.inf, -1, 0], [50, 1.1, np.inf]
    wanted = lsq_linear(sm.add_constant(table[["a", "b"]]), table.y, ends, "bvls").x
    assert list(values(model).values())[:3] == [pytest.approx(wanted[0]), 1.1, 0]
    assert draws(model, "c1").max() <= 1.1
    assert draws(model, "c2").min() >= 0
    assert not codes(model) & {"not_converged", "value_outside_interval"}


@pytest.mark.parametrize(("name", "ends"), [("c2", (-0.3, -0.1)), ("c1", (0, 7)), ("c0", (2, 9))])
def test_nonlinear_mode_is_scipys(name, ends):
    table, (lows, highs) = decay_table(), np.outer([-np.inf, np.inf], np.ones(3))
    lows[int(name[1])], highs[int(name[1])] = ends
    settings = {"posterior.bounds": {name: ends}, "posterior.sampler": "smc"}
    model = fit(table, settings, formula="c0 + c1*exp(c2*t)")
    wanted = least_squares(
        lambda c: c[0] + c[1] * np.exp(c[2] * table.t) - table.y,
        [3, 5, -0.2],
        bounds=(lows, highs),
        ftol=1e-14,
    )
    np.testing.assert_allclose(list(values(model).values())[:3], wanted.x, 1e-5)
    assert values(model)[name] in ends
    assert not codes(model) & {"not_converged", "poor_sampling"}


def test_prior_of_a_constant_that_the_rows_do_not_see_is_a_truncated_normal():
    settings = {"posterior.priors": "c2=normal(1,5)", "posterior.bounds": "c2=2:9"}
    model = fit(linear_table().assign(b=1.0), settings, formula=LINEAR)
    assert values(model)["c2"] == 2
    assert_truncated(draws(model, "c2"), stats.norm(1, 5), 2, 9)


def test_yes_no_outcome_with_the_wrong_sign_gets_the_fit_without_that_term():
    table, settings = clinic_table(), {"posterior.bounds": "c2=0:", "posterior.sampler": "smc"}
    model = fit(table, settings, target="ill", formula="c0 + c1*age + c2*[sex=F]")
    wanted = sm.Logit(table.ill == "yes", sm.add_constant(table.age)).fit(disp=0).params
    np.testing.assert_allclose(list(values(model).values()), [*wanted, 0], 1e-6)
    assert draws(model, "c2").min() >= 0


@pytest.mark.parametrize("setting", [{"model.site_intercepts": True}, {"data.group": "patient"}])
def test_bounds_truncate_the_posterior_of_site_intercepts_and_of_visits(setting):
    table, rng = linear_table(600).assign(patient=np.arange(600) // 4), np.random.default_rng(1)
    table["y"] += rng.normal(0, 1, 150)[table.patient] + 3 * (table.index < 300)
    setting |= {"posterior.draws": 4000}
    whole = stats.norm(*stats.norm.fit(draws(fit(table, setting, formula=LINEAR), "c1")))
    low = whole.ppf(0.8)
    model = fit(table, setting | {"posterior.bounds": f"c1={low}:inf"}, formula=LINEAR)
    assert values(model)["c1"] == pytest.approx(low)
    assert_truncated(draws(model, "c1"), whole, low, tolerance=0.04)


@pytest.mark.parametrize("low", [1.72, 1.9])
def test_saved_model_keeps_its_bounds_through_an_update(low, tmp_path):
    old, new = linear_table(), linear_table(seed=1)
    fit(old, {"posterior.bounds": f"c1={low}:inf"}, formula=LINEAR).save(tmp_path)
    later = bfsr_flower.update(bfsr_flower.load_model(tmp_path), split(new, 100))
    wanted = ols(pd.concat([old, new]))
    assert values(later)["c1"] == pytest.approx(max(low, wanted.params.a))
    whole = stats.t(wanted.df_resid, wanted.params.a, wanted.bse.a)
    assert_truncated(draws(later, "c1"), whole, low)
    assert record_of(later).settings["posterior"]["bounds"] == {"c1": f"{low}:inf"}


def test_bounds_read_back_from_a_command():
    config = make_config({"posterior.bounds": {"c1": (0, None), "c2": "-1e-7:1"}})
    word = as_options(changed_settings(config))[-1]
    assert word == "posterior.bounds=c1=0.0:inf,c2=-1e-07:1.0"
    assert make_config(parse_assignments([word])) == config


@pytest.mark.parametrize(
    ("bounds", "formula", "cause"),
    [
        ("c7=0:1", LINEAR, "names no constant"),
        ("c1=1:1", LINEAR, "must be below"),
        ("c1=nan:1", LINEAR, "must be below"),
        ("c1=0", LINEAR, "LOW:HIGH"),
        ({"c1": 3}, LINEAR, "LOW:HIGH"),
        ("c1=0:1", None, "given formula"),
    ],
)
def test_mistakes_are_refused(bounds, formula, cause):
    with pytest.raises(BFSRError, match=cause):
        fit(linear_table(), {"posterior.bounds": bounds}, formula=formula)
