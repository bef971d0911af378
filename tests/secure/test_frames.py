import numpy as np
import pytest

from bfsr_flower.families.gaussian import Gaussian
from bfsr_flower.formulas.evaluation import gather
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.protocol.questions import Measure, Terms
from bfsr_flower.protocol.secure.frames import framed
from bfsr_flower.tables.schema import Schema


@pytest.mark.parametrize(
    "term", ["x", "1e-20*x + 1e-11", "exp(3*x)", "1/x**4", "exp(-30*(x - 5.1)**2)", "max(x - 9, 0)"]
)
def test_a_scale_leaves_room_on_both_sides_of_a_terms_true_spread(term):
    x = np.random.default_rng(0).uniform(0.5, 10, (1, 500))
    schema = Schema(("x",), "y", 500, x.mean(1), x.std(1), np.array([0.4]), np.array([11]), 0, 1)
    part = Terms((parse(term, ["x"].index),))
    program, registers = part.code
    values = gather(program.run(x), registers, 500)[0]
    frame = framed(Measure((part,)), schema, Gaussian("identity")).parts[0].frame
    assert 1e-4 < 2 ** frame.scales[0] / values.std() < 1e4
    assert abs(frame.centres[0] - values.mean()) < 1e4 * values.std()
