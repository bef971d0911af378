"""The files of a result, and a way to write one so that it is never half written."""

import csv
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import BFSRError
from ..formulas.parsing import is_constant_name
from .records import FormulaRecord, PosteriorRecord

MODEL, SUMMARY, FRONT, POSTERIOR = "model.json", "summary.json", "front.csv", "posterior.nc"
REPORT, METHODS, TABLES, FIGURES = "report.html", "methods.txt", "tables", "figures"
# The files in `FIGURES` that are a result's. Any others are the user's own.
FIGURE_FILE = re.compile(
    r"(calibration(-by-site)?|decision-curve|performance-by-(site|subgroup)|survival|nomogram"
    r"|score-items|search-(sizes|pareto|progress)|(effect|agreement)-[0-9]+-[a-z0-9_]*)\.svg"
)
RESULT_FILES = (MODEL, SUMMARY, FRONT, POSTERIOR, REPORT)
_LONGEST_HEADER = 100_000
_LIKE_A_FORMULA = re.compile(r"(?!-[0-9.]+$)\s*[=+\-@]")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A failure is reported under this name, whichever temporary file it befell."""
    try:
        yield
    except OSError as error:
        raise BFSRError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path, which becomes `path` once the block has ended without an error."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def keep_private(folder: Path) -> None:
    """Makes it if need be. Only its owner can then reach what it holds."""
    with writing(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(OSError):  # as on a memory stick, which has no permissions
        folder.chmod(0o700)


def spreadsheet_text(table: pd.DataFrame) -> str:
    """As CSV. An apostrophe keeps a spreadsheet from taking text for a formula of its own."""
    table = table.set_axis([_as_text(str(name)) for name in table.columns], axis=1)
    for place, (_, column) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(column):
            cells = [_as_text(own) if isinstance(own, str) else own for own in column.tolist()]
            table.isetitem(place, pd.Series(cells, table.index, object))
    return table.to_csv(index=False)


def _as_text(cell: str) -> str:
    return "'" * bool(_LIKE_A_FORMULA.match(cell)) + cell.replace("\r\n", "\n").replace("\r", "\n")


def front_table(front: list[FormulaRecord], chosen: str, error: str) -> pd.DataFrame:
    rows = []
    for row in front:
        values = ",".join(
            f"{name}={v!r}" for name, v in row.values.items() if is_constant_name(name)
        )
        figures = row.complexity, row.bic, row.score, row.error
        rows.append([*figures, row.formula, row.template, values])
    columns = ["complexity", "bic", "score", error, "formula", "template", "initial_values"]
    table = pd.DataFrame(rows, columns=columns)
    table["recommended"] = table["formula"] == chosen
    return table.join(pd.DataFrame([row.objectives for row in front]))


def posterior_bytes(record: PosteriorRecord) -> bytes:
    """Made in memory, since HDF5 does not survive a full disk."""
    import xarray  # slow to import, and prediction does not need it

    shape = record.chains, record.count // record.chains
    axes = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    variables = {name: ([*axes], np.reshape(own, shape)) for name, own in record.draws.items()}
    attributes = {"template": record.template, "inference_library": "bfsr-flower"}
    dataset = xarray.Dataset(variables, axes, attributes)
    if sites := record.site_offsets:
        offsets = np.transpose([site.draws for site in sites.values()])
        dataset["site_offset"] = [*axes, "site"], offsets.reshape(*shape, len(sites))
        dataset = dataset.assign_coords(site=list(sites))
    dataset.to_netcdf(file := io.BytesIO(), group="posterior", engine="h5netcdf")
    return file.getvalue()


def write_predictions(path: Path, predictions: pd.DataFrame, kept: pd.DataFrame) -> None:
    """Replaces earlier predictions, which can be made again, but no file with other columns."""
    for name in kept.columns[kept.columns.str.lower().isin(predictions.columns.str.lower())]:
        raise BFSRError(f"The predictions have a column {name!r} of their own, so it is not kept.")
    text = spreadsheet_text(pd.concat([kept, predictions], axis=1))
    names = next(csv.reader(io.StringIO(text[:_LONGEST_HEADER])))
    with replacing(path) as partial:
        if path.exists() and path.stat().st_size:
            with path.open(encoding="utf-8", errors="replace") as file:
                old = next(csv.reader(io.StringIO(file.read(_LONGEST_HEADER))))
            if not {*names[kept.shape[1] :]} <= {*old} <= {*names}:
                raise BFSRError(
                    f"{path} exists and does not hold predictions with these columns. Name "
                    "another file."
                )
        partial.write_text(text, encoding="utf-8", newline="")
