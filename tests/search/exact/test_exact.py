import signal

import numpy as np
import pandas as pd
import pytest
import sympy

from bfsr_flower.api import run_study
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.monitor import Monitor
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.reading import Table
from tests.cases import QUICK, decay_table, fit, linear_table, split, values


def law_table(function, noise=0.01, rows=300, **ranges):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.uniform(*ends, rows) for name, ends in ranges.items()})
    y = function(table)
    return table.assign(y=y + rng.normal(0, noise * y.std(), rows))


def bmi_table(noise=0.01):
    ranges = {"weight": (45, 130), "height": (1.45, 2), "other": (1, 9)}
    return law_table(lambda t: t.weight / t.height**2, noise, **ranges)


def names(model):
    return {symbol.name for symbol in model.sympy().free_symbols}


@pytest.mark.parametrize("noise", [0.01, 0])
def test_constants_snap_to_the_plain_law(noise):
    assert fit(bmi_table(noise)).formula == "weight/height**2"


def test_square_of_an_input_with_both_signs_is_found():
    assert fit(law_table(lambda t: t.x**2, x=(-3, 3))).formula == "x**2"


def test_exponent_that_is_not_round_stays_free():
    model = fit(law_table(lambda t: 2.7 * t.x**0.425, x=(5, 200)))
    assert model.summary()["template"] == "c0*x**c1"
    assert values(model)["c1"] == pytest.approx(0.425, abs=0.002)


def test_vague_weight_is_not_snapped():
    model = fit(law_table(lambda t: 2 * t.x, noise=1, x=(-3, 3)))
    assert model.summary()["template"].endswith(("c0*x", "c1*x"))


def test_pure_noise_gives_a_constant_with_one_prediction_a_row():
    table = linear_table().assign(y=np.random.default_rng(1).normal(7, 1, 240))
    predictions = fit(table).predict(table)["prediction"]
    np.testing.assert_allclose(predictions, np.full(240, table.y.mean()), rtol=1e-3)


def test_equal_and_constant_columns_just_fit():
    sites = split(linear_table().assign(twin=lambda t: t.a, flat=3.0), 100, 100)
    sites["site02"] = sites["site02"].assign(b=50.0, y=lambda t: 1.7 * t.a - 14.2)
    model = fit(sites)
    assert names(model) in ({"a", "b"}, {"twin", "b"})
    assert values(model)["sigma"] < 1.6


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_units_and_offsets_do_not_change_the_quality_of_fit(scale, offset):
    table = decay_table()
    moved = table * scale + offset
    error = (fit(moved).predict(moved)["prediction"] - moved.y).std() / scale
    assert error < 1.08 * 0.3


def test_formula_has_no_pole_between_the_rows():
    table = law_table(lambda t: 1 / t.x, x=(-3, 3)).query("abs(x) > 0.5")
    assert (
        fit(table).predict(pd.DataFrame({"x": np.linspace(-3, 3, 601)}))["prediction"].notna().all()
    )


def test_no_term_is_carried_by_a_handful_of_rows():
    table = linear_table()
    table.loc[table.a.idxmax(), ["a", "y"]] = 11, 60  # an outlier that a steep term could fit
    terms = [term for term in fit(table).sympy().args if term.free_symbols]
    assert terms
    for term in terms:
        z = sympy.lambdify(["a", "b"], term)(table.a, table.b)
        z -= z.mean()
        assert (z**2).sum() ** 2 / (z**4).sum() > 7.9


def test_operators_and_size_limit_are_obeyed():
    model = fit(decay_table(), {"search.operators": "+,-,*", "search.max_size": 12})
    assert model.sympy().is_polynomial()
    assert model.front()["complexity"].max() <= 12


def test_optional_operator_is_used():
    table = law_table(lambda t: 3.3 * np.abs(t.x - 0.7), x=(-3, 3))
    assert fit(table, {"search.operators": "+,*,abs"}).sympy().has(sympy.Abs)


@pytest.mark.parametrize("method", ["exact", "paper"])
def test_required_input_appears_in_every_formula(method):
    model = fit(bmi_table(), {"search.required": "other", "search.offspring": 40}, method=method)
    assert "other" in names(model)
    assert model.front()["formula"].str.contains("other").all()


@pytest.mark.parametrize("method", ["exact", "paper"])
def test_guess_starts_the_search(method):
    settings = {"search.generations": 0, "search.guesses": "c0 + c1*exp(c2*t)"}
    model = fit(
        decay_table(noise=0.02), settings | {"search.initial_values": "c2=-0.5"}, method=method
    )
    assert values(model)["sigma"] < 0.022


def test_unsafe_guess_is_reported():
    warnings = fit(linear_table(), {"search.guesses": "c0/(a - 5)"}).summary()["warnings"]
    assert "'c0/(a - 5)' was left out" in warnings[0]


@pytest.mark.slow
def test_every_formula_of_the_front_can_be_fitted_again():
    table = decay_table()
    front = fit(table).front()
    assert len(front) > 2
    assert front["complexity"].is_monotonic_increasing
    assert front["bic"].is_monotonic_decreasing
    for row in front.itertuples():
        again = fit(table, {"search.initial_values": row.initial_values}, formula=row.template)
        assert again.summary()["bic"] <= row.bic + 1e-6


@pytest.mark.slow
def test_more_generations_find_a_better_formula():
    table = law_table(lambda t: t.v * (1 - np.exp(-t.t / t.k)), v=(3, 12), t=(0.1, 5), k=(0.5, 3))
    table["y"] += np.maximum(table.k - 2, 0)  # a law alone is seen in the sketch at once
    short, long = (fit(table, {"search.generations": n}).summary()["bic"] for n in (0, 8))
    assert long < short - 100


def test_few_rows_and_many_inputs_are_not_interpolated():
    rng = np.random.default_rng(2)
    table = pd.DataFrame(rng.normal(size=(24, 60))).add_prefix("x")
    model = fit(table.assign(y=5 * table.x7 + rng.normal(size=24)))
    assert "x7" in names(model)
    assert len(values(model)) <= 9


def test_time_limit_keeps_the_best_so_far():
    summary = fit(
        linear_table(), {"search.generations": 10**4, "search.time_limit": 1e-9}
    ).summary()
    assert "time limit after 0 of 10000" in summary["warnings"][0]
    assert summary["template"] == "c0 + c1*a + c2*b"


def test_interrupt_keeps_the_best_so_far():
    class Impatient(Monitor):
        def report(self, stage, done, total, best=""):
            if (stage, done) == ("Search", 2):
                signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        plan = Plan("y", make_config(QUICK | {"search.generations": 50}))
        model = run_study(Fitting(plan, Impatient()), {"only": Table.of(linear_table(), "only")})
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert "interrupted after 2 of 50" in model.summary()["warnings"][0]
    assert names(model) == {"a", "b"}
