import signal

import numpy as np
import pandas as pd
import pytest
import sympy

from simulations.benchmark import report
from simulations.benchmark.laws import HARD, LAWS
from simulations.benchmark.recovery import is_srbench_solution, is_true_form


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


@pytest.mark.parametrize(
    ("text", "solved"),
    [
        ("0.0796*x/z**2.0002 + 0.0002*x", True),
        ("3.1*x/z**2", True),
        ("0.0796*x/z**2 + 7", True),
        ("3.1*x/z**2 + 7", False),
        ("0.0796*x/z**2.01", False),
        ("0.0001*x*z", False),
        ("x/(0.0001*z)", False),
        ("Max(x/z, 1)", False),
    ],
)
def test_srbench_allows_rounding_and_one_constant_but_no_refit(text, solved):
    truth = sympy.sympify("x/(4*pi*z**2)")
    assert is_srbench_solution(sympy.sympify(text), truth, r2=0.99) is solved


def test_srbench_refuses_a_poor_fit_and_gives_up_in_time(monkeypatch):
    x = sympy.Symbol("x")
    assert is_srbench_solution(2 * x, x, r2=0.4) is False
    monkeypatch.setattr(sympy, "simplify", lambda *_, **__: sum(i for i in range(10**9)))
    assert is_srbench_solution(2 * x, x, r2=1, seconds=0.01) is None
    assert signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)


def test_ckd_epi_has_the_published_slopes_for_each_sex():
    rows = pd.concat(HARD["CKD-EPI 2021"].rows(50, np.random.default_rng(s)) for s in range(3))
    assert set(rows["female"]) == {0, 1}
    female = rows["female"] == 1
    relative = rows["creatinine"] / np.where(female, 0.7, 0.9)
    slope = np.where(relative > 1, -1.2, np.where(female, -0.241, -0.302))
    assert len(set(slope)) == 3
    expected = 142 * relative**slope * 0.9938 ** rows["age"] * np.where(female, 1.012, 1)
    np.testing.assert_allclose(rows["target"], expected)


def test_hard_laws_stay_out_of_the_count():
    names = [*LAWS, *HARD]
    text = report.laws(pd.DataFrame({"name": names, "recovered": True, "operon_recovered": False}))
    assert "| All | 68 | 68 (100%) | 0 (0%) |" in text
    assert "| sine of nine periods | recovered | missed |" in text


@pytest.mark.slow
def test_trial_runs_once_and_gives_both_formulas_in_the_laws_units(tmp_path, capsys):
    pytest.importorskip("pyoperon", reason="needs the benchmark extra")
    from simulations.benchmark import trials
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
