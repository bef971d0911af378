"""Reads the workbooks of Excel and LibreOffice, and says what a sheet hides from a reader."""

import io
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import IO
from xml.etree.ElementTree import iterparse

import pandas as pd

from ...cautions import first_few
from ...errors import BFSRError
from ..limits import MAX_WORKBOOK_BYTES, check_limit, check_shape
from .compiled import isolated, visible_pages
from .layout import SAMPLE_ROWS, Row, Sheet, filled, header_of, tidy
from .sources import Source

_UNCOMPUTED = (
    "Formulas have no stored result, and count as missing: {}. Open the file in a spreadsheet, "
    "and save it."
)
_ZEROS = (
    "Every formula's stored result is 0, as if none had been computed: {}. Open the file in a "
    "spreadsheet, recalculate it, and save it."
)
_ERRORS = "Cells show an error such as #NAME?, and count as missing: {}."
_MERGED = "Cells are merged, so only the first row or column of each block has the value: {}."
_HIDDEN = "Rows are hidden or filtered out, and were read all the same: {}."
Notes = Mapping[str, list[int]]  # the rows that each of these is about, counted from 1


def read_zipped_workbook(source: Source) -> Sheet:
    content = source.read(MAX_WORKBOOK_BYTES)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_limit(source.name, size, MAX_WORKBOOK_BYTES, "bytes")
        if "content.xml" in archive.namelist():
            return _read_compiled("OpenDocument", content, size, source.name)
        return _read_excel(content, archive, source.name)


def read_old_workbook(source: Source) -> Sheet:
    content = source.read(MAX_WORKBOOK_BYTES)
    return _read_compiled("Excel 97", content, len(content), source.name)


def _read_compiled(kind: str, content: bytes, size: int, name: str) -> Sheet:
    pages = {page.title: page for page in isolated(visible_pages, size, content, name)}
    page = pages[_only_table({title: page.rows for title, page in pages.items()}, name)]
    rows = ([*map(_as_in_excel, row)] for row in page.rows)
    notes = {_MERGED: [row + 1 for row, _ in page.merged]}
    return _sheet(rows, notes, f"{kind}, sheet {page.title!r}.", name)


def _as_in_excel(cell: object) -> object:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return None if cell == "" else cell


def _read_excel(content: bytes, archive: zipfile.ZipFile, name: str) -> Sheet:
    import openpyxl  # slow to import

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which hold no values
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        visible = [page for page in book.worksheets if page.sheet_state == "visible"]
        for page in visible:
            page.reset_dimensions()  # other programs write wrong ones
        page = book[_only_table({page.title: page.values for page in visible}, name)]
        with archive.open(page._worksheet_path) as markup:
            notes = _notes(markup)
        return _sheet(page.values, notes, f"Excel, sheet {page.title!r}.", name)


def _only_table(pages: Mapping[str, Iterable[Row]], name: str) -> str:
    """The title of the sheet that holds the table."""
    widths = {
        title: [count for row in islice(rows, SAMPLE_ROWS) if (count := len(filled(row)))]
        for title, rows in pages.items()
    }
    tables = [title for title in pages if sum(count > 1 for count in widths[title]) > 1]
    if len(tables) > 1:
        raise BFSRError(
            f"{name} has tables on several sheets: {', '.join(map(repr, tables))}. "
            "Hide the others, or save the right one in a file of its own."
        )
    return tables[0] if tables else max(pages, key=lambda title: len(widths[title]))


def _sheet(rows: Iterable[Row], notes: Notes, remark: str, name: str) -> Sheet:
    grid, width = [], 0
    for row in rows:
        end = len(row)
        while end and row[end - 1] is None:  # cells that are formatted, but empty
            end -= 1
        grid.append(row[:end])
        check_shape(name, len(grid), width := max(width, end))
    position = header_of(grid[:SAMPLE_ROWS], name)
    below = grid[position + 1 :]
    width = max(map(len, below), default=0)
    body = pd.DataFrame([[*row, *[None] * (width - len(row))] for row in below], dtype=object)
    sheet = tidy(body, grid[position], position, name, padded=True)
    sheet.remarks.insert(0, remark)
    sheet.cautions += _cautions(notes, sheet.row_numbers.tolist())
    return sheet


def _cautions(notes: Notes, in_table: Sequence[int]) -> Iterator[str]:
    for text, rows in notes.items():
        if own := sorted(set(rows).intersection(in_table)):
            yield text.format(f"row {first_few(own, 1)}")


def _notes(markup: IO[bytes]) -> Notes:
    """From a sheet's XML, since openpyxl gives only the values when it streams."""
    notes, number, results = defaultdict(list), 0, set()
    for _, element in iterparse(markup):
        space, _, tag = element.tag.rpartition("}")
        if tag == "mergeCell":
            first = element.get("ref", "").partition(":")[0]
            notes[_MERGED].append(int("".join(filter(str.isdigit, first)) or 0))
        elif tag == "row":
            number = int(element.get("r") or number + 1)
            notes[_HIDDEN] += [number] * (element.get("hidden") in ("1", "true"))
            for cell in element:
                value = cell.findtext(f"{space}}}v")
                notes[_ERRORS] += [number] * (cell.get("t") == "e" and value != "#N/A")
                if cell.find(f"{space}}}f") is not None:
                    results.add(value == "0")
                    notes[_ZEROS].append(number)
                    notes[_UNCOMPUTED] += [number] * (not value and cell.get("t") != "str")
            element.clear()
    return {text: rows for text, rows in notes.items() if text != _ZEROS or results == {True}}
