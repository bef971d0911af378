import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

from bfsr_flower import BFSRError
from tests.cases import fit, linear_table, values

LINEAR = "c0 + c1*a + c2*b"


@pytest.mark.parametrize("method", ["exact", "paper"])
@pytest.mark.parametrize("sampler", ["laplace", pytest.param("smc", marks=pytest.mark.sampler)])
def test_prior_and_rows_combine_by_their_precisions(sampler, method):
    table = linear_table(600)
    plain = fit(table, formula=LINEAR).summary()["parameters"]["c1"]
    prior = f"c1=normal({plain['mean'] + 2 * plain['sd']}, {plain['sd']})"
    settings = {"posterior.priors": prior, "posterior.sampler": sampler, "posterior.draws": 4000}
    got = fit(table, settings, formula=LINEAR, method=method).summary()["parameters"]["c1"]
    for field in ("value", "mean"):
        assert got[field] == pytest.approx(plain["mean"] + plain["sd"], abs=0.1 * plain["sd"])
    assert got["sd"] == pytest.approx(plain["sd"] / np.sqrt(2), rel=0.06)


def test_vague_priors_change_nothing():
    table, priors = linear_table(), {"c0": (0, 1e7), "c2": "Normal(0, 1e7)"}
    vague, plain = (fit(table, s, formula=LINEAR) for s in ({"posterior.priors": priors}, {}))
    for field in ("mean", "sd"):
        assert values(vague, field) == pytest.approx(values(plain, field), rel=0.01)


def test_prior_settles_a_constant_that_the_rows_leave_open():
    rng = np.random.default_rng(0)
    dose = rng.uniform(0.1, 2, 80)  # far below saturation
    table = pd.DataFrame({"dose": dose, "y": 100 * dose / (50 + dose) + rng.normal(0, 0.3, 80)})
    model = fit(table, {"posterior.priors": "c1=normal(50,5)"}, formula="c0*dose/(c1 + dose)")

    def height(c):
        rss = ((c[0] * dose / (c[1] + dose) - table.y) ** 2).sum()
        return 80 * np.log(rss) + ((c[1] - 50) / 5) ** 2

    mode = minimize(height, [100, 50], method="Nelder-Mead", tol=1e-9).x
    assert [values(model)[name] for name in ("c0", "c1")] == pytest.approx(mode, rel=1e-3)
    assert values(model, "sd")["c1"] == pytest.approx(5, rel=0.1)
    assert not model.summary()["warnings"]


def test_prior_that_the_rows_contradict_gets_a_warning():
    model = fit(linear_table(), {"posterior.priors": "c1=normal(3,0.05)"}, formula=LINEAR)
    assert "contradict the prior of c1" in model.summary()["warnings"][0]


@pytest.mark.parametrize(
    ("priors", "formula", "message"),
    [
        ("c7=normal(0,1)", LINEAR, "names no constant: 'c7'"),
        ("c1=normal(0,1)", None, "given formula"),
        ("c1=gamma(2,1)", LINEAR, r"normal\(MEAN,SD\)"),
        ("c1=normal(0,0)", LINEAR, "greater than"),
        ("c1=normal(nan,1)", LINEAR, "finite"),
    ],
)
def test_mistake_in_a_prior_is_named(priors, formula, message):
    with pytest.raises(BFSRError, match=message):
        fit(linear_table(), {"posterior.priors": priors}, formula=formula)


def test_constant_that_the_rows_cannot_identify_keeps_its_prior():
    model = fit(
        linear_table().assign(b=1.0), {"posterior.priors": "c2=normal(1,5)"}, formula=LINEAR
    )
    assert (values(model)["c2"], values(model, "sd")["c2"]) == pytest.approx((1, 5), rel=0.01)


def test_vague_prior_leaves_an_input_with_a_large_offset_alone():
    table = linear_table().eval("a = a + 2e6")
    vague, plain = (
        fit(table, s, formula=LINEAR) for s in ({"posterior.priors": "c1=normal(2,9)"}, {})
    )
    assert values(vague, "sd") == pytest.approx(values(plain, "sd"), rel=0.01)
