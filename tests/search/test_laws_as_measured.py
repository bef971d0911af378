"""Laws over orders of magnitude, with noise in proportion, and on few rows."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import sympy

from bfsr_flower import load_model, update, validate
from bfsr_flower.api import run_study
from bfsr_flower.site.policy import Policy
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.plan import Plan, make_config
from tests.cases import fit, values
from tests.secure.studies import tables_of, three

LAWS = {
    "product": ("x*z", {"x": (0.01, 100), "z": (0.01, 100)}),
    "allometry": ("3.4*m**0.75", {"m": (0.01, 4000)}),
    "tiny constant": ("6.626e-34*f/q**2", {"f": (1e9, 1e15), "q": (-1e-9, 1e-11)}),
    "elimination": (
        "d*exp(-c*t/v)/v",
        {"d": (10, 1e3), "c": (0.5, 10), "t": (0.5, 24), "v": (5, 100)},
    ),
    "both signs": ("3*x - 2*x*z - x**2", {"x": (0.01, 100), "z": (0.01, 100)}),
    "waves": ("sin(a)/sin(b)", {"a": (0.1, 1.5), "b": (0.1, 1.5)}),
    "hill": ("m*c**2/(25 + c**2)", {"m": (1, 100), "c": (0.1, 100)}),
    "cube": ("(p*s - q*r)**3", dict.fromkeys("pqrs", (1, 5))),
    "newton": ("6.674e-11*m*n/r**2", {"m": (1e20, 1e30), "n": (1, 1e24), "r": (1e6, 1e11)}),
}


def rows_of(name, count=600, noise=0.01, seed=0):
    """Even in the logarithms. A range that starts below zero has both signs."""
    rng, (text, ranges) = np.random.default_rng(seed), LAWS[name]
    table = pd.DataFrame(
        {
            column: np.exp(rng.uniform(*sorted(np.log(np.abs(ends))), count))
            * (rng.choice([-1, 1], count) if ends[0] < 0 else 1)
            for column, ends in ranges.items()
        }
    )
    return table.assign(y=table.eval(text) * rng.normal(1, noise, count))


def assert_is_the_law(model, name, within=0.01):
    new = rows_of(name, noise=0, seed=99)
    assert np.quantile(np.abs(model.predict(new).prediction / new.y - 1), 0.95) < within
    ours, theirs = (
        len([*sympy.preorder_traversal(own)]) for own in (model.sympy(), sympy.S(LAWS[name][0]))
    )
    assert ours <= theirs + 2, model.formula


@cache
def found(name):
    return fit(three(rows_of(name)))


@pytest.mark.parametrize("name", sorted(LAWS.keys() - {"newton"}))
@pytest.mark.quick_cases("tiny|both|waves")
def test_a_law_is_found_and_its_intervals_hold_for_small_and_large_outcomes(name):
    assert_is_the_law(found(name), name)
    new = rows_of(name, 2000, seed=1)
    predicted, is_small = found(name).predict(new), new.y.abs() < new.y.abs().median()
    inside = new.y.between(predicted.lower_95, predicted.upper_95)
    assert inside.groupby(is_small).mean().between(0.92, 0.98).all()


@pytest.mark.parametrize("likelihood", ["lognormal", "gamma", "proportional"])
@pytest.mark.quick_cases("lognormal")
def test_a_law_is_found_in_the_family_that_the_user_names(likelihood):
    model = fit(three(rows_of("allometry")), {"model.likelihood": likelihood})
    assert_is_the_law(model, "allometry")
    assert model.summary()["likelihood"] == likelihood


@pytest.mark.parametrize(
    ("name", "printed"), [("elimination", "d*exp(-c*t/v)/v"), ("hill", "c**2*m/(c**2 + 25)")]
)
def test_an_exact_law_is_printed_as_one_and_raises_no_warning(name, printed):
    model = fit(three(rows_of(name, noise=0)))
    assert (model.formula, model.summary()["warnings"]) == (printed, [])


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_an_odd_power_of_a_difference_has_no_minus_in_front(seed, sign):
    table = rows_of("cube", noise=0, seed=seed)
    model = fit(three(table.assign(y=sign * table.y)))
    assert model.formula == {1: "(p*s - q*r)**3", -1: "(-p*s + q*r)**3"}[sign]


def test_noise_with_a_floor_gives_the_law_and_both_of_its_parts():
    table, rng = rows_of("product", 900, noise=0.02), np.random.default_rng(1)
    model = fit(three(table.assign(y=table.y + rng.normal(0, 0.05, len(table)))))
    assert_is_the_law(model, "product")
    parts = [values(model)[name] for name in ("additive", "proportional")]
    assert parts == pytest.approx([0.05, 0.02], rel=0.15)


def test_newtons_law_on_thirty_rows_in_si_units():
    assert_is_the_law(fit({"one": rows_of("newton", 30)}), "newton")


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.quick_cases("1")
def test_the_planets_distances_are_an_exponential_with_an_offset(first):
    distances = [0.39, 0.72, 1.0, 1.52, 2.77, 5.2, 9.58, 19.2]
    model = fit({"sun": pd.DataFrame({"n": np.arange(8) + first, "y": distances})})
    offset, curve = model.sympy().as_coeff_Add()
    assert float(offset) == pytest.approx(0.4, abs=0.1)
    assert float(
        curve.subs(*curve.free_symbols, 5) / curve.subs(*curve.free_symbols, 4)
    ) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.quick_cases("0")
def test_few_rows_of_noise_give_no_curve(seed):
    table = pd.DataFrame(np.random.default_rng(seed).lognormal(size=(10, 2)), columns=["x", "y"])
    assert len(values(fit({"one": table})).keys() & {"c1", "c2"}) <= 1


@pytest.mark.parametrize(("rows", "noise"), [(5, 0.01), (6, 0.01), (8, 0.08)])
@pytest.mark.quick_cases("6")
def test_a_hump_is_found_on_few_rows(rows, noise):
    x = np.linspace(0, 5, rows)
    y = 5 * x - x**2
    table = pd.DataFrame({"x": x, "y": np.random.default_rng(1).normal(y, noise * y.std())})
    assert fit({"one": table}).predict(table).prediction.to_numpy() == pytest.approx(y, abs=0.4)


def test_a_constant_on_few_rows_comes_with_a_warning():
    model = fit({"one": pd.DataFrame({"x": np.linspace(0, 1, 7), "y": [3, 5, 2, 4, 2, 5, 3.1]})})
    assert not model.sympy().free_symbols
    assert "7 rows can hide one" in model.summary()["warnings"][0]


def test_a_law_is_found_under_masks_and_a_policy_without_a_limit():
    study = Fitting(Plan("y", make_config({"posterior.sampler": "laplace"})))
    model = run_study(study, tables_of(three(rows_of("tiny constant"))), Policy(max_leverage=1))
    assert model.summary()["secure_sums"]
    assert_is_the_law(model, "tiny constant")


def test_a_law_is_stored_validated_and_updated(tmp_path):
    found("both signs").save(tmp_path / "model.json")
    model, later = load_model(tmp_path / "model.json"), {"later": rows_of("both signs", seed=2)}
    assert validate(model, later).summary()["headline"]["value"] > 0.999
    updated = update(model, later)
    assert_is_the_law(updated, "both signs")
    assert values(updated)["proportional"] == pytest.approx(0.01, rel=0.1)


def test_a_given_law_gets_its_tiny_constant():
    settings = {"model.likelihood": "proportional"}
    model = fit(three(rows_of("tiny constant")), settings, formula="c0*f**c1/q**2")
    assert [values(model)[name] for name in ("c0", "c1")] == pytest.approx(
        [6.626e-34, 1], rel=0.02, abs=0
    )


@pytest.mark.parametrize(("seed", "noise", "decimals"), [(4, 0.01, 2), (1, 0.01, 2), (0, 0.1, 0)])
@pytest.mark.quick_cases("^4")
def test_outcomes_that_were_rounded_to_zero_do_not_bend_the_law(seed, noise, decimals):
    table = rows_of("product", noise=noise, seed=seed)
    model = fit(three(table.assign(y=table.y.round(decimals))))
    assert_is_the_law(model, "product")
    assert values(model)["additive"] == pytest.approx(10**-decimals / 12**0.5, rel=0.3)


def test_much_noise_does_not_lower_a_laws_factor():
    assert fit(three(rows_of("product", 3000, noise=0.1))).formula == "x*z"


def test_a_search_that_finds_nothing_in_another_family_returns_to_the_first():
    """Rows near the pole hold nearly all of the mean, so no positive sum follows the others."""
    rng = np.random.default_rng(0)
    cells = rng.choice([-1, 1], (600, 4)) * 10 ** rng.uniform(-1, 1, (600, 4))
    table = pd.DataFrame(cells, columns=[*"abcd"])
    table["y"] = table.eval("(a*b*c**2/(c**2 - d**2))**2") * rng.normal(1, 0.01, 600)
    assert fit(three(table), {"search.generations": 2}).summary()["likelihood"] == "gaussian"
