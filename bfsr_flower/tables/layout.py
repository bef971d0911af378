"""Finds the table on a sheet: below its titles, and without blank rows, totals and footnotes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..errors import BFSRError
from .cells import MISSING, is_data

SAMPLE_ROWS = 200
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average", "median", "sd", "count")
Row = Sequence[object]


@dataclass
class Sheet:
    """`frame` is indexed by each row's position below the header."""

    frame: pd.DataFrame
    header_row: int | None = None  # counted from 1, as a spreadsheet shows it
    decimal_point: bool = True  # whether 1.234 is below two, if nothing in the file says otherwise
    remarks: list[str] = field(default_factory=list)  # how it was read
    cautions: list[str] = field(default_factory=list)  # what was left out, and might be data


def text_of(cell: object) -> str:
    return "" if cell is None else str(cell).strip()


def filled(row: Row) -> list[object]:
    return [cell for cell in row if text_of(cell)]


def find_header(sample: Sequence[Row]) -> int | None:
    """The position of the row of column names, or None if the table starts with its values."""
    counts = [len(filled(row)) for row in sample]
    rows = [i for i, count in enumerate(counts) if count]
    widest = max(counts, default=0)

    def is_names(i: int) -> bool:
        return not any(is_data(c) or text_of(c).lower() in MISSING for c in filled(sample[i]))

    for i, following in zip(rows, [*rows[1:], None], strict=False):
        unnamed_first = counts[i] == widest - 1 and not text_of(sample[i][0])
        if counts[i] <= widest / 2 and not unnamed_first:
            continue
        if following is not None and is_names(following):
            fuller = counts[following] - counts[i]
            # A title may be as wide as the header, if a blank row parts the two.
            values_follow = any(is_data(c) for row in sample[following:][1:3] for c in filled(row))
            if (fuller > 0 and not unnamed_first) or (following > i + 1 and values_follow):
                continue
        return None if all(map(is_data, filled(sample[i]))) else i
    return None


def header_of(sample: Sequence[Row], source: str) -> int:
    if not any(map(filled, sample)):
        raise BFSRError(f"{source} is empty. It needs a line of column names, then the rows.")
    if (position := find_header(sample)) is None:
        raise BFSRError(f"{source} has no row of column names above its values. Add one.")
    return position


def tidy(body: pd.DataFrame, header: Row, position: int, source: str) -> Sheet:
    """The sheet whose header stands at `position`. `body` holds every row below that."""
    names = [text_of(cell) for cell in header] + [""] * (body.shape[1] - len(header))
    body = body.reindex(columns=range(len(names)))
    used = np.array([_texts(body[i]).ne("").to_numpy() for i in body], bool)
    counts, sheet = used.sum(axis=0), Sheet(body, position + 1)
    first = next(i for i, name in enumerate(names) if name)
    for i in range(first, len(names)):
        if not names[i] and used[i].any():
            raise too_many_cells(source, position + 2 + int(used[i].argmax()))
    columns = [i for i, name in enumerate(names) if name or used[i].any()]
    kept = counts > 0
    if len(columns) == 1 and kept.any():  # there, a blank line is a missing value
        kept[: np.flatnonzero(kept)[-1]] = True
    elif kept.any() and (blank := int((~kept[: np.flatnonzero(kept)[-1]]).sum())):
        sheet.remarks.append(f"{blank} blank rows were skipped.")
    if any(map(text_of, header)) and position:
        sheet.remarks.append(f"The column names are in row {position + 1}.")

    for row in np.flatnonzero((_texts(body[first]) == names[first]) & (len(columns) > 1)):
        kept[row] = [text_of(cell) for cell in body.iloc[row].fillna("")] != names
    for footer in _footers(body, used, kept, columns):
        kept[footer] = False
        sheet.cautions.append(f"Row {position + 2 + footer} was skipped as a total or a footnote.")
    sheet.frame = body.loc[kept, columns].set_axis([names[i] for i in columns], axis=1)
    return sheet


def too_many_cells(source: str, row: int) -> BFSRError:
    return BFSRError(
        f"{source}, row {row}: there are more cells than the header has names. Name every "
        "column, and put quotes around a value that holds the separator, such as a decimal comma."
    )


def _texts(column: pd.Series) -> pd.Series:
    return column.astype(str).fillna("").str.strip()


def _footers(
    body: pd.DataFrame, used: np.ndarray, kept: np.ndarray, columns: list[int]
) -> list[int]:
    """The last rows, while each is a labelled total or a lone remark below a blank row."""
    found: list[int] = []
    rows = np.flatnonzero(kept)
    for row in rows[:0:-1][:10].tolist() if len(columns) > 1 else ():
        column = int(used[:, row].argmax())
        label, texts = body.iloc[row, column], _texts(body[column]).str.lower()
        own = texts.iloc[row]
        is_total = own.rstrip(":") in _TOTALS and (texts == own).sum() == 1
        is_remark = used[:, row].sum() == 1 and not is_data(label) and own not in MISSING
        apart = not kept[max(row - 3, rows[0]) : row].all()
        if not (is_total or (is_remark and (texts == own).sum() == 1 and (apart or " " in own))):
            break
        found.append(row)
    return found[::-1]
