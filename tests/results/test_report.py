"""The report, in a real browser."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

from bfsr_flower import load_model, update
from bfsr_flower.cli import app
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.results.model import record_of
from bfsr_flower.results.report.effects import band
from tests import awkward
from tests.awkward import KINDS, LEVELS, NUMBERS, SITES, TARGET, WARD, new_rows
from tests.cases import clinic_table, decay_table, fit, linear_table, split

FIGURES = ["prediction", "lower_50", "upper_50", "lower_95", "upper_95"]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_report(browser, tmp_path):
    """Fails if the page asks for anything, shows a dialog or logs an error."""
    page, events = browser.new_page(), []
    page.on(
        "request", lambda request: request.is_navigation_request() or events.append(request.url)
    )
    for name in ("dialog", "pageerror", "console"):
        page.on(name, lambda event: events.append(event))

    def opened(model):
        model.save(tmp_path, force=True)
        page.goto((tmp_path / "report.html").as_uri())
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        assert page.evaluate("document.compatMode") == "CSS1Compat"
        return page

    yield opened
    page.close()
    assert not events


def enter(page, row):
    for i, label in enumerate(page.locator("label:has([id^=field])").all()):
        name = label.evaluate("(label) => label.firstChild.textContent").strip()
        control, value = page.locator(f"#field-{i}"), row[name]
        if control.evaluate("(own) => own.tagName") == "INPUT":
            control.fill("" if pd.isna(value) else repr(float(value)))
            continue
        options = [text.casefold() for text in control.locator("option").all_text_contents()]
        text = value.strip().casefold() if isinstance(value, str) else f"{value:g}"
        other = len(options) - 1 if text[0].isdigit() else 0
        control.select_option(index=options.index(text) if text in options else other)
    return [
        float(page.locator(f"#{name}").get_attribute("data-value") or "nan") for name in FIGURES
    ]


@pytest.mark.parametrize("kind", KINDS)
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
        np.testing.assert_allclose(got, wanted, rtol=1e-10, atol=1e-10)


def test_calculator_says_what_it_lacks_and_what_is_extrapolated(open_report):
    page = open_report(fit(linear_table(), formula="c0 + c1*log(a) + c2*b"))
    assert page.inner_text("#notes") == "Enter a value for: a, b."
    page.click("#typical")
    assert float(page.inner_text("#prediction")) == pytest.approx(linear_table().y.mean(), abs=1.5)
    for a, note in [(50, "Extrapolated: a is outside"), (-1, "undefined")]:
        enter(page, {"a": a, "b": 50})
        assert note in page.inner_text("#notes")


def test_names_show_as_text_in_every_part_and_fit_a_narrow_window(open_report):
    page = open_report(awkward.model("imputed"))
    for part in ("#formula", "#constants", "#calculator", "#effects", "#agreement", "#command"):
        text = page.text_content(part)
        assert [name for name in (*NUMBERS[:5], LEVELS[2]) if name not in text] == [], part
    assert all(site in page.text_content("#sites") for site in SITES)
    assert WARD in page.text_content("#effects")
    assert page.title() == f"A formula for {TARGET}"
    assert page.locator("script").count() == 2
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_search_report_starts_with_warnings_and_labels_its_figures(open_report):
    sites = split(linear_table(400), 200, 120)
    sites["site02"] = sites["site02"].eval("y = y - 2 * a")
    model = fit(sites, {"validation.fraction": 0.2})
    page, summary = open_report(model), model.summary()
    assert page.locator("#warnings li").all_text_contents() == summary["warnings"]
    assert page.locator("section").first.get_attribute("id") == "warnings"
    assert [" ".join(h.split()) for h in page.locator("#sites > h3").all_text_contents()] == [
        "Rows held out held-out",
        "Leaving one site out held-out optimistic",
        "Training rows in-sample",
    ]
    together = page.locator("#sites tr.strong").first.inner_text()
    assert f"{summary['validation']['held_out']['overall']['r2']:.3f}" in together
    assert page.locator("#agreement figure").count() == len(summary["agreement"])
    assert "sites disagree" in page.inner_text("#agreement")
    for title in ("Accuracy against size", "The search's progress", "Rows held out"):
        assert page.get_by_alt_text(f"Chart: {title}").count() == 1
    assert page.locator("#drift").count() == page.get_by_alt_text("Pareto").count() == 0
    page.emulate_media(media="print")
    assert page.is_visible("#formula")
    assert not page.is_visible("#calculator")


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
        settings | {"validation.fraction": 0.25},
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
    chosen = record_of(fit(table, formula="c0 + c1*a")).formulas[0]
    trees = (parse(text, lambda _: 0) for text in (chosen.formula, chosen.template))
    x = np.linspace(0, 10, 5)
    wanted = sm.OLS(table.y, sm.add_constant(table.a)).fit().get_prediction(sm.add_constant(x))
    got = band(chosen, *trees, x[None])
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
def test_odd_model_gets_a_report_with_a_working_calculator(open_report, case):
    page = open_report(ODD[case]())
    page.click("#typical")
    assert np.isfinite(float(page.get_attribute("#prediction", "data-value")))
    assert not re.findall(r"\b(?:nan|inf|None)\b", page.inner_text("main"))
