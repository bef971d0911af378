import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bfsr_flower.errors import BFSRError
from bfsr_flower.formulas import symbolic
from bfsr_flower.formulas.canonical import UndefinedError, canonical
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.parsing import columns_of, parse, quote
from bfsr_flower.formulas.tree import constants, with_constants
from tests.trees import NAMES, mixed_rows, random_tree

AWKWARD = ["N", "S", "E", "I", "beta", "lambda", "exec", "c0", "CA19-9", "weight (kg)", "Jitter(%)"]
AWKWARD += ["età", "log", "a`b", "2x"]


@pytest.mark.parametrize(
    ("text", "value"),
    [("-x**2", -9), ("2**-1*x", 1.5), ("2^x^2", 512), ("x - 1 - 1", 1), ("12/x/2", 2), ("1e1", 10)],
)
def test_precedence_is_that_of_mathematics(text, value):
    assert evaluate(parse(text, NAMES.index), np.array([[3.0]])) == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "found the end"),
        ("c0 +* x", "character 5"),
        ("(x", "expected '\\)'"),
        ("2 x", "expected an operator"),
        ("lg(x)", "Did you mean 'log'"),
        ("__import__('os')", "unknown function"),
        ("(" * 500 + "x", "nested deeper"),
        ("x+" * 5000 + "x", "2000 nodes"),
        ("1e999", "too large"),
    ],
)
def test_bad_text_is_refused_with_its_cause(text, cause):
    with pytest.raises(BFSRError, match=cause):
        columns_of(text)


@given(st.text("xc01.e+-*/^()[=]` log", max_size=25))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(BFSRError):
        names = columns_of(text)
        assert evaluate(parse(text, names.index), np.ones((len(names), 2))).shape == (2,)


@given(st.text(min_size=1, max_size=8))
def test_any_name_survives_quoting(name):
    assert columns_of(f"2*{quote(name)} + 1") == [name]


@pytest.mark.parametrize("name", AWKWARD)
def test_names_stay_labels_in_print(name):
    tree = with_constants(parse(f"c1*{quote(name)} + c2", [name].index), [-2.5, 1.0])
    assert columns_of(symbolic.text(tree, [name])) == [name]
    assert columns_of(symbolic.template(tree, [name])) == [name]
    assert [symbol.name for symbol in symbolic.to_sympy(tree, [name]).free_symbols] == [name]


def test_printed_and_simplified_formulas_read_back_with_the_same_values():
    rng = np.random.default_rng(5)
    x, compared = mixed_rows(rng), 0
    for _ in range(400):
        try:
            tree = canonical(random_tree(rng, 3))
        except UndefinedError:
            continue
        expected = evaluate(tree, x)
        if not (np.abs(expected) < 1e4).all():
            continue
        template = parse(symbolic.template(tree, NAMES), NAMES.index)
        for again in (
            parse(symbolic.text(tree, NAMES), NAMES.index),
            with_constants(template, constants(tree)),
            symbolic.simplified(tree, NAMES),
        ):
            np.testing.assert_allclose(evaluate(again, x), expected, 1e-8, 1e-8)
        compared += 1
    assert compared > 200


def test_complexity_counts_sympy_nodes():
    assert symbolic.complexity(parse("x/y**2", NAMES.index), NAMES) == 5


@pytest.mark.parametrize("power", ["-2", "-1", "-0.5", "0.5", "1", "2", "c1"])
@pytest.mark.parametrize("weight", ["c0", "-c0", "c0*b", "c0/b", "-1", "-2"])
def test_input_over_its_reference_keeps_its_value_in_print(weight, power):
    names, rows = ["a", "b"], np.array([[3.0, 7.0], [2.0, 5.0]])
    shape = parse(f"b + {weight}*(a/4)**({power})", names.index)
    for value in (1.7, -1.7):
        tree = with_constants(shape, [value] * shape.free)
        wanted = pytest.approx(evaluate(tree, rows))
        assert evaluate(parse(symbolic.text(tree, names), names.index), rows) == wanted
        template = parse(symbolic.template(tree, names), names.index)
        assert evaluate(with_constants(template, [value] * shape.free), rows) == wanted
