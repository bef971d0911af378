"""Formulas with a knot, against a profile over the knot with SciPy's least squares."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import least_squares, minimize_scalar

from tests.cases import fit, values


def hinge(c, knot, x):
    return c[0] + c[1] * np.maximum(x - knot, 0)


def cap(c, knot, x):
    return c[0] + c[1] * np.minimum(x, knot)


def ckd_epi(c, knot, x):
    return c[0] * np.minimum(x / knot, 1) ** c[1] * np.maximum(x / knot, 1) ** c[2]


def ages(rng):
    return rng.normal(60, 12, 300).round()


# The formula, its function, the input, the true knot and other constants, and the noise.
CASES = {
    "hinge": ("c0 + c1*max(x - c2, 0)", hinge, ages, 68, [5, 0.3], 1),
    "cap": ("c0 + c1*min(x, c2)", cap, lambda rng: rng.uniform(2e4, 9e4, 300), 4e4, [1, 2e-4], 1),
    "ckd_epi": (
        "c0*min(x/c1, 1)**c2*max(x/c1, 1)**c3",
        ckd_epi,
        lambda rng: rng.lognormal(0, 0.5, 300).round(1),
        0.9,
        [100, -0.3, -1.2],
        8,
    ),
}


def compared(case, seed):
    """The model, and its sum of squares above the profile's least, in units of the variance."""
    formula, curve, draw, knot, others, noise = CASES[case]
    rng = np.random.default_rng(seed)
    x = draw(rng)
    y = curve(others, knot, x) + rng.normal(0, noise, len(x))

    def profile(at):
        return 2 * least_squares(lambda c: curve(c, at, x) - y, others, x_scale="jac").cost

    grid = np.unique(x)
    heights = np.array([profile(at) for at in grid])
    near = [i for i in np.argsort(heights)[:3] if 0 < i < len(grid) - 1]
    between = [
        minimize_scalar(profile, bounds=grid[i : i + 2]).fun for j in near for i in (j - 1, j)
    ]
    model = fit(table := pd.DataFrame({"x": x, "y": y}), formula=formula)
    squares = ((model.predict(table)["prediction"] - y) ** 2).sum()
    return model, (squares - min(heights.min(), *between)) / noise**2


@pytest.mark.parametrize(("case", "seed"), [*product(CASES, range(2)), ("ckd_epi", 9)])
@pytest.mark.quick_cases("(cap|hinge)-0")
def test_knot_is_the_profiles_best_and_counts_as_converged(case, seed):
    model, excess = compared(case, seed)
    assert abs(excess) < 1e-3
    assert "not_converged" not in str(model.summary()["warnings"])


@pytest.mark.parametrize("likelihood", ["gaussian", "bernoulli"])
def test_knot_on_a_value_that_many_rows_share(likelihood):
    """Those rows lie below the hinge, so the fit has a sharp kink there."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 7, 3000).astype(float)
    score = np.maximum(x - 2.6, 0) - 1 - 0.9 * (x == 3)
    is_number = likelihood == "gaussian"
    y = score + rng.normal(size=len(x)) if is_number else 1 * (rng.logistic(size=len(x)) < score)
    model = fit(pd.DataFrame({"x": x, "y": y}), formula=CASES["hinge"][0])
    design = sm.add_constant(np.maximum(x - 3, 0))
    wanted = (sm.OLS(y, design).fit() if is_number else sm.Logit(y, design).fit(disp=0)).params
    np.testing.assert_allclose(list(values(model).values())[:3], [*wanted, 3], atol=1e-3)
    assert "not_converged" not in str(model.summary()["warnings"])
