"""Reads CSV and TSV files, gzipped or not, into cells of text."""

import codecs
import csv
import gzip
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from ..errors import BFSRError
from .cells import is_data
from .layout import SAMPLE_ROWS, Sheet, filled, find_header, header_of, tidy, too_many_cells
from .limits import MAX_BYTES, MAX_LINE_BYTES, MAX_ROWS, check_limit, check_shape

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WINDOWS = "cp1252"


def read_delimited(path: Path, zipped: bool) -> Sheet:
    opener: Any = gzip.open if zipped else open
    encoding, lines, blank_end = _scan(opener, path)
    with opener(path, "rt", encoding=encoding, newline="") as file:
        start = file.read(2 * MAX_LINE_BYTES)
        separator, sample = _separate(start, cut=bool(file.read(1)))
    position, width = header_of(sample, str(path)), max(map(len, sample))
    check_shape(str(path), lines - position - 1, width)
    try:
        with warnings.catch_warnings(), opener(path, "rt", encoding=encoding) as file:
            warnings.simplefilter("error", pd.errors.ParserWarning)
            grid = pd.read_csv(
                file,
                sep=separator,
                names=range(width),
                index_col=False,
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        if long := re.search(r"fields in line (\d+)", str(error)):
            raise too_many_cells(str(path), int(long[1])) from None
        opened = re.search(r"starting at row (\d+)", str(error))
        where = f", row {int(opened[1]) + 1}" if opened else ""
        raise BFSRError(f"{path}{where}: a quote is opened and never closed.") from None
    body = grid.iloc[position + 1 : len(grid) - blank_end].reset_index(drop=True)
    sheet = tidy(body, sample[position], position, str(path), padded=width > 1)
    if len(grid) < lines or (width > 1 and sheet.frame.iloc[:, -1].fillna("").eq("").any()):
        with opener(path, "rt", encoding=encoding) as file:
            _check_records(file, separator, sheet, sample[position], str(path))
    sheet.decimal_point = {";": False, ",": True}.get(separator)
    name = "Windows-1252" if encoding == _WINDOWS else encoding.removesuffix("-sig").upper()
    sheet.remarks.insert(0, f"Text in {name}, separated by {_SEPARATORS[separator]}.")
    return sheet


def _check_records(
    lines: Iterable[str], separator: str, sheet: Sheet, header: list[str], source: str
) -> None:
    """Refuse a row whose values may have slipped a column, or that has swallowed other rows."""
    width = max(i for i, name in enumerate(header, start=1) if name.strip())
    kept, reader = set(sheet.frame.index + (sheet.header_row or 0) + 1), _reader(lines, separator)
    number = 0
    try:
        for number, record in enumerate(reader, start=1):
            if number in kept and width > 1:
                if len(record) < width:
                    raise BFSRError(
                        f"{source}, row {number}: there are fewer cells than the header has "
                        "names. Keep the separator of each empty cell."
                    )
                if any("\n" in cell and cell.count(separator) >= width - 1 for cell in record):
                    raise csv.Error
    except csv.Error:
        raise BFSRError(
            f"{source}, near row {number}: a quote opens, and takes in the rows after it. Remove "
            "stray quotes."
        ) from None


def _reader(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _scan(opener: Any, path: Path) -> tuple[str, int, int]:
    """The encoding, the number of lines, and of blank ones at the end. It checks the limits."""
    with opener(path, "rb") as file:
        head = file.read(64)
    encodings = [name for mark, name in _MARKS if head.startswith(mark)][:1]
    if not encodings and head.count(0) > len(head) / 4:
        encodings = ["utf-16-le" if head[0] else "utf-16-be"]
    for encoding in encodings or ["utf-8-sig", _WINDOWS]:
        size, lines, last = 0, 0, ""
        try:
            with opener(path, "rt", encoding=encoding) as file:
                while chunk := file.read(MAX_LINE_BYTES):
                    size, count, last = size + len(chunk), chunk.count("\n"), last[-999:] + chunk
                    if "\0" in chunk:
                        raise UnicodeError
                    if not count:
                        check_limit(str(path), len(chunk) + 1, MAX_LINE_BYTES, "bytes in a line")
                    check_limit(str(path), size, MAX_BYTES, "bytes")
                    check_limit(str(path), (lines := lines + count) - 1, MAX_ROWS, "rows")
        except UnicodeError:
            continue
        ended = last.endswith("\n")
        return encoding, lines + (not ended), max(last[len(last.rstrip()) :].count("\n") - ended, 0)
    raise BFSRError(f"{path} is no CSV, TSV, Excel or Parquet file. Save it as 'CSV UTF-8'.")


def _separate(start: str, cut: bool) -> tuple[str, list[list[str]]]:
    """The separator that splits the header and the most rows alike, and the first rows."""
    samples = {}
    for separator in _SEPARATORS:
        reader = _reader(io.StringIO(start, newline=""), separator)
        rows: list[list[str]] = []
        try:
            for row in islice(reader, SAMPLE_ROWS):
                rows.append(row)
        except csv.Error:  # a cell too long for this module: the rows before it will do
            pass
        samples[separator] = rows[:-1] if cut and 1 < len(rows) < SAMPLE_ROWS else rows
    if declared := re.match(r'"?sep=([\t;|,])', start):  # as Excel reads and some tools write
        return declared[1], [[], *samples[declared[1]][1:]]

    def merit(separator: str) -> tuple[bool, int]:
        rows = samples[separator]
        position = find_header(rows)
        if position is None or len(rows[position]) < 2:
            return False, 0
        widths = Counter(len(row) for row in rows[position:] if filled(row))
        if separator == " ":  # a last resort, since names and titles hold spaces too
            return False, len(widths) == 1 and any(map(is_data, rows[-1]))
        return True, max(widths.values())

    best = max(samples, key=merit)
    if not any(merit(best)):  # one column, or no header
        best = next(
            (s for s in "\t;|" if s in start), "," if "," in start.partition("\n")[0] else "\t"
        )
    return best, samples[best]
