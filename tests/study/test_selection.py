"""A default run's headline and intervals allow for its search."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from bfsr_flower import load_model, update
from bfsr_flower.results.model import record_of
from simulations.benchmark.honesty import default_run
from tests.cases import fit, linear_table, values


def weak_table(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(rows, 12))).add_prefix("x")
    return x.assign(y=x.x0 + 0.15 * (x.x1 + x.x2 + x.x3 + x.x4) + rng.normal(size=rows))


@pytest.fixture(scope="module")
def searched():
    return fit(weak_table())


def test_headline_is_the_corrected_figure_and_is_stored(searched, tmp_path):
    searched.save(tmp_path)
    summary = load_model(tmp_path).summary()
    kinds, headline = summary["validation"], summary["headline"]
    assert (headline["kind"], headline["figure"]) == ("corrected", "r2")
    assert headline["value"] == kinds["corrected"]["overall"]["r2"]
    assert headline["lower_95"] < headline["value"] < kinds["in_sample"]["overall"]["r2"] - 0.01
    assert not kinds["corrected"]["optimistic"]
    assert "No honest figure" not in (tmp_path / "report.html").read_text("utf-8")


def test_stability_needs_no_folds(searched):
    stability = searched.summary()["stability"]
    assert stability["inputs"]["x0"] == stability["terms"]["x0"] == 1
    assert max(stability["inputs"][f"x{i}"] for i in range(5, 12)) < 0.3


def test_clear_effects_keep_the_intervals_of_least_squares():
    table = linear_table()
    model = fit(table)
    assert model.summary()["template"] == "c0 + c1*a + c2*b"
    errors = sm.OLS(table.y, sm.add_constant(table[["a", "b"]])).fit().bse
    assert [values(model, "sd")[c] for c in ("c1", "c2")] == pytest.approx([*errors[1:]], rel=0.1)


def test_one_site_with_a_given_formula_gets_about_its_leave_one_out_figure():
    table = weak_table(150)
    formula = "c0 + " + " + ".join(f"c{i + 1}*x{i}" for i in range(12))
    errors = sm.OLS(table.y, sm.add_constant(table.iloc[:, :12])).fit().get_influence().resid_press
    headline = fit({"all": table}, formula=formula).summary()["headline"]
    assert headline["value"] == pytest.approx(1 - np.mean(errors**2) / table.y.var(), abs=0.015)


def test_held_out_rows_lead_before_folds_since_they_judge_the_printed_formula():
    settings = {"validation.folds": 2, "validation.fraction": 0.3}
    summary = fit(linear_table(), settings, formula="c0 + c1*a").summary()
    assert summary["headline"]["kind"] == "held_out"


def test_update_at_a_known_site_has_an_honest_figure(searched):
    summary = update(searched, {"site00": weak_table(100, 1)}).summary()
    assert not summary["validation"][summary["headline"]["kind"]]["optimistic"]


def test_shrunk_weights_are_not_taken_for_separation_in_an_update():
    outcome = "y = y - x0 + 0.2*(x5 + x6 + x7 + x8 + x9 + x10) > 0"
    tables = (weak_table(400, seed).eval(outcome) for seed in (0, 1))
    model = fit(next(tables))
    assert record_of(model).formulas[0].priors
    assert "rough_memory" not in update(model, {"new": next(tables)}).summary()["warning_codes"]


@pytest.mark.slow
@pytest.mark.parametrize("effects", ["none", "weak", "few"])
def test_headline_is_right_on_average_and_intervals_cover(effects):
    runs = pd.DataFrame([default_run("yes/no", effects, seed) for seed in range(100, 140)])
    assert abs((runs.headline - runs.true).mean()) < 0.015
    covered = runs.others.sum()
    assert covered.count(False) <= 3 + 0.08 * len(covered)
