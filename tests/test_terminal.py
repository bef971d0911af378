from itertools import pairwise

import pandas as pd
import pytest
from rich.console import Console

from bfsr_flower.terminal import _show_front

FORMULA = "1.5 + 0.25*creatinine**2*(age/70)**5*weight**3/clearance**2 - 3*dose**2"


@pytest.mark.parametrize("width", range(48, 80, 3))
def test_a_table_breaks_a_formula_within_no_power_name_or_number(width):
    front = pd.DataFrame([{"complexity": 9, "bic": 1, "rmse": 1, "formula": FORMULA}])
    console = Console(width=width)
    with console.capture() as captured:
        _show_front(console, front.assign(recommended=False), ["north"])
    _, head, _, *rows = captured.get().splitlines()
    lines = [row[head.index("formula") :].strip() for row in rows if row]
    assert "".join(lines).replace(" ", "") == FORMULA.replace(" ", "")
    for line, following in pairwise(lines):
        assert f"{line} {following}" in FORMULA or line[-1] in "*/("
        assert not line.endswith("**")
        assert not following.startswith("*")
