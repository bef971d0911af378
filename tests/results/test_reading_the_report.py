"""The report as a clinician meets it: at a keyboard, on paper and on a phone."""

import io
import re
from functools import cache

import numpy as np
import pandas as pd
import pypdfium2
import pytest
from scipy.special import expit

from bfsr_flower import Model, validate
from bfsr_flower.results.evidence.records import AgreementRecord, EstimateRecord
from bfsr_flower.results.model import record_of
from bfsr_flower.results.records import WarningRecord
from bfsr_flower.results.report.intervals import forest
from bfsr_flower.terminal import show
from tests.cases import fit, linear_table, split

HOSPITALS = [
    f"{town}_Infirmary"
    for town in ("Aberdeen", "Birmingham", "Cambridge", "Dundee", "Exeter", "Falkirk", "Glasgow")
]
PATIENT = {"age": 61, "depression": 0.5, "male": 1, "side": 2, "smoker": "no"}


@cache
def risk_model():
    """The last hospital has only men, and a fifth of `depression` is missing."""
    rng, rows = np.random.default_rng(0), 1050
    table = pd.DataFrame(
        {
            "age": rng.integers(30, 81, rows),
            "depression": rng.normal(1, 1, rows),
            "male": np.where(np.arange(rows) % 7 == 6, 1, rng.integers(0, 2, rows)),
            "side": rng.integers(1, 3, rows),
            "smoker": rng.choice(["no", "yes"], rows),
        }
    )
    risks = expit(table.eval("0.05 * age + depression + 0.7 * male + 0.4 * side - 4.7"))
    table["ill"] = (rng.random(rows) < risks).astype(int)
    table.loc[::5, "depression"] = np.nan
    sites = {name: table[i::7] for i, name in enumerate(HOSPITALS)}
    formula = "c0 + c1*age + c2*depression + c3*male + c4*side + c5*smoker"
    return fit(sites, {"data.missing": "impute"}, "ill", formula=formula)


@cache
def pareto_model():
    table = linear_table(360).eval("y = y + 3 * sin(a) + a * b / 9")
    table.columns = ["systolic_pressure", "glomerular_filtration", "y"]
    sites = {name: table[i::6] for i, name in enumerate(HOSPITALS[:6])}
    return fit(sites, method="multi_objective")


@cache
def long_model():
    """Its formula is one term, which MathML cannot break."""
    rng = np.random.default_rng(1)
    names = [f"measurement_{letter}" for letter in "abcdefgh"]
    table = pd.DataFrame(rng.normal(size=(200, 8)), columns=names)
    table["y"] = rng.poisson(np.exp(1 + table.sum(axis=1) / 5))
    terms = " + ".join(f"c{i}*{name}" for i, name in enumerate(names, 1))
    return fit(table, {"model.likelihood": "poisson"}, formula=f"exp(c0 + {terms})")


def field(page, name):
    return page.locator(f"#field-{[*PATIENT].index(name)}")


def type_in(page, **values):
    for name, value in values.items():
        field(page, name).evaluate("(own) => { own.focus(); own.select?.(); }")
        page.keyboard.type(str(value))


def shown(page):
    return float(page.get_attribute("#prediction", "data-value") or "nan")


def predicted(**changes):
    return risk_model().predict(pd.DataFrame([PATIENT | changes]))["prediction"][0]


def brief(page):
    titles, texts = (page.locator(f"#brief {tag}").all_inner_texts() for tag in ("dt", "dd"))
    return dict(zip(titles, texts, strict=True))


def printed(page):
    """The text of the PDF that lies within its margins, without white space."""
    texts, margin = [], 40  # in points; the page's is 45
    for sheet in pypdfium2.PdfDocument(io.BytesIO(page.pdf(format="A4"))):
        width, height = sheet.get_size()
        texts.append(sheet.get_textpage().get_text_bounded(margin, 0, width - margin, height))
    return "".join("".join(texts).split())


