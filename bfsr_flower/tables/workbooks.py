"""Reads Excel and Parquet files, whose cells have types of their own."""

import warnings
import zipfile
from itertools import islice
from pathlib import Path

import pandas as pd

from ..errors import BFSRError
from .layout import SAMPLE_ROWS, Sheet, filled, header_of, tidy
from .limits import MAX_BYTES, MAX_WORKBOOK_BYTES, check_limit, check_shape


def read_excel(path: Path) -> Sheet:
    import openpyxl  # slow to import

    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_limit(str(path), size, MAX_WORKBOOK_BYTES, "bytes")
    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore")  # about styles and extensions, which hold no values
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        visible = [page for page in book.worksheets if page.sheet_state == "visible"]
        widths = {}
        for page in visible:
            page.reset_dimensions()  # other programs write wrong ones
            rows = islice(page.values, SAMPLE_ROWS)
            widths[page] = [count for row in rows if (count := len(filled(row)))]
        tables = [page for page in visible if sum(count > 1 for count in widths[page]) > 1]
        if len(tables) > 1:
            raise BFSRError(
                f"{path} has tables on several sheets: {', '.join(repr(p.title) for p in tables)}. "
                "Hide the others, or save the right one in a file of its own."
            )
        page = tables[0] if tables else max(visible, key=lambda page: len(widths[page]))
        grid, width = [], 0
        for row in page.values:
            end = len(row)
            while end and row[end - 1] is None:  # cells that are formatted, but empty
                end -= 1
            grid.append(row[:end])
            check_shape(str(path), len(grid), width := max(width, end))
    position = header_of(grid[:SAMPLE_ROWS], str(path))
    body = pd.DataFrame(grid[position + 1 :], dtype=object)
    sheet = tidy(body, grid[position], position, str(path), padded=True)
    sheet.remarks.insert(0, f"Excel, sheet {page.title!r}.")
    return sheet


def read_parquet(path: Path) -> Sheet:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        facts = file.metadata
        check_shape(str(path), facts.num_rows, facts.num_columns)
        size = sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups))
        check_limit(str(path), size, MAX_BYTES, "bytes")
        frames, size = [file.schema_arrow.empty_table().to_pandas()], 0
        for batch in file.iter_batches(batch_size=4096):  # a dictionary can hide a large size
            check_limit(str(path), size := size + batch.nbytes, MAX_BYTES, "bytes")
            frames.append(batch.to_pandas())
    frame = pd.concat(frames[1:] or frames)
    return Sheet(frame.reset_index(drop=not any(frame.index.names)), remarks=["Parquet."])
