"""The paper's Figures 1 and 3."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import bfsr_flower
from bfsr_flower.tables.synthetic import statin

_EFFECTS = {"c1": "Age (a year)", "c2": "Activity (an hour a week)", "c3": "Statin"}
_FORMULA = "c0 + c1*age + c2*activity + c3*statin"


def posteriors() -> Figure:
    """Figure 1: each effect's posterior and point estimate, at each site and for all together."""
    sites = {str(name): rows.drop(columns="site") for name, rows in statin().groupby("site")}
    studies = {name: {name: rows} for name, rows in sites.items()} | {"all sites": sites}
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    panels = figure.subplots(1, len(_EFFECTS))
    for colour, (name, members) in enumerate(studies.items()):
        settings = {"posterior.sampler": "laplace"}  # exact, for a linear formula
        model = bfsr_flower.fit(
            members, "target", formula=_FORMULA, method="paper", settings=settings
        )
        parameters = model.summary()["parameters"]
        for panel, (constant, title) in zip(panels, _EFFECTS.items(), strict=True):
            effect = parameters[constant]
            x = effect["mean"] + effect["sd"] * np.linspace(-4, 4, 200)
            density = stats.norm.pdf(x, effect["mean"], effect["sd"])
            panel.fill_between(x, density, color=f"C{colour}", alpha=0.4, label=name)
            panel.axvline(effect["value"], color=f"C{colour}", linestyle="--")
            panel.set(title=title, xlabel="Change in visceral fat (%)", yticks=[])
            panel.locator_params(axis="x", nbins=5)
    panels[0].set_ylabel("Posterior density")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.suptitle("Synthetic data: posteriors (shaded) and point estimates (dashed)")
    return figure


def coverage(jobs: pd.DataFrame) -> Figure:
    """Figure 3: the median and quartiles of coverage, with a panel for each dataset."""
    datasets, settings, methods = (list(jobs[c].unique()) for c in ("dataset", "setting", "method"))
    figure = Figure(figsize=(3 + 2.6 * len(datasets), 6), layout="constrained")
    grid = figure.subplots(2, len(datasets), sharex=True, sharey="row", squeeze=False)
    handles = {}
    for panels, level in zip(grid, (95, 50), strict=True):
        panels[0].set_ylabel(f"W{level}")
        for panel, dataset in zip(panels, datasets, strict=True):
            panel.axhline(level / 100, color="grey", linewidth=0.8)
            for method, own in jobs[jobs["dataset"] == dataset].groupby("method", sort=False):
                shares = own.groupby("setting")[f"w{level}"]
                low, median, high = (shares.quantile(q) for q in (0.25, 0.5, 0.75))
                i = methods.index(method)
                x = np.array([settings.index(s) for s in median.index])
                x = x + 0.6 * ((i + 0.5) / len(methods) - 0.5)
                bars = [median - low, high - median]
                handles[method] = panel.errorbar(x, median, bars, fmt="o", ms=4, color=f"C{i}")
    for top, bottom, dataset in zip(*grid, datasets, strict=True):
        top.set_title(dataset, parse_math=False)
        bottom.set_xticks(range(len(settings)), settings, rotation=50, ha="right", parse_math=False)
        bottom.set_xlim(-0.5, len(settings) - 0.5)
    legend = figure.legend(handles.values(), handles.keys(), loc="outside right upper")
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.suptitle("Share of test rows inside the intervals: median and quartiles over seeds")
    return figure
