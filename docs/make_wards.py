"""Writes the files of score.md into the current folder. Every patient in them is made up."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
for site, count in ("east", 2500), ("west", 1500):
    table = pd.DataFrame(
        {
            "age": rng.normal(64, 14, count).round(),
            "breaths": rng.normal(24, 6, count).round(),
            "confused": np.where(rng.random(count) < 0.15, "yes", "no"),
            "systolic": rng.normal(118, 22, count).round(),
            "urea": rng.lognormal(1.8, 0.45, count).round(1),
            "sodium": rng.normal(138, 4, count).round(),
        }
    )
    ones = 1 * (table.age >= 65) + (table.breaths >= 30) + (table.urea >= 7)
    points = ones + 2 * (table.confused == "yes") + 2 * (table.systolic < 90)
    table["died"] = np.where(rng.logistic(size=count) < 0.75 * points - 3.4, "yes", "no")
    with open(f"{site}.csv", "x", newline="") as file:  # never over a file of yours
        table.to_csv(file, index=False)
