"""Whether the figures and intervals of a searched formula hold, where the effects are weak."""

from typing import Any

import numpy as np
import pandas as pd

from bfsr_flower import Model, fit
from bfsr_flower.formulas.evaluation import evaluate, jacobian
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.tree import constant_names, with_constants

_ROWS, _POPULATION, _STEPS = 300, 50_000, 5
_WEIGHTS = np.append(np.tile([0.25, -0.2, 0.15, -0.1], 2), np.zeros(12))
_QUICK = {"posterior.sampler": "laplace"}


def _table(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    x = pd.DataFrame(rng.normal(size=(rows, len(_WEIGHTS)))).add_prefix("x")
    return x.assign(y=x @ _WEIGHTS + rng.normal(size=rows))


def _population_constants(model: Model, table: pd.DataFrame) -> dict[str, float]:
    """Those that would fit the formula best to everyone, by Gauss-Newton steps."""
    summary, x = model.summary(), table.to_numpy().T
    tree = parse(summary["template"], list(table).index)
    names = constant_names(tree)
    values = np.array([summary["parameters"][name]["value"] for name in names])
    for _ in range(_STEPS):
        there = with_constants(tree, values)
        values += np.linalg.lstsq(jacobian(there, x).T, x[-1] - evaluate(there, x))[0]
    return dict(zip(names, values.tolist(), strict=True))


def weak_effects(seed: int) -> dict[str, Any]:
    """One study with five folds, and one that holds out two fifths of the same rows."""
    rng = np.random.default_rng(seed)
    table, everyone = _table(_ROWS, rng), _table(_POPULATION, rng)
    sites = {f"site-{i}": table.iloc[i::3] for i in range(3)}
    model = fit(sites, "y", seed=seed, settings=_QUICK | {"validation.folds": 5})
    kinds, rows = model.summary()["validation"], everyone[:5000]
    found = {kind: own["overall"]["r2"] for kind, own in kinds.items() if own}
    found["true"] = 1 - ((model.predict(rows).prediction - rows.y) ** 2).mean() / rows.y.var()
    model = fit(sites, "y", seed=seed, settings=_QUICK | {"validation.fraction": 0.4})
    truth, summary = _population_constants(model, everyone), model.summary()
    for key in "parameters", "confirmation":
        ends = summary[key] or {}
        found[key] = [
            ends[name]["lower_95"] <= value <= ends[name]["upper_95"]
            for name, value in truth.items()
            if name in ends and name != "c0"
        ]
    return found
