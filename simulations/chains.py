"""The second paper's tables: how the samplers compare, and what an update does."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

_CAPTION = "Means over seeds. A run's ESS and R-hat are those of its worst parameter."


def _figures(metrics: dict[str, Any]) -> dict[str, Any]:
    chains = metrics["diagnostics"]
    return {
        "W50": metrics["w50"],
        "W95": metrics["w95"],
        "R²": metrics["r2"],
        "ESS bulk": chains.get("ess_bulk"),
        "ESS tail": chains.get("ess_tail"),
        "R-hat": chains.get("r_hat"),
        "Divergences": chains.get("divergences"),
        "Posterior seconds": metrics["seconds_posterior"],
    }


def _averaged(rows: list[dict[str, Any]], keys: list[str]) -> pd.DataFrame:
    groups = pd.DataFrame(rows).set_index(keys).astype(float).groupby(keys)
    table = groups.mean().assign(**{"Worst R-hat": groups["R-hat"].max(), "Seeds": groups.size()})
    return table.dropna(axis=1, how="all").reset_index()


def chain_tables(jobs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, str]]:
    """The name, content and caption of each table that these jobs have figures for."""
    samplers, stages = [], []
    for job in jobs.itertuples():
        labels = {"Dataset": job.dataset, "Setting": job.setting, "Method": job.method}
        labels |= {"Sampler": job.sampler, "Draws": job.draws}
        for number, stage in enumerate(job.metrics.get("stages", ()), start=1):
            own = {"First site's RMSE": stage.get("first_rmse")}
            own["Drift alarms"] = stage["drift"] and stage["drift"]["detected"]
            stages.append(labels | {"Sites absorbed": number} | _figures(stage) | own)
        if "stages" not in job.metrics and "divergences" in job.metrics.get("diagnostics", ()):
            samplers.append(labels | _figures(job.metrics))
    if samplers:
        yield "samplers", _averaged(samplers, list(labels)), _CAPTION
    if stages:
        yield "continual", _averaged(stages, [*labels, "Sites absorbed"]), _CAPTION
