"""The first table and the flow of patients, against pandas on the pooled rows."""

import io

import numpy as np
import pandas as pd
import pytest

from bfsr_flower import validate
from bfsr_flower.api import run_study
from bfsr_flower.results.model import result_files
from bfsr_flower.site.policy import Policy
from tests.secure.studies import study, tables_of, three

INPUTS = "age", "crp", "sex", "stage", "ward"


def patients(rows=600):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(30, 90, rows), "sex": rng.integers(1, 3, rows)})
    table["y"] = np.where(rng.random(rows) < table.age / 150, "yes", "no")
    table["grade"] = rng.choice(["mild", "severe", "worst"], rows)
    table["event"], table["days"] = 1 * (table.y == "yes"), rng.integers(1, 900, rows)
    table["crp"] = np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(table.event, 1).round(1))
    table["stage"] = np.where(rng.random(rows) < 0.05, np.nan, rng.integers(1, 5, rows))
    table["ward"] = rng.choice(["east", "west", "north", None], rows, p=[0.6, 0.3, 0.07, 0.03])
    return table


def fitted(table, target="y", policy=None, **settings):
    settings = {key.replace("_", ".", 1): value for key, value in settings.items()}
    own = study("c0 + c1*age", settings, target, INPUTS)
    return run_study(own, tables_of(three(table)), policy)


def read(model, name):
    return pd.read_csv(io.BytesIO(result_files(model)[f"tables/{name}.csv"]), dtype={"level": str})


@pytest.mark.parametrize(
    ("target", "by", "settings"),
    [
        ("y", "y", {}),
        ("days", "event", {"data_event": "event"}),
        ("grade", "grade", {"data_order": "mild,severe,worst", "privacy_secure_sums": True}),
    ],
)
def test_first_table_is_that_of_the_recorded_values_in_each_class(target, by, settings):
    table = patients()
    lines = read(fitted(table, target, data_missing="impute", **settings), "patients")
    lines = lines[lines.site.isna()].fillna({"level": ""}).set_index(["column", "level"])
    crp, west = lines.loc["crp", ""], lines.loc["ward", "west"]
    assert (crp["mean"], crp.sd) == pytest.approx((table.crp.mean(), table.crp.std()))
    for suffix, own in [("", table), *((f" ({by}={k})", rows) for k, rows in table.groupby(by))]:
        quartiles = [crp[name + suffix] for name in ("lower_quartile", "median", "upper_quartile")]
        assert quartiles == pytest.approx(own.crp.quantile([0.25, 0.5, 0.75]).tolist())
        assert crp[f"missing{suffix}" if suffix else "imputed"] == own.crp.isna().sum()
        assert west["count" + suffix] == (own.ward == "west").sum()
        assert west["share" + suffix] == pytest.approx((own.ward.dropna() == "west").mean())
        assert lines.loc["sex", "2"]["count" + suffix] == (own.sex == 2).sum()
        assert lines.loc["stage", ""]["median" + suffix] == own.stage.median()


def test_under_a_policy_no_class_has_a_small_count_even_by_difference():
    table = patients().dropna().reset_index(drop=True)
    table.loc[(table.ward == "north") & (table.y == "yes"), "ward"] = "east"
    lone = table.index[table.y == "yes"][0]
    table.loc[lone, ["ward", "crp"]] = "north", np.nan
    model = fitted(table, policy=Policy(), data_missing="impute")
    lines = read(model, "patients").query("site.isna()")
    north, crp = lines.query("level == 'north'").iloc[0], lines.query("column == 'crp'").iloc[0]
    assert (north["count (y=no)"], north["count (y=yes)"]) == (north["count"], 0)
    assert crp.imputed == 1
    assert crp[["missing (y=no)", "missing (y=yes)"]].isna().all()


def test_flow_accounts_for_every_row_of_the_files():
    table = patients().assign(w=1.0)
    table.loc[::50, "y"], table.loc[1::40, "w"] = None, 0
    model = fitted(
        table.drop(columns="crp").assign(crp=table.days),
        data_weights="w",
        validation_fraction=0.25,
        data_missing="drop",
    )
    flow = read(model, "flow").fillna("").set_index(["step", "column"]).rows
    known = table.dropna(subset="y")
    complete = known.dropna(subset=["stage", "ward"])
    assert flow["in_files", ""] == 600
    assert flow["no_outcome", ""] == 12
    assert flow["missing_values", ""] == len(known) - len(complete)
    assert flow["zero_weight", ""] == (complete.w == 0).sum()
    assert flow["held_out", ""] + flow["used", ""] == (complete.w > 0).sum()
    assert flow["missing"].to_dict() == table[["stage", "ward", "y"]].isna().sum().to_dict()
    held_out = model.summary()["validation"]["held_out"]["overall"]
    assert flow["events", ""] + held_out["events"] == (complete.query("w > 0").y == "yes").sum()


def test_external_validation_describes_its_own_patients():
    table = patients().dropna()
    model, later = fitted(table[:300]), table[300:]
    lines = read(validate(model, {"later": later}), "patients").query("column == 'age'")[:1]
    assert lines["median (y=yes)"].item() == later.query("y == 'yes'").age.median()
