"""`report.html`: one page that needs no network.

`templates/page.html` includes a template for each part, and the style sheet and scripts of
`static/` are put inline. Users' text reaches the page only through Jinja's escaping, and never a
chart.
"""

import base64
import hashlib
import shlex
import textwrap
from collections import Counter
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ...cautions import OF_SAMPLERS
from ...config import flatten
from ...formulas.parsing import columns_of, is_constant_name
from ...phrases import shift_unit
from ...setting_texts import setting_text
from ...tables.encoding import EXPOSURE
from ..evidence import verdict
from ..evidence.records import FIGURE_TITLES, SchemeRecord
from ..evidence.sample_size import sample_size_text
from ..exports.prose import remarks
from ..exports.recipe import Recipe
from ..fields import fields_of
from ..files import METHODS, REPORT
from ..formula_text import digits_that_matter, rounded
from ..records import FormulaRecord, ModelRecord, RunRecord
from ..rounding import (
    beside,
    beside_sd,
    contrast_text,
    effect_texts,
    group_text,
    p_text,
    share,
    short,
)
from ..wording import parameter_titles
from . import calculator, charts, intervals, overview, performance, text
from .card import card
from .effects import effects
from .figures import figure_files
from .methods import methods
from .nomogram import nomogram

_MOST_ROWS = 20  # of sites in a table that starts unfolded
# Each uses those before it.
_SCRIPTS = "page.js", "formula.js", "distributions.js", "prediction.js", "form.js"
_CARD_SCRIPTS = "page.js", "card.js"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        keep_trailing_newline=True,
    )
    filters = short, beside, beside_sd, share, text.percent, performance.number, text.quartile_texts
    words = text.breakable, text.coded, text.count_text, text.plain, text.side_by_side, text.some
    environment.filters |= {own.__name__: own for own in (*filters, *words)}
    environment.globals |= {
        "contrast_text": contrast_text,
        "effect_texts": effect_texts,
        "group_text": group_text,
        "p_text": p_text,
        "with_interval": verdict.with_interval,
        "how_to_validate": verdict.HOW_TO_VALIDATE,
        "titles": performance.TITLES,
        "shift_unit": shift_unit,
        "wrap": textwrap.wrap,
        "most_rows": _MOST_ROWS,
    }
    return environment


def _static(name: str) -> str:
    return files(__name__).joinpath("static", name).read_text("utf-8")


def _parts(record: ModelRecord, has_inputs: bool, has_nomogram: bool) -> dict[str, str]:
    """The templates after the overview, in order, each with its link's text."""
    external = record.validation and record.validation.external
    own = not external  # the parts about the model's development
    parts = [
        ("performance", "Performance", record.validation),
        ("recalibration", "Recalibration", external and external.sites),
        ("patients", "Sites and patients", own or record.patients),
        ("growth", "Items", own and record.score),
        ("calculator", "Calculator", not record.score),
        ("effects", "Effects", own and has_inputs),
        ("nomogram", "Nomogram", has_nomogram),
        ("constants", "Constants", True),
        ("stability", "Stability", own and record.stability and not record.given),
        ("survival", "Survival", own and record.survival),
        ("agreement", "Agreement", own and record.agreement),
        ("drift", "Drift", own and record.drift),
        ("rivals", "Other formulas", own and not record.score),
        ("diagnostics", "Diagnostics", own),
        ("methods", "Methods", True),
        ("reproduce", "Reproducing", True),
    ]
    return {name: title for name, title, applies in parts if applies}


def _validation(
    record: ModelRecord, schemes: dict[str, SchemeRecord], key: str | None
) -> dict[str, Any]:
    """`key` is of the scheme that has the charts."""
    if not (key and (lead := verdict.leading(schemes))):
        views = [performance.view(record, *item, charted=False) for item in schemes.items()]
        return {"views": views, "judged": None, "brief": []}
    judged = schemes[lead]
    views = [
        performance.view(record, own, schemes[own], charted=own == key)
        for own in dict.fromkeys([lead, key, *schemes])
    ]
    # Where the sites send no groups of their own, those of the training rows are shown.
    if not any(own.calibration_groups for own in schemes[key].sites.values()) and key != "external":
        views[-1] = views[-1]._replace(by_site=performance.by_site(record, views[-1].scheme))
    return {
        "views": views,
        "judged": judged,
        "judged_on": overview.judged_on(record, lead, judged),
        "brief": list(overview.performance(record, judged, schemes[key], key == "external")),
    }


