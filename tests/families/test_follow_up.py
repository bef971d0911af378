"""Competing risks, late entry and site baselines, beside Cox's model and counting by hand."""

import io
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.duration.survfunc import CumIncidenceRight

from bfsr_flower import BFSRError, load_model, update, validate
from bfsr_flower.api import run_study
from bfsr_flower.site.policy import Policy
from bfsr_flower.statistics.judging.performance import concordance
from tests.cases import fit, split, stopped, values, warned
from tests.results.test_exports import in_python, needs
from tests.results.test_report import FIGURES, enter
from tests.secure.studies import study, tables_of

LINE = "c1*x + c2*treated"
COMPETING = {"data.event": "how", "model.positive_class": "relapse", "model.horizon": 2}
INTERVALS = {"data.event": "died", "data.entry": "start", "data.group": "patient"}


def inputs(rng, rows):
    table = pd.DataFrame({"x": rng.normal(size=rows), "treated": rng.integers(0, 2, rows)})
    return table, np.exp(0.7 * table.x - 0.5 * table.treated)


def incidence(ratios, time):
    return 1 - (1 - 0.4 * (1 - np.exp(-time))) ** ratios


def competing_table(rows=1500, seed=0):
    """As Fine and Gray simulate, so that their model holds."""
    rng = np.random.default_rng(seed)
    (table, ratios), levels = inputs(rng, rows), rng.random(rows)
    relapses = levels < incidence(ratios, np.inf)
    own = -np.log(np.maximum(1 - (1 - (1 - levels) ** (1 / ratios)) / 0.4, 1e-9))
    times, ends = np.where(relapses, own, rng.exponential(1, rows)), rng.uniform(0.5, 5, rows)
    how = np.where(times > ends, "censored", np.where(relapses, "relapse", "death"))
    return table.assign(y=np.minimum(times, ends), how=how)


def interval_table(patients=600, seed=0):
    """`x` changes each year."""
    rng, parts, alive = np.random.default_rng(seed), [], np.arange(patients)
    for year in range(5):
        table, ratios = inputs(rng, len(alive))
        times = rng.exponential(1 / (0.1 * (1 + year) * ratios))
        parts.append(
            table.assign(
                patient=alive, start=year, y=year + np.minimum(times, 1), died=1 * (times < 1)
            )
        )
        alive = alive[times >= 1]
    return pd.concat(parts, ignore_index=True)


def by_patient(table):
    return {f"site{i}": own for i, own in table.groupby(table.patient % 3)}


def distances_from_cox(model, table, **options):
    cox = sm.PHReg(
        table.y.to_numpy(), table[["x", "treated"]].to_numpy(), table.died, **options
    ).fit()
    found, sds = ([values(model, field)[c] for c in ("c1", "c2")] for field in ("value", "sd"))
    np.testing.assert_allclose(sds, cox.bse, rtol=0.1)
    return np.abs(found - cox.params) / cox.bse


def test_the_prediction_is_the_cumulative_incidence_and_is_validated_as_such():
    model = fit(table := competing_table(4000), COMPETING, formula=LINE)
    new, ratios = inputs(np.random.default_rng(1), 30)
    for time in 0.5, 2:
        np.testing.assert_allclose(
            model.predict(new, at=time).prediction, incidence(ratios, time), atol=0.04
        )
    curves = CumIncidenceRight(table.y, table.how.map({"censored": 0, "relapse": 1, "death": 2}))
    summary, wanted = model.summary(), curves.cinc[0][curves.times <= 2][-1]
    sites = summary["validation"]["in_sample"]["sites"].values()
    groups = pd.DataFrame([group for site in sites for group in site["calibration_groups"]])
    assert np.average(groups.observed, weights=groups.rows) == pytest.approx(wanted, abs=0.01)
    assert summary["effects"][0]["measure"] == "subdistribution hazard ratio"
    assert "Fine and Gray" in model.export("text")
    assert "hazards_not_proportional" not in summary["warning_codes"]
    for curve in summary["survival"]["curves"]:
        np.testing.assert_allclose(curve["observed"], curve["predicted"], atol=0.05)


