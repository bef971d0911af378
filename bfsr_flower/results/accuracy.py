"""How predictions compare with observed outcomes."""

import numpy as np
import pandas as pd

from ..formulas.evaluation import Array
from ..statistics.judging.performance import concordance


def held_out_figures(predictions: pd.DataFrame, y: Array) -> dict[str, float]:
    """R², the AUC of a yes/no outcome, and the shares of outcomes within the intervals.

    A row without a prediction is outside its intervals, and makes R² NaN.
    """
    figures = {"r2": float(1 - np.mean((predictions["prediction"].to_numpy() - y) ** 2) / y.var())}
    if set(np.unique(y)) == {0, 1}:
        figures["auc"] = concordance(predictions["prediction"].to_numpy(), -y)[0]
    for level in (50, 95):
        inside = (predictions[f"lower_{level}"] <= y) & (y <= predictions[f"upper_{level}"])
        figures[f"w{level}"] = float(inside.mean())
    return figures
