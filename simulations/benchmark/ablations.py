"""What each of the search's tuned numbers is worth: its results with that number switched off."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from bfsr_flower import fit
from bfsr_flower.config import PartitionConfig
from bfsr_flower.search import settings
from bfsr_flower.tables.datasets import TARGET, simulate_sites

from .contenders import dealt, r2
from .laws import HARD, LAWS
from .recovery import is_true_form

NOTHING = "nothing"
_QUICK = {"posterior.sampler": "laplace", "posterior.draws": 100, "posterior.max_models": 1}
# For each number, a value that switches it off. The first are measured on regressions.
FOR_REGRESSIONS: dict[str, Any] = {
    "SKEWED": math.inf,
    "KNOTS": 0.0,
    "CONTRASTS": 0,
    "PAIRED": (0, 0),
    "NO_EFFECT": 0.0,
    "ALIKE": 0.0,
    "PULL": 0.0,
    "BALANCING_STEPS": 0,
    "LOGARITHM": 0.0,
    "RELIEF": 0.0,
    "SHRUNK": 0.0,
    "LEAST_PENALTY": math.inf,
    "HARMLESS_INFLATION": math.inf,
    "LITTLE": 0.0,
    "CARRIERS": 0,
    "TAME": 0.0,
    "MOST_SWING": math.inf,
    "HOPE": 0.0,
    "TUNING_STEPS": 0,
    "PATIENCE": 1,
}
FOR_LAWS: dict[str, Any] = {
    "MOST_WAVES": 0,
    "INPUT": 0.0,
    "FUNCTION": 0.0,
    "NESTING": 0.0,
    "TIE": 0.0,
    "EXPONENT_BIT": 0.0,
    "WAVE": 0.0,
    "LOOKS": 1,
    "ASKED_FOR_A_LAW": settings.ASKED,
    "PATIENCE_FOR_A_LAW": settings.PATIENCE,
}


@contextmanager
def switched_off(name: str) -> Iterator[None]:
    if name == NOTHING:
        yield
        return
    with patch.object(settings, name, (FOR_REGRESSIONS | FOR_LAWS)[name]):
        yield


def _simulated(kind: str, rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Twenty inputs, of which every fourth is skewed and every other one is yes or no."""
    z = rng.normal(size=(rows, 20))
    x, noise = z.copy(), rng.normal(size=rows)
    x[:, ::4], x[:, 1::2] = np.exp(z[:, ::4]), z[:, 1::2] > 0.5
    outcome = {
        "weak": z @ np.resize([0.16, -0.13, 0.1, -0.05, 0.0], 20) + noise,
        "uneven": 0.5 * z[:, 2] + noise * (0.3 + 0.5 * x[:, 0]),
        "noise": noise,
    }[kind]
    return pd.DataFrame(x).add_prefix("x").assign(**{TARGET: outcome})


def regression(switch: str, dataset: str, seed: int) -> dict[str, Any]:
    """On Houses, or on 300 simulated rows: `weak` effects, `uneven` noise, or pure `noise`."""
    options = dict(_QUICK)
    if dataset == "houses":
        split = simulate_sites(dataset, TARGET, PartitionConfig(), seed)
        sites, test = {name: own.frame for name, own in split.sites.items()}, split.test.frame
    else:
        rng, options["model.likelihood"] = np.random.default_rng(seed), "gaussian"
        sites, test = dealt(_simulated(dataset, 300, rng)), _simulated(dataset, 5000, rng)
    with switched_off(switch):
        model = fit(sites, TARGET, seed=seed, settings=options)
    predicted = model.predict(test)["prediction"].fillna(test[TARGET].mean()).to_numpy()
    return {"r2": r2(predicted, test[TARGET]), "complexity": model.summary()["complexity"]}


def law(switch: str, name: str, seed: int) -> dict[str, Any]:
    known = (LAWS | HARD)[name]
    with switched_off(switch):
        model = fit(known.sites(seed), TARGET, seed=seed, settings=_QUICK)
    return {
        "recovered": is_true_form(model.sympy(), known),
        "complexity": model.summary()["complexity"],
    }
