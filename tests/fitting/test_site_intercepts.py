import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_hess

from bfsr_flower import BFSRError, load_model, update
from tests.cases import clinic_table, fit, linear_table, values

ON, LINEAR = {"model.site_intercepts": True}, "c0 + c1*a + c2*b"
BASELINES = {"east": 0, "north": -12, "south": 9, "west": -20}


def confounded():
    """Sites with a higher `a` have a lower baseline, which hides its effect."""
    return {
        name: linear_table(60 + 30 * i, i).eval(f"a = a - {shift}/3").eval(f"y = y + {shift}*1.3/3")
        for i, (name, shift) in enumerate(BASELINES.items())
    }


def stacked(sites):
    return pd.concat([rows.assign(site=name) for name, rows in sites.items()], ignore_index=True)


@pytest.mark.parametrize("sampler", ["laplace", pytest.param("smc", marks=pytest.mark.sampler)])
def test_few_sites_that_clearly_differ_give_the_fixed_effects_fit(sampler, tmp_path):
    table = stacked(sites := confounded())
    fit(sites, ON | {"posterior.sampler": sampler}, formula=LINEAR).save(tmp_path)
    model, reference = load_model(tmp_path), smf.ols("y ~ a + b + C(site, Sum)", table).fit()
    names = ["Intercept", "a", "b"]
    gaps = np.array(list(values(model).values())[:3]) - reference.params[names]
    assert (gaps / reference.bse[names]).abs().max() < 0.05
    assert list(values(model, "sd").values())[1:3] == pytest.approx(
        list(reference.bse[names[1:]]), rel=0.08
    )
    assert not model.summary()["warnings"]
    predictions = model.predict(table, site_column="site")
    wanted = reference.get_prediction().conf_int(obs=True)
    np.testing.assert_allclose(predictions[["lower_95", "upper_95"]], wanted, atol=0.1)
    with xarray.open_dataset(tmp_path / "posterior.nc", group="posterior") as stored:
        assert list(stored["site_offset"].site) == list(BASELINES)


def test_new_site_gets_the_average_with_a_wide_interval():
    model, row = fit(confounded(), ON, formula=LINEAR), pd.DataFrame({"a": [6], "b": [50]})
    known = pd.concat([model.predict(row, site=name) for name in BASELINES]).prediction
    new = model.predict(row, site="elsewhere").iloc[0]
    assert new.prediction == pytest.approx(known.mean()) == model.predict(row).prediction[0]
    # The prior cuts the tail of Student's interval, and leaves more than the normal one.
    widths = (new.upper_95 - new.prediction) / (known.std() * np.sqrt(1 + 1 / 4))
    assert stats.norm.ppf(0.975) < widths < stats.t.ppf(0.975, 3)
    assert new.note == "new site: given the average intercept"


