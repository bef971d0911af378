"""Writes the files of laws.md into the current folder. Every measurement in them is made up."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
ranges = {"dose": (10, 1000), "clearance": (0.5, 10), "volume": (5, 100), "hours": (0.5, 24)}
for lab in "lab-a", "lab-b":
    table = pd.DataFrame({n: np.exp(rng.uniform(*np.log(ends), 200)) for n, ends in ranges.items()})
    level = table.eval("dose/volume*exp(-clearance*hours/volume)")
    table["level"] = level * rng.normal(1, 0.02, len(table))
    with open(f"{lab}.csv", "x", newline="") as file:  # never over a file of yours
        table.to_csv(file, index=False, float_format="%.5g")
