"""The readers that are compiled code, each run in a process of its own.

A damaged file can make such code crash, loop or ask for all memory. Then only that process ends.
This module is also its program, so it imports little.
"""

import contextlib
import io
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ...errors import BFSRError
from ..limits import MAX_CELLS, MAX_ROWS, check_shape

_Result = TypeVar("_Result")
# What a reader may use: so much for any file, and so much more for each byte of it.
_SECONDS, _SECONDS_PER_BYTE = 30.0, 5e-6
_MEMORY, _MEMORY_PER_BYTE = 2**30, 200
_WIDTH = "0123456789."  # which may follow the name of a SAS format
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Page(NamedTuple):
    title: str
    rows: list[list[object]]
    merged: list[tuple[int, int]]  # each range's first row and column, counted from 0
    failed: list[int]  # the rows with an error other than #N/A, counted from 0


def visible_pages(content: bytes, name: str, merges: bool) -> list[Page]:
    """`merges` says whether to list merged cells, which calamine cannot for OpenDocument."""
    import python_calamine as calamine

    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    except calamine.CalamineError:
        raise BFSRError(
            f"{name} is damaged, has a password or is no workbook. Save it as .xlsx or CSV."
        ) from None
    pages = []
    for own in book.sheets_metadata:
        is_visible = own.visible == calamine.SheetVisibleEnum.Visible
        if is_visible and own.typ == calamine.SheetTypeEnum.WorkSheet:
            page = book.get_sheet_by_name(own.name, load_merged_cells=merges)
            check_shape(name, *(last + 1 for last in page.end or (0, 0)))
            rows: list[Any] = page.to_python(skip_empty_area=False, preserve_errors=True)
            failed = []
            for number, row in enumerate(rows):
                for i, cell in enumerate(row):
                    if isinstance(cell, calamine.CellError):
                        row[i] = "#N/A"
                        if cell.type != calamine.CellErrorType.NA:
                            failed.append(number)
            merged = [first for first, _ in page.merged_cell_ranges] if merges else []
            pages.append(Page(own.name, rows, merged, failed))
    return pages


class Variables(NamedTuple):
    """Each by its column's name."""

    values: dict[str, Any]  # without the declared missing ones; a date is a number
    labels: dict[str, dict[Any, str]]
    formats: dict[str, str | None]


def labelled_columns(
    content: bytes, name: str, format_: str, catalogue: bytes, encoding: str | None
) -> Variables:
    import pyreadstat

    read = partial(getattr(pyreadstat, f"read_{format_}"), output_format="dict", encoding=encoding)
    _, facts = read(io.BytesIO(content), metadataonly=True)
    check_shape(name, facts.number_rows or 0, facts.number_columns)
    most = min(MAX_ROWS, MAX_CELLS // facts.number_columns)  # some files do not state their rows
    columns, facts = read(io.BytesIO(content), row_limit=most + 1, disable_datetime_conversion=True)
    check_shape(name, facts.number_rows, facts.number_columns)
    labels = facts.variable_value_labels
    if catalogue:
        sets = pyreadstat.read_sas7bcat(io.BytesIO(catalogue), output_format="dict")[1].value_labels
        sets = {key.rstrip(_WIDTH): own for key, own in sets.items()}
        labels = {
            name: sets.get(key.rstrip(_WIDTH), {}) for name, key in facts.variable_to_label.items()
        }
    return Variables(columns, labels, facts.original_variable_types)


def isolated(reader: Callable[..., _Result], size: int, *arguments: object) -> _Result:
    """The reader's result. `size` is the file's, in bytes and unpacked."""
    import psutil

    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    command = [sys.executable, "-c", _PROGRAM, *sys.path]
    deadline = time.monotonic() + _SECONDS + _SECONDS_PER_BYTE * size
    with psutil.Popen(command, **pipes) as process, ThreadPoolExecutor(1) as pool:
        talk = pool.submit(process.communicate, pickle.dumps((reader, arguments)))
        try:
            while wait([talk], 0.05).not_done and time.monotonic() < deadline:
                with contextlib.suppress(psutil.Error):  # it has just ended
                    if process.memory_info().rss > _MEMORY + _MEMORY_PER_BYTE * size:
                        break
        finally:
            with contextlib.suppress(psutil.Error):
                process.kill()
        result = pickle.loads(talk.result()[0])  # which fails if the process did
    if isinstance(result, BFSRError):
        raise result
    return result


def serve() -> None:
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library may print
    reader, arguments = pickle.load(sys.stdin.buffer)
    try:
        result = reader(*arguments)
    except BFSRError as error:
        result = error
    with answer:
        pickle.dump(result, answer)
