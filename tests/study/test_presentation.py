"""Rounding keeps a formula safe, and short."""

import numpy as np
import pytest

from bfsr_flower.families.gaussian import Gaussian
from bfsr_flower.fitting.problem import Candidate, Problem
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.formulas.tree import with_constants
from bfsr_flower.protocol.dialogue import Federation
from bfsr_flower.sampling.blocks import Point
from bfsr_flower.study.plan import make_config
from bfsr_flower.study.presentation import describe
from bfsr_flower.tables.schema import Schema


@pytest.mark.parametrize(
    ("text", "constants", "printed"),
    [
        ("c0/(c1 - x)", [2.5, 11.00004], "2.5/(11.00004 - x)"),  # x is taken as far as 11
        ("c0/(c1 - x)", [2.5, 12.00004], "2.5/(12.0 - x)"),
        ("c0*x + c1*log(x + 1)", [1.000001, -1.000001], "x - log(x + 1)"),
    ],
)
def test_rounding_leaves_no_pole_and_no_unit_weight(text, constants, printed):
    schema = Schema(("x",), "y", 100, *np.array([[5.0], [2], [0], [10]]), 0.0, 1.0)
    search = make_config({}).search
    problem = Problem(Federation({"a": 1.0}, None, Gaussian("identity")), schema, search, 0)
    tree = with_constants(parse(text, schema.column), constants)
    assert describe(Candidate(Point(tree), deviance=100.0), problem).formula == printed
