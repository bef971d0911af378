"""How a formula's values compare with observed outcomes, in figures that hold no row."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..formulas.evaluation import Array, Evaluator
from ..formulas.parsing import parse
from ..formulas.tree import Node, with_constants
from .estimates import LocalFit
from .likelihood import Likelihood

_GROUPS = 10
_MOST_CELLS = 2 * 10**7  # rows times draws; a long table has a narrow posterior, and needs few
_FEWEST_DRAWS = 25
_BLOCK_CELLS = 2**18
_SHIFT = with_constants(parse("c0 + x", lambda _: 0), [0.0])
_LINE = with_constants(parse("c0 + c1*x", lambda _: 0), [0.0, 1.0])


@dataclass(frozen=True)
class Performance:
    """Means over the rows that have a prediction. A figure with no weight is undetermined."""

    rows: int
    rows_undefined: int
    outcome_mean: float
    outcome_variance: float
    squared_error: float
    misfit: float
    auc: float | None
    intercept: float  # of the calibration, with its slope held at 1
    intercept_weight: float  # its precision if sigma were 1, as is the next
    slope: float
    slope_weight: float
    covered: tuple[int, ...]  # the rows within their 50% and 95% intervals, if there are any
    groups: Array  # by rising prediction: rows, mean prediction, mean outcome


def auc(scores: Array, y: Array) -> float | None:
    """The chance that a yes outscores a no. A tie counts half."""
    yes, no = scores[y == 1], np.sort(scores[y == 0])
    if not (len(yes) and len(no)):
        return None
    below = np.searchsorted(no, yes, "left") + np.searchsorted(no, yes, "right")
    return float(below.mean() / (2 * len(no)))


def _calibration(tree: Node, likelihood: Likelihood, values: Array, y: Array) -> list[float]:
    """The last constant of a regression of the outcome on the values, and its weight."""
    fit = LocalFit(tree, likelihood, values[None], y)
    free = list(range(len(fit.start)))
    step = fit.optimum(fit.step(fit.start, free), free)
    if not (step.errors[-1] > 0 and step.unit_errors[-1] > 1e-150):
        return [0.0, 0.0]
    return [float(step.values[-1]), float(step.unit_errors[-1] ** -2)]


def _groups(predictions: Array, y: Array, fewest: int, fewest_in_class: int) -> Array:
    """Up to ten groups of like size. Ties stay together, and too small a group joins the next."""
    order = np.argsort(predictions, kind="stable")
    predictions, y, rows = predictions[order], y[order], len(y)

    def enough(start: int, end: int) -> bool:
        count = end - start
        rarer = min(yes := y[start:end].sum(), count - yes) if fewest_in_class else 0
        return count >= fewest and not 0 < rarer < fewest_in_class

    count, cuts = min(_GROUPS, rows // fewest), [0]
    for cut in np.searchsorted(predictions, predictions[np.arange(count) * rows // max(count, 1)]):
        if enough(cuts[-1], cut) and enough(cut, rows):
            cuts.append(int(cut))
    spans = [(a, b) for a, b in pairwise([*cuts, rows]) if enough(a, b)]
    return np.reshape([(b - a, predictions[a:b].mean(), y[a:b].mean()) for a, b in spans], (-1, 3))


@np.errstate(all="ignore")
def coverage(tree: Node, draws: Array, x: Array, y: Array) -> tuple[int, int]:
    """How many outcomes lie in the central 50% and 95% of their predictive distribution."""
    from scipy.special import ndtr  # slow to import, and most messages do not need it

    draws = draws[:: -(-len(draws) // max(_MOST_CELLS // len(y), _FEWEST_DRAWS))]
    sigmas, step, below = (
        np.exp(draws[:, -1:]),
        max(_BLOCK_CELLS // len(draws), 1),
        np.empty(len(y)),
    )
    for start in range(0, len(y), step):
        block = slice(start, start + step)
        centres = Evaluator(tree, x[:, block]).values(draws[:, :-1])
        defined = np.abs(centres) < 1e150
        below[block] = ndtr((y[block] - centres) / sigmas).sum(0, where=defined) / defined.sum(0)
    return int((np.abs(below - 0.5) <= 0.25).sum()), int((np.abs(below - 0.5) <= 0.475).sum())


def performance(
    values: Array,
    y: Array,
    likelihood: Likelihood,
    covered: tuple[int, ...],
    undefined: int,
    fewest: tuple[int, int] | None,
) -> Performance:
    """`fewest` bounds a calibration group's rows, and those of a class in it. None: no groups."""
    predictions, binary = likelihood.mean(values), not likelihood.least_squares
    intercept, intercept_weight = _calibration(_SHIFT, likelihood, values, y)
    slope, slope_weight = _calibration(_LINE, likelihood, values, y)
    return Performance(
        rows=len(y),
        rows_undefined=undefined,
        outcome_mean=float(y.mean()),
        outcome_variance=float(y.var()) if np.ptp(y) else 0.0,
        squared_error=float(np.mean((predictions - y) ** 2)),
        misfit=max(float(likelihood.misfits(values, y).mean()), 0.0),
        auc=auc(values, y) if binary else None,
        intercept=intercept,
        intercept_weight=intercept_weight,
        slope=slope,
        slope_weight=slope_weight,
        covered=covered,
        groups=_groups(predictions, y, fewest[0], fewest[1] * binary)
        if fewest
        else np.empty((0, 3)),
    )
