"""The effects that a reader quotes, against statsmodels and closed forms."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import bfsr_flower
from bfsr_flower import BFSRError
from bfsr_flower.results.model import Model, record_of
from bfsr_flower.results.rounding import contrast_text, p_text
from bfsr_flower.terminal import show

from ..cases import fit, split, values

ARMS = "c0 + c1*[arm=drug] + c2*[sex=F] + c3*[arm=drug]*[sex=F] + c4*age"


def trial(rows=500, seed=0):
    """The drug works in women alone. `pgr` is skewed, and counts up to 120."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "arm": rng.choice(["drug", "placebo"], rows, p=[0.6, 0.4]),
            "sex": rng.choice(["F", "M"], rows, p=[0.4, 0.6]),
            "ward": rng.choice(["east", "north", "west"], rows, p=[0.25, 0.5, 0.25]),
            "smoker": rng.choice(["yes", "no"], rows, p=[0.7, 0.3]),
            "age": rng.normal(60, 10, rows).round(1),
            "pgr": rng.exponential(200, rows).round(),
        }
    )
    score = 0.04 * (table.age - 60) - 1.2 * ((table.arm == "drug") & (table.sex == "F"))
    score += 0.8 - 0.008 * np.minimum(table.pgr, 120)
    time = rng.exponential(np.exp(-score))
    return table.assign(
        y=score + rng.normal(0, 0.5, rows),
        ill=1 * (rng.logistic(size=rows) < score),
        time=np.minimum(time, 2),
        died=1 * (time < 2),
    )


TABLE = trial()


def effects(model, name):
    return [line for line in model.summary()["effects"] if line["input"] == name]


def ends(model, name):
    return [(line["from"], line["to"]) for line in effects(model, name)]


@pytest.fixture(scope="module")
def interacting():
    return fit(TABLE, target="ill", formula=ARMS)


@pytest.mark.parametrize(("seed", "sizes"), [(0, (250,)), (1, (40, 300)), (2, (400, 50, 25))])
def test_a_drug_is_compared_with_placebo_in_every_run(seed, sizes):
    table = TABLE.sample(frac=1, random_state=seed)[["arm", "sex", "y"]]
    settings = {"search.required": "arm,sex", "search.generations": 0, "validation.fraction": 0.3}
    model = fit(split(table, *sizes), settings, seed=seed)
    assert "[arm=drug]" in model.formula
    assert "[sex=F]" in model.formula
    assert {*ends(model, "arm")} == {("placebo", "drug")}
    assert {*ends(model, "sex")} == {("M", "F")}


def test_the_reference_does_not_depend_on_the_level_that_a_formula_names():
    drug, placebo = (
        effects(fit(TABLE, target="ill", formula=f"c0 + c1*[arm={level}]"), "arm")[0]
        for level in ("drug", "placebo")
    )
    counts = pd.crosstab(TABLE.arm, TABLE.ill)
    odds = counts[1] / counts[0]
    for line in drug, placebo:
        assert (line["from"], line["to"]) == ("placebo", "drug")
        assert line["value"] == pytest.approx(odds["drug"] / odds["placebo"], rel=1e-3)


def test_each_level_is_compared_with_the_named_reference_also_after_an_update():
    settings = {"data.reference": {"Ward": "WEST", "smoker": True}}
    formula = "c0 + c1*[ward=west] + c2*[ward=east] + c3*smoker"
    model = bfsr_flower.update(fit(TABLE[:300], settings, formula=formula), {"late": TABLE[300:]})
    peer = smf.ols("y ~ C(ward, Treatment('west')) + C(smoker, Treatment('yes'))", TABLE).fit()
    assert ends(model, "ward") == [("west", "east"), ("west", "north")]
    assert ends(model, "smoker") == [("yes", "no")]
    lines = effects(model, "ward") + effects(model, "smoker")
    assert [line["value"] for line in lines] == pytest.approx([*peer.params[1:]], abs=1e-6)
    assert [line["p_value"] for line in lines] == pytest.approx([*peer.pvalues[1:]], rel=1e-4)


def test_a_search_spells_its_formula_against_the_reference():
    levels = TABLE.ward.map({"east": 0, "north": 2, "west": 5})
    table = TABLE[["ward"]].assign(y=TABLE.y + levels)
    means = table.groupby("ward").y.mean()
    for reference in means.index:
        guess = "c0 + c1*[ward=east] + c2*[ward=west]"
        model = fit(table, {"data.reference": f"ward:{reference}", "search.guesses": [guess]})
        assert f"[ward={reference}]" not in model.formula
        found = {line["to"]: line["value"] for line in effects(model, "ward")}
        assert found == pytest.approx(dict(means.drop(reference) - means[reference]), abs=0.03)


