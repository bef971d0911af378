"""The mode finder on hard problems, against SciPy started at the truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from bfsr_flower.families.gaussian import Gaussian
from bfsr_flower.families.observations import Observations
from bfsr_flower.fitting import mode
from bfsr_flower.fitting.local import local_mode
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.tree import constants, with_constants
from bfsr_flower.sampling.blocks import Point
from bfsr_flower.sampling.coordinates import Coordinates
from tests.cases import decay_table, fit, linear_table, split, values


def noisy(formula, truth, x, noise):
    """The table, and SciPy's least residual sum of squares."""
    tree = parse(formula, lambda _: 0)

    def curve(c):
        return evaluate(with_constants(tree, c), x[None])

    y = curve(truth) + np.random.default_rng(0).normal(0, noise * curve(truth).std(), len(x))
    best = optimize.least_squares(
        lambda u: curve(u * truth) - y, np.ones(len(truth)), ftol=1e-14, x_scale="jac"
    )
    return pd.DataFrame({"x": x, "y": y}).sample(frac=1, random_state=0), 2 * best.cost


@pytest.mark.parametrize(
    ("formula", "truth", "span"),
    [
        ("c0*exp(c1*x) + c2", [1e-100, 0.117, 9], (1980, 2020)),
        ("c0*exp(c1*x) + c2", [1e120, -0.137, 9], (1980, 2020)),
        ("c0 + c1*cos(c2*x + c3)", [4, 2, 17.3, 1], (0, 11)),
        ("c0*exp(-x/c1)*sin(x/c2)", [3, 90, 1.7], (0, 200)),
        ("c0*exp(c1/(x + c2))", [0.02, 4000, 250], (40, 130)),
        ("(c0 + c1*x)/(1 + c2*x + c3*x**2)", [2, 0.3, -0.02, 4e-4], (0, 90)),
        ("c0*exp(-(x - c1)**2/c2) + c3*exp(-(x - c4)**2/c5)", [5, 410, 30, 3, 424, 50], (380, 480)),
    ],
)
@pytest.mark.quick_cases("truth[012]")
def test_hard_fit_is_found_without_a_start(formula, truth, span):
    table, least = noisy(formula, truth, np.random.default_rng(1).uniform(*span, 150), 0.02)
    model = fit(split(table, 90), formula=formula)
    assert ((model.predict(table).prediction - table.y) ** 2).sum() < least * (1 + 1e-6)
    assert "not_converged" not in model.summary()["warning_codes"]


def test_start_in_a_clearly_worse_valley_is_replaced_with_a_warning():
    table, _ = noisy("c0*sin(c1*x)", [2, 3.0], np.linspace(0, 12, 80), 0.1)
    model = fit(table, {"search.initial_values": "c1=7"}, formula="c0*sin(c1*x)")
    assert abs(values(model)["c1"]) == pytest.approx(3, abs=0.01)
    assert "start_replaced" in model.summary()["warning_codes"]


def test_start_chooses_among_equally_good_modes():
    table, _ = noisy("c0*sin(c1*x)", [2, 3.0], np.linspace(0, 12, 80), 0.1)
    for start in (-3.1, 3.1):
        model = fit(table, {"search.initial_values": f"c1={start}"}, formula="c0*sin(c1*x)")
        assert values(model)["c1"] == pytest.approx(3 * np.sign(start), abs=0.01)


def test_fit_that_did_not_converge_says_so(monkeypatch):
    monkeypatch.setattr(mode, "MOST_STEPS", 2)
    table, _ = noisy("c0*exp(c1/(x + c2))", [0.02, 4000, 250], np.linspace(40, 130, 30), 1e-5)
    assert "not_converged" in fit(table, formula="c0*exp(c1/(x + c2))").summary()["warning_codes"]


def test_constraint_holds_the_mode_at_its_edge():
    table, tree = decay_table(), parse("c0 + c1*exp(c2*t)", lambda _: 0)
    rows = Observations(table[["t"]].to_numpy().T, table[["y"]].to_numpy().T)
    start = Coordinates(Point(with_constants(tree, [0, 1, -0.1])), rows.x[:, :32])
    objective = mode.Objective(
        [start], Gaussian("identity"), allowed=lambda t: constants(t)[2] >= -0.3
    )
    found = local_mode(objective, rows)
    slope, level = np.polyfit(np.exp(-0.3 * table.t), table.y, 1)
    assert found.point.vector == pytest.approx([level, slope, -0.3], rel=1e-5)
    assert found.converged


@pytest.mark.parametrize("rows", [4, 6, 12])
@pytest.mark.parametrize("sampler", ["laplace", pytest.param("smc", marks=pytest.mark.sampler)])
def test_few_rows_get_the_t_interval(rows, sampler):
    table, settings = linear_table(rows), {"posterior.sampler": sampler, "posterior.draws": 20_000}
    got = fit(split(table, rows // 2), settings, formula="c0 + c1*a").summary()["parameters"]["c1"]
    half = stats.t.ppf(0.975, rows - 2) * stats.linregress(table.a, table.y).stderr
    assert (got["upper_95"] - got["lower_95"]) / 2 == pytest.approx(half, rel=0.08)


def test_term_that_never_varies_gets_no_weight_from_rounding_error():
    table = linear_table().assign(b=0.1)
    model = fit(table, formula="c0 + c1*a + c2*exp(b)")
    assert "unidentified" in model.summary()["warning_codes"]
    assert values(model)["c1"] == pytest.approx(np.polyfit(table.a, table.y, 1)[0])
    assert abs(values(model)["c2"]) < 1e3
