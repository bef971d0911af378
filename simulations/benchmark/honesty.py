"""Whether the figures and intervals of a searched formula hold, where the effects are weak."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score, roc_auc_score

from bfsr_flower import fit

_POPULATION, _TREATMENT = 10_000, -0.5
WEIGHTS = {  # of 20 standard normal inputs
    "none": np.zeros(20),
    "weak": np.append(np.tile([0.25, -0.2, 0.15, -0.1], 2), np.zeros(12)),
    "few": np.append([0.7, -0.45, 0.3], np.zeros(17)),
}
ROWS = {"number": 300, "yes/no": 600}


def _table(outcome: str, effects: str, rows: int, rng: np.random.Generator) -> pd.DataFrame:
    x = pd.DataFrame(rng.normal(size=(rows, 20))).add_prefix("x")
    predictor = x @ WEIGHTS[effects]
    if effects != "none":
        x["treated"] = rng.integers(0, 2, rows)
        predictor += _TREATMENT * x.treated
    if outcome == "number":
        return x.assign(y=predictor + rng.normal(size=rows))
    return x.assign(y=1 * (predictor - 1 > rng.logistic(size=rows)))


def default_run(outcome: str, effects: str, seed: int) -> dict[str, Any]:
    """The stated figures beside the true one, and whether each effect's interval holds."""
    rng = np.random.default_rng(seed)
    table, new = (_table(outcome, effects, rows, rng) for rows in (ROWS[outcome], _POPULATION))
    settings = {"posterior.sampler": "laplace", "search.required": [*table.filter(["treated"])]}
    model = fit({f"site-{i}": table.iloc[i::3] for i in range(3)}, "y", settings=settings)
    summary, score = model.summary(), r2_score if outcome == "number" else roc_auc_score
    name, covered = summary["headline"]["figure"], {}
    for effect in summary["effects"] or ():
        column, ends = effect["input"], [effect["lower_95"], effect["upper_95"]]
        low, high = ends if outcome == "number" else np.log(ends)
        if column == "treated":
            true = _TREATMENT
        else:
            true = WEIGHTS[effects][int(column[1:])] * (effect["to"] - effect["from"])
        covered.setdefault(column, bool(low <= true <= high))
    return {
        "true": score(new.y, model.predict(new).prediction),
        "headline": summary["headline"]["value"],
        "in_sample": summary["validation"]["in_sample"]["overall"][name],
        "treatment": covered.pop("treated", None),
        "others": [*covered.values()],
    }
