"""How long `predict` takes with its intervals, beside writing its result as CSV."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from bfsr_flower import Model, fit
from bfsr_flower.families import FAMILIES

_TERMS = "c1*x + c2*log(z) + c3*x*w"
_WITH_EXPONENT = "c1*x**c4 + c2*log(z) + c3*x*w"


def inputs(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    x, z, w = rng.uniform(0, 2, rows), rng.uniform(1, 5, rows), rng.normal(size=rows)
    return pd.DataFrame({"x": x, "z": z, "w": w})


def outcomes(family: str, signal: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    rows, mean = len(signal), np.exp(1 + signal)
    if family == "survival":
        times, ends = rng.exponential(10 / mean), rng.uniform(1, 10, rows)
        return {"y": np.minimum(times, ends), "event": (times < ends).astype(int)}
    return {
        "y": {
            "gaussian": signal + rng.normal(0, 0.5, rows),
            "student_t": signal + 0.3 * rng.standard_t(4, rows),
            "lognormal": mean * rng.lognormal(0, 0.4, rows),
            "proportional": signal + rng.normal(0, np.hypot(0.2, 0.2 * signal)),
            "gamma": rng.gamma(4, mean / 4),
            "poisson": rng.poisson(mean),
            "negative_binomial": rng.poisson(rng.gamma(3, mean / 3)),
            "bernoulli": rng.binomial(1, expit(signal)),
            "ordinal": np.digitize(signal + rng.logistic(size=rows), [-1, 0, 1]),
        }[family]
    }


def fitted(family: str, rows: int = 2000, terms: str = _TERMS, **settings: Any) -> Model:
    """Of three sites, which differ a little in their level."""
    rng, sites = np.random.default_rng(0), {}
    for name, level in ("a", -0.2), ("b", 0.0), ("c", 0.2):
        table = inputs(rows // 3, rng)
        signal = level + table.eval("0.8*x - 0.5*log(z) + 0.2*x*w").to_numpy()
        sites[name] = table.assign(**outcomes(family, signal, rng))
    formula = terms if FAMILIES[family].has_level else f"c0 + {terms}"
    formula = f"exp({formula})" if FAMILIES[family].is_positive else formula
    settings |= {"model.likelihood": family} | (
        {"data.event": "event"} if family == "survival" else {}
    )
    return fit(sites, "y", formula=formula, settings=settings, seed=0)


def timed(model: Model, table: pd.DataFrame, **options: Any) -> dict[str, float]:
    """In CPU seconds."""
    start = time.process_time()
    predictions = model.predict(table, **options)
    predicted = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        predictions.to_csv(Path(folder) / "predictions.csv", index=False)
    predict, to_csv = predicted - start, time.process_time() - predicted
    return {"predict": predict, "to_csv": to_csv, "ratio": predict / to_csv}


def many_rows(family: str, exponent: bool) -> dict[str, float]:
    model = fitted(family, terms=_WITH_EXPONENT if exponent else _TERMS)
    rows = 10_000 if family == "proportional" else 300_000  # it alone is predicted row by row
    return timed(model, inputs(rows, np.random.default_rng(1)))
