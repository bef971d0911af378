"""A model's prediction as text or code for other tools. docs/exports.md says how to use each."""

from collections.abc import Callable

from ...errors import BFSRError, suggest
from ..records import ModelRecord
from . import excel, prose, python, r, sql
from .recipe import Recipe

FORMATS: dict[str, Callable[[Recipe], str]] = {
    "text": prose.text,
    "latex": prose.latex,
    "python": python.module,
    "r": r.function,
    "sql": sql.query,
    "excel": excel.formula,
}


def export(record: ModelRecord, format_: str, site: str | None) -> str:
    if (write := FORMATS.get(str(format_).lower())) is None:
        raise BFSRError(f"There is no format {format_!r}. {suggest(str(format_), FORMATS)}")
    return write(Recipe.of(record, site))
