"""Reads a table, and takes numbers from its columns by name.

Messages name the file, row and column at fault but never a cell's content, since a site's
messages travel to the coordinator.
"""

import csv
import gzip
import warnings
import zlib
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import BFSRError, suggest
from ..formulas.evaluation import Array
from .schema import column_key

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")


class Table:
    def __init__(self, frame: pd.DataFrame, source: str) -> None:
        """`frame` is indexed by each row's position in `source`, which messages name."""
        self.frame, self.source = frame, source
        self.columns = [str(name).strip() for name in frame.columns]

    @classmethod
    def of(cls, frame: pd.DataFrame, source: str) -> "Table":
        if not isinstance(frame, pd.DataFrame):
            raise BFSRError(f"{source} must be a pandas DataFrame, not {type(frame).__name__}.")
        return cls(frame.reset_index(drop=True), source)

    def position(self, name: str) -> int:
        """The column called `name`, whatever its case and padding."""
        key = column_key(name)
        found = [i for i, column in enumerate(self.columns) if column_key(column) == key]
        if not found:
            raise BFSRError(f"{self.source} has no column {name!r}. {suggest(name, self.columns)}")
        if len(found) > 1:
            raise BFSRError(
                f"{self.source} has {len(found)} columns called {name!r}, counting other letter "
                "cases. Give each its own name."
            )
        return found[0]

    def numbers(self, names: Sequence[str], way_out: str = "") -> Array:
        """One row for each named column, with NaN for a missing value."""
        result = np.empty((len(names), len(self.frame)))
        for i, name in enumerate(names):
            cells = self.frame.iloc[:, self.position(name)]
            if cells.dtype.kind not in "biuf":
                cells = cells.astype(object)
                cells = cells.mask(cells.map(lambda cell: str(cell).strip() == "").astype(bool))
            values = pd.to_numeric(cells, errors="coerce")
            if values.dtype.kind == "c":
                raise BFSRError(f"{self.source}, column {name!r}: complex numbers are not read.")
            result[i] = values.to_numpy(float, na_value=np.nan)
            unread = ~np.isfinite(result[i]) & cells.notna().to_numpy()
            if unread.any():
                raise BFSRError(
                    f"{self.source}, data row {cells.index[unread.argmax()] + 1}, column {name!r}: "
                    "the value is not a finite number. Write numbers with a decimal point, and "
                    f"leave missing ones empty.{way_out}"
                )
        return result

    def split(self, column: str) -> dict[str, "Table"]:
        """One table for each value of a column, without that column."""
        position = self.position(column)
        labels = self.frame.iloc[:, position]
        names = labels.astype(object).map(lambda label: str(label).strip())
        if (absent := labels.isna() | (names == "")).any():
            raise BFSRError(
                f"{self.source}, data row {absent.idxmax() + 1}: the site column {column!r} is "
                "empty. Give every row a site."
            )
        rest = self.frame.iloc[:, [i for i in range(len(self.columns)) if i != position]]
        return {str(name): Table(rows, self.source) for name, rows in rest.groupby(names)}


def read_table(path: Path, text_column: str | None = None) -> Table:
    """A CSV or TSV file in UTF-8, gzipped or not. `text_column` is kept as it is written."""
    try:
        separator, header = _header(path)
        read = partial(
            pd.read_csv,
            path,
            sep=separator,
            header=0,
            names=range(len(header)),
            index_col=False,
            compression="gzip" if _is_gzip(path) else None,
            skip_blank_lines=len(header) > 1,
        )
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            frame = read()
            for i, name in enumerate(header):
                if text_column and column_key(name) == column_key(text_column):
                    frame[i] = read(usecols=[i], dtype=str, keep_default_na=False)[i]
    except FileNotFoundError:
        raise BFSRError(f"The file {path} does not exist. Check its name and folder.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or "it is damaged"
        raise BFSRError(f"Cannot read {path}: {cause}.") from None
    except UnicodeDecodeError:
        raise BFSRError(f"{path} is not text in UTF-8. Save it as 'CSV UTF-8'.") from None
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error):
        raise BFSRError(
            f"{path} has a row with more cells than its first line has names, or an unclosed "
            "quote. The first line must name every column."
        ) from None
    frame.columns = header
    unused = [not name.strip() and frame.iloc[:, i].isna().all() for i, name in enumerate(header)]
    return Table(frame.loc[:, ~np.array(unused)] if any(unused) else frame, str(path))


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _header(path: Path) -> tuple[str, list[str]]:
    """The separator that gives the first line the most names, and those names."""
    splits = []
    for separator in "\t;,":
        with (gzip.open if _is_gzip(path) else open)(path, "rt", encoding="utf-8-sig") as file:
            rows = csv.reader(file, delimiter=separator)
            header = next((row for row in rows if "".join(row).strip()), None)
        if header is None:
            raise BFSRError(f"{path} is empty. It needs a line of column names, then the rows.")
        splits.append((separator, header))
    return max(reversed(splits), key=lambda split: len(split[1]))


def site_name(path: Path) -> str:
    return Path(path.stem).stem if _is_gzip(path) else path.stem


def read_sites(paths: Iterable[Path], site_column: str | None = None) -> dict[str, Table]:
    """The sites in some files: one for each file, or for each value of `site_column`."""
    sites: dict[str, Table] = {}
    for path in paths:
        table = read_table(path, site_column)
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
