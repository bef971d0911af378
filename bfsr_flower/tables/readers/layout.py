"""Finds the table on a sheet: below its titles, and without blank rows, totals and footnotes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ...cautions import first_few
from ...errors import BFSRError
from ...formulas.evaluation import Array
from ..cells import MISSING, TEXT, Mask, is_data

SAMPLE_ROWS = 200
_LAST_ROWS = 10
_SUMMARY = re.compile(
    r"(grand )?(totals?|totale|sum|summe|somme|gesamt|mean|average|median|sd|min|max|count|n)\b.*"
)
Row = Sequence[object]


@dataclass
class Sheet:
    """`frame` is indexed by each row's position below the header."""

    frame: pd.DataFrame
    header_row: int | None = None  # counted from 1, as a spreadsheet shows it
    # Whether 1.234 is below two, if nothing in the file says. None: unless it is beside 850.
    decimal_point: bool | None = True
    remarks: list[str] = field(default_factory=list)  # how it was read
    cautions: list[str] = field(default_factory=list)  # what was left out, and might be data
    # For each column that holds value labels, by its key: the code behind each label.
    codes: dict[str, dict[str, object]] = field(default_factory=dict)

    @property
    def row_numbers(self) -> pd.Index:
        """Of the frame's rows, as a spreadsheet shows them."""
        return self.frame.index + 1 + (self.header_row or 0)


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
        texts = [text_of(cell) for cell in filled(sample[i])]
        absent = any(text.lower() in MISSING and text != "Na" for text in texts)  # sodium is a name
        return not (absent or any(map(is_data, filled(sample[i]))))

    def has_values(i: int) -> bool:
        return any(is_data(c) for row in sample[i + 1 : i + 3] for c in filled(row))

    full = next((i for i in rows if counts[i] == widest), 0)
    if widest == 1 and len(rows) > 2 and all(map(is_names, rows[:2])) and has_values(rows[1]):
        return rows[1] if all(is_data(filled(sample[i])[0]) for i in rows[2:]) else rows[0]
    if full > 1 and not counts[full - 1] and is_names(full) and has_values(full):
        return full
    for i, following in zip(rows, [*rows[1:], None], strict=False):
        unnamed_first = counts[i] == widest - 1 and not text_of(sample[i][0])
        if counts[i] <= widest / 2 and not unnamed_first:
            continue
        if following is not None and is_names(following):
            fuller = counts[following] - counts[i]
            # A title may be as wide as the header, if a blank row parts the two.
            if (fuller > 0 and not unnamed_first) or (following > i + 1 and has_values(following)):
                continue
        return None if all(map(is_data, filled(sample[i]))) else i
    return None


def header_of(sample: Sequence[Row], source: str) -> int:
    if not any(map(filled, sample)):
        raise BFSRError(f"{source} is empty. It needs a line of column names, then the rows.")
    if (position := find_header(sample)) is None:
        raise BFSRError(f"{source} has no row of column names above its values. Add one.")
    return position


def tidy(body: pd.DataFrame, header: Row, position: int, source: str, padded: bool) -> Sheet:
    """The sheet whose header stands at `position`. `body` holds every row below that.

    If it is `padded`, its last rows may be empty without being part of the table.
    """
    names = [text_of(cell) for cell in header] + [""] * (body.shape[1] - len(header))
    body = body.reindex(columns=range(len(names)))
    used = np.array([_texts(body[i]).ne("").to_numpy() for i in body], bool)
    sheet = Sheet(body, position + 1)
    first = next(i for i, name in enumerate(names) if name)
    beside = [i for i in range(first, len(names)) if not names[i] and used[i].any()]
    for i in beside:
        if (misplaced := _belong_to_table(body, used, i, bool(names[i - 1]))).any():
            raise too_many_cells(source, position + 2 + int(misplaced.argmax()))
    if beside:
        rows = first_few((position + 2 + np.flatnonzero(used[beside].any(axis=0))).tolist(), 1)
        sheet.cautions.append(f"Cells under no column name were skipped as remarks: row {rows}.")
        used[beside] = False
    counts = used.sum(axis=0)
    columns = [i for i, name in enumerate(names) if name or used[i].any()]
    kept = counts > 0
    if len(columns) == 1 and kept.any():  # there, a blank line is a missing value
        kept[: np.flatnonzero(kept)[-1] if padded else None] = True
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


