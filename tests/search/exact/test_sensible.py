"""What a statistician asks of a searched formula: safe, earned, sensible, and steerable."""

import re

import numpy as np
import pandas as pd
import pytest

from bfsr_flower import BFSRError, update
from bfsr_flower.formulas.parsing import columns_of, parse
from bfsr_flower.formulas.ranges import Box
from tests.cases import clinic_table, fit, linear_table

NORMAL = {"model.likelihood": "gaussian"}


def patients(seed, rows=600):
    """With skewed inputs, and noise that is far larger where one of them is high."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.uniform(40, 90, rows), "marker": rng.lognormal(0, 0.7, rows)})
    table["sex"], table["dose"] = rng.choice(["F", "M"], rows), rng.gamma(2, 1, rows) + 0.05
    mean = 0.03 * table.age + np.log(table.marker) + 0.6 * np.sin(table.dose) - (table.sex == "F")
    return table.assign(y=mean + rng.normal(0, 0.5 + 0.15 * table.marker**2))


def anywhere(table, count=3000):
    """Rows that crowd towards the corners of the table's ranges."""
    rng, numbers = np.random.default_rng(0), table.drop(columns=["y", "sex"])
    shares = rng.beta(0.3, 0.3, (count, numbers.shape[1]))
    rows = numbers.min().to_numpy() + np.ptp(numbers.to_numpy(), axis=0) * shares
    return pd.DataFrame(rows, columns=numbers.columns).assign(sex=rng.choice(["F", "M"], count))


def addends(model):
    return [re.sub(r"^c\d+\*?", "", text) for text in model.summary()["template"].split(" + ")]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.quick_cases("[01]")
def test_no_row_within_the_ranges_is_wild_or_breaks_a_trend(seed):
    table = patients(seed)
    trends = {"search.increasing": "marker,age", "search.decreasing": "dose"} if seed % 2 else {}
    model = fit(table, NORMAL | trends | {"posterior.draws": 100}, seed=seed)
    rows, reach = anywhere(table), np.ptp(table.y)
    found = model.predict(rows).prediction
    assert found.between(table.y.min() - reach, table.y.max() + reach).all()
    for name, sign in [("marker", 1), ("age", 1), ("dose", -1)] if trends else []:
        further = rows.assign(**{name: (rows[name] + table[name].max()) / 2})
        assert (sign * (model.predict(further).prediction - found)).min() > -1e-9


def test_an_unsafe_ratio_does_not_crowd_out_the_safe_formulas():
    """The ratio is tame on the rows, and wild in the corners of their ranges."""
    rng = np.random.default_rng(0)
    b = rng.lognormal(0, 1, 900)
    table = pd.DataFrame({"a": b * rng.lognormal(0, 0.25, 900), "b": b})
    table["c"], table["d"] = rng.uniform(-2, 2, 900), rng.uniform(0, 4, 900)
    truth = table.eval("6*a/b + c**2 + 4*exp(-2*d)")
    settings = NORMAL | {"search.generations": 17, "search.offspring": 400}
    model = fit({"all": table.assign(y=truth + rng.normal(0, 1, 900))}, settings)
    assert (model.predict(table).prediction - truth).var() < 0.15 * truth.var()


@pytest.mark.parametrize(
    ("text", "trend"),
    [("log(x)", 1), ("1/x", -1), ("x*z", None), ("x*exp(z)", 1), ("(x - 2)**2", None), ("z", 0)],
)
def test_trend_of_a_term(text, trend):
    assert Box([(1, 4), (-1, 1)]).trend(parse(text, "xz".index), 0) == trend


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.quick_cases("0")
def test_noisy_rows_buy_no_term_of_their_own(seed):
    table = patients(seed, 1500)
    noise = np.random.default_rng(seed).normal(0, 0.3 + 0.3 * table.marker**2)
    model = fit(table.assign(y=0.1 * table.age + noise), NORMAL, seed=seed)
    assert all(re.fullmatch(r"\w*|\[sex=.\]", term) for term in addends(model))


def test_product_with_a_level_brings_its_main_effects():
    table = patients(0, 2000)
    noise = np.random.default_rng(1).normal(0, 1, 2000)
    model = fit(table.assign(y=table.dose * (table.sex == "F") + noise), {"search.generations": 8})
    assert sorted(map(sorted, map(columns_of, addends(model)[1:]))) == [
        ["[sex=F]"],
        ["[sex=F]", "dose"],
        ["dose"],
    ]


