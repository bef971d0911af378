"""The benchmark's single measurements. Each returns a flat record."""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from typing import Any

import numpy as np
import pandas as pd

from bfsr_flower import fit
from bfsr_flower.config import PartitionConfig
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.datasets import TARGET, simulate_sites

from .. import measures
from . import contenders
from .contenders import QUICK, r2
from .deployment import SECURE
from .laws import HARD, LAWS
from .operon import Operon
from .recovery import is_true_form

Record = dict[str, Any]
_SCALING = {"search.generations": 2, "posterior.draws": 200, "posterior.max_models": 1}
_GROWTH = {"search.generations": 10, "posterior.max_models": 1}


def import_sampler() -> None:
    """So that no trial is charged for importing PyMC and ArviZ."""
    for module in ("bfsr_flower.sampling.smc", "arviz_stats.base"):
        import_module(module)


def table(dataset: str, sites: int, seed: int) -> Record:
    """With three sites: the default sampler, and Operon. With more: the search alone."""
    split = simulate_sites(dataset, TARGET, PartitionConfig(clients=sites), seed)
    plan = Plan(TARGET, make_config({} if sites == 3 else QUICK, seed=seed))
    record, model = measures.federated(plan, split)
    record["pareto_k"] = model.summary()["diagnostics"].get("pareto_k")
    record["least_squares_r2"] = measures.least_squares(plan, split)["r2"]
    if sites == 3:
        peer, test = (
            Operon(pd.concat(s.frame for s in split.sites.values()), seed),
            split.test.frame,
        )
        record |= {
            "operon_r2": r2(peer.predict(test), test[TARGET]),
            "operon_seconds": peer.seconds,
        }
        record["operon_complexity"] = peer.complexity()
    return record


def law(name: str, seed: int) -> Record:
    known = (LAWS | HARD)[name]
    sites = known.sites(seed)
    model = fit(sites, TARGET, seed=seed, settings=QUICK)
    peer = Operon(pd.concat(sites.values()), seed, law=True).in_units()
    return {
        "formula": model.formula,
        "recovered": is_true_form(model.sympy(), known),
        "operon_formula": str(peer),
        "operon_recovered": is_true_form(peer, known),
    }


def scaling(sites: int, rows: int) -> Record:
    """`rows` at each site, in a new process so that its peak memory is this run's alone."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(_scaling, sites, rows).result()


def growth(sites: int, rows: int, columns: int, seed: int) -> Record:
    """The cost of ten generations, with `rows` at each site."""
    return contenders.run("bfsr", _simulated(sites, rows, columns, seed), seed, _GROWTH).costs


def masked_table(dataset: str, seed: int, secure: bool) -> Record:
    split = simulate_sites(dataset, TARGET, PartitionConfig(), seed)
    plan = Plan(TARGET, make_config(QUICK | {SECURE: secure}, seed=seed))
    record, model = measures.federated(plan, split)
    return record | {"formula": model.formula}


def masked_sites(sites: int, secure: bool) -> Record:
    """The cost of ten generations on 200 rows and ten columns at each site."""
    return contenders.run(
        "bfsr", _simulated(sites, 200, 10, 0), 0, _GROWTH | {SECURE: secure}
    ).costs


def _simulated(sites: int, rows: int, columns: int, seed: int) -> dict[str, pd.DataFrame]:
    """The `columns` include the outcome, which depends on four of them."""
    rng, tables = np.random.default_rng(seed), {}
    for site in range(sites):
        x = pd.DataFrame(rng.uniform(1, 5, (rows, columns - 1))).add_prefix("x")
        outcome = rng.normal(x.x0 * x.x1 + 9 * np.exp(-0.7 * x.x2) + x.x3, 1)
        tables[f"site-{site}"] = x.assign(**{TARGET: outcome})
    return tables


def _scaling(sites: int, rows: int) -> Record:
    import_sampler()
    seconds = fit(_simulated(sites, rows, 20, 0), TARGET, settings=_SCALING).summary()["seconds"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return {"seconds": seconds["total"], "peak_gb": peak / 1e9}
