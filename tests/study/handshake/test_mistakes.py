"""Mistakes in the data: the run mends them or stops, and sound tables go through."""

import shlex

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import bfsr_flower
from bfsr_flower import BFSRError, load_model, update, validate
from bfsr_flower.api import run_study
from bfsr_flower.results.model import record_of
from bfsr_flower.setting_texts import parse_assignments
from bfsr_flower.site.policy import Policy
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.reading import Table
from simulations.benchmark.stops import doubts, sound_study
from tests.cases import QUICK, clinic_table, fit, split, stopped, values, warned

SURVIVAL, AGE = {"data.event": "died"}, "c1*age"


def wards(rows=450, seed=0):
    """With a number `y`, a yes/no outcome `ill`, and `days` until the patient `died`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.normal(64, 11, rows).round()})
    table["weight"] = rng.lognormal(4.3, 0.17, rows).round(1)
    table["smoker"], table["sex"] = rng.binomial(1, 0.4, rows), rng.choice(["F", "M"], rows)
    table["y"] = (30 + 0.5 * table.age + 0.2 * table.weight + rng.normal(0, 3, rows)).round(1)
    table["ill"] = 1 * (rng.logistic(size=rows) < 0.1 * (table.age - 72))
    death, end = rng.exponential(np.exp(10 - 0.06 * table.age)), rng.uniform(100, 2000, rows)
    return table.assign(days=np.ceil(np.minimum(death, end)), died=1 * (death < end))


def study(target, seed=0, **changes):
    """Three sites with one of the outcomes. The changes are made at the last site."""
    kept = ["age", "weight", "smoker", "sex", target, *(["died"] if target == "days" else [])]
    sites = split(wards(seed=seed)[kept], 150, 150)
    return sites | {"site02": sites["site02"].assign(**changes)}


def found(sites, target, settings=None):
    settings = settings or (SURVIVAL if target == "days" else {})
    return [(doubt.code, doubt.column) for doubt in doubts(sites, target, settings)]


AT_ONE_SITE = [
    ("y", "weight", lambda t: t.weight * 2.205, "unit_differs"),
    ("y", "weight", lambda t: t.weight / 1000, "unit_differs"),
    ("y", "age", lambda t: 2020 - t.age, "unit_differs"),
    ("y", "age", lambda t: (t.age - 64) / 11, "unit_differs"),
    ("y", "y", lambda t: t.y * 18, "unit_differs"),
    ("days", "days", lambda t: t.days / 30.4, "unit_differs"),
    ("days", "days", lambda t: t.days / 7, "unit_differs"),
    ("y", "smoker", lambda t: t.smoker + 1, "coding_differs"),
    ("ill", "ill", lambda t: 1 - t.ill, "coding_differs"),
    ("days", "died", lambda t: 1 - t.died, "coding_differs"),
    ("y", "sex", lambda t: t.sex.map({"F": "woman", "M": "man"}), "levels_differ"),
    ("y", "y", lambda t: t.y.mask(t.index % 15 == 0, 999), "missing_code"),
    ("y", "age", lambda t: t.age.mask(t.index == 400, 710), "lone_value"),
]


@pytest.mark.parametrize(("target", "column", "change", "code"), AT_ONE_SITE)
def test_mistake_at_one_site_is_named_with_its_site_and_column(target, column, change, code):
    (doubt,) = doubts(
        study(target, **{column: change}), target, SURVIVAL if target == "days" else {}
    )
    assert (doubt.code, doubt.column) == (code, column)
    assert "'site02'" in doubt.finding


@pytest.fixture(scope="module")
def models():
    terms = "c1*age + c2*weight + c3*smoker + c4*[sex=F]"
    return {
        target: fit(study(target, 1), SURVIVAL if target == "days" else {}, target, formula=formula)
        for target, formula in (("y", f"c0 + {terms}"), ("ill", f"c0 + {terms}"), ("days", terms))
    }


@pytest.mark.parametrize(("target", "column", "change", "code"), AT_ONE_SITE)
def test_new_rows_are_compared_with_the_training_rows(models, target, column, change, code):
    later = {"later": study(target, **{column: change})["site02"]}
    for run in update, validate:
        (text,) = stopped(run, models[target], later)
        assert text.endswith(f"data.accept={code}:{column}")


@pytest.mark.parametrize(
    ("target", "changes"),
    [
        ("y", {"age": lambda t: t.age + 18, "y": lambda t: t.y + 9}),
        ("y", {"age": lambda t: t.index % 17 + 1}),
        ("ill", {"ill": lambda t: 1 * (t.age + t.index % 30 > 68)}),
        ("days", {"died": lambda t: t.died * (t.days < 30), "days": lambda t: t.days.clip(0, 30)}),
    ],
    ids=["older", "children", "sicker", "short follow-up"],
)
def test_unlike_hospital_is_no_mistake(target, changes):
    assert not found(study(target, **changes), target)


def test_longer_stays_and_wards_of_one_hospital_are_no_mistake():
    rng, sites = np.random.default_rng(0), study("y")
    for (name, table), mean in zip(sites.items(), (1.2, 1.4, 2.5), strict=True):
        stay, ward = rng.lognormal(mean, 0.4, 150).round(), rng.choice(["a", "b"], 150)
        sites[name] = table.assign(stay=stay, ward=[name + letter for letter in ward])
    assert not found(sites, "y")


def test_sites_that_hold_slices_of_one_curve_are_no_mistake():
    table = pd.DataFrame({"t": np.linspace(0, 1.2, 60)}).eval("y = 2.5*exp(-5*t) + 0.1")
    assert not doubts(split(table, 20, 20))
    assert not doubts(split(table, 30))


def test_site_whose_weights_are_all_zero_has_a_code_for_missing():
    assert found(study("y", weight=0.0), "y") == [("missing_code", "weight")]


@pytest.mark.slow
def test_under_one_in_a_hundred_sound_studies_stop():
    studies = map(sound_study, range(1000, 1300))
    assert sum(bool(doubts(sites, settings=settings)) for sites, settings in studies) < 3


def test_exact_law_over_many_orders_of_magnitude_draws_no_alarm():
    n, t = 10 ** np.random.default_rng(2).uniform(-1.5, 1.5, (2, 300))
    table = pd.DataFrame({"n": n, "t": t, "y": 1.380649e-23 * n * t})
    model = bfsr_flower.fit(split(table, 100, 100), "y", settings={"posterior.sampler": "laplace"})
    assert set(model.summary()["warning_codes"]) <= {"family_chosen"}
    predicted = model.predict(table)
    assert table.y.between(predicted.lower_95, predicted.upper_95).all()


def test_all_findings_come_at_once_and_their_setting_lets_the_run_go_on(tmp_path):
    sites = study("y", weight=lambda t: t.weight * 2.2, smoker=lambda t: t.smoker + 1)
    name = "body weight, kg; it's"
    sites = {site: table.rename(columns={"weight": name}) for site, table in sites.items()}
    formula = f"c0 + c1*smoker + c2*`{name}`"
    with pytest.raises(BFSRError, match="2 mistakes") as error:
        fit(sites, formula=formula)
    settings = parse_assignments(shlex.split(str(error.value).rpartition("accept: ")[2]))
    assert len(stopped(fit, sites, {"data.accept": "coding_differs"}, formula=formula)) == 1
    assert len(stopped(fit, sites, {"data.accept": "unit_differs:smoker"}, formula=formula)) == 2
    fit(sites, settings, formula=formula).save(tmp_path)
    model = load_model(tmp_path)
    assert warned(model, "unit_differs")[0].startswith("Accepted in data.accept: The column")
    assert "coding_differs:smoker" in record_of(model).settings["data"]["accept"]
    # What was accepted of those rows says nothing about later ones.
    later = study("y", 5, age=lambda t: t.age * 12)["site02"].rename(columns={"weight": name})
    assert stopped(update, model, {"later": later.assign(y=later.y * 100)})


def test_misspelt_code_is_refused():
    with pytest.raises(BFSRError, match="Did you mean 'unit_differs'"):
        fit(study("y"), {"data.accept": "units_differ:age"})


def test_mistake_in_a_column_that_a_stored_formula_lacks_is_a_detail():
    model = fit(study("y", 1))
    assert "smoker" not in model.formula
    later = {"later": study("y", smoker=lambda t: t.smoker + 1)["site02"]}
    assert "coding_differs" in validate(model, later).summary()["detail_codes"]


@pytest.mark.parametrize(("code", "column"), [(0, "smoker"), (1, "died")])
def test_secure_sums_under_the_default_policy_stop_too(code, column):
    change = (lambda t: t.smoker + 1, lambda t: 1 - t.died)[code]
    tables = {name: Table.of(t, name) for name, t in study("days", **{column: change}).items()}
    plan = Plan("days", make_config(QUICK | SURVIVAL | {"privacy.secure_sums": True}))
    (text,) = stopped(run_study, Fitting(plan), tables, Policy())
    assert text.endswith(f"coding_differs:{column}")


@pytest.fixture(scope="module")
def cox():
    table = wards()
    return smf.phreg("days ~ age", table, status=table.died, ties="efron").fit().params[0]


@pytest.mark.parametrize(
    ("name", "no", "event"), [("censored", 1, 0), ("alive", "yes", "no"), ("status", 2, 1)]
)
def test_event_that_may_mean_the_reverse_is_asked_for(name, no, event, cox):
    table = wards().assign(**{name: lambda t: np.where(t.died, event, no)})
    (text,) = stopped(fit, table, {"data.event": name}, "days", formula=AGE)
    assert f"model.positive_class={event}" in text
    model = fit(table, {"data.event": name, "model.positive_class": event}, "days", formula=AGE)
    assert values(model)["c1"] == pytest.approx(cox, rel=0.03)


@pytest.mark.parametrize(("no", "event"), [("alive", "dead"), ("Censored", "AML"), ("nee", "ja")])
def test_event_in_plain_words_needs_no_setting(no, event, cox):
    table = wards().assign(died=lambda t: np.where(t.died, event, no))
    assert values(fit(table, SURVIVAL, "days", formula=AGE))["c1"] == pytest.approx(cox, rel=0.03)


def test_follow_up_without_its_event_stops_but_another_status_does_not():
    table = wards()[["age", "days", "died"]]
    assert "'died'" in stopped(fit, table, target="days")[0]
    assert not doubts({"all": table.rename(columns={"died": "smoking status"})}, "days")


@pytest.mark.parametrize(("name", "written"), [("end", "%Y%m%d"), ("end_date", None)])
def test_date_is_no_follow_up_time(name, written):
    table = wards()[["age", "days", "died"]]
    dates = pd.Timestamp("2015-03-01") + pd.to_timedelta(table.days, "D")
    ends = dates.dt.strftime(written).astype(int) if written else table.days + 42_000
    sites = {"all": table.drop(columns="days").assign(**{name: ends})}
    assert found(sites, name, SURVIVAL) == [("outcome_is_date", name)]


@pytest.mark.parametrize("settings", [{}, {"data.group": "patient_id"}])
def test_rows_of_start_and_stop_times_are_refused(settings):
    table = wards()[["age", "days", "died"]].assign(patient_id=range(450))
    first, second = table.assign(since=0, days=table.days / 2, died=0), table.eval("since = days/2")
    (text,) = stopped(fit, pd.concat([first, second]).sort_index(), SURVIVAL | settings, "days")
    assert "from 'since' to 'days'" in text


def test_third_event_is_refused_without_advice_to_censor_it():
    table = wards().assign(died=lambda t: t.died + t.died * t.smoker)
    with pytest.raises(BFSRError, match="the events compete") as error:
        fit(table, SURVIVAL, "days", formula=AGE)
    assert "0 where" not in str(error.value)


def visits(name="patient_id"):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: range(500, 560), "a": rng.normal(size=60)})
    table = table.assign(y=table.a + rng.normal(size=60)).loc[np.repeat(range(60), 8)]
    return split(table.assign(y=table.y + rng.normal(0, 0.2, 480)), 160, 160)


def test_repeated_patients_are_grouped_as_if_the_user_had_said_so():
    model = fit(visits(), formula="c0 + c1*a")
    assert warned(model, "repeated_patients")
    named = fit(visits(), {"data.group": "patient_id"}, formula="c0 + c1*a")
    assert model.summary()["parameters"] == named.summary()["parameters"]
    assert record_of(model).settings["data"]["group"] == "patient_id"
    apart = fit(visits(), {"data.accept": "repeated_patients"}, formula="c0 + c1*a")
    assert values(apart, "sd")["c1"] < values(model, "sd")["c1"] / 2


def test_repeated_patients_stop_the_update_or_validation_of_a_model_without_groups():
    first = {name: table.drop_duplicates("patient_id") for name, table in visits().items()}
    model = fit(first, formula="c0 + c1*a")
    for run in update, validate:
        assert "several rows at 'later'" in stopped(run, model, {"later": visits()["site01"]})[0]


def test_value_that_one_patient_repeats_at_each_visit_is_no_code():
    pressures = np.r_[98, np.random.default_rng(0).normal(135, 9, 19).round()]
    table = visits()["site00"].assign(sbp=np.repeat(pressures, 8))
    assert not doubts({"all": table})


def test_lone_outcome_stops_a_given_formula_but_not_a_search():
    sites = study("y", y=lambda t: t.y.mask(t.index == 400, 10 * t.y))
    assert not doubts(sites)
    assert "lone_value:y" in stopped(fit, sites, formula="c0 + c1*age")[0]


def test_repeats_stop_the_run_where_the_patients_are_not_plain():
    sites = visits()
    sites["site00"] = sites["site00"].drop(columns="patient_id")
    assert "data.group=patient_id" in stopped(fit, sites, formula="c0 + c1*a")[0]
    tables = {name: Table.of(table, name) for name, table in visits().items()}
    fitting = Fitting(Plan("y", make_config(QUICK)))
    (text,) = stopped(run_study, fitting, tables, Policy(columns=["a", "y"]))
    assert "does not offer" in text
    assert "patient_id" not in text


@pytest.mark.parametrize(("name", "target"), [("Nr", "ill"), ("k", "ill"), ("k", "y")])
def test_row_number_in_a_sorted_file_is_set_aside(name, target):
    sites = {
        site: table.sort_values(target).assign(**{name: range(1, 151)})
        for site, table in study(target).items()
    }
    model = fit(sites, {"search.generations": 0}, target)
    assert warned(model, "column_set_aside") == [
        f"The column {name!r} was set aside: it only numbers the rows."
    ]


def test_counter_that_a_law_follows_is_an_input():
    table = pd.DataFrame({"k": range(1, 41), "other": np.arange(40) % 7}).eval("y = 0.3*k**2")
    assert "k**2" in fit(table).formula


@pytest.mark.parametrize(
    ("target", "leak"),
    [
        ("ill", lambda t: t.ill * (t.index % 9 + 1)),
        ("days", lambda t: t.died * (t.index % 4 + 1)),
        ("ill", lambda t: 1 - t.ill),
        ("y", lambda t: (t.y * 2.54).round(1)),
    ],
)
def test_input_that_follows_from_the_outcome_stops_a_search(target, leak):
    sites = {name: table.assign(later=leak) for name, table in study(target).items()}
    assert found(sites, target) == [("input_equals_outcome", "later")]


def test_main_input_of_a_law_is_no_copy_of_the_outcome():
    table = wards()[["age", "weight", "smoker"]].eval("y = 3*age + 0.01*weight")
    assert not doubts(split(table, 200))


def ill_as(yes, no, order=None):
    table = clinic_table()[["age", "ill"]]
    labels = np.where(table.ill == "yes", yes, no)
    return table.assign(ill=pd.Categorical(labels, order, ordered=True) if order else labels)


@pytest.mark.parametrize(
    "classes",
    [
        ("Case", "Control"),
        ("Checked", "Unchecked"),
        ("Event", "No event"),
        ("HER2+", "HER2-"),
        ("died", "survived"),
        ("Dead", "Recovered"),
        ("ja", "nee"),
        (-1, 0),
        (2, 1),
        ("Grown", "Shrunk", ["Shrunk", "Grown"]),
    ],
)
def test_yes_comes_from_words_or_codes(classes):
    model = fit(ill_as(*classes), target="ill", formula="c0 + c1*age")
    wanted = smf.logit("ill ~ age", ill_as(1, 0)).fit(disp=False).params["age"]
    assert model.summary()["positive_class"] == str(classes[0])
    assert values(model)["c1"] == pytest.approx(wanted, rel=1e-3)


@pytest.mark.parametrize("classes", [("A", "B"), ("Died", "Survived", ["Died", "Survived"])])
def test_yes_is_asked_for_where_nothing_says_or_words_and_codes_disagree(classes):
    accept = {"data.accept": "class_unclear"}
    (text,) = stopped(fit, ill_as(*classes), accept, "ill", formula="c0 + c1*age")
    assert "model.positive_class" in text


def test_ordered_categories_are_grades_in_their_own_order():
    table, grades = wards()[["age", "y"]], ["poor", "fair", "good", "excellent"]
    graded = table.assign(y=pd.qcut(table.y, 4, grades)).sort_values("age")
    plain = fit(graded.astype({"y": str}), {"data.order": grades}, formula=AGE)
    assert values(fit(graded, formula=AGE)) == values(plain)
