"""Laws whose constants differ between two groups."""

import re

import numpy as np
import pandas as pd
import pytest

from bfsr_flower import fit, load_model
from bfsr_flower.formulas.canonical import canonical
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.tree import constant, map_leaves
from bfsr_flower.search.exact.proposers.levels import by_level
from bfsr_flower.tables.schema import Schema
from simulations.benchmark.laws import HARD
from simulations.benchmark.recovery import is_true_form

LAPLACE = {"posterior.sampler": "laplace"}


def tree(text):
    """Of x and the level g, with its numbers free."""
    written = parse(text, ["x", "g"].index)
    return canonical(map_leaves(written, lambda n: constant(n.value) if n.op == "number" else n))


def schema(lower=0):
    figures = [[5, lower + 0.5], [2, 0.5], [1, lower], [9, lower + 1]]
    return Schema(("x", "g"), "y", 500, *np.array(figures), 0, 1, whole=frozenset({1}))


def rows(lower=0):
    return np.array([np.linspace(1, 9, 40), lower + np.arange(40) % 2])


@pytest.mark.parametrize("lower", [0, 1])
def test_two_terms_that_spell_out_the_groups_become_one_with_an_exponent_for_each(lower):
    both = tree(f"5*({lower + 1} - g)*x**0.7 + 4*(g - {lower})*x**0.5")
    terms = list(by_level(both, schema(lower)))
    errors = [np.ptp(np.log(evaluate(t, rows(lower)) / evaluate(both, rows(lower)))) for t in terms]
    assert min(errors) < 1e-5
    assert terms[np.argmin(errors)].free == 3


def test_constant_that_both_groups_share_gets_no_change():
    law = tree("3*(1 - g)*exp(-0.2*x)*x**0.7 + 2*g*exp(-0.2*x)*x**0.5")
    exact = [
        term.free
        for term in by_level(law, schema())
        if np.ptp(np.log(evaluate(term, rows()) / evaluate(law, rows()))) < 1e-5
    ]
    assert min(exact) == 4


@pytest.mark.parametrize("text", ["2*x**0.7", "2 + 3*g + 4*x", "g*log(x - 5)"])
def test_formula_without_a_level_an_inner_constant_or_a_value_is_left_alone(text):
    assert not list(by_level(tree(text), schema()))


def test_exponent_that_differs_by_sex_is_found_and_stored(tmp_path):
    rng = np.random.default_rng(0)
    mass, female = rng.uniform(5, 120, 600), rng.random(600) < 0.5
    law = np.where(female, 58 * mass**0.67, 70 * mass**0.75)
    table = pd.DataFrame({"mass": mass, "sex": np.where(female, "F", "M"), "y": rng.normal(law, 6)})
    model = fit({"a": table[:300], "b": table[300:]}, "y", settings=LAPLACE, seed=0)
    assert re.search(r"\*\*\([^()]*\[sex=.\]", model.formula)
    model.save(tmp_path / "model")
    predicted = load_model(tmp_path / "model").predict(table).prediction
    assert (predicted / law - 1).abs().max() < 0.01


@pytest.mark.slow
def test_ckd_epi_is_recovered_with_a_knot_and_a_slope_for_each_sex():
    law = HARD["CKD-EPI 2021"]
    assert is_true_form(fit(law.sites(1), "target", seed=1, settings=LAPLACE).sympy(), law)
