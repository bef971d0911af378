"""`search.units` from the settings to the results."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from bfsr_flower import BFSRError, load_model, update
from bfsr_flower.cli import app
from bfsr_flower.setting_texts import setting_text
from bfsr_flower.study.plan import make_config
from tests.cases import clinic_table, decay_table, fit, linear_table, split


def test_units_are_text_a_list_or_a_mapping_and_are_written_back():
    units = {"weight, dry": "kg", "a:b": "1", "mass [g]": "10^9/L"}
    text = "`weight, dry`:kg, a:b:1, mass [g]: 10^9/L"
    for value in (text, f"[{text}]", units | {"a:b": 1}, [*map(":".join, units.items())]):
        assert make_config({"search.units": value}).search.units == units
    assert make_config({"search.units": setting_text("search.units", units)}).search.units == units


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"search.units": "age:yeers"}, "unit of 'age', 'yeers' is no known unit"),
        ({"search.units": "age"}, "COLUMN:UNIT"),
        ({"search.units": 3}, "COLUMN:UNIT"),
        ({"search.units": "age:y,age:d"}, "twice"),
        ({"search.units": "age:y,AGE:d"}, "twice"),
        ({"search.units": "agee:y"}, "'agee', which is no column in use. Did you mean 'age'"),
        ({"search.units": "ward:m"}, "holds categories"),
        ({"search.units": "age:y", "search.terms": "exp(-age)"}, "not sound"),
        ({"search.units": "age:y", "search.guesses": "c0*sin(age)"}, "not sound"),
    ],
)
def test_mistakes_in_units_are_named(settings, cause):
    with pytest.raises(BFSRError, match=cause):
        fit(clinic_table(), settings)


def test_units_reach_the_summary_and_survive_saving_and_an_update(tmp_path):
    model = fit(decay_table(noise=0.05), {"search.units": "T:h,y:mg/L"})
    units = model.summary()["units"]
    assert model.summary()["template"] == "c0 + c1*exp(c2*t)"
    assert units == {
        "columns": {"t": "h", "y": "mg/L"},
        "formula": "mg/L",
        "parameters": {"c0": "mg/L", "c1": "mg/L", "c2": "1/h", "sigma": "mg/L"},
        "notes": [],
    }
    model.save(tmp_path / "model.json")
    loaded = load_model(tmp_path / "model.json")
    assert loaded.summary()["units"] == units
    assert update(loaded, {"new": decay_table(seed=1, noise=0.05)}).summary()["units"] == units


def test_terminal_and_report_show_units_and_names_as_text(tmp_path):
    name = "<b>[bold]"
    table = linear_table().rename(columns={"b": name})
    table.to_csv(tmp_path / "site.csv", index=False)
    words = ["fit", str(tmp_path / "site.csv"), "--target=y", f"--out={tmp_path / 'out'}"]
    words += ["--set=search.generations=2", "--set=posterior.sampler=laplace"]
    refused = CliRunner().invoke(app, [*words, "--set=search.units=a:yeers"])
    assert refused.exit_code == 2
    done = CliRunner().invoke(app, [*words, "--set=search.units=a:mg/dL,y:mL/min/1.73m^2"])
    units = json.loads((tmp_path / "out/summary.json").read_text("utf-8"))["units"]["parameters"]
    assert {"(mL/min/1.73m^2)/(mg/dL)", f"mL/([{name}]*min*1.73m^2)"} < {*units.values()}
    assert all(unit in done.output for unit in units.values())
    report = (tmp_path / "out/report.html").read_text("utf-8")
    assert '<td class="text">(mL/min/1.73m^2)/(mg/dL)</td>' in report
    assert name not in report


@pytest.mark.parametrize("outcome", ["ill", "grade", "time"])
def test_log_odds_and_log_hazards_are_pure_numbers(outcome):
    table, settings = clinic_table(), {"search.units": "age:years", "search.generations": 2}
    if outcome == "grade":
        table["grade"] = pd.qcut(table.y, 3, labels=False)
        settings["model.likelihood"] = "ordinal"
    if outcome == "time":
        table["time"] = np.random.default_rng(0).exponential(np.exp(10 - table.y))
        table["died"] = np.arange(len(table)) % 5 > 0
        settings |= {"data.event": "died", "search.units": "age:years,time:days"}
    units = fit(table, settings, outcome, features=["age", "sex"]).summary()["units"]
    assert units["formula"] == "1"
    assert {*units["parameters"].values()} == {"1", "1/years"}


def test_a_rate_has_the_unit_of_one_over_its_exposure():
    rng, table = np.random.default_rng(0), linear_table(600)
    table["stay"] = rng.uniform(1, 5, len(table))
    table["y"] = rng.poisson(table.stay * np.exp(0.3 * table.a))
    settings = {"search.units": "a:mg,stay:d", "data.exposure": "stay", "search.generations": 1}
    units = fit(table, settings).summary()["units"]
    assert (units["formula"], units["parameters"]["c1"]) == ("1/d", "1/mg")
    assert units["notes"] == ["The formula gives its value divided by its unit, 1/d."]


@pytest.mark.parametrize("likelihood", ["gaussian", "lognormal"])
def test_a_power_law_keeps_its_exponents_and_divides_its_inputs_by_their_units(likelihood):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"weight": rng.uniform(5, 120, 900), "height": rng.uniform(60, 200, 900)})
    table["y"] = 0.007184 * table.weight**0.425 * table.height**0.725 * rng.lognormal(0, 0.005, 900)
    settings = {"search.units": "weight:kg,height:cm,y:m^2", "model.likelihood": likelihood}
    summary = fit(split(table, 400), settings).summary()
    assert summary["template"] == "c0*height**c1*weight**c2"
    assert summary["units"]["parameters"] == {"c0": "m^2", "c1": "1", "c2": "1", "sigma": "m^2"}
    assert "weight is divided by its unit, kg" in summary["units"]["notes"][1]


def test_a_number_in_a_required_term_takes_the_unit_that_it_needs():
    settings = {"search.units": "a:years,b:kg,y:mmHg", "search.terms": "max(a - 5, 0)"}
    assert fit(linear_table(), settings).summary()["units"]["notes"] == [
        "The number 5 is in years."
    ]
