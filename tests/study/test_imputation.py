"""Multiple imputation, beside the complete table, closed forms and simulations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

from bfsr_flower import BFSRError, load_model, update, validate
from bfsr_flower.api import run_study
from bfsr_flower.site.policy import Policy
from simulations.benchmark.gaps import TRUTH, gappy_study
from tests.cases import fit, linear_table, split, stopped, values, warned
from tests.secure.studies import both, study, tables_of

LINE = "c0 + c1*age + c2*marker"
POOLED = {"model.site_intercepts": False}


def marker_table(rows=900, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.normal(size=rows)
    marker = 0.6 * age + 0.8 * rng.normal(size=rows)
    return pd.DataFrame(
        {"age": age, "marker": marker, "y": 0.5 * age + marker + rng.normal(size=rows)}
    )


def with_gaps(table, seed=0):
    """The higher the outcome, the likelier a gap."""
    chance = expit(table.y - table.y.mean() - 1)
    return table.assign(
        marker=table.marker.mask(np.random.default_rng(seed).random(len(table)) < chance)
    )


def likeliest(table):
    """Anderson's closed form for a normal table with gaps in one column: the weights of y."""
    known = table.dropna()
    line = sm.OLS(known.marker, sm.add_constant(known[["age", "y"]])).fit()
    others, slopes = np.cov(table[["age", "y"]].T, ddof=0), line.params.to_numpy()[1:]
    with_marker, variance = others @ slopes, line.ssr / len(known) + slopes @ others @ slopes
    among = [[others[0, 0], with_marker[0]], [with_marker[0], variance]]
    return np.linalg.solve(among, [others[0, 1], with_marker[1]])


@pytest.mark.parametrize("seed", range(3))
def test_weights_are_those_of_maximum_likelihood_and_no_row_is_lost(seed):
    model = fit(table := with_gaps(marker_table(seed=seed), seed), POOLED, formula=LINE)
    found, sds = ([values(model, field)[c] for c in ("c1", "c2")] for field in ("value", "sd"))
    np.testing.assert_array_less(np.abs(found - likeliest(table)) / sds, 0.6)
    assert sum(site["rows"] for site in model.summary()["sites"]) == len(table)
    assert model.summary()["imputed"] == {
        "marker": {"value": None, "rows": table.marker.isna().sum()}
    }


def test_intervals_are_wider_than_the_whole_tables_and_narrower_than_the_complete_rows():
    table = marker_table(3000)
    gappy = table.assign(marker=table.marker.mask(table.index % 2 == 0))
    whole, imputed, complete = (
        values(fit(own, POOLED, formula=LINE), "sd") for own in (table, gappy, gappy.dropna())
    )
    for name in "c1", "c2":
        assert 1.05 * whole[name] < imputed[name] < complete[name]


def test_a_table_without_gaps_pays_nothing():
    default, dropping = (fit(linear_table(), s).summary() for s in ({}, {"data.missing": "drop"}))
    assert (default["formula"], default["round_trips"]) == (
        dropping["formula"],
        dropping["round_trips"],
    )


@pytest.mark.parametrize("outcome", ["number", "yes/no", "time"])
@pytest.mark.parametrize("column", ["normal", "skewed", "category"])
def test_large_study_finds_the_truth_in_few_more_round_trips(outcome, column):
    sites, formula, settings = gappy_study(outcome, column, "at random", seed=1, rows=2400)
    model = fit(sites, settings, formula=formula)
    for name, wanted in TRUTH.items():
        assert abs(values(model)[name] - wanted) < 3 * values(model, "sd")[name]
    whole = fit(
        gappy_study(outcome, column, "nowhere", seed=1, rows=2400)[0], settings, formula=formula
    )
    assert model.summary()["round_trips"] <= whole.summary()["round_trips"] + 20


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["number", "yes/no", "time"])
@pytest.mark.parametrize("missing", ["at random", "at one site"])
def test_intervals_hold_in_simulations(outcome, missing):
    held = []
    for seed in range(5000, 5150):
        sites, formula, settings = gappy_study(outcome, "normal", missing, seed)
        found = fit(sites, settings, formula=formula).summary()["parameters"]
        held += [found[c]["lower_95"] < true < found[c]["upper_95"] for c, true in TRUTH.items()]
    assert 0.92 <= np.mean(held) <= 0.98


def test_an_interaction_is_not_weakened():
    rng, table = np.random.default_rng(0), marker_table(3000)
    table["treated"] = rng.integers(0, 2, len(table))
    table["y"] += 1.5 * table.treated * table.marker
    table["marker"] = table.marker.mask(rng.random(len(table)) < 0.35)
    model = fit(table, POOLED, formula=f"{LINE} + c3*treated + c4*treated*marker")
    assert values(model)["c4"] == pytest.approx(1.5, abs=0.13)


def test_a_site_that_differs_in_a_column_keeps_its_level():
    sites = split(marker_table(1800), 600, 600)
    for shift, own in zip((-3, 0, 3), sites.values(), strict=True):
        own["marker"] += shift
    sites = {
        name: own.assign(marker=own.marker.mask(own.index % 5 < 2)) for name, own in sites.items()
    }
    settings = {"model.site_intercepts": True, "data.accept": "unit_differs"}
    assert values(fit(sites, settings, formula=LINE))["c2"] == pytest.approx(1, abs=0.1)


