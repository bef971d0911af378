import pandas as pd
import pytest
import sympy

from simulations.benchmark.laws import LAWS
from simulations.benchmark.recovery import is_true_form


@pytest.mark.parametrize(
    ("text", "true"),
    [
        ("weight/height**2", True),
        ("0.01 + 0.98*weight**1.01/height**2.02", True),
        ("weight/height**3", False),
        ("weight*exp(-1.16*height)*2.5", False),
        ("weight/height**2 + 0.001*weight", False),
        ("weight/height**2 + 0.001*unrelated", False),
    ],
)
def test_only_the_true_form_counts_as_recovered(text, true):
    assert is_true_form(sympy.sympify(text), LAWS["body mass index"]) == true


@pytest.mark.slow
def test_trial_runs_once_and_gives_both_formulas_in_the_laws_units(tmp_path, capsys):
    pytest.importorskip("pyoperon", reason="needs the benchmark extra")
    from simulations.benchmark import report, trials
    from simulations.benchmark.__main__ import Store

    first, again = (Store(tmp_path).grid(trials.law, name=["HOMA-IR"], seed=[0]) for _ in range(2))
    assert capsys.readouterr().out.count("HOMA-IR") == 1
    assert first.equals(again)
    assert "| All | 1 | 1 (100%) |" in report.laws(first)
    # Whether Operon finds the true form depends on the processor. Its fit is close on any.
    rows = pd.concat(LAWS["HOMA-IR"].sites(0).values())
    inputs = rows.drop(columns="target")
    peer = sympy.lambdify(list(inputs), sympy.sympify(first["operon_formula"][0]))
    assert (peer(*inputs.to_numpy().T) - rows["target"]).std() < 0.1 * rows["target"].std()
