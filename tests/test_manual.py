"""The manual's commands run as they are written, and its links lead somewhere."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from bfsr_flower import __all__ as public_names
from bfsr_flower.config import KEYS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert found
    return "".join(found)


def test_commands_of_the_tutorial_the_readme_and_the_python_page(tmp_path):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    for page, shown in [("docs/tutorial.md", "Drift in the inputs"), ("README.md", "bfsr_predict")]:
        # CI itself runs the make targets, and this environment stands in for .venv.
        script = re.sub(r"(?m)^(make |\. \.venv).*$", "", blocks(page, "sh"))
        assert shown in run("bash", "-e", "-c", script)
        predictions = pd.read_csv(tmp_path / "predictions.csv")["prediction"]
        assert predictions[:2].tolist() == pytest.approx([51.7, 28.1], abs=2)
    # This formula bends, so its refits would go on if the budget did not stop them.
    assert (
        json.loads((tmp_path / "results/tutorial/summary.json").read_bytes())["round_trips"] <= 50
    )
    assert "creatinine" in run(sys.executable, "-c", blocks("docs/python.md", "python"))


def test_every_setting_and_public_name_is_documented():
    for page, names in [("configuration", KEYS), ("python", public_names)]:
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
