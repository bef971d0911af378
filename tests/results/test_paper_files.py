"""The figures and the methods that a result folder holds for a paper."""

import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from bfsr_flower import update, validate
from bfsr_flower.results.files import FIGURE_FILE, spreadsheet_text
from bfsr_flower.results.model import result_files
from tests.cases import fit

NAME, LEVEL, SITE = "a <b> & $x^2$/..", "</text><script>", "north\x01 &amp;"


def patients(seed=0, rows=300):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({NAME: rng.normal(size=rows), "ward": rng.choice(["east", LEVEL], rows)})
    table["days"] = rng.exponential(300 * np.exp(-table[NAME] - (table.ward == LEVEL))).round(1) + 1
    table.loc[:5, NAME] = np.nan
    return table.assign(event=1 * (rng.random(rows) < 0.7))


@pytest.fixture(scope="module")
def model():
    settings = {"data.event": "event", "validation.subgroups": "ward", "search.required": "ward"}
    return fit({SITE: patients(), "south": patients(1)}, settings, "days")


def test_each_figure_of_the_report_is_a_file_with_the_users_names_as_text(model):
    files = result_files(model)
    figures = {name[8:]: own for name, own in files.items() if name.startswith("figures/")}
    in_page = re.findall(rb' class="(chart|intervals|nomogram)">', files["report.html"])
    assert len(figures) == len(in_page) > 8
    assert all(map(FIGURE_FILE.fullmatch, figures))
    texts = {}
    for name, own in figures.items():
        elements = [*ElementTree.fromstring(own).iter()]
        assert not [e for e in elements if e.tag.endswith("script")]
        texts[name] = [e.text for e in elements if e.tag.endswith("text")]
    assert NAME in texts["effect-1-a_b_x_2_.svg"]
    assert f"ward={LEVEL}" in texts["performance-by-subgroup.svg"]
    assert "north  &amp;" in texts["performance-by-site.svg"]
    assert {"Predicted risk", "Observed risk"} <= {*texts["calibration.svg"]}


def test_methods_say_what_the_run_did(model, open_report):
    text = result_files(model)["methods.txt"].decode()
    assert open_report(model).inner_text("#methods-text") == text.strip()
    for words in (
        "on 600 patients at 2 sites",
        f"were {NAME} and ward.",
        "were multiply imputed by chained equations",
        "proportional hazards",
        "had to hold ward",
        "by Laplace's method.",
        "corrected for optimism",
        f"ask for {model.summary()['sample_size']['needed']:,} patients",
    ):
        assert words in text
    assert not re.search("secure sums|cross-validated|held out|had a random intercept", text)


def test_methods_of_an_update_and_of_a_validation_say_so(model):
    later = {"west": patients(2, 100)}
    updated = result_files(update(model, later, settings={"validation.fraction": 0.3}))
    assert b"updated once" in updated["methods.txt"]
    assert b"held out a random 30%" in updated["methods.txt"]
    validated = result_files(validate(model, later))["methods.txt"]
    assert b"unchanged, on 100 patients at 1 site" in validated
    assert b"symbolic regression" not in validated


@pytest.mark.parametrize("kind", [object, "category", "string"])
def test_text_of_any_column_type_is_no_formula_in_a_spreadsheet(kind):
    table = pd.DataFrame({"=name": pd.Series(["=a", "-1", None], dtype=kind), "x": [-1, 2, 3]})
    assert spreadsheet_text(table).splitlines() == ["'=name,x", "'=a,-1", "-1,2", ",3"]
