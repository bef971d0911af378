import numpy as np
import pytest

from bfsr_flower.formulas.canonical import UndefinedError, bare_terms, canonical
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.tree import anonymous, parameters, walk, with_constants
from tests.trees import NAMES, mixed_rows, random_tree


def form(text):
    tree = parse(text, NAMES.index)
    values = [0.7 + 0.4 * i for i in range(len(parameters(tree)))]
    return canonical(anonymous(with_constants(tree, values)))


def well_conditioned(tree, x):
    """Rows on which no subtree is huge or a rounding error's worth away from zero."""
    sizes = np.abs([evaluate(node, x) for _, node in walk(tree)])
    return ((sizes < 1e3) & ((sizes > 1e-3) | (sizes == 0))).all(axis=0)


def test_canonical_form_keeps_values_and_never_adds_a_constant():
    rng = np.random.default_rng(0)
    x, compared = mixed_rows(rng), 0
    for _ in range(4000):
        tree = random_tree(rng, 4)
        rows = well_conditioned(tree, x)
        try:
            result = canonical(tree)
        except UndefinedError:
            assert not rows.any(), tree.shape
            continue
        np.testing.assert_allclose(
            evaluate(result, x)[rows], evaluate(tree, x)[rows], 1e-7, 1e-7, err_msg=tree.shape
        )
        assert result.free <= tree.free, tree.shape
        assert canonical(result).shape == result.shape, tree.shape
        compared += rows.any()
    assert compared > 2000


@pytest.mark.parametrize(
    ("redundant", "plain"),
    [
        ("c0 + c1 + x", "c0 + x"),
        ("c0*c1*x/c2", "c0*x"),
        ("c0*x + c1*x + x", "c0*x"),
        ("c0*(c1*x + c2)", "c0*x + c1"),
        ("c0*(c1*x + c2*y)*z", "c0*(c1*x + y)*z"),
        ("c0*exp(x + c1)", "c0*exp(x)"),
        ("c0 + log(c1*x)", "c0 + log(x)"),
        ("c0*(c1*x)**c2", "c0*x**c1"),
        ("(x**c0)**c1", "x**c0"),
        ("x**(c0**c1)", "x**c0"),
        ("c0*x/(c1 + c2*x)", "c0*x/(c1 + x)"),
        ("c0 + c1*(x - 3)/7", "c0 + c1*x"),
        ("exp(c0*x)*exp(c1*x)", "exp(c0*x)"),
        ("y*x + sin(c0) - x*y", "c0"),
        ("x*x/x", "x"),
        ("min(c0, x, 3, min(y, x))", "min(x, y, c0)"),
        ("max(x, x)", "x"),
        ("c0*max(c1*x + c2, 0)", "c0*max(x + c1, 0)"),
        ("c0*min(c1*x, c2)", "c0*min(x, c1)"),
        ("c0 + max(x + c1, c2)", "c0 + max(x, c1)"),
    ],
)
def test_redundant_constants_are_removed(redundant, plain):
    assert form(redundant).shape == form(plain).shape


def test_root_of_a_square_is_not_the_input():
    assert evaluate(form("sqrt(x**2)"), np.array([[-3.0]])) == 3


@pytest.mark.parametrize("text", ["x/0", "log(-1) + x", "x/(y - y)", "exp(1000)"])
def test_formula_without_any_value_is_refused(text):
    with pytest.raises(UndefinedError):
        form(text)


def test_bare_terms_leave_scales_and_offsets_to_the_weights():
    terms = bare_terms(form("3 + c0*(x + y) - log(c1*z) + exp(c2 + x)"))
    assert sorted(t.shape for t in terms) == ["exp(x0)", "log(x2)", "x0", "x1"]
