"""The benchmark's records as Markdown tables."""

from collections.abc import Iterator

import pandas as pd

from .laws import FRESH, HARD

_TOOLS = {"bfsr": "recovered", "Operon": "operon_recovered"}
_METHODS = {
    "bfsr": "bfsr",
    "bfsr_units": "bfsr with units",
    "operon": "Operon, 100 x 100",
    "operon_10x": "Operon, 1000 x 100",
}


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


def _share(successes: pd.Series) -> str:
    return f"{successes.sum()} ({successes.mean():.0%})"


def _costs(runs: pd.DataFrame) -> dict[str, object]:
    """Medians. Operon has no round trips."""
    trips = runs.get("round_trips", pd.Series()).dropna()
    return {
        "Size": f"{runs['complexity'].median():.0f}",
        "CPU s": f"{runs['cpu_seconds'].median():.1f}",
        "Round trips": f"{trips.median():.0f}" if len(trips) else "",
    }


def varied(records: pd.DataFrame, available: int) -> str:
    """Medians over the splits, and the mean of those over the tables."""
    figures = records.drop(columns="formula").groupby(["dataset", "method"], sort=False)
    medians = figures.median().reset_index()
    means = medians.drop(columns="dataset").groupby("method", sort=False).mean().reset_index()
    lines = pd.concat([medians, means.assign(dataset="Mean")])
    rows = [
        {"Table": dataset, "Method": _METHODS[method], "R²": f"{run['r2'].item():.3f}"}
        | _costs(run)
        for (dataset, method), run in lines.groupby(["dataset", "method"], sort=False)
    ]
    count, splits = records["dataset"].nunique(), records["seed"].nunique()
    return f"{_markdown(rows)}\nRan {count} of {available} tables. Splits of each: {splits}.\n"


def search_time(runs: pd.DataFrame) -> str:
    ratios = runs["search_seconds"] / runs["operon_seconds"]
    row: dict[str, object] = {
        "Table": runs["dataset"][0],
        "Splits": len(runs),
        "Search, CPU s": f"{runs['search_seconds'].median():.2f}",
        "Operon, CPU s": f"{runs['operon_seconds'].median():.2f}",
        "Search over Operon": f"{ratios.median():.2f} ({ratios.min():.2f} to {ratios.max():.2f})",
    }
    return _markdown([row])


def laws(records: pd.DataFrame) -> str:
    hard = records["name"].isin(HARD)
    texts = [(_counted_laws, records[~hard]), (_hard_laws, records[hard])]
    return "\n".join(text(runs) for text, runs in texts if len(runs))


def _counted_laws(records: pd.DataFrame) -> str:
    fresh = records["name"].isin(FRESH)
    groups = {"Used in development": records[~fresh], "Fresh": records[fresh], "All": records}
    rows: list[dict[str, object]] = [
        {"Laws": label, "Count": len(runs)}
        | {tool: _share(runs[column]) for tool, column in _TOOLS.items()}
        for label, runs in groups.items()
        if len(runs)
    ]
    return f"{_markdown(rows)}\nMissed: {_missed(records)}.\n"


def _hard_laws(records: pd.DataFrame) -> str:
    return _markdown(
        [
            {"Law": run["name"]}
            | {tool: "recovered" if run[column] else "missed" for tool, column in _TOOLS.items()}
            for _, run in records.iterrows()
        ]
    )


def _missed(runs: pd.DataFrame) -> str:
    return ", ".join(runs.loc[~runs["recovered"], "name"]) or "none"


def feynman(records: pd.DataFrame, available: int) -> str:
    rows: list[dict[str, object]] = []
    missed = ""
    for (noise, method), runs in records.groupby(["noise", "method"], sort=False):
        rows.append(
            {
                "Noise": f"{noise:g}",
                "Method": _METHODS[method],
                "Laws run": f"{len(runs)} of {available}",
                "Our test": _share(runs["recovered"]),
                "SRBench's test": _share(runs["srbench"].eq(True)),
                "Not simplified in time": runs["srbench"].isna().sum(),
            }
            | _costs(runs)
        )
        if method.startswith("bfsr"):
            missed += f"\nMissed by {_METHODS[method]} at noise {noise:g}: {_missed(runs)}.\n"
    return _markdown(rows) + missed


def measured(records: pd.DataFrame) -> str:
    rows: list[dict[str, object]] = []
    missed = ""
    for (collection, method), runs in records.groupby(["collection", "method"], sort=False):
        labels = {"Laws": collection, "Method": _METHODS[method]}
        rows.append(labels | {"Found": _share(runs["recovered"])} | _costs(runs))
        missed += f"\nMissed in {collection}: {_missed(runs)}.\n" * (method == "bfsr")
    return _markdown(rows) + missed


def prediction(runs: pd.DataFrame) -> str:
    return _markdown(
        [
            {
                "Family": run["family"],
                "Fitted exponent": "yes" if run["exponent"] else "no",
                "`predict`, CPU s": f"{run['predict']:.1f}",
                "Over `to_csv`": f"{run['ratio']:.2f}",
            }
            for run in runs.to_dict("records")
        ]
    )


