"""The items of `data.missing_codes`: a value for every column, or `column:value`."""

from collections.abc import Iterable

from ..formulas.parsing import from_backticks
from .schema import column_key

NUMERIC_CODE = r"[-+]?[0-9]*\.?[0-9]+"  # any other code is compared as text


def split_code(item: str) -> tuple[str, str]:
    """The column, or empty text, and the value."""
    column, _, value = (part.strip() for part in item.rpartition(":"))
    if len(column) > 2 and column[0] == column[-1] == "`":
        column = from_backticks(column)
    return column, value


def codes_of(column: str, items: Iterable[str]) -> tuple[str, ...]:
    wanted = "", column_key(column)
    return tuple(
        sorted({code for own, code in map(split_code, items) if column_key(own) in wanted})
    )
