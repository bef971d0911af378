"""What holds for every entry of `FUNCTIONS`. tests/results runs each in the exports and report."""

import contextlib
from itertools import product
from random import Random
from xml.etree import ElementTree

import numpy as np
import pytest
import sympy

from bfsr_flower.formulas import symbolic, typesetting
from bfsr_flower.formulas.canonical import UndefinedError, canonical
from bfsr_flower.formulas.evaluation import evaluate, jacobian
from bfsr_flower.formulas.operators import BY_SPELLING, FUNCTIONS
from bfsr_flower.formulas.parsing import columns_of, parse
from bfsr_flower.formulas.ranges import Box
from bfsr_flower.formulas.tree import branch, constant, input_, number, walk
from bfsr_flower.search.exact.proposers.shapes import Shapes
from tests.trees import NAMES

pytestmark = pytest.mark.parametrize("op", FUNCTIONS)
POINTS = [-2.5, -1, -0.3, 0, 0.4, 1, 3]


def call(op):
    return branch(op, *map(input_, range(FUNCTIONS[op].arity)))


def grid(op):
    return list(product(POINTS, repeat=FUNCTIONS[op].arity))


def value_at(op, point):
    return evaluate(branch(op, *map(number, point)), np.empty((0, 1)))[0]


def test_arrays_floats_and_sympy_agree_on_values_and_domain(op):
    expression = symbolic.to_sympy(call(op), NAMES)
    for point in grid(op):
        exact = expression.subs(dict(zip(sympy.symbols(NAMES), point, strict=False)))
        try:
            folded = canonical(branch(op, *map(number, point))).value
        except UndefinedError:
            folded = np.nan
        wanted = float(exact) if exact.is_real else np.nan
        np.testing.assert_allclose([value_at(op, point), folded], wanted, 1e-13, 1e-15)


def test_undefined_operand_gives_an_undefined_value(op):
    x = np.where(np.eye(FUNCTIONS[op].arity), np.nan, 0.5)
    assert np.isnan(evaluate(call(op), x)).all()


def test_derivatives_match_finite_differences(op):
    arity, step = FUNCTIONS[op].arity, 1e-6
    x = np.random.default_rng(0).uniform(-3, 3, (arity, 200))
    x = x[:, np.isfinite(evaluate(call(op), x))]
    shifted = branch(op, *(branch("add", input_(i), constant(0)) for i in range(arity)))
    wanted = [
        (evaluate(call(op), x + shift) - evaluate(call(op), x - shift)) / (2 * step)
        for shift in step * np.eye(arity)[:, :, None]
    ]
    assert x.shape[1] > 20
    np.testing.assert_allclose(jacobian(shifted, x), wanted, 1e-6, 1e-8, equal_nan=False)


def test_bounds_enclose_the_values_closely(op):
    rng, safe = np.random.default_rng(1), 0
    for scale in np.repeat([1, 8], 100):
        ends = np.sort(rng.uniform(-scale, scale, (FUNCTIONS[op].arity, 2)))
        if (bounds := Box(ends).range(call(op))) is None:
            continue
        shares = rng.uniform(-0.2, 1.2, (len(ends), 4000)).clip(0, 1)  # many at the very ends
        values = evaluate(call(op), ends[:, :1] + shares * np.diff(ends))
        slack = 1e-12 * (1 + np.abs(values).max())
        assert bounds[0] - slack <= values.min() <= values.max() <= bounds[1] + slack
        assert np.diff(bounds) <= 1.05 * np.ptp(values) + slack
        safe += 1
    assert safe > 20


def test_every_spelling_is_read_and_the_printed_one_reads_back(op):
    arguments = ", ".join(NAMES[: FUNCTIONS[op].arity])
    printed = f"[x{sign}y]" if (sign := FUNCTIONS[op].sign) else f"{op}({arguments})"
    assert symbolic.text(call(op), NAMES) == printed
    assert parse(printed, NAMES.index) == call(op)
    for spelling in FUNCTIONS[op].spellings:
        assert BY_SPELLING[spelling] == op
        assert parse(f"{spelling}({arguments})", NAMES.index) == call(op)


def test_values_that_sympy_knows_exactly_read_back(op):
    for point in grid(op):
        if np.isfinite(wanted := value_at(op, point)):
            text = symbolic.text(branch(op, *map(number, point)), [])
            assert columns_of(text) == []
            assert evaluate(parse(text, [].index), np.empty((0, 1))) == pytest.approx(wanted)


def test_column_may_have_a_functions_name_without_backticks(op):
    for name in FUNCTIONS[op].spellings:
        text = f"{name}*{op}({name}{', x' * (FUNCTIONS[op].arity - 1)})"
        names = columns_of(text)
        assert names[0] == name
        assert "`" not in symbolic.text(parse(text, names.index), names)


def test_typeset_call_is_well_formed_and_like_no_other(op):
    latex, mathml = (write(call(op), NAMES) for write in (typesetting.latex, typesetting.mathml))
    assert r"\text{x}" in latex
    assert latex.count("{") == latex.count("}")
    assert latex.count(r"\left") == latex.count(r"\right")
    assert ElementTree.fromstring(mathml).findtext(".//mtext") == "x"
    for other in FUNCTIONS.keys() - {op}:
        assert typesetting.latex(call(other), NAMES) != latex
        assert typesetting.mathml(call(other), NAMES) != mathml


def test_search_tries_it_in_safe_terms_only_when_allowed(op):
    if not FUNCTIONS[op].shapes:
        pytest.skip("it has no shape")

    def tried(ops):
        box, found = Box([(1, 9)]), set()
        shapes = Shapes(np.linspace(1, 9, 20)[None], ops, box, Random(0))
        for _ in range(300):
            with contextlib.suppress(ArithmeticError):
                if box.range(term := shapes.reshape(input_(0))):
                    found |= {node.op for _, node in walk(term)}
        return found

    assert op in tried({op})
    assert op not in tried(FUNCTIONS.keys() - {op})
