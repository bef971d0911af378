"""Made `models/`, `from_0_1/` and `tables/` here, with release 0.2.0 (commit ca2c518) installed.

    python make_fixtures.py FOLDER

The samples stand for files that users hold, so they are never made again with a later version.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bfsr_flower import fit, load_model, update

FIRST_SITES = {"north": 120, "south": 90, "east": 70}
SMALL = {"posterior.draws": 100, "posterior.sampler": "laplace", "posterior.max_models": 2}
SEARCH = {"search.generations": 4, "search.offspring": 100}
INPUTS = ["age", "sex", "daily dose"]
WARDS = ["day care", "A&E", "ward 3/b"]
AWKWARD = [*INPUTS, "home ward", "weight (kg)", "größe"]
MARKERS = [f"marker {i}" for i in range(10)]
GRADES = ["none", "mild", "very bad"]
OWN_INTERCEPTS, IMPUTED = {"model.site_intercepts": True}, {"data.missing": "impute"}
# For each model: its family, its target, its inputs or its formula, and further settings.
MODELS: dict[str, tuple[str, str, list[str] | str, dict[str, Any]]] = {
    "gaussian": ("gaussian", "blood level", AWKWARD, IMPUTED | {"validation.fraction": 0.2}),
    "student_t": ("student_t", "spiky", INPUTS, {}),
    "lognormal": ("lognormal", "cost", INPUTS, {}),
    "gamma": ("gamma", "stay", INPUTS, {}),
    "poisson": ("poisson", "falls", INPUTS, {"data.exposure": "years at risk"}),
    "negative_binomial": ("negative_binomial", "calls", INPUTS, {}),
    "bernoulli": ("bernoulli", "ill", AWKWARD, IMPUTED | {"search.required": "weight (kg)"}),
    "ordinal": ("ordinal", "grade", INPUTS, {"data.order": ",".join(GRADES)}),
    "survival": ("survival", "time", [*INPUTS, "home ward"], {"data.event": "died"}),
    "site_intercepts": ("gaussian", "shifted", [*INPUTS, "home ward"], OWN_INTERCEPTS),
    "site_intercepts_counts": ("poisson", "admissions", INPUTS, OWN_INTERCEPTS),
    "site_noise": ("gaussian", "uneven", INPUTS, {"model.site_noise": True}),
    "weights": ("gaussian", "average", INPUTS, {"data.weights": "readings"}),
    "visits": ("gaussian", "repeated", INPUTS, {"data.group": "patient"}),
    "shrunk": ("gaussian", "weak", MARKERS, {}),
    "given": (
        "gaussian",
        "blood level",
        "c0 + c1*age + c2*exp(c3*`daily dose`) + c4*[home ward=A&E]",
        {"posterior.priors": "c1=normal(0.05,0.01)", "posterior.bounds": "c2=0:inf"},
    ),
}


def patients(rows: int, seed: int, shift: float = 0.0, noise: float = 1.0) -> pd.DataFrame:
    """Made-up rows with every model's columns. `shift` and `noise` set a site apart."""
    rng = np.random.default_rng(seed)
    age, dose = rng.integers(30, 86, rows), rng.uniform(0.5, 8, rows)
    sex, ward = rng.choice(["F", "M"], rows), rng.choice(WARDS, rows)
    weight, readings = rng.normal(75, 12, rows), rng.choice([1, 3, 12], rows)
    years, patient = rng.uniform(0.5, 3, rows), np.arange(rows) // 3
    line = 0.04 * (age - 58) - 0.7 * (sex == "F") + 0.8 * np.log(dose) - 0.6
    by_ward, mean = 1.2 * (ward == "A&E"), np.exp(0.8 + 0.6 * line)
    errors = rng.normal(size=(6, rows))
    event, last = (
        4 * rng.weibull(1.4, rows) / np.exp((line + by_ward) / 1.4),
        rng.uniform(2, 9, rows),
    )
    columns = {
        "age": age,
        "sex": sex,
        "daily dose": dose,
        "home ward": ward,
        "weight (kg)": np.where(rng.random(rows) < 0.15, np.nan, weight),
        "größe": rng.normal(170, 9, rows),
        "years at risk": years,
        "readings": readings,
        "patient": 1000 * seed + patient,
        "blood level": 0.05 * age
        + 6 * np.exp(-0.5 * dose)
        + by_ward
        + 0.04 * weight
        + 0.3 * errors[0],
        "spiky": line + 0.3 * rng.standard_t(3, rows),
        "cost": mean * np.exp(0.4 * errors[1]),
        "stay": mean * rng.gamma(5, 0.2, rows),
        "falls": rng.poisson(mean * years),
        "calls": rng.poisson(2 * mean * rng.gamma(3, 1 / 3, rows)),
        "ill": np.where(1.5 * (line + by_ward) + rng.logistic(size=rows) > 0.5, "yes", "no"),
        "grade": np.take(GRADES, np.searchsorted([-1, 1], 1.5 * line + rng.logistic(size=rows))),
        "time": np.minimum(event, last) + 0.01,
        "died": 1 * (event < last),
        "shifted": line + by_ward + 2 * shift + 0.5 * errors[2],
        "admissions": rng.poisson(mean * np.exp(shift)),
        "uneven": line + 0.4 * noise * errors[3],
        "average": line + errors[4] / np.sqrt(readings),
        "repeated": line + 0.3 * errors[5] + 0.5 * rng.normal(size=rows)[patient],
    }
    return pd.DataFrame(columns).round(3)


