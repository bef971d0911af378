"""The choice of a family, and the checks of the intervals."""

import json

import numpy as np
import pandas as pd
import pytest

from bfsr_flower import BFSRError, load_model
from bfsr_flower.site.policy import Policy
from tests.cases import fit, linear_table, split, values
from tests.families.outcomes import CASES, simulate
from tests.site.test_policy import under

LINE = "c0 + c1*a + c2*b"


def warning(model, code):
    summary = model.summary()
    return summary["warnings"][summary["warning_codes"].index(code)]


def coverage(model, new, level=95, **options):
    found = model.predict(new, **options)
    return new.y.between(found[f"lower_{level}"], found[f"upper_{level}"]).mean()


@pytest.mark.parametrize("name", ["student_t", "lognormal", "gamma", "negative_binomial"])
@pytest.mark.quick_cases("student_t")
def test_search_takes_the_family_of_the_noise_and_a_given_formula_is_told(name):
    table = simulate(name, 1200)
    assert fit(table).summary()["likelihood"] == name
    given = fit(table, formula=CASES[name].formula)
    assert given.summary()["likelihood"] == "gaussian"
    assert f"model.likelihood={name}" in warning(given, "family_fits_better")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.quick_cases("0")
def test_prediction_is_the_mean_where_the_noise_has_one_long_tail(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"smokes": rng.integers(0, 2, 300)})
    preterm = (rng.random(300) < 0.14) * rng.uniform(800, 2300, 300)
    table["y"] = 3600 - 300 * table.smokes - preterm + rng.normal(0, 330, 300)
    found = fit(table, {"search.generations": 1}).predict(table)
    assert found.prediction.mean() == pytest.approx(table.y.mean(), abs=10)


def test_search_takes_the_link_of_the_law():
    table, noise = linear_table(1500), np.random.default_rng(1).gamma(60, 1 / 60, 1500)
    summary = fit(table.assign(y=(9 * table.a + 0.8 * table.b - 20) * noise)).summary()
    assert (summary["likelihood"], summary["link"]) == ("gamma", "identity")
    assert summary["template"] == "c0 + c1*a + c2*b"


def test_chosen_family_predicts_every_row_within_the_ranges():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.uniform(1, 9, 1500)})
    table["b"] = table.a + rng.uniform(-1, 1, 1500)
    model = fit(table.assign(y=(9 * table.a - 4 * table.b + 2) * rng.gamma(60, 1 / 60, 1500)))
    corners = pd.DataFrame({"a": [1.1, 1.1, 8.9, 8.9], "b": [1, 9, 1, 9]})
    assert np.isfinite(model.predict(corners).prediction).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.quick_cases("0")
def test_power_law_under_relative_noise_is_found(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"mass": np.exp(rng.uniform(0, 6, 400))})
    model = fit(table.assign(y=3.4 * table.mass**0.7 * rng.lognormal(-0.06, 0.35, 400)), seed=seed)
    far = pd.DataFrame({"mass": [0.5, 20, 800]})
    np.testing.assert_allclose(model.predict(far).prediction, 3.4 * far.mass**0.7, rtol=0.12)


@pytest.mark.slow
@pytest.mark.ci
def test_normal_noise_is_left_alone():
    found = []
    for seed in range(100):
        table = linear_table(rows=(40, 150, 600)[seed % 3], seed=seed).eval("y = y + 30")
        summary = fit(table, {"search.generations": 2}, seed=seed).summary()
        codes = {"intervals_adjusted", "uneven_noise", "site_miscalibrated", "stray_outcome"}
        found.append(
            summary["likelihood"] == "gaussian" and codes.isdisjoint(summary["warning_codes"])
        )
    assert np.mean(found) >= 0.95


def test_intervals_of_a_search_hold_where_no_family_has_the_shape_of_the_noise(tmp_path):
    def table(seed):
        rows = linear_table(3000, seed)
        return rows.assign(y=-2 * rows.a + np.random.default_rng([seed, 1]).uniform(-1, 1, 3000))

    fit(table(0)).save(tmp_path)
    model = load_model(tmp_path)
    assert "moved" in warning(model, "intervals_adjusted")
    assert coverage(model, table(1), 50) == pytest.approx(0.5, abs=0.04)  # normal ones hold 39%
    assert coverage(model, table(1)) == pytest.approx(0.95, abs=0.02)


def test_one_outcome_far_off_is_named_and_does_not_shape_the_formula():
    table = linear_table().eval("y = y + 40")
    table.loc[130, "y"] *= 10
    model = fit(table, {"data.accept": "lone_value"})
    assert model.summary()["template"] == LINE
    assert "'site01'" in warning(model, "stray_outcome")


def test_noise_that_grows_with_the_prediction_is_named():
    table = linear_table(900)
    table["y"] = 3 * table.a + np.random.default_rng(1).normal(0, 0.02 * table.a**2) - 10
    assert "highest predictions" in warning(fit(table, formula="c0 + c1*a"), "uneven_noise")


