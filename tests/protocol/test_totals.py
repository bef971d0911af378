import pytest

from bfsr_flower.api import run_study
from bfsr_flower.protocol.dialogue import Ask
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.reading import Table
from tests.cases import QUICK, clinic_table, split


@pytest.mark.parametrize(
    ("target", "formula"), [("y", None), ("ill", None), ("y", "c0 + c1*exp(c2*age)")]
)
def test_only_the_handshake_and_validation_get_each_sites_answer(monkeypatch, target, formula):
    singly, result = [], Ask.result

    def recorded(ask, answers):
        if not ask.is_total:
            singly.append(type(ask.request.question).__name__)
        return result(ask, answers)

    monkeypatch.setattr(Ask, "result", recorded)
    plan = Plan(target, make_config(QUICK), ("age", "smoker"), formula=formula)
    sites = {name: Table.of(rows, name) for name, rows in split(clinic_table(), 200).items()}
    model = run_study(Fitting(plan), sites)
    assert {*singly} - {"Bundle", "Approach"} == {"Survey", "Describe", "Validate"}
    assert model.summary()["round_trips"] > 5
