"""Small synthetic tables, and a fit with a small budget."""

import numpy as np
import pandas as pd
import pytest

import bfsr_flower

QUICK = {"posterior.sampler": "laplace", "search.generations": 4, "search.offspring": 150}


def linear_table(rows=240, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"a": rng.uniform(1, 9, rows), "b": rng.normal(50, 7, rows)})
    return table.assign(y=4.3 + 1.7 * table.a - 0.37 * table.b + rng.normal(0, 1.5, rows))


def decay_table(rows=240, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    t = rng.uniform(0.5, 10, rows)
    return pd.DataFrame({"t": t, "y": 1.3 + 7.7 * np.exp(-0.43 * t) + rng.normal(0, noise, rows)})


def body_table(rows=400, seed=0):
    """Height goes with weight, and dose with clearance."""
    rng = np.random.default_rng(seed)
    height, clearance = rng.uniform(148, 200, rows), rng.uniform(1, 10, rows)
    table = pd.DataFrame({"height": height, "weight": 1.5 * height - 170 + rng.normal(0, 6, rows)})
    table = table.assign(dose=clearance * rng.uniform(0.5, 1.5, rows), clearance=clearance)
    return table.assign(
        y=table.eval("0.2*height + weight + dose/clearance") + rng.normal(size=rows)
    )


def split(table, *sizes):
    """Consecutive sites of these sizes, and one more with the rest."""
    edges = [0, *np.cumsum(sizes), len(table)]
    return {f"site{i:02}": table.iloc[edges[i] : edges[i + 1]] for i in range(len(edges) - 1)}


def fit(sites, settings=None, target="y", **options):
    if isinstance(sites, pd.DataFrame):
        sites = split(sites, len(sites) // 2, len(sites) // 3)
    return bfsr_flower.fit(sites, target, settings=QUICK | (settings or {}), **options)


def values(model, field="value"):
    return {name: figures[field] for name, figures in model.summary()["parameters"].items()}


def clinic_table(rows=400, seed=0):
    """With a number `y` and a yes/no outcome `ill`, which depend on the same inputs."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.normal(60, 10, rows),
            "sex": rng.choice(["F", "M"], rows),
            "ward": rng.choice(["east", "north", "west"], rows),
            "smoker": rng.choice(["yes", "no"], rows),
        }
    )
    score = 0.08 * (table.age - 60) - 1.2 * (table.sex == "F") + 1.5 * (table.ward == "west")
    ill = np.where(rng.logistic(size=rows) < score, "yes", "no")
    return table.assign(y=10 + score + rng.normal(0, 0.3, rows), ill=ill)


def warned(model, code):
    """The texts of the model's warnings that have this code."""
    summary = model.summary()
    pairs = zip(summary["warning_codes"], summary["warnings"], strict=True)
    return [text for found, text in pairs if found == code]


def stopped(run, *arguments, **options):
    """The findings for which this run stops."""
    with pytest.raises(bfsr_flower.BFSRError, match="The study stopped") as error:
        run(*arguments, **options)
    return [line[2:] for line in str(error.value).splitlines() if line.startswith("- ")]
