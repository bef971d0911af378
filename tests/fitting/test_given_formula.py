from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import curve_fit

from bfsr_flower import BFSRError
from tests.cases import decay_table, fit, linear_table, split, values

LINEAR = "c0 + c1*a + c2*b"


def pooled_ols(table):
    return sm.OLS(table.y, sm.add_constant(table[["a", "b"]])).fit()


@pytest.mark.parametrize(("method", "fusion"), [("paper", "laplace"), ("exact", "exact")])
def test_fusion_equals_pooled_least_squares_even_with_a_site_of_two_rows(method, fusion):
    table = linear_table().sort_values("y")
    model = fit(split(table, 2, 60), {"search.fusion": fusion}, formula=LINEAR, method=method)
    np.testing.assert_allclose(list(values(model).values())[:3], pooled_ols(table).params, 1e-7)
    assert model.summary()["bic"] == pytest.approx(pooled_ols(table).bic, abs=1e-6)


def test_fedavg_is_the_size_weighted_mean_of_local_fits():
    sites = split(linear_table().sort_values("y"), 30, 60)
    expected = sum(len(table) * pooled_ols(table).params for table in sites.values()) / 240
    model = fit(sites, formula=LINEAR, method="paper")
    np.testing.assert_allclose(list(values(model).values())[:3], expected, 1e-7)


@cache
def fit_to_one_site(formula):
    return fit({"all": decay_table()}, formula=formula)


@pytest.mark.parametrize(
    "formula", ["c0 + c1*t + c2*log(t)", "c0 + c1*exp(c2*t)", "c0*t**c1 + c1/(c2 + t)"]
)
@pytest.mark.quick_cases("log|exp")
@settings(max_examples=4)
@given(
    st.sampled_from([2, 9]).flatmap(lambda n: st.sets(st.integers(1, 239), min_size=n, max_size=n)),
    st.sampled_from(["t", "y", None]),
)
def test_any_split_gives_the_same_bic_and_constants(formula, cuts, sort_by):
    table, whole = decay_table(), fit_to_one_site(formula)
    shuffled = (
        table.sort_values(sort_by) if sort_by else table.sample(frac=1, random_state=min(cuts))
    )
    parts = fit(split(shuffled, *np.diff([0, *sorted(cuts)])), formula=formula)
    assert parts.summary()["bic"] == pytest.approx(whole.summary()["bic"], abs=1e-6)
    assert values(parts) == pytest.approx(values(whole), rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "function", "truth", "span"),
    [
        ("c0*x/(c1 + x)", lambda x, a, b: a * x / (b + x), [3e4, 2e-3], (1e-4, 2e-2)),
        ("c0*exp(-c1/x)", lambda x, a, b: a * np.exp(-b / x), [2e7, 6e3], (290, 400)),
        (
            "c0/(1 + exp(c1*(x - c2)))",
            lambda x, a, b, c: a / (1 + np.exp(b * (x - c))),
            [9, 0.2, 1990],
            (1950, 2030),
        ),
        ("c0*x**c1", lambda x, a, b: a * x**b, [70, 0.75], (0.02, 600)),
        ("(c0 + c1*x)**3", lambda x, a, b: (a + b * x) ** 3, [40, 0.02], (10, 900)),
        ("c0*exp(-x/c1)", lambda x, a, b: a * np.exp(-x / b), [5, 3600], (0, 2e4)),
    ],
)
@pytest.mark.parametrize("method", ["exact", "paper"])
@pytest.mark.quick_cases("paper|truth[01]")
def test_nonlinear_fit_finds_the_optimum_without_starting_values(
    formula, function, truth, span, method
):
    rng = np.random.default_rng(0)
    x = rng.uniform(*span, 200)
    y = function(x, *truth)
    y += rng.normal(0, 0.02 * y.std(), 200)
    expected, covariance = curve_fit(function, x, y, truth, xtol=1e-13, ftol=1e-13)
    model = fit(pd.DataFrame({"x": x, "y": y}), formula=formula, method=method)
    errors = (list(values(model).values())[:-1] - expected) / np.sqrt(covariance.diagonal())
    assert np.abs(errors).max() < (1e-3 if method == "exact" else 1)


def test_large_offsets_lose_nothing():
    table = linear_table()
    model = fit(table.assign(a=table.a + 1e9, y=table.y + 1e8), formula=LINEAR)
    expected = pooled_ols(table)
    assert [values(model)[c] for c in ("c1", "c2")] == pytest.approx(
        list(expected.params[1:]), rel=1e-6
    )
    assert values(model, "sd")["c1"] == pytest.approx(expected.bse["a"], rel=0.02)
    assert model.summary()["bic"] == pytest.approx(expected.bic, abs=1e-3)


def test_constants_keep_their_names_and_numbers_stay_fixed():
    model = fit(linear_table(), formula="c7*a - 0.37*b + c2")
    assert list(values(model)) == ["c2", "c7", "sigma"]
    assert "0.37*b" in model.formula


def test_initial_values_choose_the_optimum():
    t = np.linspace(0, 50, 400)
    table = pd.DataFrame({"t": t, "y": 2 * np.sin(9.1 * t) + np.cos(t * t) / 10})
    model = fit(table, {"search.initial_values": "c1=9.11"}, formula="c0*sin(c1*t)")
    assert values(model)["c1"] == pytest.approx(9.1, abs=1e-3)


@pytest.mark.parametrize("method", ["exact", "paper"])
def test_formula_undefined_at_one_site_names_it(method):
    sites = split(linear_table(), 100, 100)
    sites["site01"] = sites["site01"].assign(a=0.0)
    with pytest.raises(BFSRError, match=r"undefined on some rows of 'site01':"):
        fit(sites, formula="c0*log(a)", method=method)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.quick_cases("[012]")
def test_start_that_overflows_is_not_taken_for_a_perfect_fit(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 60)
    table = pd.DataFrame({"x": x, "y": 2 * np.exp(0.3 * x) + rng.normal(size=60)})
    wanted, _ = curve_fit(lambda x, a, b: a * np.exp(b * x), x, table.y, [2, 0.3])
    model = fit({f"s{i}": table.iloc[i::3] for i in range(3)}, formula="c0*exp(c1*x)")
    np.testing.assert_allclose(list(values(model).values())[:2], wanted, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("height", [3, 0])
def test_weekly_wave_over_three_years_is_found_and_a_missing_one_is_named(height):
    rng, day = np.random.default_rng(0), np.arange(1095.0)
    y = 10 + height * np.sin(2 * np.pi * day / 7) + rng.normal(size=len(day))
    model = fit(split(pd.DataFrame({"x": day, "y": y}), 500), formula="c0 + c1*sin(c2*x + c3)")
    assert ("faint_wave" in model.summary()["warning_codes"]) == (not height)
    if height:
        frequency = abs(values(model)["c2"]) % (2 * np.pi)
        assert min(frequency, 2 * np.pi - frequency) == pytest.approx(2 * np.pi / 7, abs=1e-3)