def hospitals(count, seed=0, between=0.7):
    """Of 2 to 40 rows. The input `b` is the same in all of a hospital's rows."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(count), rng.integers(2, 41, count))
    a, b = rng.normal(size=len(site)) + rng.normal(size=count)[site], rng.normal(size=count)[site]
    score = -1 + 0.8 * a + 0.5 * b + between * rng.normal(size=count)[site]
    y, ill = score + 2 * rng.normal(size=len(site)), 1 * (rng.logistic(size=len(site)) < score)
    return pd.DataFrame({"site": [f"h{i:04}" for i in site], "a": a, "b": b, "y": y, "ill": ill})


def by_site(table):
    return {name: rows.drop(columns="site") for name, rows in table.groupby("site")}


def offsets(model, field="value"):
    return np.array([own[field] for own in model.summary()["site_offsets"].values()])


def test_normal_outcome_matches_the_linear_mixed_model():
    table = hospitals(60, between=1.5)
    model = fit(by_site(table), ON, formula=LINEAR)
    wanted = smf.mixedlm("y ~ a + b", table, groups="site").fit()
    got, errors = (np.array(list(values(model, key).values())[:3]) for key in ("value", "sd"))
    assert np.abs((got - wanted.fe_params) / wanted.bse_fe).max() < 0.05
    np.testing.assert_allclose(errors, wanted.bse_fe, rtol=0.06)
    assert values(model)["sigma"] == pytest.approx(wanted.scale**0.5, rel=0.01)
    between = model.summary()["site_sd"]
    assert between["value"] == pytest.approx(wanted.cov_re.iloc[0, 0] ** 0.5, rel=0.02)
    effects = [own.iloc[0] for own in wanted.random_effects.values()]
    np.testing.assert_allclose(offsets(model), effects, atol=0.02)
    new = model.predict(pd.DataFrame({"a": [0], "b": [0]})).iloc[0]
    scatter = np.sqrt(wanted.scale + wanted.cov_re.iloc[0, 0] + wanted.bse_fe.iloc[0] ** 2)
    assert new.upper_95 - new.prediction == pytest.approx(1.96 * scatter, rel=0.03)


@pytest.mark.parametrize("sampler", ["laplace", "smc"])
@pytest.mark.slow
def test_yes_no_outcome_matches_the_likelihood_integrated_on_a_grid(sampler):
    table, grid = hospitals(60, between=1.0), np.linspace(-6, 6, 61)
    design, signs = np.column_stack([np.ones(len(table)), table.a, table.b]), 2 * table.ill - 1
    members = pd.get_dummies(table.site).to_numpy(float).T

    def joint(point):
        scores = (design @ point[:3])[:, None] + np.exp(point[3]) * grid
        return members @ special.log_expit(signs.to_numpy()[:, None] * scores) - grid**2 / 2

    def misfit(point):
        return -special.logsumexp(joint(point), axis=1).sum()

    best = optimize.minimize(misfit, np.zeros(4)).x
    errors = np.sqrt(np.linalg.inv(approx_hess(best, misfit)).diagonal())
    model = fit(by_site(table), ON | {"posterior.sampler": sampler}, "ill", formula=LINEAR)
    between = model.summary()["site_sd"]
    # The reference's SD is the maximum likelihood one, which is a little too small.
    assert abs(np.log(between["value"]) - best[3]) < 0.4 * errors[3]
    assert between["sd"] / between["mean"] == pytest.approx(errors[3], rel=0.2)
    np.testing.assert_allclose(list(values(model, "sd").values()), errors[:3], rtol=0.15)
    given = np.log(between["value"])
    wanted = optimize.minimize(lambda point: misfit([*point, given]), best[:3]).x
    assert np.abs((list(values(model).values()) - wanted) / errors[:3]).max() < 0.01
    effects = special.softmax(joint([*wanted, given]), axis=1) @ grid * between["value"]
    np.testing.assert_allclose(offsets(model), effects, atol=0.01)
    assert len(model.summary()["warnings"]) <= 3
    assert ("ess_importance" in model.summary()["diagnostics"]) == (sampler == "smc")


def test_sites_that_do_not_differ_are_shrunk_together():
    table = hospitals(30, between=0)
    model = fit(by_site(table), ON, formula=LINEAR)
    unshrunk = smf.ols("y ~ a + b", table).fit().resid.groupby(table.site).mean()
    assert offsets(model).std() < unshrunk.std() / 4
    assert model.summary()["site_sd"]["lower_95"] < 0.05


@pytest.mark.parametrize(("target", "room"), [("y", 0.01), ("ill", 0.15)])
@pytest.mark.quick_cases("^y-")
def test_update_adds_rows_to_known_sites_as_a_fit_would(target, room):
    table = hospitals(25, between=1.0).groupby("site").filter(lambda rows: len(rows) > 5)
    old = fit(by_site(table[::2]), ON, target, formula=LINEAR)
    new, whole = update(old, by_site(table[1::2])), fit(by_site(table), ON, target, formula=LINEAR)
    assert not new.summary()["drift"]["relation"]
    for name, wanted in whole.summary()["parameters"].items():
        assert abs(values(new)[name] - wanted["value"]) < room * wanted["sd"]
    assert np.abs((offsets(new) - offsets(whole)) / offsets(whole, "sd")).max() < 2 * room


def test_update_notices_that_a_known_site_has_shifted():
    sites = confounded()
    later = linear_table(80, 9)
    old = fit(sites, ON, formula=LINEAR)
    assert not update(old, {"east": later}).summary()["drift"]["relation"]
    alarms = update(old, {"east": later.eval("y = y + 1.5")}).summary()["drift"]["alarms"]
    assert "level" in [alarm["kind"] for alarm in alarms]


@pytest.mark.slow
def test_sites_of_two_rows_give_no_estimates_of_their_own():
    table = hospitals(30)
    sites = by_site(table)
    sites |= {name: sites[name][:2] for name in list(sites)[:10]}
    shown = fit(sites, ON, formula="c0 + c1*a").summary()["agreement"]["c1"]["sites"]
    assert {name for name, rows in sites.items() if len(rows) > 15} <= shown.keys()
    assert min(len(sites[name]) for name in shown) >= 4
    shown = fit(sites, ON, "ill", formula="c0 + c1*a").summary()["agreement"]["c1"]["sites"]
    assert min(sites[name].ill.value_counts().min() for name in shown) >= 4


@pytest.mark.slow
def test_a_thousand_sites_fit_and_save(tmp_path):
    fit(by_site(hospitals(1000)), ON, formula=LINEAR).save(tmp_path)
    between = load_model(tmp_path).summary()["site_sd"]
    assert abs(between["value"] - 0.7) < 3 * between["sd"]
    assert max(path.stat().st_size for path in tmp_path.iterdir()) < 10**7


@pytest.mark.slow
def test_search_is_not_misled_by_the_baselines():
    sites = confounded()
    assert fit(sites, ON).summary()["template"] == LINEAR
    assert values(fit(sites, ON))["c1"] == pytest.approx(1.7, abs=0.1)
    assert values(fit(sites, formula=LINEAR))["c1"] < 0.5


def test_update_adds_a_site_as_a_fit_would():
    sites = confounded()
    old = fit({name: sites[name] for name in ("north", "west")}, ON, formula=LINEAR)
    new, whole = (
        update(old, {name: sites[name] for name in ("east", "south")}),
        fit(sites, ON, formula=LINEAR),
    )
    assert not new.summary()["drift"]["relation"]
    for field in ("value", "sd"):
        assert values(new, field) == pytest.approx(values(whole, field), rel=0.01)
        for name, offset in whole.summary()["site_offsets"].items():
            assert new.summary()["site_offsets"][name][field] == pytest.approx(
                offset[field], rel=0.01
            )


@pytest.mark.parametrize("formula", ["c0 + c1*age + c2*[sex=F] + c3*[ward=west]", None])
def test_yes_no_outcome_with_a_site_of_one_class(formula):
    table = clinic_table(1800).drop(columns="y")
    sites = {
        "mixed": table[:800],
        "mostly well": table[800:1700].query("ill == 'no' or index % 4 == 0"),
        "all ill": table[1700:].query("ill == 'yes'"),
    }
    model, rows = fit(sites, ON, target="ill", formula=formula), stacked(sites)
    rows = rows.query("site != 'all ill'").assign(ill=lambda t: 1 * (t.ill == "yes"))
    reference = smf.logit("ill ~ age + sex + I(ward == 'west') + site", rows).fit(disp=False)
    got = model.predict(rows, site_column="site").prediction
    assert np.abs(got - reference.predict(rows)).mean() < (0.002 if formula else 0.02)
    assert 2 < model.summary()["site_offsets"]["all ill"]["value"] < 8
    warnings = " ".join(model.summary()["warnings"])
    assert ("'all ill' has one class only" in warnings, "separates" in warnings) == (True, False)


def test_mistake_is_named():
    with pytest.raises(BFSRError, match="from 2 to 1,000 sites"):
        fit({"only": linear_table()}, ON)
    with pytest.raises(BFSRError, match="needs an intercept"):
        fit(linear_table(), ON, formula="c0*a")
    with pytest.raises(BFSRError, match="has no site intercepts"):
        fit(linear_table(), formula=LINEAR).predict(linear_table(), site="north")
