"""P-values of given formulas, against statsmodels and SciPy."""

import numpy as np
import pandas as pd
import pytest
import scipy
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

from bfsr_flower.results.rounding import p_text

from ..cases import fit, linear_table, split, values

SUM = "c1*a + c2*b"


def weak_table(rows):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=rows), "b": rng.uniform(size=rows)})
    score = (2 * table.a + 4 * table.b) / rows**0.5
    time = rng.exponential(np.exp(-score))
    return table.assign(
        y=score + rng.normal(size=rows),
        ill=1 * (rng.logistic(size=rows) < score),
        falls=rng.poisson(np.exp(score)),
        grade=np.digitize(score + rng.logistic(size=rows), [-1, 0, 1]),
        time=np.minimum(time, 2),
        died=1 * (time < 2),
    )


def p_values(model):
    return [values(model, "p_value")[name] for name in ("c1", "c2")]


def assert_like(found, expected, within):
    """On the scale of z, where a tolerance means the same for every p."""
    found, expected = (scipy.stats.norm.isf(np.array(p) / 2) for p in (found, expected))
    assert found == pytest.approx(expected, abs=within)


def test_least_squares_on_few_rows_has_students_test():
    table = weak_table(18)
    model, peer = fit({"all": table}, formula=f"c0 + {SUM}"), smf.ols("y ~ a + b", table).fit()
    assert p_values(model) == pytest.approx([*peer.pvalues[1:]], rel=1e-6)
    assert [line["p_value"] for line in model.summary()["effects"]] == pytest.approx(
        p_values(model)
    )
    assert values(model, "p_value")["sigma"] is None


def test_other_outcomes_have_walds_test():
    table = weak_table(400)
    grades = OrderedModel(table.grade, table[["a", "b"]], distr="logit").fit(method="bfgs", disp=0)
    cox = smf.phreg("time ~ a + b", table, status=table.died).fit()
    for target, formula, settings, peer, within in [
        ("ill", f"c0 + {SUM}", {}, smf.logit("ill ~ a + b", table).fit(disp=0).pvalues[1:], 0.002),
        (
            "falls",
            f"exp(c0 + {SUM})",
            {"model.likelihood": "poisson"},
            smf.poisson("falls ~ a + b", table).fit(disp=0).pvalues[1:],
            0.002,
        ),
        ("grade", SUM, {"model.likelihood": "ordinal"}, grades.pvalues[:2], 0.03),
        ("time", SUM, {"data.event": "died"}, cox.pvalues, 0.1),
    ]:
        model = fit(table, settings, target, formula=formula)
        assert_like(p_values(model), peer, within)
        assert_like([line["p_value"] for line in model.summary()["effects"]], peer, within)


def test_repeated_visits_have_a_cluster_robust_test():
    table, rng = weak_table(400).assign(patient=np.arange(400) // 4), np.random.default_rng(1)
    table["b"] = table.groupby("patient").b.transform("first")
    table["y"] += rng.normal(size=100)[table.patient]
    model = fit(split(table, 200), {"data.group": "patient"}, formula=f"c0 + {SUM}")
    clusters = {"groups": table.patient}
    peer = smf.ols("y ~ a + b", table).fit(cov_type="cluster", cov_kwds=clusters, use_t=True)
    assert_like(p_values(model), peer.pvalues[1:], 0.15)  # each corrects for leverage in its way


def test_weighted_rows_have_a_sandwich_test():
    table = weak_table(400).eval("weight = 0.2 + 5*b**2")
    model = fit(table, {"data.weights": "weight"}, formula=f"c0 + {SUM}")
    peer = smf.wls("y ~ a + b", table, weights=table.weight).fit(cov_type="HC1", use_t=True)
    assert_like(p_values(model), peer.pvalues[1:], 0.05)


def test_a_trait_of_few_sites_is_tested_as_their_means_would_be():
    table = weak_table(300).assign(site=np.arange(300) // 50).eval("b = site % 2")
    table["y"] += np.array([0, 3, 1, 2, -1, 1.5])[table.site]
    table["a"] -= table.groupby("site").a.transform("mean")
    model = fit(split(table, *[50] * 5), {"model.site_intercepts": True}, formula=f"c0 + {SUM}")
    within = smf.ols("y ~ a + C(site)", table).fit().pvalues["a"]
    between = smf.ols("y ~ b", table.groupby("site").mean()).fit().pvalues["b"]
    assert_like(p_values(model), [within, between], 0.05)


def test_draws_and_their_seed_have_no_part():
    runs = ({"posterior.sampler": "laplace"}, 0), ({"posterior.sampler": "smc"}, 1)
    first, second = (
        p_values(fit(weak_table(200), settings, "ill", formula=f"c0 + {SUM}", seed=seed))
        for settings, seed in runs
    )
    assert first == pytest.approx(second, rel=1e-3)


def test_a_p_value_is_never_zero():
    table = linear_table(2000).eval("y = a + y/1000")
    assert min(p_values(fit(table, formula=f"c0 + {SUM}"))) > 0
    texts = ["<0.001", "<0.001", "0.001", "0.049", "0.27", ">0.99"]
    assert [p_text(p) for p in (1e-300, 0.00096, 0.0012, 0.0488, 0.271, 0.997)] == texts


@pytest.mark.parametrize(
    ("formula", "settings"),
    [
        (None, {"search.generations": 0}),
        (f"c0 + {SUM}", {"posterior.priors": "c1=normal(0, 1)"}),
        (f"c0 + {SUM}", {"posterior.bounds": "c1=0:inf"}),
        (f"c0 + {SUM} + c3*(a + b)", {}),
    ],
)
def test_none_is_given_where_the_test_does_not_hold(formula, settings):
    summary = fit(linear_table(), settings, formula=formula).summary()
    lines = [*summary["parameters"].values(), *summary["effects"]]
    assert summary["effects"]
    assert {line["p_value"] for line in lines} == {None}
