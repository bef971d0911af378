"""What a clinician could misread in the report, or do to its calculator."""

import io
import re
import time
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bfsr_flower import load_model, update, validate
from bfsr_flower.results.model import result_files
from bfsr_flower.results.report.text import breakable
from bfsr_flower.results.rounding import beside_sd, span_texts
from bfsr_flower.results.wording import one_unit_of, time_unit
from tests.cases import fit, linear_table
from tests.results.test_reading_the_report import brief, shown

GRADES = ["mild", "moderate", "severe"]


def patients(rows=600, seed=0):
    """A low `pgr` brings the event forward only early on, and two patients are in an annex."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.uniform(30, 90, rows),
            "pgr": rng.uniform(1, 20, rows),
            "size": rng.choice(["<=20", "20-50", ">50"], rows),
            "loss": np.where(rng.random(rows) < 0.3, np.nan, rng.normal(10, 4, rows)),
            "years": rng.uniform(1, 3, rows),
        }
    )
    table.loc[:1, "size"] = "annex"
    score = (table.age - 60) / 30 + (table["size"] == ">50") + table.loss.isna()
    early = rng.exponential(30 * (table.pgr + 3) ** 2 / 9)
    days = np.where(early < 300, early, 300 + rng.exponential(1500 * np.exp(-score)))
    return table.assign(
        time=days.clip(max=2500),
        event=1 * (days < 2500),
        falls=rng.poisson(table.years * np.exp(score)),
        grade=np.take(GRADES, np.searchsorted([0, 1.5], score + rng.logistic(size=rows))),
    )


@cache
def survival_model():
    formula = "c1*age + c2/(c3 + pgr) + c4*[size=`<=20`] + c5*[size=>50] + c6*[loss=missing]"
    settings = {"data.event": "event", "data.missing": "impute", "model.horizon": 2000}
    return fit(patients(), settings, "time", formula=formula)


@cache
def count_model(likelihood="poisson"):
    settings = {"model.likelihood": likelihood, "data.exposure": "years", "data.missing": "impute"}
    settings |= {"validation.fraction": 0.4, "data.missing_codes": "999"}
    formula = "exp(c0 + c1*age + c2*loss + c3*[loss=missing])"
    return fit(patients(), settings, "falls", formula=formula)


def type_into(page, name, text):
    page.locator(f"label:text-matches('^{name}') :is(input, select)").focus()
    page.keyboard.press("Control+A")
    page.keyboard.type(text)


def first_screen(page):
    return page.inner_text("main").partition("Under each figure")[0]


def test_imputed_values_are_counted_among_the_rows_that_the_table_describes(open_report):
    table = patients()
    table.loc[400:, "loss"] = np.nan
    sites = {"some": table[:400], "all": table[400:]}
    settings = {"data.missing": "impute", "validation.fraction": 0.25}
    model = fit(sites, settings, "age", formula="c0 + c1*loss + c2*[loss=missing]")
    lines = pd.read_csv(io.BytesIO(result_files(model)["tables/patients.csv"]))
    values = lines[(lines.column == "loss") & lines.level.isna()]
    assert values.imputed.tolist() == lines[lines.level == "missing"]["count"].tolist()
    assert values[values.site == "all"].imputed.item() == 150
    shares = re.findall(r"(\d+)% imputed", open_report(model).inner_text("#patients"))
    assert max(map(int, shares)) == 100


def test_calculator_says_what_a_word_for_missing_did(open_report):
    page = open_report(model := count_model())
    page.click("#typical")
    type_into(page, "age", "60")
    type_into(page, "years", "2")
    mean = model.summary()["imputed"]["loss"]["value"]
    rows = pd.DataFrame({"age": 60, "years": 2, "loss": [np.nan, mean]})
    missing, recorded = model.predict(rows)["prediction"]
    for word in "unknown", "NA", "nd", ".", "999":
        type_into(page, "loss", word)
        notes = page.inner_text("#notes")
        assert shown(page) == pytest.approx(missing)
        assert f"loss “{word}” is taken as missing, which counts as {mean:.2f}," in notes
        assert float(notes.split()[-1].rstrip(".")) == pytest.approx(recorded, rel=0.01)
    for word in "none", "Nil", "-":
        type_into(page, "loss", word)
        assert np.isnan(shown(page))
        assert "could mean zero or unknown" in page.inner_text("#notes")


def test_calculator_asks_only_whether_a_value_is_missing_and_offers_a_rare_level(open_report):
    page = open_report(model := survival_model())
    for name, text in {"age": "60", "pgr": "9", "loss": "(missing", "size": "(another"}.items():
        type_into(page, name, text)
    wanted = model.predict(pd.DataFrame([{"age": 60, "pgr": 9, "loss": None, "size": "annex"}]))
    assert shown(page) == pytest.approx(wanted.prediction[0])
    for notes in page.inner_text("#notes"), wanted.note[0]:
        assert "counts as 20-50" in notes
        assert "loss is missing, which has a term of its own" in notes
    assert "size and whether loss is missing." in brief(page)["Predicts"]


@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial"])
def test_calculator_answers_at_once_whatever_is_typed(open_report, likelihood):
    page = open_report(model := count_model(likelihood))
    page.click("#typical")
    type_into(page, "years", "2")
    type_into(page, "loss", "10")
    for age in "250", "850", "8500", "-8500", "1e300":
        start = time.perf_counter()
        type_into(page, "age", age)
        assert time.perf_counter() - start < 3 * len(age)  # far more than a busy machine needs
        if age in ("250", "850"):
            wanted = model.predict(pd.DataFrame([{"age": age, "years": 2, "loss": 10}]))
            got = float(page.get_attribute("#upper_95", "data-value"))
            assert got == pytest.approx(wanted.upper_95[0], rel=0.02)
        assert "Extrapolated: age" in page.inner_text("#notes")


def test_calculators_distributions_hold_at_any_size(open_report):
    points = []
    for mean in 30, 900, 1100, 1e5, 1e9, 1e13:
        laws = [("poisson", {}, stats.poisson(mean))]
        for alpha in 1e-8, 1e-4, 0.002, 0.5:
            law = stats.nbinom(1 / alpha, 1 / (1 + alpha * mean))
            laws.append(("negative_binomial", {"alpha": alpha}, law))
        for name, own, law in laws:
            for y in np.floor(law.mean() + law.std() * np.array([-1.3, 0, 2])):
                points.append((name, {"y": y, "mean": mean, **own}, law.cdf(y)))
    got = open_report(count_model()).evaluate(
        "(points) => points.map(([name, point]) => distributions[name](point.y, point))", points
    )
    np.testing.assert_allclose(got, [point[2] for point in points], atol=2e-5)


def test_first_screen_of_a_survival_model_has_no_code(open_report):
    page = open_report(model := survival_model())
    text = first_screen(page)
    assert page.title() == "A formula for the risk of the event by time 2000"
    assert "[size is <=20]" in text
    assert "[size is >50]" in text
    assert re.search(r"The effect of [\w, ]*pgr[\w ]* changes over time", text)
    assert f"Of them, {patients().event.sum()} had the event" in brief(page)["Evidence"]
    assert re.findall(r"`|=>|\bc\d|\d{7}|\(event\) by", text) == []
    assert model.formula in page.text_content("#constants")
    titles = page.locator("#performance figure:has(img) h3").all_inner_texts()
    assert "Calibration held-out" in titles
    assert all(title.endswith(("held-out", "in-sample")) for title in titles)


def test_grades_are_named_and_their_error_is_a_patients(open_report):
    table = patients()
    model = fit({"all": table}, {"data.order": GRADES}, "grade", formula="c1*age")
    page, found = open_report(model), model.predict(table)
    error = np.sqrt(np.mean((found.prediction - 1 - table.grade.map(GRADES.index)) ** 2))
    lines = brief(page)
    assert lines["Predicts"].endswith("From low to high they are mild, moderate, severe.")
    assert f"typically {error:.2g} away" in lines["Typical error"]
    assert "counting mild as 1, moderate as 2 and severe as 3" in lines["Typical error"]
    for age, grade in ("30", "mild"), ("90", "severe"):
        type_into(page, "age", age)
        assert page.inner_text("#likeliest") == grade


def test_update_says_that_it_is_one_and_whom_its_figures_cover(open_report):
    later = patients(200, seed=1).eval("falls = 4 * falls")
    page = open_report(update(count_model(), {"later": later}))
    assert page.title() == "An updated formula for falls per year"
    assert "update 1 of an earlier model. It adds 200 rows from 'later'" in first_screen(page)
    assert "cover only the update's new rows, from 'later'" in brief(page)["Evidence"]
    assert "follow the formula differently" in brief(page)["Change"]
    chances = page.locator("#drift table").first.locator("td:last-child").all_inner_texts()
    assert "<\u00a00.001" in chances
    assert all(re.fullmatch(r"(<\s)?0\.\d{3}", own) for own in chances)


def test_external_validation_keeps_the_models_cautions(open_report, tmp_path):
    model = survival_model()
    validate(model, {"new": patients(200, seed=1)}).save(tmp_path / "model.json")
    again = validate(load_model(tmp_path / "model.json"), {"next": patients(200, seed=2)})
    assert again.summary()["development_warnings"] == model.summary()["warnings"]
    assert "changes over time" in open_report(again).inner_text("#development-warnings")


def test_unusual_row_is_blamed_on_the_input_that_is_wild(open_report):
    rng = np.random.default_rng(0)
    age = rng.uniform(50, 90, 2000)
    table = pd.DataFrame({"age": age, "kappa": rng.lognormal(age / 35 - 2, 0.3)})
    table.loc[0, "kappa"] = 21
    accept = {"data.accept": "lone_value"}
    model = fit(table.assign(y=rng.normal(size=2000)), accept, formula="c0 + c1*age + c2*kappa")
    note = model.predict(pd.DataFrame({"age": [65], "kappa": [20]})).note[0]
    assert note == "unusual combination: check kappa"
    page = open_report(model)
    type_into(page, "age", "65")
    type_into(page, "kappa", "20")
    assert page.inner_text("#notes") == "Unusual combination: check kappa."


def test_headline_keeps_the_digits_that_matter_and_zero_is_not_written_as_a_tiny_number(
    open_report,
):
    table = linear_table().eval("a = a + 1e6")
    page = open_report(model := fit({"all": table}, formula="c0 + c1*a + 0.1234567*b"))
    intercept, slope, fixed = map(float, page.locator("#formula mn").all_text_contents())
    exact = model.predict(table).prediction
    assert fixed == 0.1234567
    assert len(repr(slope)) < 12
    assert np.abs(slope * table.a - intercept + fixed * table.b - exact).max() < 0.1
    assert re.findall(r"\de-\d", page.inner_text("#performance")) == []
    assert (beside_sd(3e-14, 0.5), span_texts(3e-14, -1, 1)[0]) == ("0", "0.0")


def test_no_line_ends_within_a_power():
    assert breakable("2*age**2/b").split("<wbr>") == ["2*", "age**2/", "b"]


@pytest.mark.parametrize(
    ("column", "stated", "unit"),
    [
        ("os_months", None, "months"),
        ("Follow-up (days)", None, "days"),
        ("days", "wk", "weeks"),
        ("time", "y", "years"),
        *((name, None, "") for name in ("time", "y", "time_30_day", "months_or_days")),
    ],
)
def test_follow_up_has_a_unit_only_where_that_is_clear(column, stated, unit):
    assert time_unit(column, stated) == unit


def test_rate_is_per_one_unit_of_its_exposure():
    names = "person_years", "Days", "population", "holidays"
    wanted = ["person_year", "Day", "unit of population", "unit of holidays"]
    assert [*map(one_unit_of, names)] == wanted