def test_the_event_and_the_censored_value_must_be_plain():
    table = competing_table(300)
    with pytest.raises(BFSRError, match="Name the event of interest"):
        fit(table, {"data.event": "how"}, formula=LINE)
    renamed = table.replace("censored", "lost")
    with pytest.raises(BFSRError, match="Name the value that means censored"):
        fit(renamed, COMPETING, formula=LINE)
    named = fit(renamed, COMPETING | {"data.censored": "lost"}, formula=LINE)
    assert named.formula == fit(table, COMPETING, formula=LINE).formula
    assert "'death' rules the event out" in warned(named, "competing_events")[0]
    coded = table.assign(how=1 * (table.how == "relapse"))
    with pytest.raises(BFSRError, match="Code it one way"):
        fit(
            {"a": coded[:150], "b": coded[150:].eval("how = how + 1")},
            COMPETING | {"model.positive_class": 1},
        )


@pytest.mark.parametrize("seed", range(3))
def test_inputs_that_change_give_coxs_hazard_ratios(seed):
    table = interval_table(seed=seed)
    model = fit(by_patient(table), INTERVALS, formula=LINE)
    assert distances_from_cox(model, table, entry=table.start + 1e-9).max() < 0.25
    assert model.summary()["warning_codes"] == []


def test_late_entry_gives_coxs_hazard_ratios_and_a_risk_from_the_first_entry():
    rng = np.random.default_rng(0)
    (table, ratios), start = inputs(rng, 900), rng.uniform(50, 70, 900)
    ages = 10 * np.log(np.exp(start / 10) + 1500 * rng.exponential(1 / ratios))
    table = table.assign(start=start, y=np.minimum(ages, start + 15), died=1 * (ages < start + 15))
    model = fit(
        table, {"data.event": "died", "data.entry": "start", "model.horizon": 70}, formula=LINE
    )
    assert distances_from_cox(model, table, entry=start).max() < 0.25
    risk = model.predict(pd.DataFrame({"x": [0], "treated": [0]})).prediction[0]
    assert risk == pytest.approx(1 - np.exp((np.exp(5) - np.exp(7)) / 1500), abs=0.06)
    assert "between y 5" in model.summary()["prediction"]


def test_concordance_compares_an_event_only_with_rows_then_at_risk():
    table = interval_table(80).round(1).query("y > start")
    scores, times, died, start = (
        table[name].to_numpy(float) for name in ("x", "y", "died", "start")
    )
    later = (times > times[:, None]) | ((times == times[:, None]) & (died == 0))
    pairs = later & (start < times[:, None]) & (died[:, None] == 1)
    wins = (1 + np.sign(scores[:, None] - scores)) / 2
    assert concordance(scores, times, died, start)[:2] == pytest.approx(
        (wins[pairs].mean(), pairs.sum())
    )


def test_impossible_intervals_are_refused_and_unnamed_ones_stop_the_run():
    table = interval_table(100)
    with pytest.raises(BFSRError, match="enters after it ends"):
        fit({"a": table.eval("start = start + 2")}, INTERVALS, formula=LINE)
    with pytest.raises(BFSRError, match="do not overlap"):
        fit({"a": table.assign(start=0)}, INTERVALS, formula=LINE)
    (finding,) = stopped(
        fit, {"a": table}, {"data.event": "died", "data.group": "patient"}, formula=LINE
    )
    assert "data.entry=start" in finding


def unlike_sites(seed=0):
    """Their hazards fall, stay and rise, and their inputs differ."""
    rng, sites = np.random.default_rng(seed), {}
    for shape in 0.5, 1, 3:
        table, ratios = inputs(rng, 400)
        times, ends = rng.exponential(1 / ratios) ** (1 / shape), rng.uniform(0.5, 3, 400)
        sites[f"{shape}"] = table.assign(
            x=table.x + shape / 2, y=np.minimum(times, ends), died=1 * (times < ends)
        )
    return sites


