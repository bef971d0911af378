"""The report, in a real browser."""

import re
import shlex
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from typer.testing import CliRunner

from bfsr_flower import load_model, update
from bfsr_flower.cli import app
from bfsr_flower.results.model import record_of
from bfsr_flower.results.predictive import Ensemble
from bfsr_flower.results.report.effects import band
from bfsr_flower.statistics.expansion import TOLERANCE
from tests import awkward
from tests.awkward import KINDS, LEVELS, NUMBERS, SITES, TARGET, WARD, new_rows
from tests.cases import body_table, clinic_table, decay_table, fit, linear_table, split
from tests.families.test_every_family import case, over, reference
from tests.results import every_function
from tests.results.test_predictive import NUMERIC

FIGURES = ["prediction", "lower_50", "upper_50", "lower_95", "upper_95"]


def enter(page, row):
    controls = page.eval_on_selector_all(
        "[id^=field]",
        """(all) => all.map((own) => [
          own.labels[0].firstChild.textContent.trim(),
          [...(own.options ?? [])].map((option) => option.textContent),
        ])""",
    )
    for i, (name, labels) in enumerate(controls):
        control, value = page.locator(f"#field-{i}"), row[name]
        if not (options := [label.casefold() for label in labels]):
            control.fill("?" if pd.isna(value) else repr(float(value)))
            continue
        text = value.strip().casefold() if isinstance(value, str) else f"{value:g}"
        others = ["another value", "recorded"] * text[0].isdigit() + ["(missing)", ""]
        control.select_option(index=next(options.index(o) for o in (text, *others) if o in options))
    if (exposure := page.locator("#exposure")).count():
        exposure.fill(repr(float(row[exposure.get_attribute("data-name")])))
    values = "(ids) => ids.map((id) => document.getElementById(id).dataset.value || 'nan')"
    return list(map(float, page.evaluate(values, FIGURES)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.quick_cases("imputed|survival")
def test_calculator_agrees_with_predict(open_report, kind):
    model, rows = awkward.model(kind), new_rows().drop(index=2)
    rows = pd.concat([rows[:5], rows[rows[NUMBERS[0]].isna()][:1], rows.dropna()[-1:]])
    page = open_report(model)
    for site in [None, SITES[1]] if model.summary()["site_offsets"] else [None]:
        if site:
            page.select_option("#site", label=site)
        wanted = model.predict(rows, site=site)[FIGURES]
        got = [enter(page, row) for _, row in rows.iterrows()]
        assert wanted["prediction"].notna().sum() >= 2
        np.testing.assert_array_equal(np.isnan(got), wanted.isna())
        widths = (
            wanted[["upper_50", "upper_95"]].to_numpy()
            - wanted[["lower_50", "lower_95"]].to_numpy()
        )
        room = 1e-10 * (1 + wanted.abs().to_numpy())
        room[:, 1:] += TOLERANCE * widths.repeat(2, axis=1)  # the calculator solves each mixture
        assert not (np.abs(got - wanted.to_numpy()) > room).any()


@pytest.mark.slow
def test_calculator_agrees_with_predict_for_every_function(open_report):
    model, rows = every_function.model(), every_function.new_rows()
    page = open_report(model)
    got = page.evaluate(
        """(rows) => rows.map((row) => {
          for (const input of document.querySelectorAll("input")) {
            input.value = row[input.labels[0].firstChild.textContent.trim()];
            input.dispatchEvent(new Event("input", { bubbles: true }));
          }
          return document.getElementById("prediction").dataset.value || "nan";
        })""",
        rows.to_dict("records"),
    )
    wanted = model.predict(rows)["prediction"]
    np.testing.assert_allclose(np.array(got, float), wanted, rtol=1e-10, atol=1e-10)


@over(NUMERIC)
def test_calculators_distribution_function_is_scipys(open_report, family):
    predictor, parameters, rows = case(family)
    named = family.reported(parameters, np.empty(0), 0)
    draw = {name: named[name] for name in family.reported_names[1 - family.has_scale :]}
    means = family.expected(predictor, parameters, rows.offset)
    got = open_report(awkward.model("constant")).evaluate(
        "([name, points]) => points.map((point) => distributions[name](point.y, point))",
        [family.name, [{"y": y, "mean": m, **draw} for y, m in zip(rows.y, means, strict=True)]],
    )
    wanted = reference(family, predictor, parameters, rows.offset).cdf(rows.y)
    np.testing.assert_allclose(got, wanted, atol=1e-10)


def test_calculator_says_what_it_lacks_and_what_is_extrapolated(open_report):
    page = open_report(fit(linear_table(), formula="c0 + c1*log(a) + c2*b"))
    assert page.inner_text("#notes") == "Enter a value for: a, b."
    page.click("#typical")
    assert float(page.inner_text("#prediction")) == pytest.approx(linear_table().y.mean(), abs=1.5)
    for a, note in [(50, "Extrapolated: a is outside"), (-1, "undefined")]:
        enter(page, {"a": a, "b": 50})
        assert note in page.inner_text("#notes")


def test_calculator_notes_the_unusual_rows_that_predict_does(open_report):
    model = fit(body_table(), formula="c0 + c1*height + c2*weight + c3*dose/clearance")
    rows = body_table().drop(columns="y").agg(["min", "median", "max"])
    rows = pd.DataFrame(product(*rows.to_numpy().T), columns=rows.columns)[::4]
    rows.loc[-1] = [140, 500, 5, 5]
    page, wanted = open_report(model), model.predict(rows)["note"]
    for (_, row), note in zip(rows.iterrows(), wanted, strict=True):
        enter(page, row)
        assert page.inner_text("#notes").lower().replace(". ", "; ").removesuffix(".") == note
    assert 5 < wanted.str.startswith("unusual").sum() < len(rows) - 3


def test_fixed_weight_has_its_place_among_the_sites_estimates(open_report):
    sites = split(linear_table(), 120)
    sites["site01"] = sites["site01"].eval("y = y + a")
    page = open_report(fit(sites, formula="c0 + 2*a + c1*b"))
    text = " ".join(page.locator("#agreement figure").last.inner_text().split())
    assert text.startswith("Fixed weight: a sites disagree")
    assert "Fixed at 2 Random effects" in text


def test_names_show_as_text_in_every_part_and_fit_a_narrow_window(open_report):
    page = open_report(awkward.model("imputed"))
    for part in ("#formula", "#constants", "#calculator", "#effects", "#agreement", "#command"):
        text = page.text_content(part)
        assert [name for name in (*NUMBERS[:5], LEVELS[2]) if name not in text] == [], part
    assert all(site in page.text_content("#performance") for site in SITES)
    assert WARD in page.text_content("#effects")
    assert page.title() == f"A formula for {TARGET}"
    assert page.locator("script").count() == 2
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_search_report_gives_its_warnings_and_labels_its_figures(open_report):
    sites = split(linear_table(400), 200, 120)
    sites["site02"] = sites["site02"].eval("y = y - 2 * a")
    model = fit(sites, {"validation.fraction": 0.2})
    page, summary = open_report(model), model.summary()
    shown = page.locator("#warnings li, #brief dd").all_inner_texts()
    assert all(text in " ".join(shown) for text in summary["warnings"])
    assert page.locator("section").first.get_attribute("id") == "warnings"
    assert [" ".join(h.split()) for h in page.locator("#performance > h3").all_text_contents()] == [
        "Rows held out held-out",
        "Expected on new rows corrected",
        "Leaving one site out held-out optimistic",
        "Training rows in-sample",
    ]
    together = page.locator("#performance tr.strong").first.inner_text()
    assert f"{summary['validation']['held_out']['overall']['r2']:.3f}" in together
    assert page.locator("#agreement figure").count() == len(summary["agreement"])
    assert "sites disagree" in page.inner_text("#agreement")
    for title in ("Accuracy against size", "The search's progress", "Calibration by site"):
        assert page.get_by_alt_text(f"Chart: {title}", exact=True).count() == 1
    assert page.locator("#drift").count() == page.get_by_alt_text("Pareto").count() == 0


def test_drift_and_pareto_front_show_where_they_apply(open_report):
    model = fit(linear_table(), {"search.objectives": "bic,size"}, method="multi_objective")
    assert open_report(model).get_by_alt_text("Pareto front").count() == 1
    later = update(model, {"later": linear_table(100, seed=1).eval("y = y + 3")})
    assert "Outcome's level" in open_report(later).inner_text("#drift")


def test_reports_command_repeats_the_run(open_report, tmp_path):
    table = decay_table().rename(columns={"t": "-t, [h]"}).assign(z=1.0)
    settings = {"posterior.priors": {"c2": (-0.4, 0.1)}, "search.initial_values": {"c2": -1}}
    model = fit(
        {"only": table},
        settings | {"validation.fraction": 0.25, "posterior.bounds": {"c1": (0, None)}},
        formula="c0 + c1*exp(c2*`-t, [h]`)",
        features=["-t, [h]"],
        seed=4,
    )
    table.to_csv(tmp_path / "only.csv", index=False)
    command = open_report(model).inner_text("#command")
    command = command.replace("SITE_FILE...", str(tmp_path / "only.csv"))
    CliRunner().invoke(app, shlex.split(command.replace("DIR", str(tmp_path / "again")))[1:])
    again, first = record_of(load_model(tmp_path / "again")), record_of(model)
    assert again.settings == first.settings
    assert again.formulas[0].values == pytest.approx(first.formulas[0].values)


def test_effect_band_is_the_confidence_band_of_least_squares():
    table = linear_table()
    record = record_of(fit(table, formula="c0 + c1*a"))
    x = np.linspace(0, 10, 5)
    wanted = sm.OLS(table.y, sm.add_constant(table.a)).fit().get_prediction(sm.add_constant(x))
    got = band(Ensemble.of(record, None), x[None])
    np.testing.assert_allclose(got[0], wanted.predicted_mean)
    np.testing.assert_allclose(
        (got[1:].T - wanted.conf_int()) / wanted.se_mean[:, None], 0, atol=0.25
    )


ODD = {
    "huge units": lambda: fit(linear_table() * [1e40, 1e-40, 1e45]),
    "tiny outcome": lambda: fit(linear_table().eval("y = y * 1e-45")),
    "large offset": lambda: fit(linear_table() + 1e9, formula="c0 + c1*a + c2*b"),
    "no noise": lambda: fit(linear_table().eval("y = 2 * a")),
    "no constant": lambda: fit(clinic_table(), target="ill", formula="age/60 - 1"),
    "constant input": lambda: fit(linear_table().assign(a=3), formula="c0 + c1*a + c2*b"),
    "one-row sites": lambda: fit(split(linear_table(8), *[1] * 7), formula="c0 + c1*a"),
    "separated": lambda: fit(linear_table().eval("y = a > 5"), formula="c0 + c1*a"),
    "mean_shift": lambda: fit(linear_table(), method="mean_shift"),
    "paper": lambda: fit(decay_table(), {"search.offspring": 20}, method="paper"),
    "stored": lambda: load_model(Path(__file__).parent / "fixtures/model-v1.json"),
}


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("case", ODD)
@pytest.mark.quick_cases("stored|one-row|huge")
def test_odd_model_gets_a_report_with_a_working_calculator(open_report, case):
    page = open_report(ODD[case]())
    page.click("#typical")
    assert np.isfinite(float(page.get_attribute("#prediction", "data-value")))
    assert not re.findall(r"\b(?:nan|inf|None)\b", page.inner_text("main"))