def test_only_a_law_drops_its_intercept_and_fixes_a_weight():
    table, noise = linear_table(600), np.random.default_rng(1).normal(size=600)
    assert fit(table.assign(y=table.a + 2 * noise)).summary()["template"] == "c0 + c1*a"
    assert fit(table.assign(y=table.a + 0.01 * noise)).formula == "a"


def test_threshold_is_found():
    table, noise = linear_table(800), np.random.default_rng(1).normal(0, 0.3, 800)
    model = fit(table.assign(y=2 * np.maximum(table.a - 6, 0) + noise), {"search.generations": 8})
    knot = re.search(r"max\(a - ([\d.]+), 0\)", model.formula)
    assert float(knot[1]) == pytest.approx(6, abs=0.1)


@pytest.mark.slow
def test_required_category_has_all_levels_but_one_and_a_required_input_stands_alone():
    table = clinic_table().drop(columns="ill").assign(pressure=linear_table(400).b)
    terms = addends(fit(table, {"search.required": "ward,pressure"}))
    assert sum(term.startswith("[ward=") for term in terms) == 2
    assert "pressure" in terms


@pytest.mark.slow
def test_terms_are_held_as_written_and_additive_terms_have_one_input():
    table = linear_table(500).eval("y = y + 0.3 * a * b")
    assert any(len(columns_of(term)) == 2 for term in addends(fit(table)) if term)
    model = fit(table, {"search.form": "additive", "search.terms": "log(b); a**4"})
    assert {"log(b)", "a**4"} <= set(addends(model))
    assert all(len(columns_of(term)) == 1 for term in addends(model)[1:])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"search.terms": "c1*a"}, "can have no constant"),
        ({"search.terms": "3"}, "does not depend on any input"),
        ({"search.terms": "log(a - 5)"}, "undefined"),
        ({"search.increasing": "a", "search.decreasing": "a"}, "in both"),
        ({"search.increasing": "aa"}, "no input 'aa'"),
        ({"search.required": "b", "search.increasing": "b", "search.operators": "+"}, "trends"),
        ({"search.form": "additive", "method": "paper"}, "needs the method"),
    ],
)
def test_mistakes_in_steering_are_named(settings, cause):
    with pytest.raises(BFSRError, match=cause):
        fit(linear_table(), settings)


@pytest.mark.slow
def test_small_table_of_many_weak_effects_gets_shrunk_weights_and_a_sparse_one_does_not():
    def table(rows, seed, weights):
        rng = np.random.default_rng(seed)
        x = pd.DataFrame(rng.normal(size=(rows, 10))).add_prefix("x")
        return x.assign(y=x @ weights + rng.normal(size=rows))

    weak = np.tile([0.35, -0.35], 5)
    rows, new = table(50, 0, weak), table(3000, 1, weak)
    model = fit(rows)
    plain = fit(rows, formula="c10 + " + " + ".join(f"c{i}*x{i}" for i in range(10)))
    errors = [(own.predict(new).prediction - new.y).std() for own in (model, plain)]
    assert errors[0] < errors[1]
    assert "rough_memory" not in update(model, {"more": new[:50]}).summary()["warning_codes"]
    assert columns_of(fit(table(50, 0, 2 * np.eye(10)[3])).formula) == ["x3"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.quick_cases("0")
def test_product_of_powers_with_a_level_keeps_its_form_though_its_corner_is_far(seed):
    table = patients(seed, 800)
    table["marker"] **= 0.45
    law = 175 * table.marker**-1.15 * table.age**-0.35 * np.where(table.sex == "F", 0.74, 1)
    table["y"] = np.random.default_rng(seed).normal(law, 2.5)
    model = fit(table, {"search.generations": 8}, seed=seed)
    assert len(addends(model)) == 2  # split within the level's factor
    assert re.search(r"\*\[sex=.\]\)", model.summary()["template"])
    assert (model.predict(table).prediction / law - 1).abs().max() < 0.04


def test_level_of_a_few_rows_is_chosen_only_if_required():
    table = linear_table().assign(rare=0)
    table.loc[:2, ["rare", "y"]] = 1, 20
    assert "rare" not in fit(table, NORMAL).formula
    assert "rare" in fit(table, NORMAL | {"search.required": "rare"}).formula


def test_term_that_varies_only_by_rounding_error_is_not_chosen():
    table = linear_table().assign(y=lambda t: (3e15 + t.a) - 3e15)  # in steps of a half
    model = fit(table, NORMAL | {"search.guesses": ["c0 + c1*(3e15 + a)**2"]})
    assert "e+" not in model.formula