def test_typed_text_is_read_as_predict_reads_it_or_is_refused(open_report):
    page = open_report(risk_model())
    type_in(page, **PATIENT)
    for text in ("0,5", "\u22121.5", " +.5 ", "5E-1", "0,500", "NA", "?"):
        type_in(page, depression=text)
        assert shown(page) == pytest.approx(predicted(depression=text), rel=1e-10), text
    assert page.inner_text("#notes").startswith("Imputed: depression is missing, which counts as")
    refusals = dict.fromkeys(("1.2.3", "2 mm", "0x1", "1-", "1,5.2", "Infinity"), "is not a number")
    for text, why in (refusals | {"<1": "a bound", "1,234": "thousands", "1e999": "large"}).items():
        type_in(page, depression=text)
        assert np.isnan(shown(page)), text
        assert re.fullmatch(f"depression: “{re.escape(text)}” .*{why}.*", page.inner_text("#notes"))
        assert field(page, "depression").get_attribute("aria-invalid") == "true"

    type_in(page, depression=0.5)
    field(page, "depression").hover()
    page.mouse.wheel(0, 120)
    page.keyboard.press("ArrowUp")
    assert field(page, "depression").input_value() == "0.5"


def test_calculator_waits_for_every_field_and_speaks_of_risks_in_per_cent(open_report):
    page = open_report(risk_model())
    assert np.isnan(shown(page))
    type_in(page, age=61)
    assert page.inner_text("#notes") == "Enter a value for: depression, male, side, smoker."
    offered = [field(page, n).locator("option").all_inner_texts()[1:3] for n in [*PATIENT][2:]]
    assert offered == [["0", "1"], ["1", "2"], ["no", "yes"]]
    type_in(page, **PATIENT)
    assert f"{predicted():.1%} Probability that ill is 1" in " ".join(
        page.inner_text("#calculator .tiles").split()
    )
    for value, text in (-30, "under 0.1%"), (50, "over 99.9%"):
        type_in(page, depression=value)
        assert page.inner_text("#prediction") == text
    page.click("text=Clear")
    page.wait_for_selector("#notes:has-text('Enter a value for: age')")
    assert np.isnan(shown(page))


def test_print_has_the_patient_the_ranges_and_what_was_folded(open_report):
    page = open_report(risk_model())
    type_in(page, **PATIENT | {"depression": "0.4321"})
    text, (low, high) = printed(page), (record_of(risk_model()).inputs[0].low, 80)
    assert f"{predicted(depression=0.4321):.1%}" in text
    assert "0.4321" in text
    ends = re.search(r"Range(\d+)to(\d\d)", text)
    assert low <= int(ends[1]) <= 30
    assert int(ends[2]) >= high
    assert f"{risk_model().summary()['validation']['in_sample']['overall']['log_loss']:.3f}" in text
    assert "Usetypicalvalues" not in text


@pytest.mark.parametrize("make", [pareto_model, long_model])
@pytest.mark.quick_cases("long")
def test_print_cuts_no_formula_off(open_report, make):
    page = open_report(make())
    page.emulate_media(media="print")
    formulas = page.locator("#formula, #rivals td[colspan]").all_inner_texts()
    assert len(formulas) > len(make().front())
    text = printed(page)
    parts = re.findall(r"\d+\.\d+|\w+_\w+", " ".join(formulas))
    assert [part for part in set(parts) if text.count(part) < parts.count(part)] == []
    page.set_viewport_size({"width": 672, "height": 900})  # A4 within its margins
    assert page.evaluate("document.documentElement.scrollWidth") == 672


