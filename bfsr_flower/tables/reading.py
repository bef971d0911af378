"""Reads a table, and takes values from its columns by name.

Messages name the file, row and column at fault but never a cell's content, since a site's
messages travel to the coordinator.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ..config import DetectionLimits
from ..errors import BFSRError, suggest
from ..formulas.evaluation import Array
from .cells import TEXT, Cells, flag_of, is_data, level_key
from .encoding import Variable
from .limits import MAX_COLUMNS, check_limit
from .readers.columnar import as_pandas
from .readers.formats import read_sheet
from .readers.layout import Sheet
from .schema import column_key, site_name


class Table:
    discreet = False  # whether messages keep from listing its columns

    def __init__(self, sheet: Sheet, source: str, whole: "Table | None" = None) -> None:
        self.sheet, self.frame, self.source, self._whole = sheet, sheet.frame, source, whole
        self.columns = [str(name).strip() for name in sheet.frame.columns]
        self._parsed: dict[tuple[object, ...], Array] = {}
        self._positions = defaultdict(list)
        for position, name in enumerate(self.columns):
            self._positions[column_key(name)].append(position)

    @classmethod
    def of(cls, frame: object, source: str) -> "Table":
        if not isinstance(frame := as_pandas(frame), pd.DataFrame):
            raise BFSRError(
                f"{source} must be a pandas DataFrame, or a Polars or Arrow table, not "
                f"{type(frame).__name__}."
            )
        check_limit(source, frame.shape[1], MAX_COLUMNS, "columns")
        return cls(Sheet(frame.reset_index(drop=True)), source)

    def part(self, frame: pd.DataFrame) -> "Table":
        """Some of this table's rows and columns, which keep their row numbers."""
        return Table(replace(self.sheet, frame=frame), self.source, self._whole or self)

    def with_all_columns(self) -> "Table":
        """The same rows, with any columns that a `part` left out."""
        whole = self._whole or self
        if len(whole.columns) == len(self.columns):
            return self
        return whole.part(whole.frame.loc[self.frame.index])

    def has(self, name: str) -> bool:
        return column_key(name) in self._positions

    def lacks(self, name: str) -> str:
        """The message for a column that it does not have."""
        # In a file without a header, the names would be a patient's values.
        doubtful = self.discreet or any(map(is_data, self.columns))
        known = get_close_matches(name, self.columns, n=1) if doubtful else self.columns
        hint = suggest(name, known) if known else "Check that a row names the columns."
        return f"{self.source} has no column {name!r}. {hint}"

    def position(self, name: str) -> int:
        """The column called `name`, whatever its case and padding."""
        if not self.has(name):
            raise BFSRError(self.lacks(name))
        if len(found := self._positions[column_key(name)]) > 1:
            raise BFSRError(
                f"{self.source} has {len(found)} columns called {name!r}, counting other letter "
                "cases. Give each its own name."
            )
        return found[0]

    def repeats(self, name: str) -> bool:
        return len(self._positions.get(column_key(name), ())) > 1

    def cells(
        self, name: str, missing_codes: tuple[str, ...] = (), limits: DetectionLimits = "refuse"
    ) -> Cells:
        column = self.frame.iloc[:, self.position(name)]
        return Cells(column, missing_codes, self._codes(name), detection_limits=limits)

    def _codes(self, name: str) -> dict[str, object]:
        return self.sheet.codes.get(column_key(name), {})

    def cells_of(self, variable: Variable) -> Cells:
        """Value labels give way to their codes, if it is those that the study knows."""
        column = self.frame.iloc[:, self.position(variable.name)]
        if codes := self._codes(variable.name):
            levels = set(map(level_key, variable.levels))
            by_labels = {
                "number": False,
                "flag": all(flag_of(label) is not None for label in codes),
                "category": not all(map(is_data, levels)) or levels >= {*map(level_key, codes)},
            }
            if not by_labels[variable.kind]:
                column, codes = column.astype(object).map(codes), {}
        return Cells(
            column, variable.missing_codes, codes, variable.levels, variable.detection_limits
        )

    def place(self, row: int, name: str) -> str:
        """Where a cell is, for a message."""
        below = self.frame.index[row] + 1
        where = f"data row {below}"
        if self.sheet.header_row:
            where = f"row {self.sheet.header_row + below} ({where})"
        return f"{self.source}, {where}, column {name!r}"

    def typed(self) -> pd.DataFrame:
        """The frame, with each column that holds only numbers as floats."""
        frame = self.frame.copy()
        for i, name in enumerate(self.columns):
            if (cells := Cells(frame.iloc[:, i])).marks:
                frame.isetitem(i, self.read_numbers(name, cells))
        return frame

    def numbers_of(self, variable: Variable) -> Array:
        """Text that was parsed before is not sorted into cells again."""
        key = column_key(variable.name), variable.missing_codes, variable.detection_limits
        values = self._parsed.get(key)
        return (
            self.read_numbers(variable.name, self.cells_of(variable)) if values is None else values
        )

    def read_numbers(self, name: str, cells: Cells | None = None) -> Array:
        """`cells` are the column's, if they are at hand."""
        cells = cells or self.cells(name)
        key = column_key(name), cells.missing_codes, cells.detection_limits
        if (values := self._parsed.get(key)) is not None:
            return values
        if not cells.marks:
            row, cause = cells.fault()
            raise BFSRError(f"{self.place(row, name)}: {cause}.")
        values = cells.numbers(self._decimal_mark(name, cells))
        if (infinite := np.isinf(values)).any():
            raise BFSRError(f"{self.place(int(infinite.argmax()), name)}: the value is infinite.")
        if isinstance(self.frame.dtypes.iloc[self.position(name)], pd.StringDtype):
            self._parsed[key] = values
        return values

    def _decimal_mark(self, name: str, cells: Cells) -> str:
        """A column such as 1,234 and 5,678 follows the other columns, unless 850 is in it."""
        if cells.may_be_options and self._suggests_points():
            raise BFSRError(
                f"{self.place(cells.first_with(',') or 0, name)}: the comma could mark decimals, "
                "or part the options that were ticked. Write decimals with a point, or give each "
                "option a column."
            )
        if len(cells.marks) == 1:
            return min(cells.marks)
        point, comma = cells.first_with("."), cells.first_with(",")
        if point is None and comma is None:
            return "."
        evident = {mark for mark, _ in (self._whole or self)._marked_columns}
        usual = self.sheet.decimal_point
        usual = not cells.has_hundreds if usual is None else usual
        mark = None
        if comma is None and "," not in evident and (evident or usual):
            mark = "."
        elif len(evident) == 1 and (point is None or not self.sheet.decimal_point):
            mark = min(evident)
        if mark and (cells.first_with(mark) is None or not cells.crosses_a_thousand):
            return mark
        sign, row = ("point", point) if comma is None else ("comma", comma)
        raise BFSRError(
            f"{self.place(row or 0, name)}: the {sign} could mark decimals or thousands, and the "
            "file does not show which. Save it without thousands separators, and with another "
            "number of decimals than three."
        )

    def _suggests_points(self) -> bool:
        marked = (self._whole or self)._marked_columns
        evident = {mark for mark, may_be_options in marked if not may_be_options}
        return "," not in evident and bool(evident or self.sheet.decimal_point)

    @cached_property
    def _marked_columns(self) -> set[tuple[str, bool]]:
        columns = (Cells(column) for _, column in self.frame.items())
        return {(min(own.marks), own.may_be_options) for own in columns if len(own.marks) == 1}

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

    def texts(self, name: str) -> pd.Series:
        """A column as text, which is empty where a cell is."""
        column = self.frame.iloc[:, self.position(name)]
        return column.astype(TEXT).fillna("")

    def copies(self, names: Iterable[str]) -> pd.DataFrame:
        """Some columns as they were written, so that `007` keeps its zeros."""
        own = {self.columns[self.position(name)]: self.texts(name).to_numpy() for name in names}
        return pd.DataFrame(own, range(len(self.frame)), pd.Index([*own], dtype=str))

    def site_names(self, column: str) -> pd.Series:
        """Each row's text in a column, in the first spelling of those that differ only in case."""
        names = self.texts(column).str.strip()
        first: dict[str, str] = {}
        return names.map({n: first.setdefault(column_key(n), n) for n in names.unique()})


def read_table(path: Path, encoding: str | None = None) -> Table:
    return Table(read_sheet(path, encoding), str(path))


def read_sites(
    paths: Iterable[Path], site_column: str | None = None, encoding: str | None = None
) -> dict[str, Table]:
    """The sites in some files: one for each file, or for each value of `site_column`."""
    sites: dict[str, Table] = {}
    for path in paths:
        table = read_table(path, encoding)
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
