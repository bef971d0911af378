"""A site sums a long table in blocks."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from tests.cases import fit, values


def test_a_long_table_gives_the_logistic_regression_of_statsmodels():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=70_000), "b": rng.normal(5e6, 1e6, 70_000)})
    table["y"] = (table.a + 1e-6 * table.b - 5 > rng.logistic(size=len(table))).astype(int)
    model = fit({"one": table}, {"posterior.draws": 100}, formula="c0 + c1*a + c2*b")
    reference = sm.Logit(table.y, sm.add_constant(table[["a", "b"]])).fit(disp=0)
    for field, wanted in ("value", reference.params), ("upper_95", reference.conf_int()[1]):
        assert [*values(model, field).values()] == pytest.approx([*wanted], rel=3e-3)
