"""The paper's split of one table into a test set and unequal, dissimilar sites."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..errors import BFSRError

_QUANTILES = 10


@dataclass(frozen=True)
class Partition:
    sites: dict[str, pd.DataFrame]
    test: pd.DataFrame


def site_names(sites: int) -> list[str]:
    return [f"site-{i + 1:0{len(str(sites))}}" for i in range(sites)]


def site_sizes(rows: int, sites: int, size_ratio: float) -> list[int]:
    """Sizes that fall geometrically to `size_ratio` times the first, and sum to `rows`."""
    shares = np.geomspace(1, size_ratio, sites)
    edges = np.round(rows * np.cumsum(shares) / shares.sum()).astype(int)
    sizes = np.diff(edges, prepend=0)
    if sizes.min() < 1:
        raise BFSRError(f"{rows} rows are too few for {sites} sites. Use fewer sites.")
    return sizes.tolist()


def partition(
    table: pd.DataFrame,
    target: str,
    *,
    sites: int,
    seed: int,
    size_ratio: float,
    alpha: float,
    rows: int | None = None,
) -> Partition:
    """Hold out a quarter, and deal `rows` of the rest (all by default) to the sites.

    Each site draws its mix of the outcome's deciles from Dirichlet(alpha). When a decile runs out,
    the site takes the remainder from the other deciles, in the proportions of its mix.
    """
    rng = np.random.default_rng(seed)
    shuffled = table.iloc[rng.permutation(len(table))]
    test, pool = shuffled.iloc[: len(table) // 4], shuffled.iloc[len(table) // 4 :]
    if rows is not None and rows > len(pool):
        raise BFSRError(f"Cannot deal {rows} rows: {len(pool)} remain after the test set.")
    decile = (pool[target].rank(method="first").to_numpy(int) - 1) * _QUANTILES // len(pool)
    owner = np.full(len(pool), -1)
    for site, size in enumerate(site_sizes(rows or len(pool), sites, size_ratio)):
        mix = rng.dirichlet(np.full(_QUANTILES, alpha)) + 1e-12
        left = np.bincount(decile[owner < 0], minlength=_QUANTILES)
        taken = np.zeros(_QUANTILES, int)
        while short := size - taken.sum():
            open_mix = mix * (taken < left)
            taken = np.minimum(taken + rng.multinomial(short, open_mix / open_mix.sum()), left)
        for q, count in enumerate(taken):
            owner[np.flatnonzero((decile == q) & (owner < 0))[:count]] = site
    return Partition({name: pool[owner == i] for i, name in enumerate(site_names(sites))}, test)