STRATA = {
    "data.event": "died",
    "model.site_baselines": True,
    "model.horizon": 0.5,
    "data.accept": "unit_differs",
}


@pytest.mark.parametrize("seed", range(3))
def test_site_baselines_give_the_stratified_model_and_each_sites_own_risks(seed):
    model = fit(sites := unlike_sites(seed), STRATA, formula=LINE)
    table = pd.concat(sites, names=["site"]).reset_index()
    assert distances_from_cox(model, table, strata=table.site.astype(float).to_numpy()).max() < 0.25
    for name in sites:
        new = pd.DataFrame({"x": [float(name) / 2], "treated": [0]})
        for time in 0.5, 1:
            wanted = 1 - np.exp(-(time ** float(name)))
            assert model.predict(new, site=name, at=time).prediction[0] == pytest.approx(
                wanted, abs=0.08
            )


def test_a_sites_own_baseline_is_in_its_file_export_calculator_and_update(open_report, tmp_path):
    sites = unlike_sites()
    first = fit({name: sites[name] for name in ("0.5", "1")}, STRATA, formula=LINE)
    update(first, {"3": sites["3"]}, settings={"data.accept": "unit_differs"}).save(
        tmp_path / "m.json"
    )
    model, new = load_model(tmp_path / "m.json"), pd.DataFrame({"x": [1.5], "treated": [0]})
    wanted = model.predict(new, site="3")
    assert wanted.prediction[0] == pytest.approx(1 - np.exp(-0.125), abs=0.05)
    assert in_python(model.export("python", site="3"), new, None) == pytest.approx(
        wanted.prediction[0]
    )
    (page := open_report(model)).select_option("#site", label="3")
    np.testing.assert_allclose(enter(page, new.iloc[0]), wanted[FIGURES].iloc[0], rtol=0.01)


@pytest.mark.parametrize("case", ["competing", "intervals", "strata"])
def test_each_runs_through_a_search_under_masks_and_a_policy_with_gaps_folds_and_new_rows(case):
    make, settings = {
        "competing": (lambda seed: split(competing_table(900, seed), 300, 300), COMPETING),
        "intervals": (lambda seed: by_patient(interval_table(450, seed)), INTERVALS),
        "strata": (unlike_sites, STRATA),
    }[case]
    sites = {name: own.assign(x=own.x.mask(own.index % 7 == 0)) for name, own in make(0).items()}
    model = run_study(study(None, settings | {"validation.folds": 2}), tables_of(sites), Policy())
    (effect,) = (own for own in model.summary()["effects"] if own["input"] == "x")
    assert np.log(effect["value"]) / (effect["to"] - effect["from"]) == pytest.approx(0.7, abs=0.17)
    accept = {"data.accept": "unit_differs"}
    judged = validate(model, make(1), settings=accept).summary()["headline"]["value"]
    assert judged == pytest.approx(model.summary()["headline"]["value"], abs=0.06)
    assert update(model, make(1), settings=accept).summary()["headline"]["value"] > 0.6


def in_r(script):
    command = ["Rscript", "-e", f"library(survival); {script}"]
    return pd.read_csv(
        io.StringIO(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    )


@needs("Rscript")
def test_progression_in_mgus2_is_aalen_and_johansens():
    if subprocess.run(["Rscript", "-e", "library(survival)"], capture_output=True).returncode:
        pytest.skip("R's survival is not installed")
    table = in_r("write.csv(mgus2, row.names = FALSE)")
    table = table.assign(y=table.ptime, how=np.where(table.pstat, 1, 2 * table.death))
    settings = {"data.event": "how", "model.positive_class": 1, "model.horizon": 240}
    risks = fit(table, settings, formula="c1*age + c2*[sex=M]").predict(table).prediction
    for rows, room in (table.age > 0, 0.01), (table.age >= 75, 0.02):
        curves = CumIncidenceRight(table.y[rows], table.how[rows])
        assert risks[rows].mean() == pytest.approx(
            curves.cinc[0][curves.times <= 240][-1], abs=room
        )
