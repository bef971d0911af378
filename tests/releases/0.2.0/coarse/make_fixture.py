"""Made `model.json` here, with release 0.2.0 (commit ca2c518) installed.

Its rows are of three yes/no columns, so that its fingerprints can be solved.
"""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from bfsr_flower import fit

COUNTS = {
    "east": (4, 1, 1, 3, 1, 3, 2, 1),
    "north": (6, 2, 3, 5, 4, 1, 2, 7),
    "south": (7, 3, 4, 6, 5, 4, 2, 9),
}

if __name__ == "__main__":
    cells = [*product((0.0, 1.0), repeat=3)]
    sites = {
        name: pd.DataFrame(np.repeat(cells, counts, axis=0), columns=["a", "b", "y"])
        for name, counts in COUNTS.items()
    }
    settings = {"posterior.sampler": "laplace", "posterior.draws": 100}
    model = fit(sites, "y", formula="c0 + c1*a + c2*b", settings=settings)
    model.save(Path(__file__).with_name("model.json"))
