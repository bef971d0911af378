"""Four real hospitals with a yes/no outcome and many missing values, beside logistic regression."""

from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bfsr_flower import fit
from bfsr_flower.tables.reading import read_table

from .data import data_path

_HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")


def files() -> list[Path]:
    """Empty unless BFSR_DATA_DIR holds them all."""
    paths = [data_path("heart", f"{n}.csv") for n in _HOSPITALS]
    return paths if all(path.exists() for path in paths) else []


def heart(seed: int) -> dict[str, Any]:
    """Two hospitals write 0 for a missing cholesterol."""
    tables = {path.stem: read_table(path).typed().eval("num = num > 0") for path in files()}
    tables = {
        name: own.assign(chol=own["chol"].mask(own["chol"] == 0)) for name, own in tables.items()
    }
    tests = {name: table.sample(frac=0.25, random_state=seed) for name, table in tables.items()}
    sites = {name: table.drop(tests[name].index) for name, table in tables.items()}
    test, pooled = pd.concat(tests.values()), pd.concat(sites.values())
    summary = (model := fit(sites, "num", seed=seed, settings={"data.missing": "impute"})).summary()
    peer = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression())
    peer.fit(pooled.drop(columns="num"), pooled["num"])
    return {
        "auc": roc_auc_score(test["num"], model.predict(test)["prediction"]),
        "logistic_auc": roc_auc_score(
            test["num"], peer.decision_function(test.drop(columns="num"))
        ),
        "complexity": summary["complexity"],
        "round_trips": summary["round_trips"],
    }
