"""SRBench's Feynman laws (Udrescu and Tegmark 2020), with the ranges of PMLB's metadata."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import sympy

from bfsr_flower.errors import BFSRError
from bfsr_flower.tables.datasets import TARGET

from . import contenders, feynman_units
from .data import data_path
from .recovery import is_srbench_solution, is_true_form

FILE = "feynman.json"
NOISES = (0.0, 0.01, 0.1)
_TRAINING_ROWS, _TEST_ROWS = 2000, 400


@dataclass(frozen=True)
class FeynmanLaw:
    """Its columns are v0, v1, ..., since a table cannot hold both `m` and `M`."""

    name: str
    expression: Any
    ranges: dict[str, tuple[float, float]]
    variables: dict[str, str]  # each column's name in physics

    @classmethod
    def of(cls, name: str, formula: str, ranges: dict[str, tuple[float, float]]) -> "FeynmanLaw":
        variables = {f"v{i}": variable for i, variable in enumerate(ranges)}
        symbols = {variable: sympy.Symbol(column) for column, variable in variables.items()}
        by_column = {column: ranges[variable] for column, variable in variables.items()}
        return cls(name, sympy.sympify(formula, symbols), by_column, variables)

    def rows(self, count: int, rng: np.random.Generator) -> pd.DataFrame:
        columns = {column: rng.uniform(*ends, count) for column, ends in self.ranges.items()}
        outcome = sympy.lambdify(list(columns), self.expression)(*columns.values())
        return pd.DataFrame(columns | {TARGET: outcome})

    def split(self, noise: float) -> tuple[contenders.Sites, pd.DataFrame]:
        """Noisy sites and exact test rows. `noise` is a share of the outcome's root mean square."""
        rng = np.random.default_rng(0)
        rows = self.rows(_TRAINING_ROWS + _TEST_ROWS, rng)
        training, y = rows[:_TRAINING_ROWS], rows[TARGET][:_TRAINING_ROWS]
        noisy = y + noise * np.sqrt(np.mean(y**2)) * rng.normal(size=len(y))
        return contenders.dealt(training.assign(**{TARGET: noisy})), rows[_TRAINING_ROWS:]

    def units(self) -> dict[str, str]:
        own = {c: feynman_units.of_input(self.name, v) for c, v in self.variables.items()}
        return own | {TARGET: feynman_units.of_outcome(self.name)}

    def text(self, expression: Any) -> str:
        """A formula of the columns, in the law's own names."""
        names = {sympy.Symbol(c): sympy.Symbol(v) for c, v in self.variables.items()}
        return str(expression.xreplace(names))


def entries() -> dict[str, dict[str, Any]]:
    """Each law's `formula` and `ranges`, by its name."""
    path, layout = data_path(FILE), '{"LAW": {"formula": "m*a", "ranges": {"m": [1, 5], ...}}, ...}'
    if not path.is_file():
        raise BFSRError(f"There is no {path}. Set BFSR_DATA_DIR to the folder that holds {FILE}.")
    try:
        laws = json.loads(path.read_bytes()).items()
        return {name: {key: law[key] for key in ("formula", "ranges")} for name, law in laws}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise BFSRError(f"Cannot read {path}. It should hold {layout}.") from None


def feynman(name: str, noise: float, method: str) -> dict[str, Any]:
    law = FeynmanLaw.of(name, **entries()[name])
    sites, test = law.split(noise)
    settings: dict[str, Any] = {"posterior.max_models": 1}
    if method == contenders.WITH_UNITS:
        settings["search.units"] = ",".join(f"{c}:{unit}" for c, unit in law.units().items())
    fitted = contenders.run(method, sites, 0, settings, law=True)
    r2 = fitted.r2(test)
    return fitted.costs | {
        "formula": law.text(fitted.expression),
        "r2": r2,
        "recovered": is_true_form(fitted.expression, law),
        "srbench": is_srbench_solution(fitted.expression, law.expression, r2),
    }
