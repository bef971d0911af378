"""Public tables by name, dealt out to simulated sites. The outcome column is `target`."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

import pandas as pd
from platformdirs import user_cache_path

from ..errors import BFSRError, suggest
from .partitions import Partition, partition
from .reading import read_table

TARGET = "target"
DEMO = "diabetes"
PMLB_URL = "https://github.com/EpistasisLab/pmlb/raw/master/datasets"


@dataclass(frozen=True)
class PublicTable:
    """A table of the Penn Machine Learning Benchmarks, with the paper's training size."""

    source: str
    training_rows: int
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
}
DATASETS = (DEMO, *PMLB)


def load_dataset(name: str) -> pd.DataFrame:
    if name == DEMO:
        from sklearn.datasets import load_diabetes  # slow to import

        return load_diabetes(as_frame=True, scaled=False).frame
    if name not in PMLB:
        raise BFSRError(f"There is no dataset {name!r}. {suggest(name, DATASETS)}")
    frame = read_table(locate(PMLB[name])).frame
    return pd.get_dummies(frame, columns=list(PMLB[name].one_hot), dtype=float)


def simulate_sites(name: str, sites: int, seed: int) -> Partition:
    """The demo's mildly unequal sites, or the paper's most heterogeneous setting."""
    table = load_dataset(name)
    if name == DEMO:
        return partition(table, TARGET, sites=sites, seed=seed, size_ratio=0.3, alpha=10)
    rows = PMLB[name].training_rows
    return partition(table, TARGET, sites=sites, seed=seed, size_ratio=0.1, alpha=1, rows=rows)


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
