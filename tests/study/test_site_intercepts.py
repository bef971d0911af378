import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray
from scipy import stats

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
def test_given_formula_is_the_fixed_effects_fit(sampler, tmp_path):
    table = stacked(sites := confounded())
    fit(sites, ON | {"posterior.sampler": sampler}, formula=LINEAR).save(tmp_path)
    model, reference = load_model(tmp_path), smf.ols("y ~ a + b + C(site, Sum)", table).fit()
    names = ["Intercept", "a", "b"]
    assert list(values(model).values())[:3] == pytest.approx(
        list(reference.params[names]), rel=2e-3
    )
    assert list(values(model, "sd").values())[:3] == pytest.approx(
        list(reference.bse[names]), rel=0.08
    )
    assert model.summary()["bic"] == pytest.approx(reference.bic, abs=0.01)
    assert not model.summary()["warnings"]
    predictions = model.predict(table, site_column="site")
    wanted = reference.get_prediction().conf_int(obs=True)
    np.testing.assert_allclose(predictions[["lower_95", "upper_95"]], wanted, atol=0.1)
    with xarray.open_dataset(tmp_path / "posterior.nc", group="posterior") as stored:
        assert list(stored["site_offset"].site) == list(BASELINES)


def test_new_site_gets_the_average_with_students_interval():
    model, row = fit(confounded(), ON, formula=LINEAR), pd.DataFrame({"a": [6], "b": [50]})
    known = pd.concat([model.predict(row, site=name) for name in BASELINES]).prediction
    new = model.predict(row, site="elsewhere").iloc[0]
    assert new.prediction == pytest.approx(known.mean()) == model.predict(row).prediction[0]
    between = stats.t.ppf(0.975, 3) * known.std() * np.sqrt(1 + 1 / 4)
    assert new.upper_95 - new.prediction == pytest.approx(between, rel=0.05)
    assert new.note == "new site: given the average intercept"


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
    with pytest.raises(BFSRError, match="from 2 to 50 sites"):
        fit({"only": linear_table()}, ON)
    with pytest.raises(BFSRError, match="needs an intercept"):
        fit(linear_table(), ON, formula="c0*a")
    with pytest.raises(BFSRError, match="has no site intercepts"):
        fit(linear_table(), formula=LINEAR).predict(linear_table(), site="north")
