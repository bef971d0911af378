"""The peer: Operon on the pooled rows, for 100 generations on one thread."""

import time
from typing import Any

import numpy as np
import pandas as pd
import sympy
from pyoperon.sklearn import SymbolicRegressor

from bfsr_flower.formulas.evaluation import Array

_SYMBOLS = ("add", "sub", "mul", "div", "log", "exp", "sin", "constant", "variable")
_POWERS = ("pow", "sqrt", "square")


class Operon:
    """On tables it does best with standardised columns. A law needs its units kept, and powers."""

    def __init__(
        self, rows: pd.DataFrame, seed: int, law: bool = False, population: int = 100
    ) -> None:
        self._names = [name for name in rows if name != "target"]
        self._centre, self._scale = rows.mean() * (not law), rows.std(ddof=0).replace(0, 1)
        self._model = SymbolicRegressor(
            allowed_symbols=",".join(_SYMBOLS + _POWERS * law),
            generations=100,
            population_size=population,
            pool_size=population,
            max_length=20,
            max_evaluations=2**40,
            optimizer_iterations=10,
            objectives=["r2", "length"],
            model_selection_criterion="bayesian_information_criterion",
            random_state=seed,
            n_threads=1,
        )
        outcome = (rows["target"] - self._centre["target"]) / self._scale["target"]
        inputs, started, cpu_started = self._inputs(rows), time.perf_counter(), time.process_time()
        self._model.fit(inputs, outcome.to_numpy(copy=True))
        self.seconds = time.perf_counter() - started
        self.cpu_seconds = time.process_time() - cpu_started

    def _inputs(self, rows: pd.DataFrame) -> Array:
        """A copy, since Operon refuses a read-only array."""
        return np.array(((rows - self._centre) / self._scale)[self._names], float, order="F")

    def predict(self, rows: pd.DataFrame) -> Array:
        """A row where the formula is undefined gets the training mean."""
        scaled = np.nan_to_num(self._model.predict(self._inputs(rows)), posinf=0, neginf=0)
        return self._centre["target"] + self._scale["target"] * scaled.astype(float)

    def formula(self) -> Any:
        """On Operon's own scale, with its names X1, X2, ..."""
        text = self._model.get_model_string(self._model.model_, 12)
        return sympy.sympify(text.replace("^", "**"))

    def complexity(self) -> int:
        return len(list(sympy.preorder_traversal(self.formula())))

    def in_units(self) -> Any:
        units = {
            sympy.Symbol(f"X{i + 1}"): (sympy.Symbol(name) - self._centre[name]) / self._scale[name]
            for i, name in enumerate(self._names)
        }
        return self._centre["target"] + self._scale["target"] * self.formula().xreplace(units)