def _agreement(record: ModelRecord, summary: dict[str, Any]) -> dict[str, Any]:
    compared = record.agreement
    last = overview.updates(record)
    sites = [batch.site for batch in record.batches if batch.update == last]
    able = {site for own in compared.values() for site in own.sites}
    constants = filter(is_constant_name, record.formulas[0].values)
    forests = {}
    for name, own in compared.items():
        title = f"Estimate of {name if own.fixed is None else 'the weight'}"
        forests[name] = intervals.forest(own, summary["parameters"].get(name), title)
    return {
        "forests": forests,
        "one_step": any(e.one_step for own in compared.values() for e in own.sites.values()),
        "able": sorted(able),
        "unable": [site for site in sites if site not in able],
        "not_compared": [name for name in constants if name not in compared],
    }


def _search(record: ModelRecord, run: RunRecord | None) -> dict[str, Any]:
    chosen, error = record.formulas[0], FIGURE_TITLES[record.family.error_figure]
    heights = np.array([own.log_evidence + own.log_prior for own in record.formulas])
    chances = np.exp(heights - np.logaddexp.reduce(heights))
    front = run.front if run and len(run.front) > 1 else []
    losses = [name for name in chosen.objectives if name.startswith("loss_")]
    return {
        "rivals": list(zip(record.formulas, chances, strict=True)),
        "front": front,
        "sizes": front and charts.sizes(front, chosen, error),
        "pareto": front and losses and charts.pareto(front, chosen, losses),
        "losses": set(losses),
        "progress": run and len(run.progress) > 1 and charts.progress(run.progress),
    }


def render(record: ModelRecord, run: RunRecord | None, summary: dict[str, Any]) -> dict[str, str]:
    """The page, its figures and its methods, by their paths in a result folder."""
    page = _page(record, run, summary)
    return {
        REPORT: _environment().get_template("page.html").render(page),
        METHODS: page["methods"] + "\n",
        **figure_files(_environment(), page),
    }


def _page(record: ModelRecord, run: RunRecord | None, summary: dict[str, Any]) -> dict[str, Any]:
    """All that the templates are given."""

    def typeset(formula: FormulaRecord, outcome: str = "") -> Markup:
        return text.typeset(record, rounded(formula.formula, digits), outcome)

    digits = digits_that_matter(record)
    chosen, fields, family = record.formulas[0], fields_of(record), record.family
    key = verdict.observed(schemes := verdict.schemes_of(record.validation))
    rulers = nomogram(record, fields)
    parts, is_external = _parts(record, bool(fields), bool(rulers)), key == "external"
    held_out = Counter[str]()
    for batch in record.batches:
        held_out[batch.site] += batch.rows_held_out
    technical = OF_SAMPLERS if "diagnostics" in parts else ()
    shown_apart = [*technical, "poor_at_site", "training_rows"]
    if key and (comparison := schemes[key].baseline) and comparison.better:
        shown_apart.append("baseline_better")
    script = "\n".join(['"use strict";', calculator.declarations(), *map(_static, _SCRIPTS)])
    shown_card = card(record, record.score) if record.score else None
    if shown_card:
        script = "\n".join(['"use strict";', *map(_static, _CARD_SCRIPTS)])
    digest = hashlib.sha256(script.encode()).digest()
    return dict(
        methods=methods(record, run, summary),
        sample_size=sample_size_text(summary["sample_size"]),
        heading=overview.heading(record, is_external),
        origin=overview.origin(record, schemes.get("external")),
        predicts=overview.predicts(record, fields),
        grade_scores=overview.grade_scores(record),
        updates=overview.updates(record),
        shown_formula=rounded(chosen.formula, digits),
        conditions=text.conditions(record),
        has_conditions=any(x.level for own in fields for x in own.inputs.values()),
        is_external=is_external,
        parts=parts,
        record=record,
        run=run,
        summary=summary,
        chosen=chosen,
        family=family,
        parameter_titles=parameter_titles(family),
        exposure=record.encoding.role(EXPOSURE),
        typeset=typeset,
        cautions=[own.text for own in record.warnings if own.code not in shown_apart],
        earlier_cautions=[own.text for own in record.development_warnings],
        technical=[own.text for own in record.warnings if own.code in technical],
        **_validation(record, schemes, key),
        **_agreement(record, summary),
        **_search(record, run),
        effects=list(effects(record, fields)) if "effects" in parts else [],
        curves=record.survival and charts.survival(record.survival.curves, record.target),
        fields=fields,
        inputs=columns_of(chosen.formula),
        calculator=shown_card["data"] if shown_card else calculator.data(record, fields),
        card=shown_card,
        nomogram=rulers,
        held_out=held_out,
        remarks=list(remarks(Recipe.of(record, None))),
        script_hash=f"sha256-{base64.b64encode(digest).decode()}",
        command=run and shlex.join(["bfsr", *run.command, "--out=DIR"]),
        settings={name: setting_text(name, value) for name, value in flatten(record.settings)},
        style=Markup(_static("style.css")),
        script=Markup(script),
    )
