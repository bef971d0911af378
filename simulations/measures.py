"""Fits one federation, or a baseline on its rows, and scores the result on its test set."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bfsr_flower.api import run_study
from bfsr_flower.config import UpdateConfig
from bfsr_flower.errors import BFSRError
from bfsr_flower.families.observations import Observations
from bfsr_flower.formulas.evaluation import Array
from bfsr_flower.results.accuracy import held_out_figures
from bfsr_flower.results.model import Model, predict_table, record_of
from bfsr_flower.site.answers.survey import survey
from bfsr_flower.site.selection import select_rows
from bfsr_flower.study.coordinator import Study
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.handshake.encoding import Encoder
from bfsr_flower.study.monitor import Monitor
from bfsr_flower.study.plan import Plan
from bfsr_flower.study.update.stage import Updating
from bfsr_flower.tables.columns import outcome_values, role_values
from bfsr_flower.tables.partitions import Partition
from bfsr_flower.tables.reading import Table

Metrics = dict[str, Any]


class _Meter(Monitor):
    to_sites = from_sites = 0

    def interrupt(self) -> None:
        raise KeyboardInterrupt  # a search that was cut short must not pass for a finished job

    def count_bytes(self, to_sites: int, from_sites: int) -> None:
        self.to_sites += to_sites
        self.from_sites += from_sites


def _complete_rows(plan: Plan, split: Partition) -> tuple[Array, Array]:
    """The training and test rows, as sites would encode them: the inputs, then the outcome."""
    answers = {name: survey(table, plan.survey()) for name, table in split.sites.items()}
    encoding = Encoder(replace(plan, formula=None), answers).agreed()[0]
    wanted = slice(len(encoding.inputs) + 1)
    training = [select_rows(table, encoding).usable[wanted] for table in split.sites.values()]
    return np.hstack(training), select_rows(split.test, encoding).usable[wanted]


def _scores(predictions: pd.DataFrame, y: Array, fallback: float) -> Metrics:
    """Where the formula is undefined, a row is outside its intervals and gets `fallback`."""
    filled = predictions.fillna({"prediction": fallback, "predictive_mean": fallback})
    with np.errstate(over="ignore"):
        averaged = held_out_figures(filled.assign(prediction=filled["predictive_mean"]), y)
        figures = held_out_figures(filled, y) | {"r2_predictive_mean": averaged["r2"]}
    finite = {name: max(value, -1e100) for name, value in figures.items()}  # JSON has no infinity
    finite["rmse"] = float(y.std() * np.sqrt(1 - finite["r2"]))
    return finite | {"rows_undefined": int(predictions["prediction"].isna().sum())}


def _tested(model: Model, test: Table) -> Metrics:
    record, predictions = record_of(model), predict_table(model, test)
    complete = ~predictions["note"].str.contains("no prediction: .* is missing").to_numpy()
    encoding, family = record.encoding, record.family
    roles = (role_values(test, role) for role in encoding.roles if role.key in family.needs)
    outcomes = np.array([outcome_values(test, encoding), *roles])
    complete = complete & ~np.isnan(outcomes).any(axis=0)
    rows, predictions = Observations(outcomes[:0], outcomes).take(complete), predictions[complete]
    if family.predicts_outcomes or family.classes == 2:
        return _scores(predictions, rows.y, record.target_mean)
    # R² is then the share of a constant prediction's squared error, or Brier score, that is saved.
    mean = family.observed(rows).mean()
    filled = predictions["prediction"].fillna(mean).to_numpy()
    error, plain = (family.squared_errors(own, rows).mean() for own in (filled, mean + 0 * filled))
    return {
        "concordance": family.concordance(filled, rows)[0],
        "r2": float(1 - error / plain),
        "rmse": float(np.sqrt(error)),
        "rows_undefined": int(predictions["prediction"].isna().sum()),
    }


def _measured(model: Model, meter: _Meter) -> Metrics:
    summary = model.summary()
    metrics = {key: summary[key] for key in ("complexity", "round_trips")}
    metrics["seconds"] = summary["seconds"]["total"]
    metrics |= {f"seconds_{stage}": summary["seconds"][stage] for stage in ("search", "posterior")}
    metrics |= {"bytes_to_sites": meter.to_sites, "bytes_from_sites": meter.from_sites}
    metrics["bytes_sent"] = meter.to_sites + meter.from_sites
    return metrics | {key: summary[key] for key in ("formula", "diagnostics", "warnings")}


def federated(plan: Plan, split: Partition) -> tuple[Metrics, Model]:
    model = run_study(Fitting(plan, meter := _Meter()), split.sites)
    return _tested(model, split.test) | _measured(model, meter), model


def continual(plan: Plan, split: Partition, site_column: str | None) -> tuple[Metrics, Model]:
    """A fit to the first site, then an update with each other. `stages` has each one's figures."""
    first, *later = split.sites
    own_test = split.test.split(site_column).get(first) if site_column else None
    settings = {"update.forgetting": plan.config.update.forgetting}
    plan = replace(plan, config=plan.config.model_copy(update={"update": UpdateConfig()}))
    stages: list[Metrics] = []

    def absorb(name: str, study: Study, meter: _Meter) -> Model:
        model = run_study(study, {name: split.sites[name]})
        stages.append({"site": name} | _tested(model, split.test) | _measured(model, meter))
        stages[-1]["drift"] = model.summary().get("drift")
        if own_test:
            stages[-1]["first_rmse"] = _tested(model, own_test)["rmse"]
        return model

    model = absorb(first, Fitting(plan, meter := _Meter()), meter)
    for name in later:
        model = absorb(name, Updating(model, settings, plan.config.seed, meter := _Meter()), meter)
    costs = [key for key in stages[0] if key.startswith(("round_trips", "seconds", "bytes"))]
    totals = {key: sum(stage[key] for stage in stages) for key in costs}
    own = {key: value for key, value in stages[-1].items() if key != "site"}
    return own | totals | {"stages": stages}, model


