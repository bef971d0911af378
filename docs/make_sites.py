"""Writes the tutorial's files into the current folder. Every patient in them is made up."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)


def patients(count: int, mean_age: float) -> pd.DataFrame:
    """Kidney function follows the MDRD equation (Levey and others, 2006), plus noise."""
    table = pd.DataFrame(
        {
            "patient_id": rng.choice(10**6, count, replace=False),
            "age": rng.normal(mean_age, 13, count).clip(18, 95).round(),
            "sex": rng.choice(["F", "M"], count),
            "creatinine": rng.lognormal(0.25, 0.3, count).round(2),
            "weight (kg)": rng.normal(78, 14, count).round(1),
        }
    )
    law = 175 * table["creatinine"] ** -1.154 * table["age"] ** -0.203
    table["egfr"] = rng.normal(law * np.where(table["sex"] == "F", 0.742, 1), 4).round(1)
    table.loc[rng.random(count) < 0.02, "creatinine"] = np.nan
    return table


files = {
    "north": patients(600, 52),
    "south": patients(300, 66),
    "east": patients(120, 45),
    "west": patients(200, 60),
    "new-patients": pd.DataFrame(
        {"age": [54, 71, 9, 63], "sex": list("FMFM"), "creatinine": [1.1, 2.3, 0.6, None]}
    ),
}
for name, table in files.items():
    with open(f"{name}.csv", "x", newline="") as file:  # never over a file of yours
        table.to_csv(file, index=False)
