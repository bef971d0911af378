"""The manual's commands run as they are written, and its links lead somewhere."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pandas as pd
import pytest

from bfsr_flower import __all__ as public_names
from bfsr_flower import load_model
from bfsr_flower.cautions import Code
from bfsr_flower.config import KEYS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert found
    return "".join(found)


def words(text):
    """Another processor may draw other samples, so only the words must be the same."""
    return {" ".join(re.sub(r"[-─\d.]+", " ", line).split()) for line in text.splitlines()}


def run(folder, *command):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "shown"),
    [
        pytest.param("README.md", "bfsr_predict", marks=pytest.mark.ci),
        ("docs/tutorial.md", "Drift in the inputs"),
    ],
)
def test_commands_of_the_readme_and_the_tutorial(tmp_path, page, shown):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    # CI itself runs the make targets, and this environment stands in for .venv.
    script = re.sub(r"(?m)^(make |\. \.venv).*$", "", blocks(page, "sh"))
    if "make_sites.py" not in script:
        run(tmp_path, sys.executable, "docs/make_sites.py")
    assert shown in run(tmp_path, "bash", "-e", "-c", script)
    predictions = pd.read_csv(tmp_path / "predictions.csv")["prediction"]
    assert predictions[:2].tolist() == pytest.approx([51.7, 28.1], abs=2)


@pytest.mark.slow
def test_examples_of_the_python_page(tmp_path):
    run(tmp_path, sys.executable, ROOT / "docs/make_sites.py")
    script = blocks("docs/python.md", "python")
    assert "creatinine" in run(tmp_path, sys.executable, "-c", script)


@pytest.mark.slow
def test_examples_of_the_outcomes_page_print_what_it_shows_and_find_the_truth(
    tmp_path, monkeypatch, capsys
):
    page = "docs/outcomes.md"
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    monkeypatch.chdir(tmp_path)
    printed, made = run(tmp_path, "bash", "-e", "-c", blocks(page, "sh")), {}
    exec(blocks(page, "python"), made)
    printed += capsys.readouterr().out

    assert words(blocks(page, "text")) <= words(printed)
    made["survival"] = load_model("results/survival")
    for name, likelihood, effect_of_treatment in [
        ("chosen", "lognormal", math.exp(-0.5)),
        ("robust", "student_t", -8),
        ("skewed", "lognormal", math.exp(-0.5)),
        ("falls", "poisson", math.exp(-0.5)),
        ("admissions", "negative_binomial", math.exp(-0.5)),
        ("pain", "ordinal", math.exp(-0.5)),
        ("survival", "survival", math.exp(-0.5)),
        ("switched", "survival", math.exp(-0.5)),
        ("stratified", "survival", math.exp(-0.5)),
        ("curved", "gaussian", -8),
        ("pulse", "gaussian", -6),
        ("sodium", "gaussian", -2),
        ("tremor", "gaussian", -3),
    ]:
        summary = made[name].summary()
        (effect,) = (own for own in summary["effects"] if own["input"] == "treated")
        assert summary["likelihood"] == likelihood, name
        assert effect["lower_95"] < effect_of_treatment < effect["upper_95"], name
        expected = {"chosen": ["family_chosen"], "curved": ["family_fits_better"]}
        assert summary["warning_codes"] == expected.get(name, []), name
    risks = [1 - math.exp(-730 / 900 * math.exp(log_ratio)) for log_ratio in (-0.9, 0.6)]
    assert pd.read_csv("risks.csv")["prediction"].tolist() == pytest.approx(risks, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["docs/effects.md", "docs/score.md", "docs/laws.md"])
def test_example_prints_what_its_page_shows(tmp_path, page):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    printed = run(tmp_path, "bash", "-e", "-c", blocks(page, "sh"))
    assert words(blocks(page, "text")) <= words(printed)


@pytest.mark.slow
def test_commands_of_the_guide_to_a_paper(tmp_path):
    run(tmp_path, sys.executable, ROOT / "docs/make_sites.py")
    assert "External validation" in run(tmp_path, "bash", "-e", "-c", blocks("docs/paper.md", "sh"))


def test_every_setting_public_name_and_warning_code_is_documented():
    for page, names in [
        ("configuration", KEYS),
        ("python", public_names),
        ("warnings", get_args(Code)),
    ]:
        text = (ROOT / f"docs/{page}.md").read_text("utf-8")
        assert [name for name in names if not re.search(rf"\b{name}\b", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_page_and_its_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)$", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