def test_a_yes_no_search_is_fitted_against_the_reference():
    table = trial(1500, seed=1)[["ward"]]
    score = table.ward.map({"north": -1.5, "east": 0, "west": 1.5})
    table["y"] = 1 * (np.random.default_rng(2).logistic(size=1500) < score)
    guess = "c0 + c1*[ward=north] + c2*[ward=west]"
    model = fit(table, {"search.guesses": [guess], "search.generations": 0})
    peer = smf.logit("y ~ C(ward, Treatment('north'))", table).fit(disp=0)
    assert "[ward=north]" not in model.formula
    ratios = [line["value"] for line in effects(model, "ward")]
    assert np.log(ratios) == pytest.approx([*peer.params[1:]], abs=peer.bse.max())


def test_a_setting_may_name_the_reference_of_two_levels():
    settings = {"search.terms": ["age*[sex=M]"], "search.generations": 0}
    model = fit(TABLE[["sex", "age", "y"]], settings)
    assert "[sex=M]" in model.formula
    assert {*ends(model, "sex")} == {("M", "F")}


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("army:placebo", "names no input of this fit: 'army'. Did you mean 'arm'"),
        ("arm:placbo", "'arm' has no level 'placbo'. Did you mean 'placebo'"),
        ("smoker:ex", "Choose from: no, yes"),
        ("age:60", "holds numbers.*data.categorical"),
        ("placebo", "write each as COLUMN:LEVEL"),
    ],
)
def test_a_wrong_reference_is_refused(setting, cause):
    with pytest.raises(BFSRError, match=cause):
        fit(TABLE[["arm", "smoker", "age", "y"]], {"data.reference": setting})


def test_a_level_without_a_term_is_named_beside_the_reference():
    (line,) = effects(fit(TABLE, formula="c0 + c1*[ward=west]"), "ward")
    assert (line["from"], line["to"], line["same_as_from"]) == ("north", "west", ["east"])
    assert contrast_text(line) == "west against north or east"


def test_a_threshold_has_a_hazard_ratio_where_the_input_counts():
    model = fit(TABLE, {"data.event": "died"}, "time", formula="c1*min(pgr, 120)")
    (low, high), (start, knot) = ends(model, "pgr")
    assert (start, knot) == (low, 120)
    assert [low, high] == pytest.approx(TABLE.pgr.quantile([0.25, 0.75]).tolist(), rel=0.05)
    for line in effects(model, "pgr"):
        assert line["value"] == pytest.approx(np.exp(values(model)["c1"] * (120 - low)))
        assert line["lower_95"] < line["value"] < line["upper_95"] < 1


@pytest.mark.parametrize(
    ("term", "knot"),
    [("max(age - 78, 0)", 78), ("min(age/10, 4.5)", 45), ("max(age**2, 6400)", 80)],
)
def test_a_threshold_beyond_the_quartiles_is_crossed(term, knot):
    model = fit(TABLE, formula=f"c0 + c1*{term}")
    (line,) = effects(model, "age")
    assert TABLE.age.min() <= line["from"] < knot < line["to"] <= TABLE.age.max()
    predictions = model.predict(pd.DataFrame({"age": [line["from"], line["to"]]})).prediction
    assert line["value"] == pytest.approx(predictions[1] - predictions[0])


def test_a_fitted_threshold_has_no_line_for_its_flat_side():
    model = fit(TABLE, {"search.initial_values": "c2=100"}, formula="c0 + c1*min(pgr, c2)")
    assert [line["value"] < -0.1 for line in effects(model, "pgr")] == [True, True]
    assert ends(model, "pgr")[1][1] == round(values(model)["c2"])


def test_a_column_that_is_mostly_zero_has_a_contrast():
    table = TABLE.assign(nodes=np.where(np.arange(500) % 10, 0, np.arange(500) % 7))
    ((low, high),) = ends(fit(table, formula="c0 + c1*nodes"), "nodes")
    assert low == 0 < high <= 6


def test_an_estimate_of_exactly_no_effect_keeps_its_line():
    table = pd.concat([TABLE.assign(arm=arm) for arm in ("drug", "placebo")])
    (line,) = effects(fit({"all": table}, formula="c0 + c1*[arm=drug]"), "arm")
    assert line["lower_95"] < 0 < line["upper_95"]
    assert p_text(line["p_value"]) == ">0.99"


