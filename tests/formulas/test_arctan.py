"""A function that is outside the default operators, from the user's side."""

import numpy as np
import pandas as pd
import pytest
import sympy

from tests.cases import fit, values


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.uniform(-6, 6, 300)
    return pd.DataFrame({"x": x, "y": 2.3 * np.arctan(1.7 * x) + rng.normal(0, 0.02, 300)})


def test_given_formula_gets_its_constants(table):
    model = fit(table, formula="c0*arctan(c1*x)")
    assert np.abs([values(model)[name] for name in ("c0", "c1")]) == pytest.approx([2.3, 1.7], 0.01)
    assert r"\arctan\left(" in model.export("latex")


def test_search_finds_the_law(table):
    model = fit(table, {"search.operators": "+,*,arctan"})
    assert model.formula.count("arctan(") == len(model.sympy().atoms(sympy.atan)) == 1
    assert (model.predict(table)["prediction"] - table.y).std() < 0.022
