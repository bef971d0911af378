"""Made the sample of format 3 in this folder, from the tables of 0.1.0."""

from pathlib import Path

import pandas as pd

from bfsr_flower import fit

HERE = Path(__file__).parent
TABLES = HERE.with_name("0.1.0") / "tables"

if __name__ == "__main__":
    sites = {name: pd.read_csv(TABLES / f"{name}.csv") for name in ("east", "north", "south")}
    settings = {"posterior.sampler": "laplace", "posterior.draws": 100, "posterior.max_models": 1}
    model = fit(sites, "level", features=["age", "sex", "dose"], settings=settings)
    model.save(HERE / "model.json")
    model.predict(pd.read_csv(TABLES / "new.csv")).to_csv(HERE / "predictions.csv", index=False)
