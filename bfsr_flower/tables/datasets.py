"""Tables by name, dealt out to simulated sites. Their outcome column is `target`."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

import pandas as pd
from platformdirs import user_cache_path

from ..config import PartitionConfig
from ..errors import BFSRError, suggest
from .partitions import Partition, partition
from .readers.sources import SUFFIXES
from .reading import Table, read_table
from .synthetic import ripple, statin

TARGET = "target"
_DIABETES = "diabetes"
PMLB_URL = "https://github.com/EpistasisLab/pmlb/raw/master/datasets"


@dataclass(frozen=True)
class PublicTable:
    """A table of the Penn Machine Learning Benchmarks, with the paper's training size."""

    source: str
    training_rows: int | None  # None: all that the test set leaves
    checksums: tuple[str, ...]
    one_hot: tuple[str, ...] = ()


PMLB = {
    "pollen": PublicTable(
        "529_pollen", 600, ("2e9414f0216e75296ba4211c567dd8a60d269273b38f8e00bd8fea3a37d2e654",)
    ),
    "houses": PublicTable(
        "537_houses", 1200, ("d383fd58bb79760ffaf0b615942fd47d926a19e75a8f980b79fbe9ad479d9cbf",)
    ),
    "echo": PublicTable(
        "1199_BNG_echoMonths",
        1800,
        ("30c2a018122b17c9022336f6b575194d740bc438821c2d813e9d3804d517b480",),
    ),
    "breast": PublicTable(
        "1201_BNG_breastTumor",
        3000,
        (
            "04fff7b10bd53d73088db935026a3322ce4c9ad13de66affcc4daf6e08b22d94",
            "2a40dc95f45a00e7be96f848eca1fed7c323352a1f59b3070ed07cda4effc8f3",  # as of 2020
        ),
        one_hot=("breast-quad",),
    ),
    "bodyfat": PublicTable(
        "560_bodyfat", None, ("479f25b491115302fb2adaaa80f2670ab812154007d68ec5c566a45f6210d04d",)
    ),
}
_SYNTHETIC = {"ripple": (ripple, 600), "statin": (statin, 2400)}  # with their training rows
DATASETS = (_DIABETES, *PMLB, *_SYNTHETIC)


def simulate_sites(
    dataset: str,
    target: str,
    config: PartitionConfig,
    seed: int,
    features: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    encoding: str | None = None,
) -> Partition:
    """Split a named dataset, or the file at this path, into sites and a test set."""
    if dataset in DATASETS:
        frame, rows = _load(dataset)
        if not config.site_column:
            frame = frame.drop(columns="site", errors="ignore")
        table = Table.of(frame, f"The dataset {dataset!r}")
        config = config.model_copy(update={"rows": config.rows or rows})
    elif dataset.lower().endswith(SUFFIXES):
        table = read_table(Path(dataset), encoding)
    else:
        raise BFSRError(f"There is no dataset {dataset!r}. {suggest(dataset, DATASETS)}")
    return partition(table, target, config, seed, features, exclude)


def _load(name: str) -> tuple[pd.DataFrame, int | None]:
    """The table, and how many training rows the paper takes from it."""
    if name in _SYNTHETIC:
        generate, rows = _SYNTHETIC[name]
        return generate(), rows
    if name == _DIABETES:
        from sklearn.datasets import load_diabetes  # slow to import

        return load_diabetes(as_frame=True, scaled=False).frame, None
    public = PMLB[name]
    frame = read_table(locate(public)).typed()
    if name == "bodyfat":  # its outcome was computed from the density
        frame = frame.drop(columns="Density")
        frame["site"] = (frame["Age"] < 45).map({True: "age-22-to-44", False: "age-45-to-81"})
    frame = frame.astype(dict.fromkeys(public.one_hot, int))
    return pd.get_dummies(frame, columns=list(public.one_hot), dtype=float), public.training_rows


def locate(table: PublicTable) -> Path:
    """The table's file under BFSR_DATA_DIR, or else in the user's cache, downloaded if need be."""
    relative = Path("pmlb", table.source, f"{table.source}.tsv.gz")
    if (folder := os.environ.get("BFSR_DATA_DIR")) and (path := folder / relative).exists():
        return path
    cached = user_cache_path("bfsr-flower") / relative
    if not cached.exists():
        url = f"{PMLB_URL}/{table.source}/{relative.name}"
        way_out = f"Put the file at {relative} under the folder named by BFSR_DATA_DIR."
        try:
            with urlopen(url, timeout=60) as response:
                content = response.read()
        except OSError as error:
            raise BFSRError(f"Cannot download {url}: {error}. {way_out}") from None
        if hashlib.sha256(content).hexdigest() not in table.checksums:
            raise BFSRError(f"The download of {url} has an unknown checksum. {way_out}")
        cached.parent.mkdir(parents=True, exist_ok=True)
        partial = cached.with_suffix(f".{os.getpid()}")
        partial.write_bytes(content)
        partial.replace(cached)
    return cached
