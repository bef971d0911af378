"""Text as the page sets it. Each function escapes what it is given, or leaves that to Jinja."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jinja2 import pass_context
from markupsafe import Markup, escape

from ...cautions import first_few
from ...formulas.parsing import respelt
from ...formulas.typesetting import mathml
from ..formula_text import unbroken_parts
from ..records import ModelRecord
from ..rounding import short

_MOST_NAMED = 8
_SIGNS = {"*": " \u00b7 ", "**": "^", "-": "\u2212"}
_COLUMN = 14  # the characters of a mean with its SD
_WIDTHS = {"longer": 70, "long": 28}  # the characters that fit a printed line, and a phone's


def count_text(count: int | None) -> str:
    return "\u2013" if count is None else f"{count:,}"


def quartile_texts(quartiles: Sequence[float]) -> list[str]:
    """The median and then the other two, without zeros that whole numbers would not have."""
    lower, median, upper = quartiles
    size = max(abs(lower), abs(upper))
    digits = 3 + max(math.floor(math.log10(size / (upper - lower))), 0) if upper > lower else 6
    return [short(own, digits) for own in (median, lower, upper)]


def some(names: Iterable[str]) -> str:
    return first_few(names, _MOST_NAMED)


def side_by_side(names: Iterable[str]) -> list[list[str]]:
    """The heads of columns of numbers, dealt to tables that fit a printed page."""
    tables: list[list[str]] = []
    room = 0
    for name in names:
        width = max(map(len, ["0" * _COLUMN, *name.split()]))
        if width > room:
            tables.append([])
            room = _WIDTHS["longer"]
        tables[-1].append(name)
        room -= width
    return tables


def coded(sentence: str) -> Markup:
    """With a command or option in backticks set as code."""
    pattern = "`((?:bfsr|--)[^`]*)`"
    return Markup(re.sub(pattern, r'<code class="whole">\1</code>', str(escape(sentence))))


def breakable(formula: str) -> Markup:
    return Markup("<wbr>").join(unbroken_parts(formula))


def conditions(record: ModelRecord) -> dict[str, str]:
    """Each level's input as a reader would say it, since `[size=>50]` looks like a comparison."""
    return {x.name: f"[{x.column} is {x.level}]" for x in record.encoding.inputs if x.level}


@pass_context
def plain(context: Mapping[str, Any], sentence: str) -> str:
    return with_conditions(sentence, context["conditions"])


def with_conditions(text: str, said: Mapping[str, str]) -> str:
    names = "|".join(map(re.escape, said))
    return re.sub(names, lambda name: said[name[0]], text) if said else text


def typeset(record: ModelRecord, written: str, outcome: str) -> Markup:
    """MathML cannot break within a term, so a long one comes with text for the page to show."""
    said = conditions(record)
    names = [said.get(name, name) for name in record.names]
    maths = Markup(mathml(record.tree(written), names, outcome))
    longest = max(len(part.striptags()) for part in maths.split("<wbr>"))
    if not (kind := next((kind for kind, most in _WIDTHS.items() if longest > most), None)):
        return maths
    written = with_conditions(respelt(written, "sign", lambda own: _SIGNS.get(own, own)), said)
    line = breakable(f"{outcome} = {written}" if outcome else written)
    return Markup('<div class="{}"><span>{}</span><code>{}</code></div>').format(kind, maths, line)


def percent(risk: float) -> str:
    """No model knows that something is certain, or that it is impossible."""
    return "under 0.1%" if risk < 0.001 else "over 99.9%" if risk > 0.999 else f"{risk:.1%}"
