"""Varied tables of SRBench's black-box set, from the Penn Machine Learning Benchmarks."""

from pathlib import Path
from typing import Any

import pandas as pd

from bfsr_flower.config import PartitionConfig
from bfsr_flower.tables.datasets import TARGET, simulate_sites

from . import contenders
from .data import data_path

NAMES = (
    *("1027_ESL", "1089_USCrime", "195_auto_price", "197_cpu_act", "201_pol", "210_cloud"),
    *("229_pwLinear", "505_tecator", "522_pm10", "556_analcatdata_apnea2", "561_cpu"),
    *("574_house_16H", "586_fri_c3_1000_25", "666_rmftsa_ladata", "712_chscase_geyser1"),
)
_MOST_TRAINING_ROWS, _MOST_TEST_ROWS = 3000, 5000


def file(dataset: str) -> Path:
    return data_path("pmlb", dataset, f"{dataset}.tsv.gz")


def split(dataset: str, seed: int) -> tuple[contenders.Sites, pd.DataFrame]:
    """Three sites with three quarters of the shuffled rows, and the test rows."""
    rows = pd.read_csv(file(dataset), sep="\t", dtype=float).sample(frac=1, random_state=seed)
    rows = rows.rename(columns={name: f"v{i}" for i, name in enumerate(rows) if name != TARGET})
    cut = min(3 * len(rows) // 4, _MOST_TRAINING_ROWS)
    return contenders.dealt(rows.iloc[:cut]), rows.iloc[cut:].head(_MOST_TEST_ROWS)


def varied_table(dataset: str, method: str, seed: int) -> dict[str, Any]:
    sites, test = split(dataset, seed)
    fitted = contenders.run(method, sites, seed)
    return fitted.costs | {"r2": fitted.r2(test), "formula": str(fitted.expression)}


def search_time(dataset: str, seed: int) -> dict[str, Any]:
    """The search beside Operon at 100 x 100, on the paper's split of one of its tables."""
    tables = simulate_sites(dataset, TARGET, PartitionConfig(), seed).sites
    sites = {name: table.frame for name, table in tables.items()}
    ours, peer = (contenders.run(method, sites, seed).costs for method in ("bfsr", "operon"))
    return ours | {"operon_seconds": peer["cpu_seconds"]}
