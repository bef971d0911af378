"""Writes results so that none is half written, and none is overwritten by accident."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import BFSRError
from .records import FormulaRecord, PosteriorRecord

MODEL, SUMMARY, FRONT, POSTERIOR = "model.json", "summary.json", "front.csv", "posterior.nc"
REPORT = "report.html"
RESULT_FILES = (MODEL, SUMMARY, FRONT, POSTERIOR, REPORT)


def check_folder(folder: Path, force: bool) -> None:
    """Refuse, before any work is done, a folder that holds a result or cannot be written."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        held = [name for name in RESULT_FILES if (folder / name).exists()]
    except OSError as error:
        raise BFSRError(f"Cannot write to {folder}: {error.strerror}.") from None
    if folder.suffix == ".json":
        raise BFSRError(f"{folder} is the name of a file. Name a folder for the results.")
    if not nearest.is_dir():
        raise BFSRError(f"{nearest} is a file. Name a folder for the results.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise BFSRError(f"There is no permission to write to {nearest}. Name another folder.")
    if held and not force:
        raise BFSRError(
            f"{folder} already holds a result ({held[0]}). Name another folder, or pass --force "
            "(force=True in Python) to replace it."
        )


def check_update_folder(folder: Path, force: bool, old: Path) -> None:
    """As `check_folder`, but not even `force` replaces the model that is being updated."""
    new = folder / MODEL
    if os.path.exists(new) and new.samefile(old / MODEL if old.is_dir() else old):
        raise BFSRError(f"{folder} holds the model to update, which is kept. Name another folder.")
    check_folder(folder, force)


def fresh_folder(stem: str) -> Path:
    """The first of results/STEM, results/STEM-2, ... that does not exist."""
    names = (stem if i == 1 else f"{stem}-{i}" for i in count(1))
    return next(path for name in names if not (path := Path("results", name)).exists())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path, which becomes `path` once the block has ended without an error."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise BFSRError(f"Cannot write {path}: {error.strerror or error}.") from None


def write_summary(path: Path, summary: dict[str, Any]) -> None:
    text = json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8")


def spreadsheet_text(table: pd.DataFrame) -> str:
    """As CSV. An apostrophe keeps a spreadsheet from taking text for a formula of its own."""
    safe = table.replace({r"^(\s*[=+\-@])": r"'\1", r"\r\n?": "\n"}, regex=True)
    return safe.rename(columns=lambda name: str(name).replace("\r", "\n")).to_csv(index=False)


def write_table(path: Path, table: pd.DataFrame) -> None:
    path.write_text(spreadsheet_text(table), encoding="utf-8", newline="")


def front_table(front: list[FormulaRecord], chosen: str, error: str) -> pd.DataFrame:
    rows = []
    for row in front:
        values = ",".join(f"{name}={v!r}" for name, v in row.values.items() if name != "sigma")
        figures = row.complexity, row.bic, row.score, row.error
        rows.append([*figures, row.formula, row.template, values])
    columns = ["complexity", "bic", "score", error, "formula", "template", "initial_values"]
    table = pd.DataFrame(rows, columns=columns)
    table["recommended"] = table["formula"] == chosen
    return table.join(pd.DataFrame([row.objectives for row in front]))


def write_posterior(path: Path, record: PosteriorRecord) -> None:
    import xarray  # slow to import, and prediction does not need it

    draws = {name: np.reshape(d, (record.chains, -1)) for name, d in record.draws.items()}
    variables = {name: (("chain", "draw"), values) for name, values in draws.items()}
    coordinates = {
        "chain": np.arange(record.chains),
        "draw": np.arange(record.count // record.chains),
    }
    dataset = xarray.Dataset(
        variables,
        coords=coordinates,
        attrs={"template": record.template, "inference_library": "bfsr-flower"},
    )
    if sites := record.site_offsets:
        offsets = np.transpose([site.draws for site in sites.values()])
        dataset["site_offset"] = (
            ("chain", "draw", "site"),
            offsets.reshape(record.chains, -1, len(sites)),
        )
        dataset = dataset.assign_coords(site=list(sites))
    dataset.to_netcdf(path, group="posterior", engine="h5netcdf")


def write_predictions(path: Path, predictions: pd.DataFrame) -> None:
    """Replaces earlier predictions, which can be made again, but no other file."""
    header = ",".join(predictions.columns).encode()
    with replacing(path) as partial:
        if path.exists() and path.stat().st_size:
            with path.open("rb") as file:
                if file.readline(len(header) + 2).rstrip(b"\r\n") != header:
                    raise BFSRError(
                        f"{path} exists and does not hold predictions. Name another file."
                    )
        write_table(partial, predictions)