def test_noisy_site_is_named_and_gets_its_own_intervals(tmp_path):
    table, new, formula = (
        simulate("site_noise"),
        simulate("site_noise", 4000, 1),
        CASES["site_noise"].formula,
    )
    plain = fit(split(table[200:], 100, 150), formula=formula)
    assert "'site00'" in (text := warning(plain, "site_miscalibrated"))
    assert "model.site_noise" in text
    fit(table, {"model.site_noise": True}, formula=formula).save(tmp_path)
    model = load_model(tmp_path)
    noise = {site: own["value"] for site, own in model.summary()["site_noise"].items()}
    assert list(noise.values()) == pytest.approx([1.5, 0.3, 0.3], rel=0.15)
    for site, rows in ("site00", new[:2000]), ("site01", new[2000:]):
        assert coverage(model, rows, site=site) == pytest.approx(0.95, abs=0.03)
    assert values(model)["sigma"] == pytest.approx(np.sqrt((1.5**2 + 0.3**2) / 2), rel=0.1)
    stored = json.loads((file := tmp_path / "model.json").read_text())
    stored["formulas"][0]["site_noise"]["site00"]["draws"] = []
    file.write_text(json.dumps(stored))
    with pytest.raises(BFSRError, match="same number of draws"):
        load_model(file)


@pytest.mark.parametrize("apart", [0, 3])
def test_noise_of_tiny_sites_is_not_underrated(apart):
    rng = np.random.default_rng(0)
    table, noise = pd.DataFrame({"a": rng.normal(size=80)}), rng.normal(size=(40, 2))
    table["y"] = 2 * table.a + (noise + apart * rng.normal(size=(40, 1))).ravel()
    settings = {"model.site_noise": True, "model.site_intercepts": bool(apart)}
    model = fit(split(table, *[2] * 39), settings, formula="c0 + c1*a")
    assert values(model)["sigma"] == pytest.approx(noise.std(), rel=0.2)


@pytest.mark.parametrize("rows", [3, 40])
def test_gamma_fits_exact_data(rows):
    table = pd.DataFrame({"a": np.arange(1.0, rows + 1)}).eval("y = 2 * a + 1")
    found = values(fit({"all": table}, {"model.likelihood": "gamma"}, formula="c0 + c1*a"))
    assert [found["c0"], found["c1"]] == pytest.approx([1, 2])
    assert 1e11 < found["shape"] < 1e13


def test_site_whose_level_is_off_is_pointed_to_site_intercepts():
    sites = split(linear_table(600), 60, 270)
    sites["site00"] = sites["site00"].eval("y = y + 5")
    pooled = fit(sites, {"model.site_intercepts": False}, formula=LINE)
    assert "model.site_intercepts" in warning(pooled, "site_miscalibrated")


def test_weights_of_zero_leave_rows_out_and_negative_ones_are_refused():
    table = linear_table().assign(w=np.tile([0, 1.0, 1.0], 80))
    weighted = fit(table, {"data.weights": "w"}, formula=LINE)
    kept = fit(table[table.w > 0], {"data.weights": "w"}, formula=LINE)
    assert values(weighted, "sd") == pytest.approx(values(kept, "sd"), rel=1e-6)
    with pytest.raises(BFSRError, match="cannot be negative"):
        fit(table.assign(w=table.w - 0.5), {"data.weights": "w"}, formula=LINE)


def visits(patients=45, each=30):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(40, 80, patients), "own": rng.normal(0, 6, patients)})
    table = table.assign(patient_id=[f"P{i}" for i in table.index]).loc[table.index.repeat(each)]
    return table.assign(y=table.age + table.pop("own") + rng.normal(size=len(table)))


def test_patients_are_held_out_whole_and_are_not_memorised():
    sites, settings = split(visits(), 450, 450), {"validation.fraction": 0.2}
    assert "data.group" in warning(fit(sites, settings), "repeated_patients")
    summary = fit(sites, settings | {"data.group": "patient_id"}).summary()
    assert summary["complexity"] <= 5
    assert [(own["patients"], own["rows_held_out"]) for own in summary["batches"]] == [(12, 90)] * 3


def test_policy_counts_patients():
    table, options = visits(), {"data.group": "patient_id"}
    with pytest.raises(BFSRError, match="at least 10 usable rows, of as many patients"):
        under(Policy(), split(table, 270), formula="c0 + c1*age", **options)
    table["rare"] = 1 * table.patient_id.isin(["P1", "P2"])
    assert under(Policy(), {"all": table.drop(columns="patient_id")}, formula="c0 + c1*rare")
    with pytest.raises(BFSRError, match="singles out"):
        under(Policy(), {"all": table}, formula="c0 + c1*rare", **options)


@pytest.mark.slow
def test_lognormal_noise_of_uneven_width_does_not_bend_the_expected_outcome():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"urgent": rng.integers(0, 2, 3000), "age": rng.uniform(40, 90, 3000)})
    mean, width = np.exp(1 + 0.5 * table.urgent + 0.01 * table.age), 0.8 - 0.5 * table.urgent
    model = fit(table.assign(y=mean * rng.lognormal(-(width**2) / 2, width)))
    assert model.summary()["likelihood"] == "gamma"
    np.testing.assert_allclose(model.predict(table).prediction, mean, rtol=0.08)