def _belong_to_table(body: pd.DataFrame, used: Mask, column: int, adjoins: bool) -> Mask:
    """The cells under no name that are no remarks.

    They fill most rows, or they adjoin the table and look like the end of a row that has slipped.
    """
    if used[column].sum() > used.any(axis=0).sum() / 2:
        return used[column]
    texts, last = _texts(body[column]), _texts(body[column - 1])
    are_values = texts.map(is_data) | texts.isin(last)
    return used[column] & are_values.to_numpy(bool) & adjoins


def too_many_cells(source: str, row: int) -> BFSRError:
    return BFSRError(
        f"{source}, row {row}: there are more cells than the header has names. Name every "
        "column, and put quotes around a value that holds the separator, such as a decimal comma."
    )


def _texts(column: pd.Series) -> pd.Series:
    return column.astype(TEXT).fillna("").str.strip()


def _footers(body: pd.DataFrame, used: Mask, kept: Mask, columns: list[int]) -> list[int]:
    """The last rows, from the first that is a total or a remark, if all after it look so too.

    A label alone proves nothing: SD is also stable disease. It must stand apart, or among numbers,
    or beside values that are the columns' sums or means.
    """
    rows = np.flatnonzero(kept).tolist()
    if len(columns) < 2:
        return []
    for i in range(max(len(rows) - _LAST_ROWS, 1), len(rows)):
        row, column = rows[i], int(used[:, rows[i]].argmax())
        labels = [text_of(body.iloc[r, int(used[:, r].argmax())]).lower() for r in rows[i:]]
        alone = [
            used[:, r].sum() == 1 and _is_words(t) for r, t in zip(rows[i:], labels, strict=True)
        ]
        summaries = [bool(_SUMMARY.fullmatch(label)) for label in labels]
        if not all(a or s for a, s in zip(alone[1:], summaries[1:], strict=True)):
            continue
        apart, above = rows[i - 1] < row - 1, body.iloc[rows[max(i - 20, 0) : i], column]
        among_numbers = all(is_data(cell) for cell in above.dropna() if text_of(cell))
        if (
            (alone[0] and (apart or (among_numbers and " " in labels[0])))
            or (summaries[0] and (apart or among_numbers))
            or _adds_up(body.iloc[rows[: i + 1]], summaries[0])
        ):
            return rows[i:]
    return []


def _is_words(text: str) -> bool:
    return not is_data(text) and text not in MISSING


def _adds_up(rows: pd.DataFrame, labelled: bool) -> bool:
    """Whether the last row's numbers are all sums of those above, or if labelled, means."""

    def numbers(part: pd.DataFrame) -> Array:
        texts = part.astype(TEXT).replace(",", ".", regex=True)
        return texts.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)

    if len(rows) < 6:
        return False
    recent = numbers(rows.iloc[-6:])
    present = np.isfinite(recent[-1]) & np.isfinite(recent[:-1]).any(axis=0)
    stands_out = np.abs(recent[-1]) > 3 * np.abs(np.nan_to_num(recent[:-1])).max(axis=0)
    if not present.any() or not (labelled or stands_out[present].any()):
        return False
    values = numbers(rows.iloc[:, present])
    above, last = np.nan_to_num(values[:-1], posinf=0, neginf=0), values[-1]
    means = above.sum(axis=0) / np.isfinite(values[:-1]).sum(axis=0)
    is_sum = np.isclose(last, above.sum(axis=0), rtol=2e-3).all()
    return bool(is_sum or (labelled and np.isclose(last, means, rtol=0.01, atol=0.05).all()))
