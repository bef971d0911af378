"""Reads CSV and TSV files into cells of text."""

import csv
import io
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

import charset_normalizer
import pandas as pd

from ...errors import BFSRError
from ..cells import is_data
from ..limits import MAX_LINE_BYTES, MAX_ROWS, check_limit, check_shape
from .layout import SAMPLE_ROWS, Sheet, filled, find_header, header_of, tidy, too_many_cells
from .sources import Source

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_ENCODINGS = {
    "utf_8": "UTF-8",
    "cp1252": "Windows-1252",
    "utf_16": "UTF-16",
    "utf_16_le": "UTF-16",
    "utf_16_be": "UTF-16",
    "utf_32": "UTF-32",
}


def read_delimited(source: Source) -> Sheet:
    _check_lines(source)
    # Digits with a few accents are too unlike prose to be scored, so the documented order decides.
    readings = charset_normalizer.from_bytes(
        source.read(), cp_isolation=[*_ENCODINGS], threshold=math.inf, preemptive_behaviour=False
    )
    tables = {own.encoding: str(own) for own in readings if _has_lines(str(own))}
    if not (encoding := next((own for own in _ENCODINGS if own in tables), None)):
        raise BFSRError(
            f"{source.name} holds no table in a format that is read. Save it as 'CSV UTF-8'."
        )
    text = tables[encoding].replace("\r\n", "\n").replace("\r", "\n")
    return _parse(text, _ENCODINGS[encoding], source.name)


def _has_lines(text: str) -> bool:
    return "\0" not in text and (not text or "\n" in text or "\r" in text)


def _check_lines(source: Source) -> None:
    """Before anything is kept in memory."""
    lines = 0
    for chunk in source.chunks():
        if not (count := max(chunk.count(b"\n"), chunk.count(b"\r"))):
            check_limit(source.name, len(chunk) + 1, MAX_LINE_BYTES, "bytes in a line")
        check_limit(source.name, (lines := lines + count) - 1, MAX_ROWS, "rows")


def _parse(text: str, encoding: str, name: str) -> Sheet:
    ended, last = text.endswith("\n"), text[-MAX_LINE_BYTES:]
    lines = text.count("\n") + (not ended)
    blank_end = max(last[len(last.rstrip()) :].count("\n") - ended, 0)
    separator, sample = _separate(text[: 2 * MAX_LINE_BYTES], cut=len(text) > 2 * MAX_LINE_BYTES)
    position, width = header_of(sample, name), max(map(len, sample))
    check_shape(name, lines - position - 1, width)
    content = text.encode()  # a StringIO would take four bytes for each letter
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            grid = pd.read_csv(
                io.BytesIO(content),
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
            raise too_many_cells(name, int(long[1])) from None
        opened = re.search(r"starting at row (\d+)", str(error))
        where = f", row {int(opened[1]) + 1}" if opened else ""
        raise BFSRError(f"{name}{where}: a quote is opened and never closed.") from None
    body = grid.iloc[position + 1 : len(grid) - blank_end].reset_index(drop=True)
    sheet = tidy(body, sample[position], position, name, padded=width > 1)
    if len(grid) < lines or (width > 1 and sheet.frame.iloc[:, -1].fillna("").eq("").any()):
        file = io.TextIOWrapper(io.BytesIO(content), "utf-8")
        _check_records(file, separator, sheet, sample[position], name)
    sheet.decimal_point = {";": False, ",": True}.get(separator)
    sheet.remarks.insert(0, f"Text in {encoding}, separated by {_SEPARATORS[separator]}.")
    return sheet


def _check_records(
    lines: Iterable[str], separator: str, sheet: Sheet, header: list[str], source: str
) -> None:
    """Refuse a row whose values may have slipped a column, or that has swallowed other rows."""
    width = max(i for i, name in enumerate(header, start=1) if name.strip())
    kept, reader = set(sheet.row_numbers), _reader(lines, separator)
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
