"""Reads the workbooks of Excel and LibreOffice, and says what a sheet hides from a reader."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from posixpath import join, normpath
from typing import IO
from xml.etree.ElementTree import fromstring, iterparse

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
_OPEN_DOCUMENT = "OpenDocument"
Notes = Mapping[str, list[int]]  # the rows that each of these is about, counted from 1


def read_zipped_workbook(source: Source) -> Sheet:
    content = source.read(MAX_WORKBOOK_BYTES)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_limit(source.name, size, MAX_WORKBOOK_BYTES, "bytes")
        if "content.xml" in archive.namelist():
            return _read(_OPEN_DOCUMENT, content, size, source.name, {})
        notes = {}
        for title, member in _visible_members(archive):
            with archive.open(member) as markup:
                notes[title] = _notes(markup, source.name)
    return _read("Excel", content, size, source.name, notes)


def read_old_workbook(source: Source) -> Sheet:
    content = source.read(MAX_WORKBOOK_BYTES)
    return _read("Excel 97", content, len(content), source.name, {})


def _read(kind: str, content: bytes, size: int, name: str, by_title: Mapping[str, Notes]) -> Sheet:
    found = isolated(visible_pages, size, content, name, kind != _OPEN_DOCUMENT)
    pages = {page.title: page for page in found}
    page = pages[_only_table({title: page.rows for title, page in pages.items()}, name)]
    rows = ([*map(_plain, row)] for row in page.rows)
    notes = {
        _MERGED: [row + 1 for row, _ in page.merged],
        _ERRORS: [row + 1 for row in page.failed],
        **by_title.get(page.title, {}),
    }
    return _sheet(rows, notes, f"{kind}, sheet {page.title!r}.", name)


def _plain(cell: object) -> object:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return None if cell == "" else cell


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


def _visible_members(archive: zipfile.ZipFile) -> Iterator[tuple[str, str]]:
    """Each visible sheet's title, and the name of its XML in the archive."""
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    for sheet in fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        if sheet.get("state", "visible") == "visible" and link in targets:
            yield sheet.get("name", ""), normpath(join("/xl", targets[link]))[1:]


def _notes(markup: IO[bytes], name: str) -> Notes:
    """What calamine does not tell. The size is checked here, before it fills in empty cells."""
    notes, number, width, results = defaultdict(list), 0, 0, set()
    for _, element in iterparse(markup):
        space, _, tag = element.tag.rpartition("}")
        if tag != "row":
            continue
        number = int(element.get("r") or number + 1)
        if element.get("hidden") in ("1", "true"):
            notes[_HIDDEN].append(number)
        if cells := [cell for cell in element if len(cell)]:
            width = max(width, len(cells), _column_number(cells[-1].get("r", "")))
            check_shape(name, number, width)
        for cell in cells:
            if cell.find(f"{space}}}f") is not None:
                results.add((value := cell.findtext(f"{space}}}v")) == "0")
                notes[_ZEROS].append(number)
                if not value and cell.get("t") != "str":
                    notes[_UNCOMPUTED].append(number)
        element.clear()
    return {text: rows for text, rows in notes.items() if text != _ZEROS or results == {True}}


def _column_number(reference: str) -> int:
    """28 for `AB7`."""
    letters = reversed(reference.rstrip("0123456789").upper())
    return sum((ord(letter) - ord("A") + 1) * 26**i for i, letter in enumerate(letters))