@pytest.mark.parametrize("make", [risk_model, pareto_model, long_model])
@pytest.mark.quick_cases("long")
def test_narrow_window_clips_no_number_and_breaks_no_name(open_report, make):
    page = open_report(make())
    page.set_viewport_size({"width": 390, "height": 800})
    faults = page.evaluate(
        """() => {
          for (const own of document.querySelectorAll("details")) own.open = true;
          const walker = document.createTreeWalker(document.querySelector("main"), 4);
          const [faults, range] = [[], document.createRange()];
          for (let node; (node = walker.nextNode()); ) {
            for (const word of node.data.matchAll(/\\w[\\w.]*/g)) {
              range.setStart(node, word.index);
              range.setEnd(node, word.index + word[0].length);
              const boxes = [...range.getClientRects()].filter((box) => box.width);
              const outside = boxes.some((box) => box.left < 0 || box.right > 376);
              if (outside || boxes.length > 1) faults.push(word[0]);
            }
          }
          return faults;
        }"""
    )
    assert faults == []


def test_every_plot_has_titled_axes_and_accounts_for_every_site(open_report):
    page = open_report(risk_model())
    assert page.locator(".chart .axis:not(:empty)").count() == 2 * page.locator("img").count()
    for plot in page.locator(".intervals").all():
        assert plot.locator(".ticks text").count() >= 2
        assert plot.locator(".axis").inner_text()
    curve = page.locator("#effects .chart").first.locator(".axis").all_inner_texts()
    assert curve == ["Probability that ill is 1", "age"]
    assert "Odds ratio" in page.inner_text("#effects thead")
    assert f"Not shown: {HOSPITALS[6]}" in page.inner_text("#agreement figure:has-text('c3: male')")
    legend = page.inner_text("figure:has-text('Calibration by site') .legend")
    assert (legend.count("Infirmary"), "2 sites" in legend) == (5, True)


def test_one_huge_interval_neither_squeezes_a_forest_nor_rounds_to_zero():
    figures = {"a": (1.0, 0.3), "b": (1.9, 0.2), "c": (-48.28, 2e4)}
    sites = {n: EstimateRecord(value=v, se=se, one_step=False) for n, (v, se) in figures.items()}
    rest = dict.fromkeys(("q", "p", "i2", "tau", "mean", "lower_95", "upper_95", "robust_p"), 1.0)
    a, b, c, _ = forest(
        AgreementRecord(term="x", sites=sites, disagree=False, **rest), None, ""
    ).rows
    assert b.places[0] - a.places[0] > 30
    assert (c.texts[0], c.places) == ("-48", (0, 0, 100))


def test_first_screen_says_what_is_predicted_and_how_well(open_report):
    model = risk_model()
    page, scheme = open_report(model), model.summary()["validation"]["leave_site_out"]
    lines, areas = brief(page), [own["auc"] for own in scheme["sites"].values()]
    assert (
        lines["Predicts"]
        == "Probability that ill is 1, from age, depression, male, side and smoker."
    )
    assert f"{scheme['overall']['auc']:.0%} of the time" in lines["How well"]
    assert re.search(f"from {min(areas):.2f} at .* to {max(areas):.2f} at", lines["Across sites"])
    assert "No honest figure" not in lines["Evidence"]  # the formula was given
    assert "'depression' (20% of rows)" in page.inner_text("#warnings")


def test_method_without_a_reference_says_how_to_get_an_honest_figure(open_report, saved, capsys):
    model = fit(linear_table(), {"search.population": 20, "search.offspring": 20}, method="paper")
    evidence = brief(open_report(model))["Evidence"]
    show(saved(model))
    assert "No honest figure" in evidence
    for text in evidence, capsys.readouterr().out:
        assert all(way in text for way in ("validation.folds=5", "fraction", "bfsr validate"))


@pytest.mark.parametrize(("rows", "words"), [(100, "does badly"), (6, "may be chance")])
def test_site_without_skill_is_named_and_a_tiny_one_may_be_unlucky(open_report, rows, words):
    sites = split(linear_table(600 + rows), 300, 300)
    unrelated = sites["site02"].y.sample(frac=1, random_state=0).to_numpy()
    sites["site02"] = sites["site02"].assign(y=unrelated)
    model = fit(sites, formula="c0 + c1*a + c2*b")
    spots = brief(open_report(model))["Weak spots"]
    assert (words in spots, re.findall(r"site\d+", spots)) == (True, ["site02"])
    assert "poor_at_site" in model.summary()["warning_codes"]


