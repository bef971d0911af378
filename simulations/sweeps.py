"""The finished jobs below a folder, as one table with a row for each."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from bfsr_flower.config import flatten
from bfsr_flower.errors import BFSRError
from bfsr_flower.study.plan import make_config
from bfsr_flower.tables.datasets import DATASETS

from .jobs import CONFIG, ERROR, METRICS, read_config

FIGURES = ("r2", "complexity", "w50", "w95")
_TITLES = {
    "ripple": "Ripple (synthetic)",
    "pollen": "Pollen",
    "houses": "Houses",
    "echo": "Echo M.",
    "statin": "Statin (synthetic)",
    "breast": "Breast T.",
    "bodyfat": "Body fat",
}
_METHODS = ("mean_shift", "paper", "exact")


def read_sweep(folder: Path) -> pd.DataFrame:
    """Jobs that differ in anything but their seed differ in `dataset`, `setting` or `method`."""
    rows = {}
    for path in sorted(folder.rglob(METRICS)):
        try:
            config, metrics = read_config(path.parent), json.loads(path.read_text(encoding="utf-8"))
            row = _labels(config) | {name: float(metrics[name]) for name in FIGURES}
            row["metrics"] = metrics
        except Exception as error:
            raise BFSRError(
                f"{path.parent} does not hold a job's {CONFIG} and {METRICS} ({error!r}). Delete "
                "the folder, and run the sweep again."
            ) from None
        rows[json.dumps(config, sort_keys=True)] = row  # two sweeps may hold the same job
    if not rows:
        raise BFSRError(f"There is no finished job under {folder}. Name a sweep's folder.")
    jobs = pd.DataFrame(rows.values())
    for name in jobs.loc[jobs.groupby("dataset")["sha256"].transform("nunique") > 1, "dataset"]:
        raise BFSRError(f"The jobs on {name} read different versions of it. Keep those of one.")
    varied = jobs.groupby("method")["options"].transform("nunique") > 1
    jobs.loc[varied, "method"] += jobs.loc[varied, "options"]
    for job in jobs[jobs.duplicated(["dataset", "setting", "method", "seed"])].itertuples():
        raise BFSRError(
            f"Two jobs ran {job.method} on {job.dataset} with {job.setting} and seed {job.seed}. "
            "Keep one of them."
        )
    jobs = jobs.sort_values("order", kind="stable", ignore_index=True)
    return jobs.drop(columns=["order", "sha256", "options"])


def failed_jobs(folder: Path) -> list[Path]:
    return sorted(p.parent for p in folder.rglob(ERROR) if not (p.parent / METRICS).exists())


def _labels(config: dict[str, Any]) -> dict[str, Any]:
    dataset, partition, method = config["dataset"], config["partition"], config["method"]
    source = dataset["source"]
    columns = {key: dataset[key] for key in ("features", "exclude") if dataset[key]}
    if source not in DATASETS or dataset["target"] != "target":
        columns = {"target": dataset["target"]} | columns
    defaults = dict(flatten(make_config(method=method).model_dump(mode="json")))
    changed = {
        k: v for k, v in flatten(config) if k != "seed" and v not in (None, defaults.get(k, v))
    }
    if config["formula"]:
        changed["formula"] = config["formula"]
    baseline = config["baseline"]
    name = {None: method, "least_squares": baseline}.get(baseline, f"{method} {baseline}")
    return {
        "dataset": _TITLES.get(source, source) + _listed(columns),
        "setting": _setting(partition),
        "method": name,
        "options": _listed(changed),
        "seed": config["seed"],
        "sampler": config["posterior"]["sampler"],
        "draws": config["posterior"]["draws"],
        "sites": 0 if partition["site_column"] else partition["clients"],
        "pooled": partition["pooled"],
        "sha256": dataset.get("sha256", ""),
        "order": (
            partition["clients"],
            -partition["size_ratio"],
            -partition["alpha"],
            [*_TITLES, source].index(source),
            [*_METHODS, name].index(name),
        ),
    }


def _listed(values: dict[str, Any]) -> str:
    return f" ({', '.join(f'{key}={value}' for key, value in values.items())})" if values else ""


def _setting(partition: dict[str, Any]) -> str:
    if partition["site_column"]:
        parts = [f"sites by {partition['site_column']}"]
    else:
        parts = [f"{partition['clients']} sites", f"ratio {partition['size_ratio']:.12g}"]
        parts.append(f"alpha {partition['alpha']:.12g}")
        parts += ["input shift"] * (partition["skew"] == "inputs")
    parts += [f"{partition['rows']} rows"] * bool(partition["rows"])
    return ", ".join(parts + ["pooled"] * partition["pooled"])
