"""`report.html`: one page that needs no network.

Its template, style and script are Python strings, since a Flower app's bundle takes no other kind
of source file. Users' text reaches the page only through Jinja's escaping, and never a chart.
"""

import base64
import hashlib
import shlex
from collections import Counter
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from ...config import flatten, setting_text
from ...formulas.parsing import parse
from ...formulas.tree import Node
from ...formulas.typesetting import mathml
from ...tables.schema import find_column
from ..exports.prose import remarks
from ..exports.recipe import Recipe
from ..records import SCHEME_TITLES, FormulaRecord, ModelRecord, RunRecord
from ..rounding import beside, beside_sd, short
from . import calculator, charts, intervals
from .effects import effects
from .fields import fields_of
from .style import STYLE
from .template import PAGE

_MOST_COLUMNS = 6  # of sites in the Pareto front's table


@cache
def _page() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"short": short, "beside_sd": beside_sd, "beside": beside}
    return environment.from_string(PAGE)


def render(record: ModelRecord, run: RunRecord | None, summary: dict[str, Any]) -> str:
    names, chosen = [column.name for column in record.inputs], record.formulas[0]

    def tree(text: str) -> Node:
        return parse(text, lambda name: find_column(name, names))

    def typeset(formula: FormulaRecord, outcome: str = "") -> Markup:
        return Markup(mathml(tree(formula.formula), names, outcome))

    printed, template = tree(chosen.formula), tree(chosen.template)
    fields, binary = fields_of(record, printed, template), bool(record.encoding.classes)
    heights = np.array([own.log_evidence + own.log_prior for own in record.formulas])
    schemes = {}
    if validation := record.validation:
        found = (
            (title, getattr(validation, key)) for key, title in reversed(SCHEME_TITLES.items())
        )
        schemes = {title: own for title, own in found if own}
    marks = charts.site_marks(list(validation.in_sample.sites) if validation else [])
    front = run.front if run and len(run.front) > 1 else []
    held_out, imputed = Counter[str](), Counter[str]()
    for batch in record.batches:
        held_out[batch.site] += batch.rows_held_out
        imputed[batch.site] += sum(batch.imputed.values())
    losses = [name for name in chosen.objectives if name.startswith("loss_")]
    digest = hashlib.sha256(calculator.SCRIPT.encode()).digest()
    return _page().render(
        record=record,
        run=run,
        summary=summary,
        chosen=chosen,
        binary=binary,
        typeset=typeset,
        rivals=list(
            zip(record.formulas, np.exp(heights - np.logaddexp.reduce(heights)), strict=True)
        ),
        schemes=schemes,
        marks=marks,
        calibrations={title: charts.calibration(own, marks) for title, own in schemes.items()},
        forests={
            name: intervals.forest(own, summary["parameters"][name])
            for name, own in record.agreement.items()
        },
        one_step=any(e.one_step for own in record.agreement.values() for e in own.sites.values()),
        effects=list(effects(record, printed, template, fields)),
        fields=fields,
        calculator=calculator.data(record, printed, template, fields),
        front=front,
        sizes=front and charts.sizes(front, chosen, binary),
        pareto=front and losses and charts.pareto(front, chosen, losses),
        losses=losses if len(losses) <= _MOST_COLUMNS else [],
        held_out=held_out,
        imputed=imputed,
        remarks=list(remarks(Recipe.of(record, printed, None))),
        script_hash=f"sha256-{base64.b64encode(digest).decode()}",
        progress=run and len(run.progress) > 1 and charts.progress(run.progress),
        command=run and shlex.join(["bfsr", *run.command, "--out=DIR"]),
        settings={key: setting_text(key, value) for key, value in flatten(record.settings)},
        style=Markup(STYLE),
        script=Markup(calculator.SCRIPT),
    )
