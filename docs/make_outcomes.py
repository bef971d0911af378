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


def with_first_event(table: pd.DataFrame) -> pd.DataFrame:
    """A relapse, if it comes before death and the end of follow-up."""
    relapse = 1200 * rng.exponential(np.exp(0.5 * table.treated))
    others = np.where(table.died, "death", "censored")
    return table.assign(
        days_to_first=np.minimum(relapse, table.days).round(),
        first_event=np.where(relapse < table.days, "relapse", others),
    )


def spells(count: int) -> pd.DataFrame:
    """Those who live long enough start a treatment, and then have a second row."""
    switch, end = rng.uniform(30, 700, count).round(), rng.uniform(800, 1800, count).round()
    untreated = np.ceil(rng.exponential(900, count))
    treated = switch + np.ceil(rng.exponential(900 * np.exp(0.5), count))
    first = {"start": 0, "stop": np.minimum(untreated, switch), "died": 1 * (untreated <= switch)}
    second = {"start": switch, "stop": np.minimum(treated, end), "died": 1 * (treated <= end)}
    before, after = pd.DataFrame(first | {"treated": 0}), pd.DataFrame(second | {"treated": 1})
    return pd.concat([before, after[untreated > switch]]).rename_axis("patient_id").reset_index()


files = {
    "city": patients(500, assay_sd=1),
    "coast": patients(300, assay_sd=3),
    "city-visits": visits(60),
    "coast-visits": visits(40),
    "two-patients": pd.DataFrame({"age": [55, 80], "treated": [1, 0], "years": [1, 2]}),
}
for site in "city", "coast":
    files[site] = with_first_event(files[site])
    files[f"{site}-spells"] = spells(len(files[site]))
for name, table in files.items():
    with open(f"{name}.csv", "x", newline="") as file:  # never over a file of yours
        table.round(2).to_csv(file, index=False)
