"""Reads CSV and TSV files into cells of text."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

import pandas as pd

from ...errors import BFSRError
from ..cells import TEXT, is_data
from ..limits import MAX_LINE_BYTES, MAX_ROWS, check_limit, check_shape
from .decoding import decode
from .layout import SAMPLE_ROWS, Sheet, filled, find_header, header_of, tidy, too_many_cells
from .sources import Source

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_FRACTION = re.compile(r"[-+]?[0-9]*[.,][0-9]+")


def read_delimited(source: Source) -> Sheet:
    _check_lines(source)
    text, encoding, cautions = decode(source.read(), source.encoding, source.name)
    sheet = _parse(text.replace("\r\n", "\n").replace("\r", "\n"), encoding, source.name)
    sheet.cautions[:0] = cautions
    return sheet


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
                dtype=TEXT,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning):
        raise _unparsed(_records(content, separator), width, name) from None
    body = grid.iloc[position + 1 : len(grid) - blank_end].reset_index(drop=True)
    header = sample[position]
    if has_row_names := _has_row_names(text, separator, sample[position:], body):
        header = ["", *header]
    sheet = tidy(body, header, position, name, padded=width > 1)
    if has_row_names:
        sheet.frame = sheet.frame.iloc[:, 1:]
        sheet.cautions.append(
            "Each row has one cell more than the header, so its first was skipped as the row's "
            "name. If it is another column that lacks a name, add that."
        )
    may_be_short = width > 1 and sheet.frame.iloc[:, -1].fillna("").eq("").any()
    if len(grid) < lines or may_be_short or width > len(filled(header)) + has_row_names:
        _check_records(_records(content, separator), separator, sheet, header, name)
    sheet.decimal_point = {";": False, ",": True}.get(separator)
    sheet.remarks.insert(0, f"Text in {encoding}, separated by {_SEPARATORS[separator]}.")
    return sheet


def _has_row_names(text: str, separator: str, sample: list[list[str]], body: pd.DataFrame) -> bool:
    """Whether each row starts with a name of its own that the header has no cell for, as in R."""
    header, *rows = filter(filled, sample)
    if {len(row) for row in rows} != {len(header) + 1} or not all(map(str.strip, header)):
        return False
    names = body[0][body[0] != ""].dropna()
    if not names.is_unique or names.str.fullmatch(_FRACTION).any() or body.iloc[:, -1].eq("").all():
        return False
    # Between commas, the further cell may be a value's decimals, unless the file rules that out.
    has_points = any(_FRACTION.fullmatch(cell) and "." in cell for row in rows for cell in row)
    is_quoted = text.startswith('"') and f'\n"{rows[0][0]}",' in text[:MAX_LINE_BYTES]
    return separator != "," or has_points or (is_quoted and rows[0][0].isdigit())


def _records(content: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    return enumerate(_reader(io.TextIOWrapper(io.BytesIO(content), "utf-8"), separator), start=1)


def _unparsed(records: Iterable[tuple[int, list[str]]], width: int, source: str) -> BFSRError:
    """Why a file has no grid: a row is too long, or else the last one never ends."""
    number = 0
    try:
        for number, record in records:
            if len(record) > width:
                return too_many_cells(source, number)
    except csv.Error:  # the open cell is past that module's limit
        number += 1
    return BFSRError(f"{source}, row {number}: a quote is opened and never closed.")


def _check_records(
    records: Iterable[tuple[int, list[str]]],
    separator: str,
    sheet: Sheet,
    header: list[str],
    source: str,
) -> None:
    """Refuse a row whose values may have slipped a column, or that has swallowed other rows."""
    width = max(i for i, name in enumerate(header, start=1) if name.strip())
    kept, first, number = set(sheet.row_numbers), sheet.header_row or 0, 0
    try:
        for number, record in records:
            if number > first and len(record) > len(header) and filled(record[width:]):
                raise too_many_cells(source, number)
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
            below = {len(row) - len(rows[position]) for row in rows[position + 1 :] if filled(row)}
            return False, below in ({0}, {1}) and any(map(is_data, rows[-1]))  # 1: row names
        return True, max(widths.values())

    best = max(samples, key=merit)
    if not any(merit(best)):  # one column, or no header
        best = next(
            (s for s in "\t;|" if s in start), "," if "," in start.partition("\n")[0] else "\t"
        )
    return best, samples[best]
