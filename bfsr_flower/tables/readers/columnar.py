"""Reads Parquet files, and the tables of libraries other than pandas."""

import io
from typing import Any

import pandas as pd

from ..limits import MAX_BYTES, check_limit, check_shape
from .layout import Sheet
from .sources import Source


def read_parquet(source: Source) -> Sheet:
    from pyarrow import parquet

    with parquet.ParquetFile(io.BytesIO(source.read())) as file:
        facts = file.metadata
        check_shape(source.name, facts.num_rows, facts.num_columns)
        size = sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups))
        check_limit(source.name, size, MAX_BYTES, "bytes")
        frames, size = [file.schema_arrow.empty_table().to_pandas()], 0
        for batch in file.iter_batches(batch_size=4096):  # a dictionary can hide a large size
            check_limit(source.name, size := size + batch.nbytes, MAX_BYTES, "bytes")
            frames.append(batch.to_pandas())
    frame = pd.concat(frames[1:] or frames)
    return Sheet(frame.reset_index(drop=not any(frame.index.names)), remarks=["Parquet."])


def as_pandas(table: Any) -> Any:
    """A Polars or Arrow table as a DataFrame. Anything else comes back as it is."""
    if isinstance(table, pd.DataFrame):
        return table
    import narwhals

    own = narwhals.from_native(table, pass_through=True, eager_only=True)
    return own.to_pandas() if isinstance(own, narwhals.DataFrame) else table
