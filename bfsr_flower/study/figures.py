"""The figures of one site's rows, or of several sites' together.

For a numeric outcome they equal those of the pooled rows. For a yes/no outcome so do the losses,
but the AUC compares rows within a site only, and there is no joint calibration: an average of small
sites' logistic estimates is badly biased.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..bayes.performance import Performance
from ..results.records import FiguresRecord, GroupRecord


def _mean(values: Sequence[float], weights: Sequence[float]) -> float | None:
    total = sum(weights)
    return float(np.dot(values, np.divide(weights, total))) if total else None


def pooled_figures(parts: Sequence[Performance], binary: bool) -> FiguresRecord:
    rows = sum(part.rows for part in parts)
    shares = np.array([part.rows / rows for part in parts])
    squared_error = float(shares @ [part.squared_error for part in parts])
    slopes, weights = [part.slope for part in parts], [part.slope_weight for part in parts]
    intercept = _mean([p.intercept for p in parts], [p.intercept_weight for p in parts])
    figures: dict[str, float | None] = {}
    if binary:
        if len(parts) > 1:
            intercept, weights = None, []
        pairs = [p.rows**2 * p.outcome_variance * (p.auc is not None) for p in parts]
        figures["auc"] = _mean([part.auc or 0.0 for part in parts], pairs)
        figures["log_loss"] = float(shares @ [part.misfit for part in parts]) / 2
        figures["brier"] = squared_error
    else:
        outcomes = np.array([part.outcome_mean for part in parts])
        predictions = outcomes - [part.intercept for part in parts]
        floor = (1e-13 * np.abs(outcomes).max()) ** 2  # rounding error of equal means
        outcomes, predictions = outcomes - shares @ outcomes, predictions - shares @ predictions
        variance = float(shares @ ([part.outcome_variance for part in parts] + outcomes**2))
        if (between := float(shares @ predictions**2)) > max(floor, 1e-20 * variance):
            slopes.append(float(shares @ (predictions * outcomes)) / between)
            weights.append(rows * between)
        figures["rmse"] = math.sqrt(squared_error)
        figures["r2"] = 1 - squared_error / variance if variance > floor else None
        if all(part.covered for part in parts):
            counts = np.sum([part.covered for part in parts], axis=0) / rows
            figures["coverage_50"], figures["coverage_95"] = counts.tolist()
    groups = parts[0].groups.tolist() if len(parts) == 1 else []
    return FiguresRecord(
        rows=rows,
        rows_undefined=sum(part.rows_undefined for part in parts),
        calibration_intercept=intercept,
        calibration_slope=_mean(slopes, weights),
        calibration_groups=[
            GroupRecord(rows=round(n), predicted=p, observed=o) for n, p, o in groups
        ],
        **{
            name: value
            for name, value in figures.items()
            if value is not None and math.isfinite(value)
        },
    )
