import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import curve_fit
from statsmodels.stats.meta_analysis import combine_effects

from bfsr_flower.tables.synthetic import statin
from tests.cases import clinic_table, decay_table, fit, linear_table, split

STATIN = {name: table.drop(columns="site") for name, table in statin().groupby("site")}


def disagreements(model):
    return [text for text in model.summary()["warnings"] if "disagree on" in text]


def check_against(model, fits, tolerance):
    """`fits` holds each site's estimates and standard errors."""
    for i, (name, got) in enumerate(model.summary()["agreement"].items()):
        estimates, errors = np.array(list(fits.values()))[:, :, i].T
        assert (name, list(got["sites"])) == (f"c{i}", list(fits))
        own = [(site["value"], site["se"]) for site in got["sites"].values()]
        np.testing.assert_allclose(own, np.column_stack([estimates, errors]), rtol=tolerance)
        with np.errstate(all="ignore"):
            wanted = combine_effects(estimates, errors**2, method_re="dl", use_t=True)
        assert (got["q"], got["p"], got["i2"]) == pytest.approx(
            (wanted.q, wanted.test_homogeneity().pvalue, max(wanted.i2, 0)), rel=10 * tolerance
        )
        if wanted.tau2 > 0:
            assert got["tau"] ** 2 == pytest.approx(wanted.tau2, rel=10 * tolerance)
            widest = max(wanted.conf_int()[1::2], key=np.ptp)
            assert [got["lower_95"], got["upper_95"]] == pytest.approx(widest, rel=10 * tolerance)
    assert i + 1 == len(next(iter(fits.values()))[0])


def test_linear_estimates_q_and_i2_match_statsmodels():
    model = fit(STATIN, target="target", formula="c0 + c1*age + c2*activity + c3*statin")
    fits = {
        name: sm.OLS(table.target, sm.add_constant(table.drop(columns="target"))).fit()
        for name, table in STATIN.items()
    }
    check_against(model, {name: (own.params, own.bse) for name, own in fits.items()}, 1e-8)
    (warning,) = disagreements(model)
    assert "the term statin: its weight c3 is" in warning


def test_logistic_estimates_match_statsmodels():
    sites = split(clinic_table(700), 400, 200)
    sites["site02"] = sites["site02"].eval("age = 120 - age")
    model = fit(sites, target="ill", formula="c0 + c1*age")
    fits = {
        n: sm.Logit(t.ill == "yes", sm.add_constant(t.age)).fit(disp=0) for n, t in sites.items()
    }
    check_against(model, {name: (own.params, own.bse) for name, own in fits.items()}, 1e-5)
    assert any("the term age" in text for text in disagreements(model))


def test_nonlinear_estimates_match_scipy():
    sites, fits = split(decay_table(300), 150, 90), {}
    sites["site02"] = sites["site02"].eval("t = 1.5 * t")
    for name, table in sites.items():
        best, spread = curve_fit(
            lambda t, a, b, c: a + b * np.exp(c * t), table.t, table.y, [1, 8, -0.4]
        )
        fits[name] = best, np.sqrt(spread.diagonal())
    model = fit(sites, formula="c0 + c1*exp(c2*t)")
    check_against(model, fits, 1e-3)
    assert "the effect of t: its constant c2 is" in disagreements(model)[0]


def test_search_on_the_statin_table_warns_by_term_and_sites():
    warning = disagreements(fit(STATIN, target="target"))[0]
    assert "statin" in warning.partition(":")[0]
    assert all(repr(name) in warning for name in STATIN)


@pytest.mark.parametrize("case", ["uneven noise", "tiny sites", "bend", "yes/no"])
@pytest.mark.slow
@pytest.mark.ci
def test_homogeneous_sites_are_rarely_said_to_disagree(case):
    alarms = 0
    for seed in range(40):
        table, formula, target = linear_table(200, seed), "c0 + c1*a + c2*b", "y"
        if case == "uneven noise":
            rng = np.random.default_rng(seed)
            table["a"] = rng.lognormal(size=200)
            table["y"] = table.a * (1 + rng.standard_t(4, 200))
        elif case == "tiny sites":
            table = table.iloc[:30]
        elif case == "bend":
            table, formula = decay_table(120, seed, noise=1.0), "c0 + c1*exp(c2*t)"
        else:
            table, formula, target = clinic_table(200, seed), "c0 + c1*age + c2*[sex=F]", "ill"
        alarms += bool(disagreements(fit(table, target=target, formula=formula)))
    assert alarms <= 4


