"""A formula as a reader is shown it: with the digits that matter, where a given one has twelve."""

import re

import numpy as np

from ..formulas.evaluation import evaluate
from ..formulas.parsing import respelt
from .predictive import Ensemble
from .records import ModelRecord

_FEWEST, _MOST = 4, 12
_WRITTEN = 8  # a number of up to so many digits is the user's own, or has been rounded already
_HARMLESS = 0.1  # of the formula's standard error


def unbroken_parts(formula: str) -> list[str]:
    """A line may end after a product's sign or a bracket, and so not within a name or a power."""
    return re.split(r"(?<=[*/(])(?<!\*\*)(?!\*)", formula)


def rounded(formula: str, digits: int) -> str:
    def written(number: str) -> str:
        value = float(number)
        is_short = float(f"{value:.{_WRITTEN}g}") == value
        return number if is_short else f"{value:.{digits}g}"

    return respelt(formula, "number", written) if digits < _MOST else formula


@np.errstate(all="ignore")
def digits_that_matter(record: ModelRecord) -> int:
    """Judged at the inputs' means, and with each input in turn one SD to either side."""
    ensemble, used = Ensemble.of(record, None), sorted(record.used)
    steps = np.diag([own.spread for own in record.inputs])[:, used]
    x = ensemble.typical + np.hstack([np.zeros_like(ensemble.typical), steps, -steps])
    exact = evaluate(ensemble.printed, x)
    room = _HARMLESS * (ensemble.predictors(x) - ensemble.effects[:, None]).std(axis=0)
    for digits in range(_FEWEST, _MOST):
        tree = record.tree(rounded(record.formulas[0].formula, digits))
        if not (np.abs(evaluate(record.family.link.predictor(tree), x) - exact) > room).any():
            return digits
    return _MOST
