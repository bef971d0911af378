"""Writes the files of outcomes.md into the current folder. Every patient in them is made up."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(1)


def patients(count: int, assay_sd: float) -> pd.DataFrame:
    """Each outcome depends on age and treatment only."""
    age, treated = rng.normal(65, 10, count).round(), rng.integers(0, 2, count)
    risk = 0.04 * (age - 65) - 0.5 * treated
    years, readings = rng.uniform(0.5, 3, count).round(1), rng.choice([1, 2, 10], count)
    death, censoring = 900 * rng.exponential(np.exp(-risk)), rng.uniform(200, 1800, count)
    grade = np.digitize(rng.logistic(risk), [-1, 1])
    return pd.DataFrame(
        {
            "age": age,
            "treated": treated,
            "pressure": 100 + 0.6 * age - 8 * treated + 5 * rng.standard_t(3, count),
            "crp": 5 * np.exp(risk) * rng.lognormal(0, 0.6, count),
            "falls": rng.poisson(years * np.exp(risk)),
            "years": years,
            "admissions": rng.poisson(3 * np.exp(risk) * rng.gamma(2, 0.5, count)),
            "pain": np.array(["mild", "moderate", "severe"])[grade],
            "days": np.minimum(death, censoring).round(),
            "died": (death <= censoring).astype(int),
            "pulse": rng.normal(75 - 6 * treated, 10 / np.sqrt(readings)),
            "readings": readings,
            "sodium": rng.normal(140 - 2 * treated, assay_sd),
        }
    )


def visits(count: int) -> pd.DataFrame:
    """Six visits each. A patient's tremor keeps a level of its own."""
    treated, level = rng.integers(0, 2, count).repeat(6), rng.normal(20, 4, count).repeat(6)
    month = np.tile(np.arange(6), count)
    return pd.DataFrame(
        {
            "patient_id": np.arange(count).repeat(6),
            "treated": treated,
            "month": month,
            "tremor": rng.normal(level + 0.5 * month - 3 * treated, 1),
        }
    )


files = {
    "city": patients(500, assay_sd=1),
    "coast": patients(300, assay_sd=3),
    "city-visits": visits(60),
    "coast-visits": visits(40),
    "two-patients": pd.DataFrame({"age": [55, 80], "treated": [1, 0], "years": [1, 2]}),
}
for name, table in files.items():
    with open(f"{name}.csv", "x", newline="") as file:  # never over a file of yours
        table.round(2).to_csv(file, index=False)
