"""Each figure of the report as an SVG file that stands alone, with its titles and labels."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from jinja2 import Environment

from ..files import FIGURES
from .charts import Chart
from .intervals import Plot
from .nomogram import Ruler

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LONGEST_NAME = 40  # of a column, in a file's name


def _figures(
    page: Mapping[str, Any],
) -> Iterator[tuple[str, str, Chart | Plot | list[Ruler] | None]]:
    """Each one's name and title, from all that the page's templates are given."""
    parts = page["parts"]
    for view in page["views"]:
        is_flattering = view.scheme.optimistic and view.scheme.label != "in-sample"
        rows = f"({view.title.lower()}{', optimistic' * is_flattering})"
        yield "calibration", f"Calibration {rows}", view.calibration
        yield "calibration-by-site", f"Calibration by site {rows}", view.by_site
        yield "decision-curve", f"Decision curve {rows}", view.decisions
        yield "performance-by-site", f"Performance by site {rows}", view.forest
        yield "performance-by-subgroup", f"Performance by subgroup {rows}", view.subgroups
    for number, effect in enumerate(page["effects"], 1):
        name = effect.field.variable.name
        plain = re.sub("[^a-z0-9]+", "_", name.lower())[:_LONGEST_NAME]
        yield f"effect-{number}-{plain}", effect.title, effect.curve or effect.plot
    yield "nomogram", "Nomogram", page["nomogram"]
    if "growth" in parts:
        yield "score-items", "Accuracy against the number of items", page["card"]["growth"]
    if "survival" in parts:
        yield "survival", "Survival by risk group (training rows)", page["curves"]
    for number, (name, plot) in enumerate(
        page["forests"].items() if "agreement" in parts else (), 1
    ):
        yield f"agreement-{number}-{name}", f"{name}: {page['record'].agreement[name].term}", plot
    if "rivals" in parts:
        yield "search-sizes", "Accuracy against size", page["sizes"]
        yield "search-pareto", "Pareto front", page["pareto"]
        yield "search-progress", "The search's progress", page["progress"]


def figure_files(environment: Environment, page: Mapping[str, Any]) -> dict[str, str]:
    found = {}
    for name, title, figure in _figures(page):
        if figure:
            template = {Chart: "chart.svg", list: "nomogram.svg"}.get(type(figure), "intervals.svg")
            text = environment.get_template(template).render(title=title, own=figure)
            found[f"{FIGURES}/{name}.svg"] = _NOT_IN_XML.sub(" ", text)
    return found
