import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from tests.cases import fit

LINE = "c0 + c1*age + c2*scanned"
OUTCOMES = {  # by family: the outcome from a predictor, the formula and further settings
    "gaussian": (lambda rng, z: z + rng.normal(size=len(z)), LINE, {}),
    "student_t": (lambda rng, z: z + rng.standard_t(3, len(z)), LINE, {}),
    "bernoulli": (lambda rng, z: rng.logistic(size=len(z)) < z, LINE, {}),
    "poisson": (lambda rng, z: rng.poisson(np.exp(z)), f"exp({LINE})", {}),
    "negative_binomial": (
        lambda rng, z: rng.poisson(np.exp(z) * rng.gamma(2, 0.5, len(z))),
        f"exp({LINE})",
        {},
    ),
    "gamma": (lambda rng, z: rng.gamma(3, np.exp(z)), f"exp({LINE})", {}),
    "lognormal": (lambda rng, z: rng.lognormal(z), f"exp({LINE})", {}),
    "ordinal": (lambda rng, z: np.digitize(z + rng.logistic(size=len(z)), [-1, 0, 1]), LINE, {}),
    "survival": (lambda rng, z: rng.exponential(np.exp(-z)), LINE, {"data.event": "event"}),
}


def hospitals(family="gaussian", gap=1.5, effect=0.0, seed=0, rows=1200):
    """Two of four scan most patients, and their level is higher by the gap."""
    rng, site = np.random.default_rng(seed), np.arange(rows) % 4
    table = pd.DataFrame({"site": site, "age": rng.normal(60, 10, rows), "high": 1 * (site < 2)})
    table["scanned"] = 1 * (rng.random(rows) < 0.15 + 0.7 * table.high)
    z = 0.03 * (table.age - 60) + gap * (table.high - 0.5) + effect * table.scanned
    return table.assign(y=OUTCOMES[family][0](rng, z.to_numpy()), event=rng.random(rows) < 0.8)


def named(table, family="gaussian", formula=None, settings=None):
    sites = {f"s{site}": rows for site, rows in table.groupby("site")}
    settings = {"model.site_intercepts": False, **OUTCOMES[family][2], **(settings or {})}
    settings["model.likelihood"] = family
    summary = fit(sites, settings, formula=formula or OUTCOMES[family][1]).summary()
    warnings = zip(summary["warning_codes"], summary["warnings"], strict=True)
    return [text for code, text in warnings if code == "between_sites"]


@pytest.mark.parametrize("family", OUTCOMES)
@pytest.mark.quick_cases("gaussian|bernoulli")
def test_proxy_for_the_site_is_named_and_a_real_effect_is_not(family):
    (warning,) = named(hospitals(family), family)
    assert "the term scanned comes" in warning
    assert "model.site_intercepts" in warning
    assert not named(hospitals(family, gap=0, effect=1), family)


@pytest.mark.parametrize(
    "formula", [LINE, "c0 + c1*age + scanned", "c0 + c1*(age + 1e8) + c2*scanned"]
)
def test_weights_are_those_of_least_squares_with_and_without_the_sites(formula):
    table = hospitals()
    (warning,) = named(table, formula=formula)
    overall, within = map(float, re.findall(r"(?:is|about) (-?[\d.]+)", warning))
    pooled, apart = (smf.ols(f"y ~ age + scanned{x}", table).fit() for x in ("", " + C(site)"))
    assert overall == pytest.approx(pooled.params.scanned, rel=0.005)
    assert within == pytest.approx(apart.params.scanned, rel=0.05)


def test_term_that_is_constant_at_each_site_is_named():
    (warning,) = named(hospitals(), formula="c0 + c1*age + c2*high")
    assert "the term high comes from differences between sites: within sites it does not" in warning


def test_nothing_is_named_with_site_intercepts():
    assert not named(hospitals(), settings={"model.site_intercepts": True})


def test_effect_that_mostly_holds_within_sites_is_not_named():
    assert not named(hospitals(effect=3))