def test_imputation_is_of_the_formulas_inputs_alone():
    table = linear_table().assign(idle=np.random.default_rng(5).normal(size=240))
    table.loc[::10, "a"], table.loc[::3, "idle"] = np.nan, np.nan
    summary = fit(table, {"data.missing": "impute", "search.max_size": 10}).summary()
    text = summary["warnings"][summary["warning_codes"].index("values_imputed")]
    assert "in 'a' (10% of rows) were" in text


def test_samplers_warnings_are_under_its_diagnostics(open_report):
    warning = WarningRecord(code="poor_sampling", text="The chains disagree.")
    page = open_report(Model(record_of(long_model()).model_copy(update={"warnings": [warning]})))
    assert warning.text in page.inner_text("#diagnostics")
    assert page.locator("#warnings").count() == 0
    assert page.locator("p.alert a[href='#diagnostics']").count() == 1


def test_held_out_rows_lead_and_confirm_and_folds_bring_stability(open_report, saved, capsys):
    model = fit(linear_table(), {"validation.folds": 2, "validation.fraction": 0.25})
    page, summary = open_report(model), model.summary()
    lines, own = brief(page), summary["validation"]["held_out"]["overall"]
    assert "kept out of the fit" in lines["Evidence"]
    assert "No honest figure" not in lines["Evidence"]
    assert (
        "R² {:.2f}, 95% interval {:.2f} to {:.2f}".format(own["r2"], *own["intervals"]["r2"])
        in lines["How well"]
    )
    assert page.locator("#stability tr.strong").all_inner_texts() == ["a\t100%", "b\t100%"]
    values = page.locator("#confirmation td:nth-child(2)").all_inner_texts()
    wanted = [own["value"] for own in summary["confirmation"].values()]
    assert list(map(float, values)) == pytest.approx(wanted, rel=1e-3)
    show(saved(model))
    assert "each input: a 100%, b 100%" in capsys.readouterr().out


def test_first_screen_says_once_that_the_plain_regression_wins(open_report):
    page = open_report(fit(linear_table(), formula="c0 + c1*a", features=["a", "b"]))
    assert "does better than the formula" in brief(page)["Comparison"]
    assert page.locator("#warnings").count() == 0
    assert page.locator("tr.difference").first.inner_text().split()[1].startswith("-0.")


def test_external_validation_has_a_report_of_its_own(open_report, saved, capsys):
    table = linear_table(200, seed=1)
    sites = {"<b>same": table[:100], "higher": table[100:].eval("y = y + 9")}
    model = validate(fit(linear_table(), formula="c0 + c1*a + c2*b"), sites)
    page = open_report(model)
    assert page.title() == "External validation of a formula for y"
    parts = page.locator("section:not(#warnings)").evaluate_all("all => all.map((own) => own.id)")
    assert parts == [
        "performance",
        "recalibration",
        "patients",
        "calculator",
        "nomogram",
        "constants",
        "methods",
        "reproduce",
    ]
    shift = page.inner_text("#recalibration tr:has-text('higher') td:nth-child(3)").split()[0]
    assert float(shift) == pytest.approx(9, abs=0.5)
    assert "does badly at 'higher'" in brief(page)["Weak spots"]
    heads = page.locator("#patients thead th").all_inner_texts()
    assert heads == ["", "All", "", "All sites", *sites]
    assert f"{table.b[:100].mean():.1f} (" in page.inner_text("#patients")
    show(saved(model))
    text = capsys.readouterr().out
    assert ("<b>same" in text, "Training rows" in text) == (True, False)