def growth(sizes: dict[str, pd.DataFrame]) -> str:
    """Medians over the seeds, relative to those of the first size."""
    medians = {
        label: runs.assign(each=runs["cpu_seconds"] / runs["round_trips"]).median()
        for label, runs in sizes.items()
    }
    usual = next(iter(medians.values()))
    return _markdown(
        [
            {
                "Size": label,
                "Sites": f"{run['sites']:.0f}",
                "Rows at each": f"{run['rows']:,.0f}",
                "Columns": f"{run['columns']:.0f}",
                "CPU s": f"{run['cpu_seconds']:.1f}",
                "Time, relative": f"{run['cpu_seconds'] / usual['cpu_seconds']:.1f}",
                "Round trips": f"{run['round_trips']:g}",
                "CPU s a round trip": f"{run['each']:.3f}",
                "A round trip, relative": f"{run['each'] / usual['each']:.1f}",
            }
            for label, run in medians.items()
        ]
    )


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


def _without_and_with(
    runs: pd.DataFrame, key: str
) -> Iterator[tuple[object, pd.DataFrame, pd.DataFrame]]:
    for name, own in runs.groupby(key, sort=False):
        yield name, own[~own["secure"]].reset_index(), own[own["secure"]].reset_index()


def secure(rehearsals: pd.DataFrame, many: pd.DataFrame, splits: pd.DataFrame) -> str:
    times: list[dict[str, object]] = [
        {
            "Rehearsal on": name,
            "Round trips, plain": plain["result"][0]["round_trips"],
            "Round trips, secure": masked["result"][0]["round_trips"],
            "Plain, s": f"{plain['seconds'][0]:.0f}",
            "Secure, s": f"{masked['seconds'][0]:.0f}",
            "Ratio": f"{masked['seconds'][0] / plain['seconds'][0]:.2f}",
        }
        for name, plain, masked in _without_and_with(rehearsals, "dataset")
    ]
    costs: list[dict[str, object]] = [
        {
            "Sites in one process": sites,
            "Plain, CPU s": f"{plain['cpu_seconds'][0]:.1f}",
            "Secure, CPU s": f"{masked['cpu_seconds'][0]:.1f}",
            "Ratio": f"{masked['cpu_seconds'][0] / plain['cpu_seconds'][0]:.1f}",
            "Secure, ms for a site and round trip": (
                f"{1000 * masked.eval('cpu_seconds / sites / round_trips')[0]:.0f}"
            ),
        }
        for sites, plain, masked in _without_and_with(many, "sites")
    ]
    accuracy: list[dict[str, object]] = [
        {
            "Table": name,
            "Plain": _fit(plain),
            "Secure": _fit(masked),
            "Same formula": f"{(plain['formula'] == masked['formula']).sum()} of {len(plain)}",
            "MB sent, plain": f"{plain['bytes_sent'].median() / 1e6:.0f}",
            "MB sent, secure": f"{masked['bytes_sent'].median() / 1e6:.0f}",
        }
        for name, plain, masked in _without_and_with(splits, "dataset")
    ]
    return "\n".join(map(_markdown, (times, costs, accuracy)))


def ablations(regressions: pd.DataFrame, laws: pd.DataFrame) -> str:
    """Means, since a guard shows in the rare run that goes wrong."""
    first: list[dict[str, object]] = []
    for switch, runs in regressions.groupby("switch", sort=False):
        first.append({"Switched off": switch})
        for dataset, own in runs.groupby("dataset", sort=False):
            first[-1][str(dataset)] = f"{own['r2'].mean():.3f} ({own['complexity'].mean():.1f})"
    second: list[dict[str, object]] = [
        {
            "Switched off": switch,
            "Laws recovered": f"{runs['recovered'].sum()} of {len(runs)}",
            "Mean size": f"{runs['complexity'].mean():.1f}",
        }
        for switch, runs in laws.groupby("switch", sort=False)
    ]
    return f"{_markdown(first)}\n{_markdown(second)}"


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
    rows = []
    for (outcome, effects), cell in runs.groupby(["outcome", "effects"], sort=False):
        row: dict[str, object] = {"Outcome": outcome, "Effects": effects}
        row |= {kind: f"{cell[kind].mean():.3f}" for kind in ("true", "headline", "in_sample")}
        for kind, covered in (
            ("treatment", [*cell.treatment.dropna()]),
            ("others", cell.others.sum()),
        ):
            row[kind] = f"{sum(covered)} of {len(covered)}"
        rows.append(row)
    return _markdown(rows)


def agreement(shuffled: pd.DataFrame, statin: pd.DataFrame) -> str:
    row: dict[str, object] = {
        str(name): f"{runs['terms'].map(bool).sum()} of {len(runs)}"
        for name, runs in shuffled.groupby("dataset", sort=False)
    }
    named = statin["terms"].map(lambda terms: bool(terms) and "statin" in terms[0])
    return _markdown([row | {"statin, own sites": f"{named.sum()} of {len(named)}"}])
