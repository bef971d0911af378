"""How a setting's value is read from text, as `--set` takes it, and written back."""

import math
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from .errors import BFSRError
from .formulas.parsing import from_backticks, in_backticks


def _split(text: str, separator: str = ",") -> tuple[str, ...]:
    """The items of a list such as `a, b`. A separator inside backticks is part of its item."""
    items = re.findall(rf"(?:`[^`]*`|[^{separator}])+", text)
    return tuple(item.strip() for item in items if item.strip())


def _column_name(text: str) -> str:
    return from_backticks(text) if re.fullmatch("`.+`", text) else text


def column_names(text: str) -> tuple[str, ...]:
    """A list of columns, each of which may be in backticks."""
    return tuple(map(_column_name, _split(text)))


def names_text(names: Iterable[str]) -> str:
    """The reverse of `column_names`."""
    return ",".join(in_backticks(name) if re.search(r"[,`\[\]]", name) else name for name in names)


def accepted_item(item: str) -> tuple[str, str]:
    """The code and the column, if any, of an item of `data.accept`."""
    code, _, column = item.partition(":")
    return code.strip(), _column_name(column.strip())


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Texts of the form KEY=VALUE as a mapping."""
    settings = {}
    for assignment in assignments:
        key, sign, value = assignment.partition("=")
        if not sign:
            raise BFSRError(f"The setting {assignment!r} has no value. Write it as KEY=VALUE.")
        settings[key.strip()] = value.strip()
    return settings


def _from_text(read: Callable[[str], Any]) -> BeforeValidator:
    """Accept a list as text too, with or without square brackets."""

    def convert(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return read(re.sub(r"^\[(?![^\[\]=]*=[^\[\]]*\].)(.*)\]$", r"\1", value))

    return BeforeValidator(convert)


def _read_priors(value: Any) -> Any:
    """`c1=normal(0.5, 0.1), c2=...`, or a mapping to such texts or to pairs of mean and SD."""
    if isinstance(value, str):
        value = parse_assignments(re.findall(r"[^,;(\s][^,;(]*(?:\([^)]*\)?)?", value.strip("[]")))
    if not isinstance(value, Mapping):
        return value
    priors = dict(value)
    for name, prior in value.items():
        if isinstance(prior, str):
            if not (match := re.fullmatch(r"normal\s*\((.*),(.*)\)", prior.strip().lower())):
                raise ValueError("write each prior as c1=normal(MEAN,SD)")
            priors[name] = tuple(part.strip() for part in match.groups())
    return priors


def _read_range(value: Any) -> tuple[float, float]:
    """`0:inf`, or a pair. An end that is left out, or None, is open."""
    try:
        low, high = value.split(":") if isinstance(value, str) else value
        low, high = (
            float(open_ if end is None or not str(end).strip() else end)
            for end, open_ in ((low, -math.inf), (high, math.inf))
        )
    except (TypeError, ValueError):
        raise ValueError("write each range as c1=LOW:HIGH, with inf for an open end") from None
    if not low < high:
        raise ValueError(
            "the low end must be below the high one; to fix a constant, write its number"
        )
    if any(1e100 < abs(end) < math.inf for end in (low, high)):
        raise ValueError("write inf for an open end")
    return low, high


def _read_codes(value: Any) -> Any:
    """A list, one number, or a mapping from columns to either. Each item becomes text."""
    if isinstance(value, Mapping):
        return [f"{name}:{code}" for name, own in value.items() for code in _read_codes(own)]
    if isinstance(value, str):
        value = column_names(re.sub(r"^\[(.*)\]$", r"\1", value))
    items = [*map(str, value if isinstance(value, Iterable) else [value] * (value is not None))]
    if not all(item.rpartition(":")[2].strip() for item in items):
        raise ValueError("write each code as VALUE or COLUMN:VALUE")
    return items


def _by_column(form: str) -> BeforeValidator:
    """`mass:kg,speed:m/s`, a list of such items, or a mapping. Either part may be in backticks."""

    def convert(value: Any) -> dict[str, str]:
        if isinstance(value, Mapping):
            return {str(name): str(text).strip() for name, text in value.items()}
        if isinstance(value, str):
            value = _split(re.sub(r"^\[(.*)\]$", r"\1", value.strip()))
        texts = {}
        for item in value if isinstance(value, Iterable) else [value] * (value is not None):
            if not (match := re.fullmatch(r"(.+):\s*(`.+`|[^:`]+)", str(item).strip())):
                raise ValueError(f"write each as {form}")
            name, text = (_column_name(part.strip()) for part in match.groups())
            if name in texts:
                raise ValueError(f"it names the column {name!r} twice")
            texts[name] = text
        return texts

    return BeforeValidator(convert)


ColumnUnits = Annotated[dict[str, str], _by_column("COLUMN:UNIT, such as mass:kg,speed:m/s")]
ColumnLevels = Annotated[dict[str, str], _by_column("COLUMN:LEVEL, such as arm:placebo,sex:M")]
Codes = Annotated[tuple[str, ...], BeforeValidator(_read_codes)]
Names = Annotated[tuple[str, ...], _from_text(column_names)]
Column = Annotated[str | None, BeforeValidator(lambda v: None if v in (None, "") else str(v))]
Levels = Annotated[tuple[Annotated[str, BeforeValidator(str)], ...], _from_text(column_names)]
Formulas = Annotated[tuple[str, ...], _from_text(lambda text: _split(text, ";"))]
_Mean = Annotated[float, Field(ge=-1e100, le=1e100)]
_Deviation = Annotated[float, Field(ge=1e-100, le=1e100)]
Beliefs = Annotated[dict[str, tuple[_Mean, _Deviation]], BeforeValidator(_read_priors)]
_ASSIGNMENTS = _from_text(lambda text: parse_assignments(_split(text)))
Values = Annotated[dict[str, float], _ASSIGNMENTS]
# A range is stored as text, since JSON has no infinity.
_Range = Annotated[
    tuple[float, float],
    PlainValidator(_read_range),
    PlainSerializer(lambda ends: f"{ends[0]!r}:{ends[1]!r}"),
]
Ranges = Annotated[dict[str, _Range], _ASSIGNMENTS]


def _part_text(text: str) -> str:
    return in_backticks(text) if ":" in text else names_text([text])


def setting_text(key: str, value: Any) -> str:
    """A setting's value as `--set` takes it."""
    if isinstance(value, Mapping):
        if key in ("search.units", "data.reference"):
            return ",".join(":".join(map(_part_text, item)) for item in value.items())
        own = "normal({0[0]!r},{0[1]!r})" if key == "posterior.priors" else "{}"
        return ",".join(f"{name}={own.format(item)}" for name, item in value.items())
    if isinstance(value, tuple | list):
        items = list(map(str, value))
        return ";".join(items) if key in ("search.guesses", "search.terms") else names_text(items)
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


def assignment(key: str, value: Any) -> str:
    """`KEY=VALUE`, as it can be typed after `--set`."""
    return shlex.quote(f"{key}={setting_text(key, value)}")


def as_options(settings: Mapping[str, Any]) -> list[str]:
    words = []
    for key, value in settings.items():
        words += (
            ["--set", f"{key}={setting_text(key, value)}"] if "." in key else [f"--{key}={value}"]
        )
    return words
