"""Searched formulas print as people write them, and all that is stored is of the printed form."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import bfsr_flower
from bfsr_flower.formulas import symbolic
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.tree import with_constants

from ..cases import fit, values

GAMMA = {"model.likelihood": "gamma"}


def patients(rows=600):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(40, 95, rows), "mass": rng.uniform(2, 90, rows)})
    table["sex"] = rng.choice(["F", "M"], rows, p=[0.45, 0.55])
    return table, (table.sex == "F").astype(float), rng


def test_a_tiny_coefficient_gets_a_reference_value_that_an_update_keeps():
    table, _, rng = patients()
    table["y"] = 3.37 + 3.9e-10 * table.age**5 + 0.031 * table.mass + rng.normal(0, 0.1, 600)
    model = fit(table[:400], {"search.guesses": ["c0 + c1*age**5 + c2*mass"]})
    updated = bfsr_flower.update(model, {"later": table[400:]})
    design = np.column_stack([np.ones(600), (table.age / 70) ** 5, table.mass])
    for own, rows in (model, 400), (updated, 600):
        assert own.summary()["template"] == "c0 + c1*(age/70)**5 + c2*mass"
        reference = sm.OLS(table.y[:rows].to_numpy(), design[:rows]).fit()
        assert values(own)["c1"] == pytest.approx(reference.params[1], rel=1e-3)
        assert values(own, "upper_95")["c1"] == pytest.approx(reference.conf_int()[1, 1], rel=3e-3)
    assert r"\left(\frac{\text{age}}{70}\right)^{5}" in model.latex()


def test_a_law_keeps_its_tiny_constant():
    table, _, rng = patients()
    table["y"] = 6.67e-11 * table.mass * table.age**2 * (1 + rng.normal(0, 1e-7, 600))
    model = fit(table)
    assert model.summary()["template"] == "c0*age**2*mass"
    assert values(model)["c0"] == pytest.approx(6.67e-11, rel=1e-6, abs=0)


def test_a_level_prints_as_a_relative_effect():
    table, female, rng = patients()
    table["y"] = 17.3 * table.mass**0.7 * (1 - 0.258 * female) + rng.normal(0, 3, 600)
    model = fit(table, {"search.guesses": ["c0*mass**c1*(c2 + [sex=F])"]})
    assert model.formula.endswith(f"*(1 - {-values(model)['c1']}*[sex=F])")
    assert values(model, "lower_95")["c1"] < -0.258 < values(model, "upper_95")["c1"]


@pytest.mark.slow
def test_a_power_law_under_a_log_link_is_a_product_in_updates_and_when_given_back():
    table, female, _ = patients()
    rng = np.random.default_rng(1)
    table["y"] = 3.4 * table.mass**0.7 * 0.74**female * rng.gamma(30, 1 / 30, 600)
    model, template = fit(table[:500], GAMMA), "c0*c2**[sex=F]*mass**c1"
    updated = bfsr_flower.update(model, {"later": table[500:]})
    design = np.column_stack([np.ones(600), np.log(table.mass), female])
    family = sm.families.Gamma(sm.families.links.Log())
    reference = sm.GLM(table.y.to_numpy(), design, family).fit()
    expected = np.column_stack([reference.params, reference.conf_int()])
    expected[::2] = np.exp(expected[::2])
    for own in updated, fit(table, GAMMA, formula=template):
        assert own.summary()["template"] == model.summary()["template"] == template
        found = [[*values(own, field).values()][:3] for field in ("value", "lower_95", "upper_95")]
        assert np.transpose(found) == pytest.approx(expected, rel=0.01)
        predicted = own.predict(table)["prediction"].to_numpy()
        assert predicted == pytest.approx(reference.fittedvalues, rel=0.005)
    assert model.summary()["agreement"]["c2"]["term"] == "[sex=F]"


@pytest.mark.parametrize(
    ("given", "constants", "printed"),
    [
        ("c0*(c1 + age)", [2.5, -60], "2.5*(age - 60.0)"),
        ("c0 + c1*age", [-60, 2.5], "-60.0 + 2.5*age"),
        ("c0/(age/0.5)**2", [2.5], "2.5/(age/0.5)**2"),
        ("c0/sqrt(age/70)", [2.5], "2.5/sqrt(age/70)"),
        ("exp(-0.098 + c0*age)", [2.5], "exp(2.5*age - 0.098)"),
        ("age*exp(-0.098)", [], "age*exp(-0.098)"),
    ],
)
def test_printing_keeps_references_and_short_numbers(given, constants, printed):
    tree = with_constants(parse(given, lambda _: 0), constants)
    assert symbolic.text(tree, ["age"]) == printed
