"""Wrong values, classes and shared rows, from the study's side and from the site's."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from bfsr_flower import BFSRError, load_model, update, validate
from bfsr_flower.cli import app
from tests.cases import clinic_table, fit, linear_table, split, stopped, values, warned

LINE = "c0 + c1*a + c2*b"


def bfsr(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def spoilt(column, value, rows=(3, 40, 41), seed=0):
    table = linear_table(seed=seed)
    table.loc[list(rows), column] = value
    return table


@pytest.mark.parametrize("missing", ["drop", "impute"])
@pytest.mark.parametrize(("column", "code"), [("y", 999), ("a", -99)])
@pytest.mark.quick_cases("y-999-drop")
def test_code_is_named_without_its_value_and_once_declared_is_missing(
    column, code, missing, tmp_path
):
    table, settings = spoilt(column, code), {"data.missing": missing}
    (text,) = stopped(fit, table, settings, formula=LINE)
    assert all(word in text for word in ("'site00'", repr(column), "data.missing_codes"))
    assert not any(map(str.isdigit, text.replace("site00", "")))

    wanted = fit(blank := spoilt(column, np.nan), settings, formula=LINE)
    for codes in code, f"{column}:{code}", [str(code), 7777], {column: [code]}:
        model = fit(table, settings | {"data.missing_codes": codes}, formula=LINE)
        assert values(model) == values(wanted)
        assert not warned(model, "missing_code")
    model.save(tmp_path / "model.json")
    model = load_model(tmp_path / "model.json")
    pd.testing.assert_frame_equal(model.predict(table), wanted.predict(blank))
    later, clean = ({"later": spoilt(column, own, seed=1)} for own in (code, np.nan))
    assert values(update(model, later)) == values(update(wanted, clean))


def test_update_and_validation_check_their_rows_too():
    model, later = fit(linear_table(), formula=LINE), {"later": spoilt("b", 999, seed=1)}
    for run in update, validate:
        assert "data.accept=missing_code:b" in stopped(run, model, later)[0]
        assert warned(run(model, later, settings={"data.accept": "missing_code:b"}), "missing_code")


@pytest.mark.parametrize("text", ["999,0", "999.000", "0999", "refused"])
def test_declared_code_matches_however_the_number_is_written(text):
    table = linear_table().round(1).astype(str)
    if "," in text:
        table = table.replace(r"\.", ",", regex=True)
    table.loc[:2, "a"] = text
    model = fit({"all": table}, {"data.missing_codes": "999,Refused"}, formula=LINE)
    assert model.summary()["batches"][0]["imputed"] == {"a": 3}


def test_third_value_of_a_yes_no_outcome_can_be_declared_missing():
    table = clinic_table().eval("ill = ill == 'yes'").astype({"ill": int})
    table.loc[:9, "ill"] = 9
    assert "missing_code:ill" in stopped(fit, table, target="ill", formula="c0 + c1*age")[0]
    model = fit(table, {"data.missing_codes": "ill:9"}, "ill", formula="c0 + c1*age")
    assert model.summary()["likelihood"] == "bernoulli"


@pytest.mark.parametrize(("codes", "cause"), [("aa:9", "Did you mean 'a'"), ("a:", "COLUMN:VALUE")])
def test_mistake_in_the_codes_is_refused(codes, cause):
    with pytest.raises(BFSRError, match=cause):
        fit(linear_table(), {"data.missing_codes": codes}, formula=LINE)


def test_zero_is_a_code_only_where_the_name_rules_it_out():
    table = spoilt("b", 0)
    for name, count in ("Serum cholesterol", 1), ("radiation", 0), ("weight_loss", 0):
        renamed, accept = table.rename(columns={"b": name}), {"data.accept": "missing_code"}
        model = fit(renamed, accept, formula=f"c0 + c1*a + c2*`{name}`")
        assert len(warned(model, "missing_code")) == count


def test_check_shows_the_site_its_rows(tmp_path):
    table = spoilt("y", 999)
    table.loc[7, "b"] = 51_300
    table.to_csv(path := tmp_path / "north.csv", index=False)
    result = bfsr("check", path, "--target", "y")
    assert result.exit_code == 2
    assert "missing_code:y" in result.stderr
    assert "lone_value:b" in result.stderr
    shown = result.stdout
    assert "'y' is 999 in rows 5, 42, 43." in shown
    assert "data.missing_codes=y:999" in shown
    assert "'b' is 51300 in row 9." in shown


def test_gross_value_is_not_taken_for_a_unit():
    (text,) = stopped(fit, split(spoilt("b", 51_300, rows=[7]), 120), formula=LINE)
    assert "One value of 'b'" in text
    assert "'site00'" in text


def test_named_class_gets_no_warning_and_predictions_say_what_they_are_for(tmp_path):
    table = clinic_table().replace({"ill": {"yes": "Case", "no": "Control"}})
    model = fit(table, {"model.positive_class": "Control"}, "ill", formula="c0 + c1*age")
    assert not warned(model, "class_reads_as_no")
    model.save(tmp_path / "model.json")
    table.to_csv(tmp_path / "new.csv", index=False)
    words = tmp_path / "model.json", tmp_path / "new.csv", "--out", tmp_path / "p.csv"
    assert "Control" in bfsr("predict", *words).stdout
    assert "Control" in model.predict(table).attrs["prediction"]


def test_rows_in_two_sites_are_counted_and_chance_matches_are_not():
    table = linear_table(300)
    sites = {"east": table[:120], "north": table[80:200], "west": table[200:]}
    (text,) = stopped(fit, sites, formula=LINE)
    assert text.startswith("Sites 'east' and 'north' have 40 rows in common")
    assert not warned(fit((table / 2).round(), formula=LINE), "same_rows")


def fit_under_policy(sites, tmp_path):
    for name, table in sites.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "policy.toml").touch()
    files, out = sorted(tmp_path.glob("*.csv")), tmp_path / "out"
    options = ["--target", "y", "--policy", tmp_path / "policy.toml", "--out", out]
    result = bfsr("fit", *files, *options, "--set", "posterior.sampler=laplace")
    assert result.exit_code == 0, result.output
    return load_model(out)


def test_input_whose_rare_value_a_policy_hides_is_not_called_constant(tmp_path):
    table = linear_table().assign(rare=0, fixed=0)
    table.loc[5, "rare"] = 1
    model = fit_under_policy(split(table, 80, 80), tmp_path)
    assert "'rare'" in " ".join(warned(model, "policy_refuses_input"))
    constant = " ".join(model.summary()["details"])
    assert "The input 'fixed'" in constant
    assert "The input 'rare'" not in constant