def test_a_search_keeps_the_input_with_gaps_and_takes_no_noise_for_them():
    rng, table = np.random.default_rng(1), with_gaps(marker_table())
    for i in range(6):
        table[f"noise{i}"] = np.where(
            rng.random(len(table)) < 0.6, np.nan, rng.normal(size=len(table))
        )
    effects = fit(table).summary()["effects"]
    clear = {own["input"] for own in effects if own["lower_95"] * own["upper_95"] > 0}
    assert clear == {"age", "marker"}


@pytest.mark.parametrize("settings", [{"validation.fraction": 0.4}, {"validation.folds": 2}, {}])
def test_no_figure_fills_a_gap_from_the_rows_own_outcome(settings):
    table = marker_table(2000).drop(columns="age")
    table["y"] = table.marker + 0.5 * np.random.default_rng(1).normal(size=len(table))
    table["marker"] = table.marker.mask(table.index % 5 < 3)
    headline = fit(table, POOLED | settings, formula="c0 + c1*marker").summary()["headline"]
    assert headline["value"] == pytest.approx(0.4 * 0.8, abs=0.06)


def test_a_column_under_another_name_stops_the_run_and_one_that_is_absent_does_not():
    sites = split(marker_table(), 300, 300)
    lacking = sites | {"site02": sites["site02"].drop(columns="marker")}
    assert "'site02' lacks the column 'marker'" in warned(fit(lacking), "column_lacking")[0]
    renamed = sites | {"site02": sites["site02"].rename(columns={"marker": "Marker 1"})}
    assert any("It has 'Marker 1'" in finding for finding in stopped(fit, renamed))
    with pytest.raises(BFSRError, match=r"has no column 'markr'\. Did you mean 'marker'"):
        fit(sites, formula="c0 + c1*markr")


def test_a_prediction_needs_its_inputs_unless_the_model_was_asked_to_impute(tmp_path):
    table, new = (
        with_gaps(marker_table(3000)),
        pd.DataFrame({"age": [2.0, 2.0], "marker": [np.nan, 1.2]}),
    )
    assert fit(table, formula=LINE).predict(new).note[0] == "no prediction: marker is missing"
    fit(table, POOLED | {"data.missing": "impute"}, formula=LINE).save(tmp_path / "model.json")
    found = load_model(tmp_path / "model.json").predict(new)
    assert found.note.tolist() == ["imputed: marker is missing", ""]
    assert found.prediction.tolist() == pytest.approx([2.2, 2.2], abs=0.15)
    widths = (found.upper_95 - found.lower_95) / 3.92
    assert widths.tolist() == pytest.approx([np.hypot(1, 0.8), 1], rel=0.07)


def test_a_gap_is_no_term_where_it_stands_for_a_site_or_for_few_rows():
    sites = split(marker_table(), 300, 300)
    sites["site02"] = sites["site02"].assign(marker=np.nan, y=sites["site02"].y + 3)
    sites["site00"].loc[:5, "age"] = np.nan
    sites["site00"].loc[:5, "y"] += 4
    assert "missing" not in fit(sites, POOLED | {"data.missing": "impute"}).formula


def test_updates_and_validations_take_gaps_and_agree_with_one_fit():
    table = with_gaps(marker_table(1800))
    first = fit(table[:900], POOLED, formula=LINE)
    updated, whole = update(first, {"new": table[900:]}), fit(table, POOLED, formula=LINE)
    for name in "c1", "c2":
        sd = values(whole, "sd")[name]
        assert values(updated)[name] == pytest.approx(values(whole)[name], abs=0.7 * sd)
        assert values(updated, "sd")[name] == pytest.approx(sd, rel=0.15)
    assert (
        validate(first, {"new": table[900:]}).summary()["validation"]["external"]["overall"]["rows"]
        == 900
    )
    with pytest.raises(BFSRError, match="already absorbed"):
        update(updated, {"again": table[900:]})


def test_a_model_of_complete_rows_takes_gaps_in_an_update():
    table = marker_table(3000)
    updated = update(fit(table[:100], POOLED, formula=LINE), {"new": with_gaps(table[100:])})
    assert values(updated)["c2"] == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("formula", ["c0*a*b", None])
def test_gaps_do_not_blur_a_precise_law(formula):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(1, 5, (300, 2)), columns=["a", "b"])
    table["y"] = table.a * table.b + rng.normal(0, 0.02, 300)
    model = fit(table.assign(b=table.b.mask(table.index % 4 == 0)), formula=formula)
    assert values(model)["sigma"] == pytest.approx(0.02, rel=0.15)
    assert "imputed values would only blur it" in warned(model, "rows_dropped")[0]


@pytest.mark.parametrize("formula", [LINE, None])
def test_masks_and_the_default_policy_change_little(formula):
    sites = split(with_gaps(marker_table()), 300, 300)
    plain, masked = both(sites, formula, POOLED)
    limited = run_study(study(formula, POOLED), tables_of(sites), Policy())
    assert limited.summary()["secure_sums"]
    marker = [
        next(e for e in m.summary()["effects"] if e["input"] == "marker")
        for m in (plain, masked, limited)
    ]
    width = marker[0]["upper_95"] - marker[0]["lower_95"]
    for other in marker[1:]:
        assert other["value"] == pytest.approx(marker[0]["value"], abs=width / 6)
        assert other["upper_95"] - other["lower_95"] == pytest.approx(width, rel=0.2)
