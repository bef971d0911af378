"""Reads a table, and takes values from its columns by name.

Messages name the file, row and column at fault but never a cell's content, since a site's
messages travel to the coordinator.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import BFSRError, suggest
from ..formulas.evaluation import Array
from .cells import Cells, is_data
from .delimited import read_delimited
from .layout import Sheet
from .limits import MAX_COLUMNS, check_limit
from .schema import column_key, site_name
from .workbooks import read_excel, read_parquet

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".xlsm", ".parquet")


class Table:
    discreet = False  # whether messages keep from listing its columns

    def __init__(self, sheet: Sheet, source: str, whole: "Table | None" = None) -> None:
        self.sheet, self.frame, self.source, self._whole = sheet, sheet.frame, source, whole
        self.columns = [str(name).strip() for name in sheet.frame.columns]
        self._parsed: dict[str, Array] = {}
        self._positions = defaultdict(list)
        for position, name in enumerate(self.columns):
            self._positions[column_key(name)].append(position)

    @classmethod
    def of(cls, frame: pd.DataFrame, source: str) -> "Table":
        if not isinstance(frame, pd.DataFrame):
            raise BFSRError(f"{source} must be a pandas DataFrame, not {type(frame).__name__}.")
        check_limit(source, frame.shape[1], MAX_COLUMNS, "columns")
        return cls(Sheet(frame.reset_index(drop=True)), source)

    def part(self, frame: pd.DataFrame) -> "Table":
        """Some of this table's rows and columns, which keep their row numbers."""
        return Table(replace(self.sheet, frame=frame), self.source, self._whole or self)

    def has(self, name: str) -> bool:
        return column_key(name) in self._positions

    def position(self, name: str) -> int:
        """The column called `name`, whatever its case and padding."""
        if not self.has(name):
            # In a file without a header, the names would be a patient's values.
            doubtful = self.discreet or any(map(is_data, self.columns))
            known = get_close_matches(name, self.columns, n=1) if doubtful else self.columns
            hint = suggest(name, known) if known else "Check that a row names the columns."
            raise BFSRError(f"{self.source} has no column {name!r}. {hint}")
        if len(found := self._positions[column_key(name)]) > 1:
            raise BFSRError(
                f"{self.source} has {len(found)} columns called {name!r}, counting other letter "
                "cases. Give each its own name."
            )
        return found[0]

    def cells(self, name: str) -> Cells:
        return Cells(self.frame.iloc[:, self.position(name)])

    def place(self, row: int, name: str) -> str:
        """Where a cell is, for a message."""
        below = self.frame.index[row] + 1
        where = f"data row {below}"
        if self.sheet.header_row:
            where = f"row {self.sheet.header_row + below} ({where})"
        return f"{self.source}, {where}, column {name!r}"

    def numbers(self, names: Sequence[str]) -> Array:
        """One row for each named column, with NaN for a missing value."""
        result = np.empty((len(names), len(self.frame)))
        for i, name in enumerate(names):
            result[i] = self.read_numbers(name)
        return result

    def typed(self) -> pd.DataFrame:
        """The frame, with each column that holds only numbers as floats."""
        frame = self.frame.copy()
        for i, name in enumerate(self.columns):
            if (cells := Cells(frame.iloc[:, i])).marks:
                frame.isetitem(i, self.read_numbers(name, cells))
        return frame

    def read_numbers(self, name: str, cells: Cells | None = None) -> Array:
        """`cells` are the column's, if they are at hand."""
        if (values := self._parsed.get(key := column_key(name))) is not None:
            return values
        cells = cells or self.cells(name)
        if not cells.marks:
            row, cause = cells.fault()
            raise BFSRError(
                f"{self.place(row, name)}: {cause}. Write a plain number, or leave the cell empty."
            )
        values = cells.numbers(self._decimal_mark(name, cells))
        if (infinite := np.isinf(values)).any():
            raise BFSRError(f"{self.place(int(infinite.argmax()), name)}: the value is infinite.")
        if isinstance(self.frame.dtypes.iloc[self.position(name)], pd.StringDtype):
            self._parsed[key] = values
        return values

    def _decimal_mark(self, name: str, cells: Cells) -> str:
        """A column such as 1,234 and 5,678 follows the file's other columns."""
        if len(cells.marks) == 1:
            return min(cells.marks)
        point, comma = cells.first_with("."), cells.first_with(",")
        if point is None and comma is None:
            return "."
        evident = (self._whole or self)._evident_marks
        usual = self.sheet.decimal_point
        usual = not cells.has_integers if usual is None else usual
        if comma is None and "," not in evident and (evident or usual):
            return "."
        if len(evident) == 1 and (point is None or not self.sheet.decimal_point):
            return min(evident)
        sign, row = ("point", point) if comma is None else ("comma", comma)
        raise BFSRError(
            f"{self.place(row or 0, name)}: the {sign} could mark decimals or thousands, and the "
            "file does not show which. Save it without thousands separators, and with another "
            "number of decimals than three."
        )

    @cached_property
    def _evident_marks(self) -> set[str]:
        columns = (Cells(column) for _, column in self.frame.items())
        return {min(marks) for cells in columns if len(marks := cells.marks) == 1}

    def split(self, column: str) -> dict[str, "Table"]:
        """One table for each value of a column, without that column."""
        position = self.position(column)
        names = self.site_names(column)
        if (absent := (names == "").to_numpy()).any():
            raise BFSRError(
                f"{self.place(int(absent.argmax()), column)}: the site column is empty. Give every "
                "row a site."
            )
        rest = self.frame.iloc[:, [i for i in range(len(self.columns)) if i != position]]
        return {str(name): self.part(rows) for name, rows in rest.groupby(names)}

    def site_names(self, column: str) -> pd.Series:
        """Each row's text in a column, in the first spelling of those that differ only in case."""
        names = self.frame.iloc[:, self.position(column)].astype(str).fillna("").str.strip()
        first: dict[str, str] = {}
        return names.map({n: first.setdefault(column_key(n), n) for n in names.unique()})


def read_table(path: Path) -> Table:
    """A CSV, TSV, Excel or Parquet file, known by its content and not by its name."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"\xd0\xcf\x11\xe0":
            raise BFSRError(
                f"{path} is in Excel's old format, or has a password. Save it as .xlsx or CSV."
            )
        reader = {b"PK\x03\x04": read_excel, b"PAR1": read_parquet}.get(start)
        sheet = reader(path) if reader else read_delimited(path, start.startswith(b"\x1f\x8b"))
    except BFSRError:
        raise
    except FileNotFoundError:
        raise BFSRError(f"The file {path} does not exist. Check its name and folder.") from None
    except Exception as error:  # each library has errors of its own, whose text may hold a cell
        cause = getattr(error, "strerror", None) or "it is damaged, or holds no table"
        raise BFSRError(f"Cannot read {path}: {cause}.") from None
    return Table(sheet, str(path))


def read_sites(paths: Iterable[Path], site_column: str | None = None) -> dict[str, Table]:
    """The sites in some files: one for each file, or for each value of `site_column`."""
    sites: dict[str, Table] = {}
    for path in paths:
        table = read_table(path)
        if table.frame.empty:
            raise BFSRError(f"{path} has column names but no rows.")
        found = table.split(site_column) if site_column else {site_name(path): table}
        for name in sorted(found.keys() & sites.keys()):
            raise BFSRError(
                f"{sites[name].source} and {path} both hold a site called {name!r}. Give each "
                "site its own name, and list each file once."
            )
        sites |= found
    return sites
