"""Laws as they are measured: inputs over orders of magnitude, and noise in proportion."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import sympy

from bfsr_flower.formulas.evaluation import Array
from bfsr_flower.tables.datasets import TARGET

from . import contenders
from .data import data_path
from .laws import IRRELEVANT, NOISE

FILE = "srsd.json"
COLLECTIONS = ("life sciences", "SRSD")
_ROWS, _CLOSE, _SPARE_NODES = 1000, 0.95, 4

# Written down before the search was made to find such laws, which was not tuned on them.
# A range whose ends differ twentyfold or more is sampled evenly in its logarithm.
LIFE_SCIENCES: dict[str, tuple[str, dict[str, tuple[float, float]]]] = {
    "Michaelis-Menten": ("48*e*s/(0.35 + s)", {"e": (1e-9, 1e-6), "s": (0.005, 30)}),
    "competitive inhibition": ("9*s/(s + 2*(1 + i/0.4))", {"s": (0.05, 100), "i": (0.01, 20)}),
    "substrate inhibition": ("5*s/(0.8 + s + s**2/30)", {"s": (0.01, 1000)}),
    "Hill": ("m*c**2.7/(c**2.7 + 6900)", {"m": (0.5, 50), "c": (2, 300)}),
    "Arrhenius": ("4e11*c*exp(-9200/t)", {"c": (1e-4, 1), "t": (270, 420)}),
    "Eyring": ("2.084e10*t*exp(-g/(8.314*t))", {"t": (270, 400), "g": (5e4, 9e4)}),
    "Nernst": ("0.08617*t*log(a/b)", {"t": (275, 320), "a": (0.1, 200), "b": (0.1, 200)}),
    "Henderson-Hasselbalch": ("6.1 + 0.4343*log(b/a)", {"b": (0.5, 100), "a": (0.05, 10)}),
    "Beer-Lambert": ("i*exp(-230*c*l)", {"i": (1, 1e4), "c": (1e-5, 5e-3), "l": (0.1, 5)}),
    "Stokes-Einstein": ("7.32e-25*t/(v*r)", {"t": (275, 370), "v": (3e-4, 1), "r": (1e-10, 1e-6)}),
    "Poiseuille": ("0.3927*p*r**4/l", {"p": (10, 1e4), "r": (1e-5, 1e-2), "l": (1e-3, 1)}),
    "Fick": ("d*(a - b)/x", {"d": (1e-11, 1e-8), "a": (1, 99), "b": (1, 99), "x": (1e-6, 1e-3)}),
    "Freundlich": ("2.3*m*c**0.42", {"m": (0.1, 100), "c": (0.001, 100)}),
    "Langmuir, two gases": ("3*a/(1 + 3*a + 0.5*b)", {"a": (0.005, 50), "b": (0.02, 100)}),
    "second-order decay": ("a/(1 + 0.07*a*t)", {"a": (0.01, 10), "t": (1, 1e4)}),
    "Stern-Volmer": ("f/(1 + 85*q)", {"f": (10, 1e5), "q": (1e-4, 1)}),
    "Forster": ("1/(1 + (r/5.4)**6)", {"r": (1, 25)}),
    "Debye-Huckel": ("-0.509*z**2*sqrt(i)/(1 + sqrt(i))", {"z": (1, 4), "i": (1e-5, 1)}),
    "Randles-Sevcik": ("2.7e5*c*sqrt(d*v)", {"c": (1e-7, 1e-4), "d": (1e-7, 1e-4), "v": (0.01, 9)}),
    "Mark-Houwink": ("1 + 1.1e-4*c*m**0.72", {"c": (0.01, 2), "m": (1e4, 1e7)}),
    "van Deemter": ("0.8 + 2.5/u + 0.06*u", {"u": (0.05, 300)}),
    "Du Bois": ("0.007184*w**0.425*h**0.725", {"w": (2, 200), "h": (45, 200)}),
    "metabolic theory": ("7e8*m**0.75*exp(-7400/t)", {"m": (1e-6, 1e3), "t": (275, 315)}),
    "von Bertalanffy": ("l*(1 - exp(-0.3*t))", {"l": (2, 400), "t": (0.1, 30)}),
    "logistic growth": ("k/(1 + 200*exp(-0.6*t))", {"k": (1e3, 1e9), "t": (0, 18)}),
    "Beddington-DeAngelis": ("0.7*n*p/(1 + 0.05*n + 0.3*p)", {"n": (1, 1e3), "p": (0.1, 100)}),
    "infusion": ("r*(1 - exp(-0.04*c*t))/c", {"r": (1, 500), "c": (0.5, 30), "t": (0.2, 48)}),
    "accumulation": ("d/(1 - exp(-0.693*t/h))", {"d": (1, 1e3), "t": (4, 48), "h": (1, 200)}),
    "well-stirred liver": ("q*f*c/(q + f*c)", {"q": (40, 120), "f": (0.005, 1), "c": (5, 2e4)}),
    "Bateman": ("0.03*d*(exp(-0.1*t) - exp(-1.2*t))", {"d": (5, 2000), "t": (0.1, 48)}),
}


@dataclass(frozen=True)
class MeasuredLaw:
    expression: Any
    ranges: dict[str, tuple[float, float]]
    sampling: dict[str, str]  # such as "log-uniform signed", "uniform" or "integer"

    @classmethod
    def of(
        cls,
        formula: str,
        ranges: dict[str, tuple[float, float]],
        sampling: dict[str, str] | None = None,
    ) -> Self:
        usual = {n: "log-uniform" if 0 < 20 * a <= b else "uniform" for n, (a, b) in ranges.items()}
        expression = sympy.sympify(formula, {name: sympy.Symbol(name) for name in ranges})
        return cls(expression, ranges, sampling or usual)

    def _values(self, name: str, count: int, rng: np.random.Generator) -> Array:
        kind, ends = self.sampling[name], self.ranges[name]
        is_log = kind.startswith("log")
        values = np.exp(rng.uniform(*np.log(ends), count)) if is_log else rng.uniform(*ends, count)
        if "signed" in kind:
            return rng.choice([-1, 1], count) * (np.floor(values) if "integer" in kind else values)
        return (np.floor(values) if "integer" in kind else values) * (1 - 2 * ("negative" in kind))

    @np.errstate(all="ignore")
    def split(self, seed: int = 0, rows: int = _ROWS) -> tuple[contenders.Sites, pd.DataFrame]:
        """Noisy sites and exact test rows, whose outcomes fit in single precision as in SRSD."""
        rng, count = np.random.default_rng(seed), 10 * rows
        table = pd.DataFrame({name: self._values(name, count, rng) for name in self.ranges})
        table[TARGET] = sympy.lambdify([*table], self.expression)(*table.to_numpy().T)
        table[IRRELEVANT] = 10 ** rng.uniform(-1, 1, count)
        table = table[table[TARGET].abs().between(1e-38, 1e38)]
        noisy = table[TARGET][:rows] * rng.normal(1, NOISE, len(table[:rows]))
        return contenders.dealt(table[:rows].assign(**{TARGET: noisy})), table[rows : 2 * rows]

    def is_matched(self, expression: Any, predictions: Array, test: pd.DataFrame) -> bool:
        """Whether a formula is as close as the noise on new rows, and about as short as the law."""
        ours, theirs = (len([*sympy.preorder_traversal(e)]) for e in (expression, self.expression))
        return bool(
            np.mean(np.abs(predictions / test[TARGET] - 1) < NOISE) >= _CLOSE
            and ours <= theirs + _SPARE_NODES
            and IRRELEVANT not in map(str, expression.free_symbols)
        )


def laws(collection: str) -> dict[str, MeasuredLaw]:
    """Those of "life sciences", or of "SRSD" if its file is there."""
    if collection != "SRSD":
        return {name: MeasuredLaw.of(*own) for name, own in LIFE_SCIENCES.items()}
    entries = json.loads(path.read_bytes()) if (path := data_path(FILE)).is_file() else {}
    return {n: MeasuredLaw.of(e["formula"], e["ranges"], e["sampling"]) for n, e in entries.items()}


def measured(collection: str, method: str, name: str) -> dict[str, Any]:
    law = laws(collection)[name]
    sites, test = law.split()
    fitted = contenders.run(method, sites, 0, {"posterior.max_models": 1}, law=True)
    is_matched = law.is_matched(fitted.expression, fitted.predict(test), test)
    return fitted.costs | {"formula": str(fitted.expression), "recovered": is_matched}
