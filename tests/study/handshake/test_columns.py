"""Categories, missing values, and what the handshake sets aside or warns of."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from bfsr_flower import BFSRError, load_model, update
from tests.cases import clinic_table, fit, linear_table, split, values

FORMULA, IMPUTE = "c0 + c1*age + c2*[sex=F] + c3*[ward=west]", {"data.missing": "impute"}


@pytest.fixture
def table():
    return clinic_table().drop(columns="ill")


@pytest.fixture(scope="module")
def plain_formula():
    return fit(clinic_table().drop(columns="ill")).formula


def warnings_of(sites, **options):
    return fit(sites, {"search.generations": 0}, **options).summary()["warnings"]


def test_search_prints_levels_readably_whatever_their_spelling(table):
    sites = split(table, 250)
    expected = fit(sites)
    assert expected.summary()["template"] == "c0 + c1*age + c2*[sex=F] + c3*[ward=west]"
    flags = {"yes": "TRUE", "no": "No "}
    sites["site01"] = sites["site01"].assign(
        sex=lambda t: t.sex.str.lower() + " ", smoker=lambda t: t.smoker.map(flags)
    )
    assert fit(sites).formula == expected.formula


def test_level_that_only_one_site_has_is_one_input_for_all(table):
    sites = {"a": table.query("ward == 'west'"), "b": table.query("ward != 'west'")}
    model = fit(sites, formula="c0 + c1*age + c2*[SEX = m] + c3*[ward=west]")
    reference = smf.ols("y ~ age + I(1*(sex == 'M')) + I(1*(ward == 'west'))", table).fit()
    assert list(values(model).values())[:4] == pytest.approx(list(reference.params))
    assert list(model.predict(table).prediction) == pytest.approx(list(reference.fittedvalues))


def test_numeric_codes_are_levels_if_named(table):
    sites = split(table.assign(ward=table.ward.map({"east": 1, "north": 2, "west": 3})), 200)
    sites["site01"] = sites["site01"].astype({"ward": float}).astype({"ward": str})
    assert "[ward=3]" in fit(sites, {"data.categorical": "Ward"}).formula


@pytest.mark.parametrize("name", ["a=b", "x]", "`q`", "<b>", "1,5", "[sex=F]"])
@pytest.mark.quick_cases("sex=F")
def test_awkward_names_of_columns_and_levels_come_back(table, name, tmp_path):
    table = table.replace({"ward": {"west": f"{name}!"}}).rename(columns={"ward": f"{name}?"})
    model = fit(table)
    model.save(tmp_path)
    again = fit(table, formula=model.summary()["template"])
    assert f"{name}!".replace("`", "``") in model.formula
    for other in load_model(tmp_path), again:
        assert list(other.predict(table).prediction) == pytest.approx(
            list(model.predict(table).prediction), rel=1e-3
        )


def test_unknown_level_gets_no_prediction_and_stops_an_update(table):
    model, new = fit(table, formula=FORMULA), clinic_table(50, 1).replace({"sex": {"F": "female"}})
    predictions = model.predict(new)
    assert list(predictions.prediction.isna()) == list(new.sex == "female")
    assert set(predictions.note[new.sex == "female"]) == {
        "no prediction: sex has a level that is not known"
    }
    with pytest.raises(BFSRError, match="level of 'sex' that the model does not know"):
        update(model, {"new": new})


def test_rare_level_does_not_leave_its_site(table, tmp_path):
    table.loc[[3, 4], "ward"] = "Room of Jane Doe"
    fit(table).save(tmp_path / "model.json")
    assert "Jane" not in (tmp_path / "model.json").read_text()
    assert "2 rows have a rare level of 'ward'" in (tmp_path / "model.json").read_text()


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("patient_id", np.arange(400), "looks like an identifier"),
        (
            "PatientID",
            [f"{i}" if i % 3 else f"A{i}" for i in range(400)],
            "looks like an identifier",
        ),
        ("Unnamed: 0", np.arange(400), "looks like an identifier"),
        ("code", [f"P-{i}" for i in range(400)], "free text or identifiers"),
        ("seen", pd.date_range("2020-01-01", periods=400), "holds dates"),
        ("seen", ["01.02.2024", "3/4/24"] * 200, "holds dates"),
        ("remark", [f"slept {i} hours" for i in range(400)], "free text"),
        ("spare", np.nan, "has no values"),
    ],
)
def test_column_that_is_no_input_is_set_aside_unless_it_was_asked_for(
    table, plain_formula, name, cells, reason
):
    table = table.assign(**{name: cells})
    model = fit(table)
    assert model.formula == plain_formula
    (warning,) = model.summary()["warnings"]
    assert warning.startswith(f"The column {name!r} was set aside")
    assert reason in warning
    if "looks like" not in reason:
        with pytest.raises(BFSRError, match="cannot be an input"):
            fit(table, features=["age", name])


def test_distinct_whole_numbers_are_an_input():
    day = np.arange(-30, 30)
    assert "day**2" in fit(pd.DataFrame({"day": day, "y": 3.3 * day**2})).formula


def test_column_that_is_constant_at_one_site_is_a_warning_only_if_the_formula_uses_it(table):
    sites = split(table.assign(idle=np.arange(400) % 7), 150, 150)
    sites["site02"] = sites["site02"].assign(ward="west", idle=3)
    summary = fit(sites).summary()
    for column, key in ("ward", "warnings"), ("idle", "details"):
        wanted = f"Site 'site02' has the same value in every row of {column!r}"
        assert [text.startswith(wanted) for text in summary[key]].count(True) == 1
    assert "'idle'" not in " ".join(summary["warnings"])
    assert summary["detail_codes"] == ["constant_column"]


def test_every_site_that_would_lose_too_many_rows_is_named_with_the_ways_out(table):
    sites = split(table, 200, 100)
    sites["site01"] = sites["site01"].assign(age=np.nan)
    sites["site02"] = sites["site02"].assign(sex="?")
    message = (
        r"(?s)'site01'.*'age' \(100\).*--exclude.*data.missing=multiple.*'site02'.*'sex' \(100\)"
    )
    with pytest.raises(BFSRError, match=message):
        fit(sites, {"data.missing": "drop"})


def test_search_uses_missingness_that_tells_of_the_outcome():
    table = linear_table().assign(test=lambda t: t.a.sample(frac=1, random_state=0).to_numpy())
    table.loc[::3, ["test", "y"]] += [np.nan, 6]
    assert "[test=missing]" in fit(table, IMPUTE).formula


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"formula": "c0*sex"}, r"must name a level, as in \[sex=F\]"),
        ({"formula": "c0*[ward=vest]"}, "no level 'vest'. Did you mean 'west'"),
        ({"formula": "c0*[age=missing]"}, "needs data.missing=impute"),
        ({"formula": "c0*age + 0*c1"}, "c1 has no effect"),
        ({"settings": {"data.categorical": "wart"}}, "names no column: 'wart'"),
        ({"settings": {"data.categorical": "age"}}, "limit of 50 levels"),
        ({"target": "ward"}, "neither a number nor one of two classes"),
    ],
)
def test_mistake_is_named(table, options, cause):
    with pytest.raises(BFSRError, match=cause):
        fit(table, **options)


def test_measurements_of_two_rows_at_each_site_are_no_classes():
    table = pd.DataFrame({"a": [1.0, 2, 3, 4, 5, 6], "y": [2, 4, 7, 8, 11, 12]})
    model = fit(split(table, 2, 2), formula="c0 + c1*a")
    assert model.summary()["likelihood"] == "gaussian"
