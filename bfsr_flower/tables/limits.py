"""The largest tables that are read. docs/tables.md states them."""

from ..errors import BFSRError

MAX_BYTES = 2**30  # of a text or Parquet file, once decompressed
MAX_WORKBOOK_BYTES = 2**28
MAX_LINE_BYTES = 2**20
MAX_ROWS = 10_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 50_000_000
MAX_INPUTS = 500
MAX_LEVELS = 50
MAX_GRADES = 30  # the levels of an ordinal outcome
MAX_EVENTS = 10  # the values of an event column


def check_limit(source: str, count: float, limit: int, what: str) -> None:
    if count > limit:
        raise BFSRError(
            f"{source} is past the limit of {limit:,} {what}. Export only what the study needs."
        )


def check_shape(source: str, rows: int, columns: int) -> None:
    check_limit(source, columns, MAX_COLUMNS, "columns")
    check_limit(source, rows, MAX_ROWS, "rows")
    check_limit(source, rows * columns, MAX_CELLS, "cells")
