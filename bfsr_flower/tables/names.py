"""What the name of a column or a class says about its values."""

import re
from collections.abc import Sequence

_VITAL = re.compile(
    r"(.* )?(bmi|weight|height|chol(esterol)?|[hl]dl|glucose|creatinine|albumin|sodium|potassium"
    r"|ha?emoglobin|hba1c|[sd]?bp|(blood ?)?pressure|systolic|diastolic|pulse|heart ?rate)( .*)?"
)
_DERIVED = re.compile(r"(.* )?(change|diff\w*|delta|loss|gain|drop|z|score|dose|urine)( .*)?")
_NEGATIVE = re.compile(
    r"(no|non|not|never|none|nil|neg|negative|absent|false|normal|controls?|ctrl|healthy|well"
    r"|benign|alive|living|surviv(ed|or|al)|censored|without|nein|kein|negativ)( .*)?"
    r"|un(checked|ticked|affected|exposed|treated)|non[a-z]{4,}|.* (free|neg|negative|absent)"
    r"|(is )?alive|lived|nicht .*|lebt|lebend|gesund|vivante?|viv[oa]|san[oa]|levend|geen .*"
)
_POSITIVE = re.compile(
    r"(yes|pos|positive|present|true|cases?|events?|dea(d|th)|died|deceased|expired|malignant"
    r"|abnormal|ill|sick|diseased?|infected|relapsed?|recurr(ed|ence)|progress(ed|ion)"
    r"|readmi(tted|ssion)|tot|(ver|ge)storben|krank|décédée?|décès|morte?|fallecid[oa]|muert[oa]"
    r"|decedut[oa]|óbito|overleden)( .*)?"
)
_DURATION = re.compile(
    r"(.* )?(los|stay|\w*time|duration|delay|follow ?up|(hour|day|week|month|year)s?)( .*)?"
)


def words_of(name: str) -> str:
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=I[Dd]$)", " ", name)).strip().lower()


def cannot_be_zero(name: str) -> bool:
    """In other columns a zero far from the rest is common: no dose, or no operation."""
    return bool(_VITAL.fullmatch(words := words_of(name))) and not _DERIVED.fullmatch(words)


def is_duration(name: str) -> bool:
    """Such a column's units lie a factor of 7 or more apart."""
    return bool(_DURATION.fullmatch(words_of(name)))


def is_named_as_date(name: str) -> bool:
    return "date" in words_of(name).split()


def _is_negative(label: str) -> bool:
    return label.endswith("-") or bool(_NEGATIVE.fullmatch(words_of(label)))


def may_mean_no_event(name: str) -> bool:
    """Whether yes, in a column of this name, may mean that there was no event."""
    return _is_negative(name) or bool(re.search("cens|cnsr", name.lower()))


def yes_by_words(classes: Sequence[str]) -> str | None:
    """Of two classes, the one that a reader would take for yes or the event, if that is clear."""
    if len(negatives := [label for label in classes if _is_negative(label)]) == 1:
        return next(label for label in classes if label not in negatives)
    events = [label for label in classes if _POSITIVE.fullmatch(words_of(label))]
    return events[0] if len(events) == 1 and not negatives else None
