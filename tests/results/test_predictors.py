"""A formula's values at all draws, against evaluating it at each."""

import numpy as np
import pytest

from bfsr_flower.formulas.evaluation import Evaluator
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.tree import parameters
from bfsr_flower.results.predictors import Predictors
from bfsr_flower.statistics.expansion import LOT_ROWS

FORMULAS = [
    "c0",
    "c0 + c1*x + c2*log(z) + x*z",
    "c0 + c1*x**c2",
    "c0*exp(-c0*x) + c1*z",
    "c0 + c1*sin(c2*x) + c3*log(z + c4)",
    "c0 + c1*max(x - c2, 0) + abs(z - c3)",
    "c0/(x - c1)",
    "c0*x**c1*z**c2",
    "c0*x**c1/(c2**c1 + x**c1)",
    "c0*tanh(c1*x + c2*z)",
]
AWKWARD = [0, -2, 1, 1e-300, 1e-8, 300, 1e300, np.inf, np.nan]


def case(formula, spread):
    rng, tree = np.random.default_rng(0), parse(formula, ["x", "z"].index)
    labels = [leaf.label for leaf in parameters(tree)]
    draws, effects = rng.normal(1, spread, (len(labels), 50)), rng.normal(size=50)
    x = rng.uniform(0, 3, (2, LOT_ROWS + 300))
    x[0, : len(AWKWARD)] = x[1, -len(AWKWARD) :] = AWKWARD
    predictors = Predictors(tree, dict(zip(labels, draws, strict=True)), effects, len(x))
    return predictors, x, (Evaluator(tree, x).values(draws.T) + effects[:, None]).T


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("spread", [0, 0.02, 0.3, 3])
@np.errstate(all="ignore")
def test_values_are_those_of_each_draw(formula, spread):
    predictors, x, wanted = case(formula, spread)
    got, defined = np.vstack([*predictors.blocks(x)]), np.isfinite(wanted)
    np.testing.assert_array_equal(np.isfinite(got), defined)
    np.testing.assert_allclose(got[defined], wanted[defined], rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("formula", FORMULAS)
@np.errstate(all="ignore")
def test_a_row_has_the_same_bits_alone(formula):
    predictors, x, _ = case(formula, 0.1)
    together = np.vstack([*predictors.blocks(x)])
    for row in 0, 4, 100, LOT_ROWS + 7:
        np.testing.assert_array_equal(next(predictors.blocks(x[:, [row]]))[0], together[row])
