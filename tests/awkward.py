"""Models whose columns, levels and sites have names that code could mistake for its own."""

from functools import cache

import numpy as np
import pandas as pd

from bfsr_flower.formulas.parsing import indicator, quote
from tests.cases import fit

SCRIPT, SUM, DROP = "<script>alert(1)</script>", "=1+1", 'a"; DROP TABLE t'
NUMBERS = [SCRIPT, SUM, DROP, "età (%)", "$x$ a*?~", "b\\n'\n--{0}`", "x1", "lambda"]
WARD, LEVELS = "</td>'ward", ["=2+2", 'O\'Neil|"É"', "<img src=x onerror=alert(2)>"]
SITES = ["<b>north", "=3+3", "$south$ & co"]
TARGET, DIED = "</title>y", "{died}\n*/ <b>"


def table(rows, seed, gaps):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.uniform(1, 4, rows) for name in NUMBERS})
    frame["lambda"] = rng.integers(1, 5, rows)
    frame[WARD], frame["stage"] = rng.choice(LEVELS, rows), rng.choice([1, 2, 3], rows)
    frame["smoker"] = rng.choice(["yes", "no"], rows)
    frame[TARGET] = np.log(frame[SCRIPT]) - frame[SUM] + (frame[WARD] == LEVELS[1])
    frame[TARGET] += rng.logistic(2, 1, rows)
    for name in (SCRIPT, WARD, "smoker", "stage") if gaps else ():
        frame[name] = frame[name].mask(rng.random(rows) < 0.1)
    return frame


def new_rows():
    """With other spellings, missing values, an unknown level and rows outside the domain."""
    rows = table(40, 1, gaps=True).drop(columns=TARGET)
    rows.loc[:5, [SCRIPT, WARD, "smoker", "stage"]] = 2.0, LEVELS[2], "no", 2
    rows.loc[0, SCRIPT], rows.loc[1, "lambda"], rows.loc[2, WARD] = -1.0, 0, "unheard of"
    rows.loc[3, [WARD, "smoker"]] = f" {LEVELS[2].upper()} ", "Yes"
    rows.loc[4, SUM], rows.loc[5, WARD] = np.nan, "n/a"
    return rows.iloc[:, ::-1]


@cache
def model(kind):
    """Between them, the kinds use every function and every kind of input."""
    a, b, c, d, e, f, g, h = map(quote, NUMBERS)
    formula = (
        f"c0 + c1*log({a}) - c2*{b}**2 + c3*sin({c})/({d} + 1) + c4*exp(-1/{h}) + c5*{e}**(-1.5)"
        f" + c6*sqrt({f})*tanh({g}) + c7*abs(cos({g}))**{d} + c8*{indicator(WARD, LEVELS[1])}"
        f" + c9*{indicator(WARD, LEVELS[2])} + c10*smoker + c11*[stage=2]/{h}"
    )
    frame, settings = table(600, 0, gaps=kind != "complete"), {"validation.fraction": 0.1}
    if kind != "complete":
        formula += f" + c12*{indicator(SCRIPT, 'missing')} + c13*{indicator(WARD, 'missing')}"
        settings |= {"data.missing": "impute", "model.site_intercepts": True}
    if kind == "yes/no":
        frame[TARGET] = np.where(frame[TARGET] > 1, "<i>ill", "-well")
        settings["data.categorical"] = "stage"
    if kind == "rate":
        frame[TARGET] = np.random.default_rng(2).poisson(np.exp(frame[TARGET] / 4) * frame[DROP])
        formula, settings = f"exp({formula})", settings | {"data.exposure": DROP}
    if kind == "graded":
        frame[TARGET] = np.take(LEVELS, np.searchsorted([0, 1.5], frame[TARGET]))
        settings["data.order"] = LEVELS
        formula = formula.partition(" + c5")[0] + f" + c8*{indicator(WARD, LEVELS[1])}"
    if kind == "survival":
        times = np.exp(-frame[TARGET] / 2)
        frame[TARGET], frame[DIED] = np.minimum(times, 2), times < 2
        settings["data.event"] = DIED
    if kind == "skewed":
        frame[TARGET], formula = np.exp(frame[TARGET] / 4), f"exp({formula})"
        settings |= {"model.likelihood": "gamma", "model.site_noise": True}
    if kind == "constant":
        formula, settings = "c0", {}
    sites = {name: frame.iloc[i::3] for i, name in enumerate(SITES)}
    return fit(sites, settings, TARGET, formula=formula)


KINDS = ["complete", "imputed", "yes/no", "rate", "graded", "survival", "skewed", "constant"]