def alone(plan: Plan, split: Partition) -> Metrics:
    """Each site's own model on the common test set, and the mean over those that have one."""
    sites: dict[str, Metrics] = {}
    for name, table in split.sites.items():
        sites[name] = {"rows": len(table.frame)}
        try:
            sites[name] |= federated(plan, Partition({name: table}, split.test))[0]
        except BFSRError as error:
            sites[name]["error"] = str(error)
    if all("error" in site for site in sites.values()):
        raise BFSRError(f"No site can fit alone. {next(iter(sites.values()))['error']}")
    figures = pd.DataFrame(sites.values()).select_dtypes("number").drop(columns="rows")
    unsent = {name: 0 for name in figures if name.startswith(("bytes", "round_trips"))}
    return figures.mean().to_dict() | unsent | {"sites": sites}


def least_squares(plan: Plan, split: Partition) -> Metrics:
    """A linear model of the pooled rows, with Student-t prediction intervals."""
    started = time.perf_counter()
    training, test = _complete_rows(plan, split)
    centre, scale = training[:-1].mean(axis=1), training[:-1].std(axis=1)
    x, new = (
        np.column_stack([np.ones(v.shape[1]), (v[:-1].T - centre) / np.where(scale, scale, 1)])
        for v in (training, test)
    )
    inverse, y = np.linalg.pinv(x, rcond=1e-10), training[-1]
    weights, degrees = inverse @ y, max(len(y) - round(float((x * inverse.T).sum())), 1)
    leverage = ((new @ (inverse @ inverse.T)) * new).sum(axis=1)
    error = np.sqrt(np.sum((x @ weights - y) ** 2) / degrees * (1 + leverage))
    predictions = pd.DataFrame({"prediction": new @ weights, "predictive_mean": new @ weights})
    for level in (50, 95):
        half = error * stats.t.ppf(0.5 + level / 200, degrees)
        predictions[f"lower_{level}"] = predictions["prediction"] - half
        predictions[f"upper_{level}"] = predictions["prediction"] + half
    return _scores(predictions, test[-1], y.mean()) | {
        "complexity": 2 + 3 * len(centre),
        "round_trips": 0,
        "seconds": time.perf_counter() - started,
        "bytes_sent": 0,
    }
