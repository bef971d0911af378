"""Made-up tables: stand-ins for the paper's two that are not public, and the demo's."""

import numpy as np
import pandas as pd


def ripple() -> pd.DataFrame:
    """A nonlinear law of two inputs with low noise, in place of F5-noise."""
    rng = np.random.default_rng(5)
    u, v = rng.uniform(-3, 3, (2, 5000))
    exact = 2.5 * np.sin(1.3 * u) + 0.4 * u * v
    return pd.DataFrame({"u": u, "v": v, "target": rng.normal(exact, 0.05 * exact.std())})


def statin() -> pd.DataFrame:
    """The paper's motivating example, in place of DEXA.

    The outcome is visceral fat in per cent. Age and activity act alike everywhere. A statin goes
    with less fat at the two urban sites, and with more at the rural one.
    """
    rng = np.random.default_rng(6)
    site = np.repeat(["urban-1", "urban-2", "rural"], [1600, 1100, 870])
    rural = site == "rural"
    age = np.clip(rng.normal(55 + 5 * rural, 11), 20, 90)
    activity = rng.gamma(3, 1.2, len(site))  # hours a week
    treated = (rng.random(len(site)) < 0.15 + 0.005 * (age - 20)).astype(float)
    fat = 12 + 0.15 * age - 0.6 * activity + np.where(rural, 2.5, -2.0) * treated
    columns = {"site": site, "age": age, "activity": activity, "statin": treated}
    return pd.DataFrame(columns | {"target": rng.normal(fat, 2.0)})


def kidneys(rows: int, age: float, rng: np.random.Generator) -> pd.DataFrame:
    """A hospital's made-up patients of about this age, whose GFR follows the MDRD equation."""
    ages, sexes = rng.normal(age, 13, rows).clip(18, 95).round(), rng.choice(["F", "M"], rows)
    creatinine = rng.lognormal(0.1 + (ages - 55) / 200, 0.35).round(2)
    exact = 175 * creatinine**-1.154 * ages**-0.203 * np.where(sexes == "F", 0.742, 1)
    return pd.DataFrame(
        {
            "age": ages,
            "sex": sexes,
            "creatinine": creatinine,
            "weight": rng.normal(np.where(sexes == "F", 70, 84), 12).round(),
            "systolic": rng.normal(110 + ages / 3, 15).round(),
            "gfr": rng.normal(exact, 4).round(1),
        }
    )