def markers(rows: int, seed: int) -> pd.DataFrame:
    """Many weak effects on few rows, for which the search shrinks the weights."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, len(MARKERS))), columns=MARKERS)
    return table.assign(weak=table @ np.tile([0.35, -0.35], 5) + rng.normal(size=rows)).round(3)


def write_tables(folder: Path) -> None:
    """`later` comes from a new site, and `south-later` from a known one."""
    new = patients(8, 6).assign(hospital=["north", "south", "east", "elsewhere"] * 2)
    new.loc[5, "age"], new.loc[6, "weight (kg)"], new.loc[7, "home ward"] = 97, np.nan, "unheard of"
    tables = {
        "north": patients(FIRST_SITES["north"], 1),
        "south": patients(FIRST_SITES["south"], 2, shift=0.6, noise=2.5),
        "east": patients(FIRST_SITES["east"], 3, shift=-0.5, noise=0.6),
        "later": patients(60, 4, shift=0.3, noise=1.5),
        "south-later": patients(45, 5, shift=0.6, noise=2.5),
        "new": new,
    }
    (folder / "markers").mkdir(parents=True)
    for seed, (name, table) in enumerate(tables.items()):
        table.to_csv(folder / f"{name}.csv", index=False)
        markers(min(len(table), 20), seed).to_csv(folder / f"markers/{name}.csv", index=False)


def write_model(name: str, tables: Path, folder: Path) -> None:
    family, target, inputs, own = MODELS[name]
    source = tables / "markers" if name == "shrunk" else tables
    rows = {path.stem: pd.read_csv(path) for path in source.glob("*.csv")}
    sites = {site: rows[site] for site in FIRST_SITES}
    settings = SMALL | own | {"model.likelihood": family}
    if isinstance(inputs, str):
        model = fit(sites, target, formula=inputs, settings=settings)
    else:
        model = fit(sites, target, features=inputs, settings=settings | SEARCH)
    model.save(folder / "model.json")
    model = load_model(folder)
    updated = update(model, {"later": rows["later"], "south": rows["south-later"]})
    summary = model.summary()
    by_site = summary["site_offsets"] or summary["site_noise"]
    for suffix, version in ("", model), ("-updated", updated):
        version.predict(rows["new"]).to_csv(folder / f"predictions{suffix}.csv", index=False)
        if by_site:
            predictions = version.predict(rows["new"], site_column="hospital")
            predictions.to_csv(folder / f"predictions-by-site{suffix}.csv", index=False)
    print(name, model.formula, sep=": ")


def write_model_of_0_1(folder: Path) -> None:
    """It has format 2 after an update, and yet its site offsets have no SD."""
    first = Path(__file__).parents[1] / "0.1.0"
    later = pd.read_csv(first / "tables/later.csv")
    update(first / "models/site_intercepts", {"later": later}).save(folder / "model.json")
    predictions = load_model(folder).predict(first / "tables/new.csv", site_column="hospital")
    predictions.to_csv(folder / "predictions.csv", index=False)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    write_tables(out / "tables")
    for name in MODELS:
        write_model(name, out / "tables", out / "models" / name)
    write_model_of_0_1(out / "from_0_1")
