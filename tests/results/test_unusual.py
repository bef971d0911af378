from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from bfsr_flower import load_model, update
from bfsr_flower.results.model import record_of
from tests.cases import body_table, fit

LINE = "c0 + c1*height + c2*weight"
ODD = pd.DataFrame({"height": [150, 150, 195, 150], "weight": [130, 55, 125, 500]})


@pytest.mark.parametrize("formula", [LINE, "c0 + c1*height + weight", "c0*height*weight"])
def test_row_in_range_but_unlike_the_training_rows_is_noted(formula, tmp_path):
    fit(body_table(), formula=formula).save(tmp_path / "model.json")
    notes = load_model(tmp_path / "model.json").predict(ODD)["note"].tolist()
    assert notes[:3] == ["unusual combination: check height, weight", "", ""]
    assert notes[3].startswith("extrapolated: weight")
    assert "unusual" not in notes[3]


def test_limit_is_five_to_six_residual_sds():
    table = body_table().assign(weight=lambda t: t.weight + np.tile([-12, 12], 200))
    line = smf.ols("weight ~ height", table).fit()
    rows = pd.DataFrame({"height": [150.0] * 2})
    rows["weight"] = line.predict(rows) + np.array([5, 6]) * line.scale**0.5
    notes = fit(table, formula=LINE).predict(rows)["note"]
    assert notes.str.startswith("unusual").tolist() == [False, True]


def test_term_far_from_its_training_values_is_noted():
    rows = pd.DataFrame({"dose": [3.5, 9], "clearance": [1.1, 8]})
    notes = fit(body_table(), formula="c0 + c1*dose/clearance").predict(rows)["note"]
    assert notes.tolist() == ["unusual combination: check clearance, dose", ""]


def test_skewed_inputs_and_rare_levels_raise_few_notes():
    rng = np.random.default_rng(0)
    a = rng.lognormal(size=3000)
    table = pd.DataFrame({"a": a, "b": a * rng.lognormal(0, 0.3, 3000), "c": rng.pareto(2, 3000)})
    table = table.assign(rare=rng.random(3000) < 0.03, y=rng.normal(size=3000))
    model = fit(table[:500], formula="c0 + c1*a + c2*b + c3*c/a + c4*rare*b + c5*rare")
    assert model.predict(table[500:])["note"].str.contains("unusual").mean() < 0.01


def test_update_gives_the_moments_of_all_rows_and_so_ends_the_note():
    old, new = body_table(), body_table(seed=1).eval("height = 348 - height")
    later = update(fit(old, formula=LINE), {"later": new})
    profile, both = record_of(later).profile, pd.concat([old, new])[["height", "weight"]]
    np.testing.assert_allclose(profile.covariances, both.cov(ddof=0))
    np.testing.assert_allclose(profile.fourths, stats.moment(both, 4))
    assert later.predict(ODD)["note"][0] == ""
    faded = update(later, {"last": body_table(seed=2)}, settings={"update.forgetting": 0.5})
    assert record_of(faded).profile.rows == 800


def test_model_of_format_1_has_no_profile():
    assert record_of(load_model(Path(__file__).parent / "fixtures/model-v1.json")).profile is None
