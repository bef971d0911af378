"""What the name of a column or a class says about its values."""

import re

_VITAL = re.compile(
    r"(.* )?(bmi|weight|height|chol(esterol)?|[hl]dl|glucose|creatinine|albumin|sodium|potassium"
    r"|ha?emoglobin|hba1c|[sd]?bp|(blood ?)?pressure|systolic|diastolic|pulse|heart ?rate)( .*)?"
)
_DERIVED = re.compile(r"(.* )?(change|diff\w*|delta|loss|gain|drop|z|score|dose|urine)( .*)?")
_NEGATIVE = re.compile(
    r"(no|non|not|never|none|nil|neg|negative|absent|false|normal|controls?|ctrl|healthy|well"
    r"|benign|alive|living|surviv(ed|or|al)|censored|without|nein|kein|negativ)( .*)?"
    r"|un(checked|ticked|affected|exposed|treated)|non[a-z]{4,}|.* (free|neg|negative|absent)"
)


def words_of(name: str) -> str:
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=I[Dd]$)", " ", name)).strip().lower()


def cannot_be_zero(name: str) -> bool:
    """In other columns a zero far from the rest is common: no dose, or no operation."""
    return bool(_VITAL.fullmatch(words := words_of(name))) and not _DERIVED.fullmatch(words)


def reads_as_no(label: str, other: str) -> bool:
    """Whether a reader would take this class for the absence of the other one."""

    def is_negative(text: str) -> bool:
        return text.endswith("-") or bool(_NEGATIVE.fullmatch(words_of(text)))

    # Some databases write yes as -1.
    return (label, other) == ("0", "-1") or (is_negative(label) and not is_negative(other))
