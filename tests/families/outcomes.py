"""One simulated study for each outcome model."""

from typing import NamedTuple

import numpy as np
import pandas as pd

LINE, CURVE = "c1*age + c2*[sex=F]", "exp(c0 + c1*age + c2*[sex=F])"
TRUTH = {"c0": -0.5, "c1": 0.03, "c2": -0.6}
GRADES = ["none", "mild", "bad", "worst"]
CUTS = np.array([0.2, 1.4, 2.9])


class Case(NamedTuple):
    formula: str
    settings: dict


CASES = {
    **{
        name: Case(CURVE, {"model.likelihood": name})
        for name in ("lognormal", "gamma", "poisson", "negative_binomial")
    },
    "student_t": Case(f"c0 + {LINE}", {"model.likelihood": "student_t"}),
    "proportional": Case(f"c0 + {LINE}", {"model.likelihood": "proportional"}),
    "ordinal": Case(LINE, {"data.order": ",".join(GRADES)}),
    "survival": Case(LINE, {"data.event": "died"}),
    "weighted": Case(f"c0 + {LINE}", {"data.weights": "w"}),
    "visits": Case(f"c0 + {LINE}", {"data.group": "patient"}),
    "site_noise": Case(f"c0 + {LINE}", {"model.site_noise": True}),
}


def score(table):
    return (TRUTH["c1"] * table.age + TRUTH["c2"] * (table.sex == "F")).to_numpy()


def risk(table, time):
    """The times follow Weibull's distribution."""
    return 1 - np.exp(-0.15 * (time / 3) ** 1.4 * np.exp(score(table)))


def simulate(name, rows=600, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.normal(60, 12, rows), "sex": rng.choice(["F", "M"], rows)})
    if name == "visits":  # a patient keeps one sex, and ages from visit to visit
        patients = np.arange(rows) // 6
        table = table.iloc[patients].reset_index(drop=True).assign(patient=patients)
        table["age"] = 60 + (table.age - 60) / 4 + rng.normal(0, 10, rows)
    line, noise = TRUTH["c0"] + score(table), rng.normal(size=rows)
    mean = np.exp(line)
    if name == "survival":
        times = 3 * (rng.exponential(size=rows) / 0.15 / np.exp(score(table))) ** (1 / 1.4)
        last = rng.uniform(1, 9, rows)
        return table.assign(y=np.minimum(times, last), died=1 * (times < last))
    if name == "weighted":
        table["w"] = rng.choice([1.0, 3.0, 20.0], rows)
    draw = {
        "gaussian": lambda: line + 0.4 * noise,
        "student_t": lambda: line + 0.3 * rng.standard_t(3, rows),
        "proportional": lambda: line + np.hypot(0.1, 0.25 * line) * noise,
        "lognormal": lambda: mean * np.exp(0.6 * noise - 0.18),
        "gamma": lambda: mean * rng.gamma(2.5, 0.4, rows),
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.poisson(mean * rng.gamma(1.5, 1 / 1.5, rows)),
        "ordinal": lambda: np.take(
            GRADES, CUTS.searchsorted(score(table) + rng.logistic(size=rows))
        ),
        "weighted": lambda: line + noise / np.sqrt(table.w),
        "visits": lambda: line + 0.3 * noise + 0.5 * rng.normal(size=rows)[table.patient],
        "site_noise": lambda: line + noise * np.where(np.arange(rows) < rows // 2, 1.5, 0.3),
    }
    return table.assign(y=draw[name]())


def design(table):
    return np.column_stack([np.ones(len(table)), table.age, table.sex == "F"])
