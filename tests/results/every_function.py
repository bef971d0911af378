"""One model that calls every registered function, each on a column of the function's own name."""

from functools import cache

import numpy as np
import pandas as pd

from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.operators import FUNCTIONS, OPERATORS, POWERS
from bfsr_flower.formulas.parsing import parse
from tests.cases import fit

COLUMNS = [op for op in (*FUNCTIONS, *POWERS) if OPERATORS[op].spellings]  # no comparisons


@cache
def model():
    """An argument is a sum, which shows up a spelling that lacks brackets."""
    calls = [f"{op}({op} - 1{', 0.4' * (OPERATORS[op].arity - 1)})" for op in COLUMNS]
    rng = np.random.default_rng(0)
    x = rng.uniform(1.1, 1.9, (len(COLUMNS), 200))
    y = evaluate(parse(" + ".join(calls), COLUMNS.index), x) + rng.normal(0, 0.05, 200)
    formula = " + ".join(f"c{i}*{call}" for i, call in enumerate(calls))
    return fit(pd.DataFrame(x.T, columns=COLUMNS).assign(y=y), formula=formula)


def new_rows():
    """One column at a time moves, so that no function's domain hides another's values."""
    usual = dict.fromkeys(COLUMNS, 1.5)
    arguments = [-2.5, -0.5, 0, 0.7, 3]
    return pd.DataFrame([usual | {name: a + 1} for name in COLUMNS for a in arguments])
