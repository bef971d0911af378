"""Which reader a file gets, by its first bytes."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...errors import BFSRError
from .columnar import read_parquet
from .decoding import check_encoding
from .delimited import read_delimited
from .labelled import read_labelled
from .layout import Sheet
from .sources import ZIP, Source, source_of
from .workbooks import read_old_workbook, read_zipped_workbook

_READERS: dict[bytes, Callable[[Source], Sheet]] = {
    ZIP: read_zipped_workbook,
    rb"\xd0\xcf\x11\xe0": read_old_workbook,
    rb"PAR1": read_parquet,
    rb"\$FL[23]": partial(read_labelled, "SPSS", "sav"),
    rb"<stata_dta>|[h-s][\x01\x02]\x01": partial(read_labelled, "Stata", "dta"),
    rb"\0{12}\xc2\xea\x81\x60": partial(read_labelled, "SAS", "sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": partial(read_labelled, "SAS transport", "xport"),
}


def read_sheet(path: Path, encoding: str | None = None) -> Sheet:
    check_encoding(encoding)
    try:
        start = (source := replace(source_of(path), encoding=encoding)).start()
        readers = (reader for mark, reader in _READERS.items() if re.match(mark, start))
        return next(readers, read_delimited)(source)
    except BFSRError:
        raise
    except FileNotFoundError:
        raise BFSRError(f"The file {path} does not exist. Check its name and folder.") from None
    except Exception as error:  # each library has errors of its own, whose text may hold a cell
        cause = getattr(error, "strerror", None) or "it is damaged, or holds no table"
        raise BFSRError(f"Cannot read {path}: {cause}.") from None
