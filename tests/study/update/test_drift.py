from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from bfsr_flower import update
from tests.cases import fit, linear_table

LINEAR, FEW_DRAWS = "c0 + c1*a + c2*b", {"posterior.draws": 100}


@cache
def old_model(seed):
    return fit({"old": linear_table(200, seed)}, FEW_DRAWS, formula=LINEAR)


def updated(sites, seed=0):
    return update(old_model(seed), sites).summary()


@pytest.mark.slow
@pytest.mark.ci
def test_alarm_is_rare_without_drift_and_sure_after_a_shift_of_one_sigma():
    def rate(shift):
        batches = (linear_table(100, 1000 + i).eval(f"y = y + {shift}") for i in range(100))
        return np.mean([updated({"new": b}, i)["drift"]["detected"] for i, b in enumerate(batches)])

    assert rate(0) <= 0.07
    assert rate(1.5) >= 0.95


def test_changed_constants_get_chows_p_value():
    old, new = linear_table(200), linear_table(100, 1).eval("y = y + 0.4*(a - 5)")
    summary = updated({"new": new})
    own, other, both = (
        sm.OLS(t.y, sm.add_constant(t[["a", "b"]])).fit().ssr
        for t in (old, new, pd.concat([old, new]))
    )
    (alarm,) = summary["drift"]["alarms"]
    assert alarm["kind"] == "constants"
    chow = stats.f.sf((both / (own + other) - 1) * 294 / 3, 3, 294)
    assert alarm["p"] == pytest.approx(chow, rel=1e-6, abs=0)
    assert not summary["drift"]["new_search_advised"]
    assert "update.forgetting" in summary["warnings"][0]


def test_shifted_inputs_are_told_from_a_changed_relation():
    summary = updated({"new": linear_table(100, 1).eval("a = a + 4").eval("y = y + 1.7*4")})
    drift = summary["drift"]
    assert (drift["detected"], drift["inputs"], drift["relation"]) == (True, True, False)
    assert {(a["kind"], a["input"]) for a in drift["alarms"]} == {("mean", "a"), ("range", "a")}
    assert summary["warnings"][0].startswith("Drift in the inputs")


def test_formula_that_no_longer_fits_calls_for_a_new_search():
    summary = updated({"new": linear_table(100, 1).eval("y = y + 0.5*((a - 5)**2 - 5.3)")})
    assert summary["drift"]["new_search_advised"]
    assert not summary["drift"]["inputs"]
    assert "run a new search" in summary["warnings"][0]


def test_sites_that_drift_in_opposite_ways_are_named():
    up, down = linear_table(100, 1).eval("y = y + 1"), linear_table(100, 2).eval("y = y - 1")
    alarms = updated({"up": up, "down": down})["drift"]["alarms"]
    sizes = {alarm["site"]: alarm["size"] for alarm in alarms if alarm["kind"] == "level"}
    assert sizes == pytest.approx({"up": 1 / 1.5, "down": -1 / 1.5}, abs=0.3)


def test_change_too_small_to_matter_raises_no_alarm_in_many_rows():
    old = fit({"old": linear_table(100_000)}, FEW_DRAWS, formula=LINEAR)
    new = update(old, {"new": linear_table(100_000, 1).eval("y = y + 0.07")})
    assert not new.summary()["drift"]["detected"]


@pytest.mark.slow
@pytest.mark.ci
def test_skewed_noise_in_small_sites_rarely_raises_an_alarm():
    def rows(count, seed):
        skewed = np.random.default_rng([seed, 1]).lognormal(size=count)
        return linear_table(count, seed).eval("y = 1.7*a - 0.37*b").assign(y=lambda t: t.y + skewed)

    def detected(i):
        old = fit({"old": rows(500, i)}, FEW_DRAWS, formula=LINEAR)
        new = {f"site {k}": rows(30, 100 * (i + 1) + k) for k in range(5)}
        return update(old, new).summary()["drift"]["detected"]

    assert sum(map(detected, range(40))) <= 4


def test_line_that_fits_each_range_alone_calls_for_a_new_search():
    old, new = (
        linear_table(100, i).eval(f"a = a/6 + {5 * i}").eval("y = a**2 + b/14") for i in (0, 1)
    )
    assert update(fit(old, formula="c0 + c1*a"), {"new": new}).summary()["drift"][
        "new_search_advised"
    ]