def test_an_interaction_has_a_line_for_each_group(interacting):
    assert [line["where"] for line in effects(interacting, "age")] == [{}]
    lines = effects(interacting, "arm")
    assert [line["where"] for line in lines] == [{"sex": "M"}, {"sex": "F"}]
    for line in lines:
        sex = f"C(sex, Treatment('{line['where']['sex']}'))"
        peer = smf.logit(f"ill ~ drug*{sex} + age", TABLE.assign(drug=1 * (TABLE.arm == "drug")))
        peer = peer.fit(disp=0)
        assert np.log(line["value"]) == pytest.approx(peer.params["drug"], abs=1e-3)
        limits = np.log([line["lower_95"], line["upper_95"]])
        assert limits == pytest.approx([*peer.conf_int().loc["drug"]], abs=0.2 * peer.bse["drug"])
        assert line["p_value"] == pytest.approx(peer.pvalues["drug"], rel=0.01)


def test_a_numeric_partner_is_at_stated_values():
    model = fit(TABLE, formula="c0 + c1*age + c2*[ward=west]*age + c3*[ward=east] + c4*age*pgr")
    constants, (east, *west) = values(model), effects(model, "ward")
    ages = [line["where"]["age"] for line in west]
    assert east["where"] == {}
    assert ages == pytest.approx(TABLE.age.quantile([0.25, 0.5, 0.75]).tolist(), abs=1.5)
    assert [line["value"] for line in west] == pytest.approx(constants["c2"] * np.array(ages))
    lines = effects(model, "age")
    assert [line["where"]["ward"] for line in lines] == ["north or east", "west"]
    for line, extra in zip(lines, (0, constants["c2"]), strict=True):
        slope = constants["c1"] + extra + constants["c4"] * line["where"]["pgr"]
        assert line["value"] == pytest.approx(slope * (line["to"] - line["from"]))


@pytest.mark.parametrize(
    ("term", "groups"),
    [
        ("(age + pgr)", [{}]),
        ("age*[sex=F]", [{"sex": "F"}]),
        ("age*[sex=F]*[arm=drug]", [{"arm": "drug", "sex": "F"}]),
        ("age*[pgr=missing]", [{"pgr recorded": "no"}]),
    ],
)
def test_an_effect_that_holds_for_some_rows_says_so(term, groups):
    table = TABLE.assign(pgr=TABLE.pgr.mask(TABLE.index % 5 == 0))
    model = fit(table, {"data.missing": "impute"}, formula=f"c0 + c1*{term}")
    assert [line["where"] for line in effects(model, "age")] == groups


def test_a_model_that_stores_no_reference_or_quartiles_has_effects(interacting):
    record = record_of(interacting)
    old = record.model_dump(by_alias=True)
    for part, key in (old["encoding"]["variables"], "reference"), (old["inputs"], "quartiles"):
        for item in part:
            item.pop(key, None)
    model = Model(type(record).model_validate(old))
    assert ends(model, "arm") == [("placebo", "drug")] * 2
    assert ends(model, "age") == [(55, 60)]


def test_terminal_report_and_files_give_the_groups(interacting, saved, open_report, capsys):
    show(folder := saved(interacting))
    printed = " ".join(capsys.readouterr().out.split())
    page = " ".join(open_report(interacting).inner_text("#effects").split())
    women = effects(interacting, "arm")[1]
    figures = "{value:.2f} {lower_95:.2f} to {upper_95:.2f} ".format_map(women)
    figures += p_text(women["p_value"])
    assert f"arm drug against placebo sex is F {figures}" in page
    assert f"arm drug against placebo {figures} where sex is F" in printed
    assert f"{abs(values(interacting)['c3']):.4g}*[arm=drug]*[sex=F]" in printed
    rows = pd.read_csv(folder / "tables/effects.csv").query("input == 'arm'")
    assert rows["where"].tolist() == ["sex is M", "sex is F"]
    assert all(f"arm, where sex is {sex} drug" in page for sex in "FM")
    assert women in json.loads((folder / "summary.json").read_text())["effects"]


def test_numbers_that_a_formula_takes_as_levels_are_compared_with_those_that_occur():
    table = TABLE.assign(stage=np.minimum(TABLE.index % 4, 2))
    some = fit(table, formula="c0 + c1*[stage=1] + c2*[stage=2]")
    every = fit(table, formula="c0*[stage=0] + c1*[stage=1] + c2*[stage=2]")
    assert ends(some, "stage") == [("another value", "1"), ("another value", "2")]
    assert ends(every, "stage") == [("2", "0"), ("2", "1")]
