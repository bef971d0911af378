import numpy as np
import pytest
import sympy

from bfsr_flower.formulas.evaluation import Evaluator, evaluate, jacobian
from bfsr_flower.formulas.operators import OPERATORS
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.symbolic import to_sympy
from bfsr_flower.formulas.tree import constants, walk, with_constants
from tests.trees import NAMES, mixed_rows, random_tree


def central_differences(tree, x, step):
    at = np.array(constants(tree))
    shifts = step * np.eye(len(at))
    up = np.array([evaluate(with_constants(tree, at + shift), x) for shift in shifts])
    down = np.array([evaluate(with_constants(tree, at - shift), x) for shift in shifts])
    return (up - down) / (2 * step)


def test_derivatives_match_finite_differences_for_every_operator():
    rng = np.random.default_rng(1)
    x, covered = mixed_rows(rng), set()
    for _ in range(1500):
        tree = random_tree(rng, 3)
        if not tree.free:
            continue
        with np.errstate(all="ignore"):
            fine, coarse = central_differences(tree, x, 1e-6), central_differences(tree, x, 1e-4)
            smooth = np.isclose(fine, coarse, 1e-5, 1e-7) & (np.abs(evaluate(tree, x)) < 1e3)
        analytic = jacobian(tree, x)
        smooth &= np.isfinite(fine) & (np.isfinite(analytic) | (fine != 0))
        np.testing.assert_allclose(analytic[smooth], fine[smooth], 1e-4, 1e-5, err_msg=tree.shape)
        if smooth.any():
            covered |= {node.op for _, node in walk(tree) if node.free}
    assert covered >= set(OPERATORS)


def test_repeated_constant_is_one_parameter():
    tree = with_constants(parse("c0*x + exp(c0*z) + c3", NAMES.index), [0.5, 2.0])
    x = mixed_rows(np.random.default_rng(2))
    expected = [x[0] + x[2] * np.exp(0.5 * x[2]), np.ones(40)]
    np.testing.assert_allclose(jacobian(tree, x), expected)


def test_values_match_sympy_for_a_batch_of_draws():
    tree = parse("c0*sin(x*y)/tanh(z) - abs(y)**c1 + sqrt(x)*log(z) + cos(c0)", NAMES.index)
    x, draws = mixed_rows(np.random.default_rng(3)), np.array([[1.0, 2.0], [-0.3, 0.7]])
    for draw, values in zip(draws, Evaluator(tree, x).values(draws), strict=True):
        function = sympy.lambdify(NAMES, to_sympy(with_constants(tree, draw), NAMES))
        np.testing.assert_allclose(values, function(*x))


@pytest.mark.parametrize(
    "text", ["1/(1/x)", "exp(log(x))", "x**-2", "sqrt(x - 1)", "0*log(x)", "(x + 1)**log(x - 1)"]
)
def test_no_operator_is_protected(text):
    values = evaluate(parse(text, NAMES.index), np.array([[0.0, 2.0]]))
    assert np.isnan(values[0])
    assert np.isfinite(values[1])


def test_whole_powers_work_on_negative_bases():
    assert evaluate(parse("x**2 + x**3 + x**-1", NAMES.index), np.array([[-2.0]])) == -4.5
