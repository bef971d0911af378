"""How often a searched formula gets the warning that sites disagree."""

from typing import Any

import numpy as np
import pandas as pd

from bfsr_flower import fit
from bfsr_flower.config import PartitionConfig
from bfsr_flower.tables.datasets import TARGET, simulate_sites

_QUICK = {"posterior.sampler": "laplace", "posterior.draws": 100}


def _flagged(sites: dict[str, pd.DataFrame], seed: int) -> dict[str, Any]:
    summary = fit(sites, TARGET, seed=seed, settings=_QUICK).summary()
    flagged = sorted(
        (c for c in summary["agreement"].values() if c["disagree"]), key=lambda c: -c["q"]
    )
    return {"terms": [constant["term"] for constant in flagged]}


def shuffled_sites(dataset: str, seed: int) -> dict[str, Any]:
    """The usual three sites' rows, dealt out again at random to sites of the same sizes."""
    tables = [
        s.frame for s in simulate_sites(dataset, TARGET, PartitionConfig(), seed).sites.values()
    ]
    rows = pd.concat(tables).sample(frac=1, random_state=seed)
    owners = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    return _flagged({f"site-{i}": own for i, own in rows.groupby(owners)}, seed)


def statin_sites(seed: int) -> dict[str, Any]:
    split = simulate_sites("statin", TARGET, PartitionConfig(site_column="site"), seed)
    return _flagged({name: site.frame for name, site in split.sites.items()}, seed)
