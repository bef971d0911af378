"""What `min` and `max` do beyond the other functions."""

import numpy as np
import pytest
import sympy

from bfsr_flower import BFSRError
from bfsr_flower.formulas import symbolic
from bfsr_flower.formulas.canonical import canonical
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.parsing import parse
from tests.cases import fit, linear_table
from tests.trees import NAMES, mixed_rows


def read(text):
    return parse(text, NAMES.index)


def test_any_number_of_operands_from_two():
    x = mixed_rows(np.random.default_rng(0))
    np.testing.assert_array_equal(evaluate(read("max(x, y, z, 1)"), x), x.max(axis=0).clip(1))
    many = read(f"min({', '.join(map(str, range(900, 0, -1)))})")
    assert evaluate(many, x)[0] == 1
    with pytest.raises(BFSRError, match="another operand of min"):
        read("min(x)")


@pytest.mark.parametrize(
    "text",
    ["min(x, 70)", "max(z, y, x, 0)", "c0*max(c1, x)", "max(x - c0, 0)", "min(max(x, -1), 1)"],
)
def test_operands_print_as_written(text):
    assert symbolic.template(read(text), NAMES) == text
    assert symbolic.simplified(read(text), NAMES) == read(text)


def test_canonical_form_puts_the_scalar_last():
    assert symbolic.text(canonical(read("min(70, min(y, 80), x)")), NAMES) == "min(x, y, 70)"


def test_users_get_sympys_own_classes():
    x, y = sympy.symbols("x y")
    tree = read("2*min(max(x, y), 70)")
    assert symbolic.to_sympy(tree, NAMES) == 2 * sympy.Min(sympy.Max(x, y), 70)
    assert symbolic.complexity(tree, NAMES) == 7


@pytest.mark.parametrize("method", ["paper", "mean_shift"])
@pytest.mark.quick_cases("mean_shift")
def test_genetic_programming_finds_the_greater_of_two_inputs(method):
    table = linear_table()
    table[["a", "b"]] = np.random.default_rng(0).normal(size=(len(table), 2))
    table = table[["a", "b"]].assign(y=np.maximum(table.a, table.b))
    table["y"] += np.random.default_rng(1).normal(0, 0.05, len(table))
    settings = {"search.operators": "+,*,min,max", "search.generations": 5}
    model = fit(table, settings, method=method)
    assert "max(" in model.formula
    assert np.corrcoef(model.predict(table)["prediction"], table.y)[0, 1] > 0.9
