"""What value labels make of a column: categories, or numbers of which some mean no answer."""

import re
from collections import defaultdict
from typing import Any

import pandas as pd

from ..cells import ABSENT, MISSING, level_key

Labels = dict[Any, str]  # by code

# "No response" and "declined" are not here, since they are outcomes too.
_NO_ANSWER = re.compile(
    r"not (applicable|answered|ascertain(ed|able)|asked|assessed|available|collected|documented"
    r"|done|given|in universe|known|measured|provided|recorded|reported|specified|stated)"
    r"|no (answer|data|information|reply)|(item )?non-?response|unanswered|unknown|unreported"
    r"|(do not|don'?t|does not|doesn'?t) (know|apply|remember)|(can ?not|can'?t) say|dk|inap"
    r"|inapplicable|refus(ed|al)|(refuse[ds]?|declined?|prefers? not) to (answer|say|state)"
    r"|((system|user)[- ])?missing( data| value)?|((valid|legitimate) )?skip(ped)?"
    r"|keine angabe|k\.a|weiss nicht|unbekannt|verweigert|trifft nicht zu|fehlend|nicht erhoben"
    r"|ne sait pas|nsp|refus|inconnue?|sans objet|non renseignée?|non-réponse|manquante?"
    r"|no (sabe|contesta|consta|aplica|procede)|ns|nc|desconocid[oa]|non (so|risponde|noto)"
    r"|weet niet|onbekend|geen antwoord|niet van toepassing|não (sabe|respondeu|se aplica)|ignorado"
)
# Alone these could be states or regions.
_ABBREVIATIONS = ("ns", "nc", "dk")
_NOT_AN_ABSENCE = ("none", "nil", "-", "--")  # but the low end of a scale
_MARKS = "._-\u2013\u2014\u2026 "
_OWN_CODE = re.compile(r"^[\[(]?-?[0-9]+[\]).:= -]+(?=[^\W\d])")  # as in `-9. Refused`
_REASON = re.compile(r" ?\(.*\)$|(?<=^missing) ?[:,-].*")
_ALTERNATIVES = re.compile(r" ?[/,;] ?| or ")


def with_labels(values: pd.Series, labels: Labels) -> tuple[pd.Series, dict[str, object]]:
    """The column as it is read, and the code behind each label that it then holds.

    It holds its labels, in the order of their codes, if each of its values has one of its own.
    Otherwise it holds its codes.
    """
    labels = {code: text.strip() for code, text in labels.items() if text.strip()}
    unanswered = {code for code, text in labels.items() if _means_no_answer(text)}
    answers = {code: text for code, text in labels.items() if code not in unanswered}
    points = _blank_points(labels, answers)
    values = values.mask(values.astype(object).isin(unanswered - points))
    answers = {code: text for code, text in answers.items() if code not in points}
    cells = values.astype(object)
    if len(answers) < 2 or not (cells.isna() | cells.isin([*answers, ""])).all():
        absent = [code for code, text in answers.items() if _is_absence(text)]
        return values.mask(cells.isin(absent)), {}
    answers = _kept_apart(answers)
    has_order = not any(isinstance(code, str) for code in answers)
    levels = [answers[code] for code in sorted(answers, key=None if has_order else str)]
    column = cells.map(answers).astype(pd.CategoricalDtype(levels, ordered=has_order))
    return column, {text: code for code, text in answers.items()}


def _means_no_answer(label: str) -> bool:
    key = level_key(_OWN_CODE.sub("", label)).replace("\u2019", "'")
    if key in MISSING or label.lower() in MISSING:
        return True
    parts = _ALTERNATIVES.split(_REASON.sub("", key))
    return key not in _ABBREVIATIONS and all(
        part in ("na", "n.a") or _NO_ANSWER.fullmatch(part) for part in parts
    )


def _is_absence(label: str) -> bool:
    """Among numbers, as in a text file."""
    return label.lower() in ABSENT and label.lower() not in _NOT_AN_ABSENCE


def _blank_points(labels: Labels, answers: Labels) -> set[Any]:
    """The codes of a scale whose labels do not tell them from their neighbours.

    Such a label is the next code's too. Or, between two worded ones, it is a mark or the code.
    """
    if any(isinstance(code, str) for code in labels):
        return set()
    keys = {code: level_key(text) for code, text in answers.items()}
    worded = [code for code, key in keys.items() if any(map(str.isalpha, key))]
    low, high = min(worded, default=0), max(worded, default=0)
    shared = {code for code, key in keys.items() if key in (keys.get(code - 1), keys.get(code + 1))}
    return shared | {
        code
        for code, text in labels.items()
        if low < code < high and (not text.strip(_MARKS) or level_key(text) == f"{code:g}")
    }


def _kept_apart(answers: Labels) -> Labels:
    """Codes that share a label become `Other (3)` and `Other (9)`."""
    sharing = defaultdict(list)
    for code, text in answers.items():
        sharing[level_key(text)].append(code)
    return {
        code: text
        if len(sharing[level_key(text)]) == 1
        else f"{text} ({code if isinstance(code, str) else format(code, 'g')})"
        for code, text in answers.items()
    }
