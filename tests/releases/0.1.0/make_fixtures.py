"""Made the samples in this folder, with release 0.1.0 (commit f54e979) installed.

    python make_fixtures.py EMPTY_FOLDER

The samples stand for files that users hold, so they are never made again with a later version.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from bfsr_flower import Model, fit, load_model, update

FIRST_SITES = ("north", "south", "east")
LINEAR = "c0 + c1*age + c2*[sex=F] + c3*dose"
SMALL = {"posterior.draws": 100, "posterior.sampler": "laplace", "posterior.max_models": 3}
SEARCH = {"search.generations": 4, "search.offspring": 100}
EVOLUTION = {"search.generations": 6, "search.population": 30, "search.offspring": 30}
INPUTS = ["age", "sex", "dose"]
# For each model: its target, the other arguments of `fit`, and its settings besides SMALL.
MODELS = {
    "exact": (
        "level",
        {"features": INPUTS, "seed": 1},
        SEARCH | {"posterior.sampler": "smc", "validation.fraction": 0.2},
    ),
    "paper": ("score", {"features": INPUTS, "method": "paper"}, EVOLUTION),
    "mean_shift": ("score", {"features": INPUTS, "method": "mean_shift"}, EVOLUTION),
    "multi_objective": (
        "score",
        {"features": INPUTS, "method": "multi_objective"},
        SEARCH | {"search.objectives": "bic,kendall"},
    ),
    "given": ("score", {"formula": LINEAR}, {}),
    "priors": ("score", {"formula": LINEAR}, {"posterior.priors": "c3=normal(-0.3,0.02)"}),
    "nonlinear": ("level", {"formula": "c0 + c1*exp(c2*dose)"}, {}),
    "yes_no_imputed": (
        "ill",
        {"features": [*INPUTS, "ward", "weight (kg)"]},
        SEARCH
        | {"data.missing": "impute", "search.required": "weight (kg)", "validation.fraction": 0.2},
    ),
    "separated": ("senior", {"formula": "c0 + c1*age"}, {}),
    "site_intercepts": ("shifted", {"formula": LINEAR}, {"model.site_intercepts": True}),
    "site_intercepts_yes_no": (
        "ill",
        {"formula": "c0 + c1*age + c2*[ward=b]"},
        {"model.site_intercepts": True},
    ),
}
# Rows to predict: usual ones, then extrapolated, incomplete, and with an unknown level.
NEW_ROWS = """\
age,sex,dose,ward,weight (kg),hospital
45,F,1.5,a,62,north
60,M,5,b,80,south
64.9,F,3,c,71,east
78,M,9,b,95,elsewhere
120,F,25,a,70,north
52,M,2,c,,south
,F,,b,77,east
58,X,4,z,68,north
"""


def patients(rows: int, seed: int, baseline: float) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    age, dose = rng.normal(60, 10, rows).round(1), rng.uniform(0.5, 10, rows).round(2)
    sex, ward = rng.choice(["F", "M"], rows), rng.choice(["a", "b", "c"], rows)
    weight = rng.normal(75, 12, rows).round()
    score = 4 + 0.1 * age - 1.2 * (sex == "F") - 0.4 * dose + rng.normal(0, 0.8, rows)
    risk = 0.08 * (age - 60) + 1.5 * (ward == "b") + 0.06 * (weight - 75) - 0.5 + baseline / 4
    columns = {
        "age": age,
        "sex": sex,
        "dose": dose,
        "ward": ward,
        "weight (kg)": np.where(rng.random(rows) < 0.1, np.nan, weight),
        "score": score,
        "shifted": score + baseline,
        "level": 1.3 + 7.7 * np.exp(-0.43 * dose) + rng.normal(0, 0.3, rows),
        "ill": np.where(rng.logistic(size=rows) < risk, "yes", "no"),
        "senior": np.where(age >= 65, "yes", "no"),
    }
    return pd.DataFrame(columns).round(3)


def write_tables(folder: Path) -> dict[str, pd.DataFrame]:
    folder.mkdir(parents=True)
    sites = {"north": (120, 0), "south": (90, 2), "east": (70, -1), "west": (60, 1)}
    sites["later"] = (60, -2)
    for seed, (name, (rows, baseline)) in enumerate(sites.items()):
        patients(rows, seed, baseline).to_csv(folder / f"{name}.csv", index=False)
    (folder / "new.csv").write_text(NEW_ROWS)
    return {path.stem: pd.read_csv(path) for path in folder.iterdir()}


def write_model(folder: Path, fitted: Model, tables: dict[str, pd.DataFrame]) -> None:
    fitted.save(folder / "model.json")
    model, new = load_model(folder), tables["new"]
    (folder / "summary.json").write_text(json.dumps(model.summary()) + "\n")
    predictions = {
        "predictions": model.predict(new),
        "predictions-updated": update(model, {"later": tables["later"]}).predict(new),
    }
    if model.summary()["site_offsets"]:
        predictions["predictions-known-site"] = model.predict(new, site="south")
        predictions["predictions-new-site"] = model.predict(new, site="elsewhere")
        predictions["predictions-site-column"] = model.predict(new, site_column="hospital")
    for name, table in predictions.items():
        table.to_csv(folder / f"{name}.csv", index=False)


def bfsr(folder: Path, *words: object, code: int = 0) -> None:
    done = subprocess.run(["bfsr", *map(str, words)], cwd=folder)
    assert done.returncode == code


def write_checkpoint(out: Path, scratch: Path) -> None:
    """The sites' cap on questions stops a search of six generations in its third."""
    (scratch / "cap.toml").write_text("max_questions = 8\n")
    files = [out / "tables" / f"{name}.csv" for name in FIRST_SITES]
    words = ["--target", "level", "--features", "age,dose", "--seed", "2"]
    for key, value in (SMALL | {"search.generations": 6, "search.offspring": 30}).items():
        words += ["--set", f"{key}={value}"]
    bfsr(scratch, "fit", *files, *words, "--policy", "cap.toml", "--out", "cut", code=2)
    shutil.copytree(scratch / "cut", out / "unfinished")
    (out / "unfinished/options.json").write_text(json.dumps(words) + "\n")


def write_deployment(out: Path, scratch: Path) -> None:
    """The settings of a study's folder and of a site's, without their private keys."""
    bfsr(scratch, "study", "init", "study", "--host", "127.0.0.1")
    data = out / "tables/north.csv"
    options = "--data", data, "--coordinator", "127.0.0.1:9443", "--ca", "study/ca.crt"
    bfsr(scratch, "site", "init", "site", "--name", "north", *options)
    bfsr(scratch, "study", "add-site", "study", "north", "site/node.pub")
    for name in ("study/study.json", "site/site.json", "site/policy.toml", "site/node.pub"):
        (out / name).parent.mkdir(exist_ok=True)
        text = (scratch / name).read_text()
        (out / name).write_text(text.replace(str(data), "/var/lib/bfsr/north.csv"))


def main(out: Path) -> None:
    tables = write_tables(out / "tables")
    sites = {name: tables[name] for name in FIRST_SITES}
    for name, (target, options, settings) in MODELS.items():
        model = fit(sites, target, settings=SMALL | settings, **options)
        write_model(out / "models" / name, model, tables)
    updated = update(out / "models/given", {"west": tables["west"]})
    write_model(out / "models/updated", updated, tables)
    with tempfile.TemporaryDirectory() as scratch:
        write_checkpoint(out, Path(scratch))
        write_deployment(out, Path(scratch))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
