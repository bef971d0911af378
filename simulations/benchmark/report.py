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


def deployment(*studies: pd.DataFrame) -> str:
    """The first run of each study is the one in a single process."""
    rows: list[dict[str, object]] = []
    for runs in studies:
        local, *rehearsed = (run for _, run in runs.iterrows())
        trips = local["result"]["round_trips"]
        rows += [
            {
                "Sites": run["sites"],
                "Nodes": run["nodes"],
                "Round trips": trips,
                "In one process, s": f"{local['seconds']:.0f}",
                "Rehearsed, s": f"{run['seconds']:.0f}",
                "Of that, starting and ending": f"{run['seconds'] - run['study_seconds']:.0f}",
                "Added to a round trip, s": f"{(run['seconds'] - local['seconds']) / trips:.2f}",
                "Same result": "yes" if run["result"] == local["result"] else "no",
            }
            for run in rehearsed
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


def updates(records: pd.DataFrame) -> str:
    rows: list[dict[str, object]] = []
    for law, runs in records.groupby("law", sort=False):
        rows.append({"Formula": law})
        for order, own in runs.groupby("order", sort=False):
            mean, sd = own["mean_error"], own["sd_error"]
            refused = f"; {mean.isna().sum()} refused" if mean.isna().any() else ""
            cells = [f"{mean.agg(how):.2f}, {sd.agg(how):.0%}" for how in ("median", "max")]
            rows[-1][str(order).capitalize()] = "{} ({})".format(*cells) + refused
    return _markdown(rows)


def drift(simulated: pd.DataFrame, real: pd.DataFrame) -> str:
    rows: list[dict[str, object]] = [
        {"Old rows": count} | {run.change: f"{run.rate:.1%}" for run in runs.itertuples()}
        for count, runs in simulated.groupby("old_rows")
    ]
    rates = real.groupby("dataset", sort=False)["rate"].mean()
    return _markdown(rows) + "\n" + _markdown([{name: f"{r:.1%}" for name, r in rates.items()}])


def multi_objective(discordant: pd.DataFrame, ten_sites: pd.DataFrame) -> str:
    worst = discordant.assign(worst=discordant[["north", "south", "small"]].max(axis=1))
    rows: list[dict[str, object]] = []
    for method, runs in worst.groupby("method", sort=False):
        own = ten_sites[ten_sites["method"] == method].groupby("dataset", sort=False)
        rows.append(
            {
                "Method": f"`{method}`",
                "Worst site": f"{runs['worst'].min():.2f} to {runs['worst'].max():.2f}",
                "Large site": f"{runs['north'].min():.2f} to {runs['north'].max():.2f}",
            }
            | {name: _fit(table) for name, table in own}
        )
    return _markdown(rows)


def heart(records: pd.DataFrame) -> str:
    row: dict[str, object] = {
        "AUC": f"{records['auc'].median():.3f}",
        "Logistic regression": f"{records['logistic_auc'].median():.3f}",
        "Worst gain": f"{(records['auc'] - records['logistic_auc']).min():+.3f}",
        "Largest size": records["complexity"].max(),
        "Most round trips": records["round_trips"].max(),
    }
    return _markdown([row])


def honesty(runs: pd.DataFrame) -> str:
    kinds = ("true", "in_sample", "leave_site_out", "cross_validated")
    row: dict[str, object] = {f"R², {kind}": f"{runs[kind].mean():.3f}" for kind in kinds}
    for key in "parameters", "confirmation":
        covered = runs[key].sum()
        row[f"Covered, {key}"] = f"{sum(covered) / len(covered):.0%} of {len(covered)}"
    return _markdown([row])


def agreement(shuffled: pd.DataFrame, statin: pd.DataFrame) -> str:
    row: dict[str, object] = {
        str(name): f"{runs['terms'].map(bool).sum()} of {len(runs)}"
        for name, runs in shuffled.groupby("dataset", sort=False)
    }
    named = statin["terms"].map(lambda terms: bool(terms) and "statin" in terms[0])
    return _markdown([row | {"statin, own sites": f"{named.sum()} of {len(named)}"}])
