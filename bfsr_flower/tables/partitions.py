"""Splits one table into a test set and simulated sites."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..config import PartitionConfig
from ..errors import BFSRError
from ..formulas.evaluation import Array
from .reading import Table
from .schema import column_key

_QUANTILES = 10


@dataclass(frozen=True)
class Partition:
    sites: dict[str, Table]
    test: Table


def partition(
    table: Table,
    target: str,
    config: PartitionConfig,
    seed: int,
    features: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
) -> Partition:
    """Hold out a quarter of the rows that have an outcome, and deal the rest or some of it."""
    rng = np.random.default_rng(seed)
    frame = table.frame[~np.isnan(_outcomes(table, target))]
    shuffled = frame.iloc[rng.permutation(len(frame))]
    test, pool = shuffled.iloc[: len(frame) // 4], shuffled.iloc[len(frame) // 4 :]
    if test.empty:
        raise BFSRError(f"{table.source} has too few rows to hold out a quarter of them.")
    rows = config.rows or len(pool)
    if rows > len(pool):
        raise BFSRError(f"Cannot deal {rows} rows: {len(pool)} remain after the test set.")
    if config.site_column:
        sites = table.part(pool.iloc[:rows]).split(config.site_column)
    else:
        if config.skew == "target":
            key = _outcomes(table.part(pool), target)
        else:
            wanted = set(map(column_key, features or table.columns))
            wanted -= set(map(column_key, (target, *exclude)))
            inputs = pool.loc[:, [column_key(c) in wanted for c in table.columns]]
            key = _first_component(table.part(inputs).typed())
        owner = _deal(key, site_sizes(rows, config.clients, config.last_share), config.alpha, rng)
        width = len(str(config.clients))
        sites = {
            f"site-{i + 1:0{width}}": table.part(pool[owner == i]) for i in range(config.clients)
        }
    if config.pooled:
        sites = {"pooled": table.part(pd.concat([site.frame for site in sites.values()]))}
    return Partition(sites, table.part(test))


def _outcomes(table: Table, target: str) -> Array:
    """Numbers in the outcome's order. Two classes of text are numbered."""
    cells = table.cells(target)
    if cells.marks or cells.is_meant_as_numbers:
        return table.read_numbers(target, cells)
    return np.where(cells.missing, np.nan, cells.levels[1])


def site_sizes(rows: int, sites: int, size_ratio: float) -> list[int]:
    """Sizes that fall geometrically to `size_ratio` times the first, and sum to `rows`."""
    if size_ratio > 0 and sites <= rows:
        shares = np.geomspace(1, size_ratio, sites)
        edges = np.round(rows * np.cumsum(shares) / shares.sum()).astype(int)
        if (sizes := np.diff(edges, prepend=0)).min() >= 1:
            return sizes.tolist()
    raise BFSRError(f"{rows} rows are too few for {sites} sites. Use fewer or more equal sites.")


def _first_component(inputs: pd.DataFrame) -> Array:
    """The first principal component of the standardised numeric columns."""
    inputs = inputs.select_dtypes(["number", "bool"]).astype(float)
    z = np.nan_to_num(((inputs - inputs.mean()) / inputs.std()).to_numpy(), posinf=0, neginf=0)
    if not z.any():
        raise BFSRError("No numeric input varies, so none can shift between sites.")
    direction = np.linalg.eigh(z.T @ z)[1][:, -1]
    return z @ direction * np.sign(direction[np.abs(direction).round(9).argmax()])


def _deal(key: Array, sizes: list[int], alpha: float, rng: np.random.Generator) -> Array:
    """Each row's site, or -1. A site draws its mix of the key's deciles from Dirichlet(alpha).

    When a decile runs out, the site takes the remainder from the others, in its own proportions.
    """
    decile = np.argsort(np.argsort(key, kind="stable")) * _QUANTILES // len(key)
    owner = np.full(len(key), -1.0)
    waiting = [np.flatnonzero(decile == q) for q in range(_QUANTILES)]
    for site, size in enumerate(sizes):
        mix = rng.dirichlet(np.full(_QUANTILES, alpha)) + 1e-12
        left, taken = np.array(list(map(len, waiting))), np.zeros(_QUANTILES, int)
        while short := size - taken.sum():
            open_mix = mix * (taken < left)
            taken = np.minimum(taken + rng.multinomial(short, open_mix / open_mix.sum()), left)
        for q, count in enumerate(taken):
            owner[waiting[q][:count]], waiting[q] = site, waiting[q][count:]
    return owner
