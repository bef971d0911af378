"""The tools that are compared, behind one interface and timed by the CPU's clock."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from bfsr_flower.api import run_study
from bfsr_flower.formulas.evaluation import Array
from bfsr_flower.protocol.dialogue import Dialogue
from bfsr_flower.study.coordinator import Groundwork
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.monitor import Monitor
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.datasets import TARGET
from bfsr_flower.tables.reading import Table

from .operon import Operon

Sites = Mapping[str, pd.DataFrame]
QUICK = {"posterior.sampler": "laplace"}
WITH_UNITS = "bfsr_units"
_POPULATIONS = {"operon": 100, "operon_10x": 1000}
METHODS = ("bfsr", WITH_UNITS, *_POPULATIONS)


@dataclass(frozen=True)
class Fitted:
    expression: Any  # in SymPy, on the columns' own scales
    predict: Callable[[pd.DataFrame], Array]  # the training mean where the formula is undefined
    costs: dict[str, Any]

    def r2(self, test: pd.DataFrame) -> float:
        return r2(self.predict(test), test[TARGET])


class _Uninterrupted(Monitor):
    def interrupt(self) -> None:
        raise KeyboardInterrupt  # a search that was cut short must not be stored as a trial


class _TimedFitting(Fitting):
    search_seconds = 0.0

    def _prepare(self, *arguments: Any) -> Dialogue[Groundwork]:
        """This stage is all that lies between the handshake and the posterior."""
        started = time.process_time()
        work = yield from super()._prepare(*arguments)
        self.search_seconds = time.process_time() - started
        return work


def r2(predicted: Any, y: pd.Series) -> float:
    error = np.mean((predicted - y.to_numpy()) ** 2)
    return float(np.nan_to_num(1 - error / y.var(ddof=0), nan=-1e9))


def dealt(rows: pd.DataFrame) -> Sites:
    """Three sites, which take the rows in turn."""
    return {f"s{first}": rows.iloc[first::3] for first in range(3)}


def run(
    method: str,
    sites: Sites,
    seed: int,
    settings: Mapping[str, Any] | None = None,
    law: bool = False,
) -> Fitted:
    """The `settings` are for bfsr, and `law` is for Operon, which gets the pooled rows."""
    if method in _POPULATIONS:
        peer = Operon(pd.concat(sites.values()), seed, law, _POPULATIONS[method])
        costs = {"complexity": peer.complexity(), "cpu_seconds": peer.cpu_seconds}
        return Fitted(peer.in_units(), peer.predict, costs)
    _warm_up()
    return _federated(sites, seed, settings or {})


@cache
def _warm_up() -> None:
    """So that no trial is charged for what a process imports or compiles once."""
    rows = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (90, 3)), columns=["x", "z", TARGET])
    _federated(dealt(rows), 0, {"search.generations": 1})


def _federated(sites: Sites, seed: int, settings: Mapping[str, Any]) -> Fitted:
    plan = Plan(TARGET, make_config({**QUICK, **settings}, seed=seed))
    study, started = _TimedFitting(plan, _Uninterrupted()), time.process_time()
    model = run_study(study, {name: Table.of(rows, name) for name, rows in sites.items()})
    costs = {"cpu_seconds": time.process_time() - started, "search_seconds": study.search_seconds}
    summary, mean = model.summary(), pd.concat(rows[TARGET] for rows in sites.values()).mean()
    return Fitted(
        model.sympy(),
        lambda rows: model.predict(rows)["prediction"].fillna(mean).to_numpy(),
        costs | {key: summary[key] for key in ("complexity", "round_trips")},
    )
