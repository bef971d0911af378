"""The benchmark's records as Markdown tables."""

import pandas as pd

from .laws import FRESH


def _markdown(rows: list[dict[str, object]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(map(str, row.values()) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _fit(runs: pd.DataFrame, prefix: str = "") -> str:
    return f"{runs[f'{prefix}r2'].median():.3f} ({runs[f'{prefix}complexity'].median():g})"


def tables(records: pd.DataFrame) -> str:
    accuracy: list[dict[str, object]] = []
    cost: list[dict[str, object]] = []
    for dataset, runs in records.groupby("dataset", sort=False):
        three, ten = runs[runs["sites"] == 3], runs[runs["sites"] == 10]
        accuracy.append(
            {
                "Table": dataset,
                "3 sites": _fit(three),
                "Operon": _fit(three, "operon_"),
                "Least squares": f"{three['least_squares_r2'].median():.3f}",
                "10 sites": _fit(ten),
                "Least squares, on their rows": f"{ten['least_squares_r2'].median():.3f}",
                "Worst gain": f"{(runs['r2'] - runs['least_squares_r2']).min():+.3f}",
                "W95": f"{three['w95'].median():.3f}",
            }
        )
        search = three["seconds_search"]
        cost.append(
            {
                "Table": dataset,
                "Search, s": f"{search.median():.1f}",
                "Search over Operon": f"{(search / three['operon_seconds']).median():.2f}",
                "SMC over search": f"{(three['seconds_posterior'] / search).median():.2f}",
                "Most round trips": three["round_trips"].max(),
                "MB sent": f"{three['bytes_sent'].median() / 1e6:.0f}",
                "Runs with Pareto k over 0.7": f"{(three['pareto_k'] > 0.7).sum()} of {len(three)}",
            }
        )
    return f"{_markdown(accuracy)}\n{_markdown(cost)}"


def laws(records: pd.DataFrame) -> str:
    fresh = records["name"].isin(FRESH)
    groups = {"Used in development": records[~fresh], "Fresh": records[fresh], "All": records}
    rows: list[dict[str, object]] = [
        {"Laws": label, "Count": len(runs)}
        | {
            tool: f"{runs[column].sum()} ({runs[column].mean():.0%})"
            for tool, column in (("bfsr", "recovered"), ("Operon", "operon_recovered"))
        }
        for label, runs in groups.items()
    ]
    return f"{_markdown(rows)}\nMissed: {', '.join(records.loc[~records['recovered'], 'name'])}.\n"


def scaling(by_rows: pd.DataFrame, by_sites: pd.DataFrame) -> str:
    rows: list[dict[str, object]] = []
    for runs in (by_rows, by_sites):
        work = runs["sites"] * runs["rows"]
        rows += [
            {
                "Sites": run.sites,
                "Rows at each": f"{run.rows:,}",
                "Rows, relative": f"{size / work[0]:.3g}",
                "Time, relative": f"{run.seconds / runs['seconds'][0]:.1f}",
                "Seconds": f"{run.seconds:.1f}",
                "Peak memory, GB": f"{run.peak_gb:.2f}",
            }
            for run, size in zip(runs.itertuples(), work, strict=True)
        ]
    return _markdown(rows)


def ablations(on_houses: pd.DataFrame, on_laws: pd.DataFrame) -> str:
    recovered = on_laws.groupby("switch")["recovered"]
    return _markdown(
        [
            {
                "Switched off": f"`{switch}`" if switch != "nothing" else switch,
                "Houses": _fit(runs),
                "Worst split": f"{runs['r2'].min():.3f}",
                "Laws recovered": f"{recovered.sum()[switch]} of {recovered.size()[switch]}",
            }
            for switch, runs in on_houses.groupby("switch", sort=False)
        ]
    )
