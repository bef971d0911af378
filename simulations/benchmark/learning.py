"""Trials of updating, of the drift check, and of `multi_objective` beside the default."""

from typing import Any

import numpy as np
import pandas as pd

from bfsr_flower import BFSRError, Model, fit, update
from bfsr_flower.config import PartitionConfig
from bfsr_flower.tables.datasets import TARGET, simulate_sites

Record = dict[str, Any]
_QUICK = {"posterior.sampler": "laplace", "posterior.draws": 100}
_SORTED = {"data.accept": f"unit_differs:x,unit_differs:{TARGET}"}  # as a sorted batch may look
# Each formula, the same as pandas evaluates it at the true constants, and the noise.
FORMULAS = {
    "linear": ("c0 + c1*x + c2*z", "4 + 1.7*x - 2*z", 1.5),
    "decay": ("c0 + c1*exp(c2*x)", "1.3 + 7.7*exp(-0.43*x)", 0.3),
    "saturation": ("c0*x/(c1 + x)", "12*x/(4 + x)", 0.5),
    "powers": ("c0*x**c1*z**c2", "2*x**0.7*z**-1.2", 0.5),
}
ORDERS = ("shuffled", "rising", "falling")
CHANGES = {"none": "", "level": f"{TARGET} = {TARGET} + 1.5", "heavy tails": ""}


def _rows(law: str, count: int, rng: np.random.Generator, heavy: bool = False) -> pd.DataFrame:
    _, truth, sigma = FORMULAS[law]
    table = pd.DataFrame({"x": rng.uniform(0.5, 10, count), "z": rng.uniform(1, 3, count)})
    noise = rng.standard_t(4, count) / np.sqrt(2) if heavy else rng.normal(size=count)
    return table.assign(**{TARGET: table.eval(truth) + sigma * noise})


def batches(law: str, order: str, seed: int) -> Record:
    """Ten batches of 30 rows, against all 300 at once. The worst parameter's errors."""
    table, formula = _rows(law, 300, np.random.default_rng(seed)), FORMULAS[law][0]
    if order != "shuffled":
        table = table.sort_values("x", ascending=order == "rising")
    model = fit({"site": table[:30]}, TARGET, formula=formula, seed=seed)
    try:
        for start in range(30, 300, 30):
            model = update(model, {"site": table[start : start + 30]}, seed=seed, settings=_SORTED)
    except BFSRError:
        return {"mean_error": None, "sd_error": None}
    whole = fit({"site": table}, TARGET, formula=formula, settings={"posterior.draws": 20_000})
    got, wanted = (pd.DataFrame(m.summary()["parameters"]).T for m in (model, whole))
    return {
        "mean_error": float(((got["mean"] - wanted["mean"]) / wanted["sd"]).abs().max()),
        "sd_error": float((got["sd"] / wanted["sd"] - 1).abs().max()),
    }


def alarms(old_rows: int, change: str, repeats: int) -> Record:
    """A new model and a new batch of 100 rows in each repeat."""
    rng, fired, heavy = np.random.default_rng(old_rows), 0, change == "heavy tails"
    for _ in range(repeats):
        old, new = (_rows("linear", count, rng, heavy) for count in (old_rows, 100))
        model = fit({"old": old}, TARGET, formula=FORMULAS["linear"][0], settings=_QUICK)
        new = new.eval(CHANGES[change]) if CHANGES[change] else new
        fired += update(model, {"new": new}).summary()["drift"]["detected"]
    return {"rate": fired / repeats}


def table_alarms(dataset: str, seed: int) -> Record:
    """A searched formula from 400 rows of a real table, and 25 further batches of 100."""
    rows = simulate_sites(dataset, TARGET, PartitionConfig(), seed).test.frame
    model = fit({"old": rows[:400]}, TARGET, seed=seed, settings=_QUICK)
    drawn = [rows[400:].sample(100, random_state=i) for i in range(25)]
    return {
        "rate": np.mean([update(model, {"new": b}).summary()["drift"]["detected"] for b in drawn])
    }


def _rmse(model: Model, rows: pd.DataFrame) -> float:
    return float(np.sqrt(((model.predict(rows)["prediction"] - rows[TARGET]) ** 2).mean()))


def discordant(method: str, seed: int) -> Record:
    """Two sites of 500 rows, and one of 50 where the slope of x is half as steep."""
    rng = np.random.default_rng(seed)

    def sites(*sizes: int) -> dict[str, pd.DataFrame]:
        north, south, small = (_rows("linear", size, rng) for size in sizes)
        return {
            "north": north,
            "south": south,
            "small": small.eval(f"{TARGET} = {TARGET} - 0.85*x"),
        }

    model = fit(sites(500, 500, 50), TARGET, method=method, seed=seed, settings=_QUICK)
    return {name: _rmse(model, rows) for name, rows in sites(2000, 2000, 2000).items()}


def ten_sites(dataset: str, method: str, seed: int) -> Record:
    split = simulate_sites(dataset, TARGET, PartitionConfig(clients=10), seed)
    sites, test = {name: site.frame for name, site in split.sites.items()}, split.test.frame
    model = fit(sites, TARGET, method=method, seed=seed, settings=_QUICK)
    r2 = 1 - _rmse(model, test) ** 2 / test[TARGET].var(ddof=0)
    return {"r2": float(r2), "complexity": model.summary()["complexity"]}
