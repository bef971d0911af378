import numpy as np
import pytest

from bfsr_flower.formulas.canonical import UndefinedError, canonical
from bfsr_flower.formulas.evaluation import evaluate
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.ranges import Box
from tests.trees import NAMES, mixed_rows, random_tree

RANGES = [(0.5, 3), (-2, 2), (0.1, 1)]


def test_range_holds_every_value_in_the_box():
    rng = np.random.default_rng(4)
    x, box, safe = mixed_rows(rng, 300), Box(RANGES), 0
    for _ in range(1500):
        try:
            tree = canonical(random_tree(rng, 3))
        except UndefinedError:
            continue
        if (bounds := box.range(tree)) is not None:
            values, slack = evaluate(tree, x), 1e-9 * (1 + max(map(abs, bounds)))
            assert bounds[0] - slack <= values.min() <= values.max() <= bounds[1] + slack
            safe += 1
    assert safe > 700


@pytest.mark.parametrize("text", ["1/y", "log(y)", "y**0.5", "1/(x - 1)", "exp(99*x)", "sin(50*x)"])
def test_poles_overflow_and_fast_sines_are_unsafe(text):
    assert Box(RANGES).range(canonical(parse(text, NAMES.index))) is None


def test_square_of_a_signed_input_is_safe_and_not_negative():
    assert Box(RANGES).range(canonical(parse("y*y", NAMES.index))) == (0, 4)
