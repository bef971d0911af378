"""A gap is filled from the other inputs, alike in `predict`, the exports and the calculator."""

from functools import cache

import numpy as np
import pandas as pd

from tests.cases import fit
from tests.results.test_exports import in_every_tool, postgres, run  # noqa: F401
from tests.results.test_report import FIGURES, enter

NEW = pd.DataFrame(
    {
        "age": [np.nan, 80, np.nan, 40, 70, np.nan],
        "crp": [30, np.nan, np.nan, 2, 9, np.nan],
        "stage": ["late", "late", "early", None, "early", None],
    }
)


@cache
def model():
    rng = np.random.default_rng(0)
    frailty = rng.normal(size=600)
    age, log_crp, stage = frailty + 0.6 * rng.normal(size=(3, 600))
    table = pd.DataFrame({"age": 65 + 10 * age, "crp": 5 * np.exp(log_crp)})
    table["stage"] = np.where(stage > 0, "late", "early")
    table = table.mask(rng.random(table.shape) < 0.15)
    table["y"] = 1 * (rng.logistic(size=600) < (age + log_crp) / 2 + (stage > 0))
    formula = "c0 + c1*age + c2*log(crp) + c3*[stage=late]"
    return fit(table, {"data.missing": "impute"}, formula=formula)


def test_a_fill_follows_the_other_inputs():
    young, old = (
        model().predict(pd.DataFrame({"age": np.nan, "crp": [1, 30], "stage": "late"})).prediction
    )
    same_age = (
        model().predict(pd.DataFrame({"age": 65, "crp": [1, 30], "stage": "late"})).prediction
    )
    assert young < same_age[0] < same_age[1] < old


@in_every_tool
def test_every_export_agrees_with_predict(format_, run, tmp_path):  # noqa: F811
    wanted = model().predict(NEW).prediction
    got = run(model().export(format_), NEW, tmp_path)
    np.testing.assert_allclose(got, wanted, rtol=1e-10, equal_nan=False)


def test_the_calculator_agrees_with_predict(open_report):
    page = open_report(model())
    got = [enter(page, row) for _, row in NEW.iterrows()]
    np.testing.assert_allclose(got, model().predict(NEW)[FIGURES], rtol=1e-9, equal_nan=False)
