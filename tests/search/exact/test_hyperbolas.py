"""A curve that only imitates a hyperbola is offered as one."""

import numpy as np
import pytest

from bfsr_flower.formulas import symbolic
from bfsr_flower.formulas.canonical import add, build, multiply, power
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.tree import constant, input_, number
from bfsr_flower.search.exact.proposers.hyperbolas import with_hyperbolas

X, Z = input_(0), input_(1)
ROWS = np.random.default_rng(0).uniform(1, 2, (2, 200))


def test_a_power_of_a_product_becomes_a_hyperbola_of_that_product():
    tree = power(add((constant(5), multiply((X, Z)))), number(-2))
    (found,) = with_hyperbolas(tree, ROWS)
    assert symbolic.template(found, ["x", "z"]) == "c0 + c1/(c2 + x*z)"
    assert evaluate(found, ROWS) == pytest.approx(evaluate(tree, ROWS), rel=0.003)


def test_the_factors_of_one_input_give_way_together():
    tree = multiply((Z, power(X, constant(0.9)), build("exp", multiply((constant(-0.2), X)))))
    found = {symbolic.template(own, ["x", "z"]) for own in with_hyperbolas(tree, ROWS)}
    assert any("exp" not in text and "**" not in text and "z" in text for text in found)


def test_a_wave_stays():
    assert not [*with_hyperbolas(build("sin", multiply((constant(9), X))), ROWS)]
