"""How often intervals hold when values are missing, and what imputing costs.

Run it as `python -m simulations.benchmark.gaps STUDIES`.
"""

import sys
import time
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from bfsr_flower import fit

TRUTH = {"c1": 0.5, "c2": 1.0}
_TERMS = {"normal": "marker", "skewed": "log(marker)", "category": "[marker=high]"}
_SITES = 4


class Study(NamedTuple):
    sites: dict[str, pd.DataFrame]
    formula: str
    settings: dict[str, Any]


def gappy_study(outcome: str, column: str, missing: str, seed: int, rows: int = 600) -> Study:
    """The marker is missing `at random`, given the outcome and age; `at one site`; or `nowhere`."""
    rng = np.random.default_rng(seed)
    age = rng.normal(size=rows)
    term = 0.6 * age + 0.8 * rng.normal(size=rows)
    table = pd.DataFrame({"age": age, "marker": np.exp(term) if column == "skewed" else term})
    if column == "category":
        table["marker"] = np.where(term > 0.5, "high", rng.choice(["low", "middle"], rows))
        term = 1.0 * (term > 0.5)
    predictor = TRUTH["c1"] * age + TRUTH["c2"] * term
    settings: dict[str, Any] = {"model.site_intercepts": False, "data.accept": "lone_value"}
    if outcome == "time":
        times = 100 * rng.weibull(1.3, rows) * np.exp(-predictor / 1.3)
        ends = rng.uniform(20, 250, rows)
        table["y"], table["died"] = np.minimum(times, ends), 1 * (times < ends)
        settings["data.event"], cause = "died", table.died
    elif outcome == "yes/no":
        table["y"] = cause = rng.binomial(1, expit(predictor - 1))
    else:
        table["y"] = predictor + rng.normal(size=rows)
        cause = table.y / 1.5
    if missing == "at random":
        table["marker"] = table.marker.mask(rng.random(rows) < expit(1.5 * cause + age / 2 - 1.6))
    sites = {f"site{i}": table[i::_SITES] for i in range(_SITES)}
    if missing == "at one site":
        sites["site0"] = sites["site0"].drop(columns="marker")
    return Study(sites, f"c0 + c1*age + c2*{_TERMS[column]}", settings)


def _cost(outcome: str, missing: str, is_given: bool) -> tuple[float, int]:
    """The CPU seconds and round trips of a default study."""
    sites, formula, settings = gappy_study(outcome, "normal", missing, seed=0)
    start = time.process_time()
    model = fit(sites, "y", formula=formula if is_given else None, settings=settings)
    return time.process_time() - start, model.summary()["round_trips"]


def main(studies: int = 200) -> None:
    outcomes = "number", "yes/no", "time"
    for outcome, missing in product(outcomes, ("at random", "at one site")):
        held, errors = [], []
        for seed in range(1000, 1000 + studies):
            sites, formula, settings = gappy_study(outcome, [*_TERMS][seed % 3], missing, seed)
            settings["posterior.sampler"] = "laplace"
            found = fit(sites, "y", formula=formula, settings=settings).summary()["parameters"]
            held += [found[c]["lower_95"] < v < found[c]["upper_95"] for c, v in TRUTH.items()]
            errors.append(found["c2"]["value"] - TRUTH["c2"])
        print(
            f"{outcome}, {missing}: {np.mean(held):.1%} hold, bias {np.mean(errors):+.3f}",
            flush=True,
        )
    _cost("number", "nowhere", is_given=True)  # loads the sampler
    for outcome, is_given in product(outcomes, (True, False)):
        whole, gappy = (_cost(outcome, missing, is_given) for missing in ("nowhere", "at random"))
        what = "given formula" if is_given else "search"
        print(f"{outcome}, {what}: {gappy[0] / whole[0]:.1f} times, {gappy[1] - whole[1]:+} trips")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