def test_site_that_cannot_estimate_a_constant_is_left_out_of_its_comparison():
    sites = split(clinic_table(600), 200, 200)
    sites["site01"] = sites["site01"].assign(sex="M")
    model = fit(sites, target="ill", formula="c0 + c1*age + c2*[sex=F]")
    assert [len(own["sites"]) for own in model.summary()["agreement"].values()] == [3, 3, 2]


def test_site_without_an_event_among_the_exposed_is_the_one_that_disagrees():
    sites = split(clinic_table(900), 300, 300)
    sites["site02"] = sites["site02"].assign(ill=lambda t: t.ill.mask(t.ward == "west", "no"))
    model = fit(sites, target="ill", formula="c0 + c1*[ward=west]")
    own = model.summary()["agreement"]["c1"]["sites"]
    assert [site["one_step"] for site in own.values()] == [False, False, True]
    assert "the term [ward=west]: its weight c1 is -" in disagreements(model)[0]


@pytest.mark.parametrize("own_intercepts", [False, True])
@pytest.mark.quick_cases("True")
def test_baseline_risks_that_differ_do_not_make_equal_slopes_disagree(own_intercepts):
    flagged = 0
    for seed in range(10):
        x, noise = (rng := np.random.default_rng(seed)).normal(size=4500), rng.logistic(size=4500)
        table = pd.DataFrame({"x": x, "y": x + np.repeat([-3, -1.5, 0], 1500) > noise})
        settings = {"model.site_intercepts": own_intercepts}
        model = fit(split(table, 1500, 1500), settings, formula="c0 + c1*x")
        flagged += model.summary()["agreement"]["c1"]["disagree"]
    assert flagged <= 1


def test_intercepts_that_are_meant_to_differ_raise_no_warning():
    sites = split(linear_table(), 120)
    sites["site01"] = sites["site01"].eval("y = y + 30")
    pooled = fit(sites, {"model.site_intercepts": False}, formula="c0 + c1*a + c2*b")
    assert "the intercept" in disagreements(pooled)[0]
    assert not disagreements(
        fit(sites, {"model.site_intercepts": True}, formula="c0 + c1*a + c2*b")
    )


def test_warning_has_the_digits_that_show_the_difference():
    x = np.linspace(0, 1000, 60)
    noise = np.random.default_rng(0).normal(0, 0.01, 60)
    sites = {
        n: pd.DataFrame({"x": x, "y": k * x + noise}) for n, k in [("a", 1.0004), ("b", 1.0007)]
    }
    warnings = fit(sites, formula="c0*x").summary()["warnings"]
    assert "c0 is 1.0004 at 'a', 1.0007 at 'b'" in " ".join(warnings)


@pytest.mark.parametrize(
    ("fixed", "value"), [("+ statin", 1), ("- 2*statin", -2), ("+ statin/4", 0.25)]
)
def test_fixed_weight_is_estimated_and_tested_as_a_free_one(fixed, value):
    model = fit(STATIN, target="target", formula=f"c0 + c1*age + c2*activity {fixed}")
    got = model.summary()["agreement"]["fixed_1"]
    assert (got["term"], got["fixed"], got["disagree"]) == ("statin", value, True)
    for name, table in STATIN.items():
        own = sm.OLS(table.target, sm.add_constant(table.drop(columns="target"))).fit()
        site = got["sites"][name]
        assert (site["value"], site["se"]) == pytest.approx((own.params.statin, own.bse.statin))
    assert f"the term statin: its weight, fixed at {value}, is" in disagreements(model)[0]


def test_formula_without_constants_is_tested_too():
    sites = split(linear_table().eval("y = y - 4.3"), 120)
    assert not disagreements(fit(sites, formula="1.7*a - 0.37*b"))
    sites["site01"] = sites["site01"].eval("y = y + a")
    assert "the term a: its weight" in disagreements(fit(sites, formula="1.7*a - 0.37*b"))[0]


def test_exact_law_raises_no_alarm_about_its_fixed_weights():
    assert not disagreements(fit(linear_table().eval("y = a*b/3 + a"), formula="a*b/3 + a"))
