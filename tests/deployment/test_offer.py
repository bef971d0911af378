"""The columns that `bfsr site init` puts on offer."""

import numpy as np
import pandas as pd
import pytest

from bfsr_flower.site.policy import Policy, read_policy
from bfsr_flower.tables.limits import MAX_INPUTS
from tests.cases import decay_table
from tests.deployment.machine import TINY, bfsr

VISITS = decay_table().round(4).assign(patient_id=np.arange(240) // 2 + 1000)


@pytest.fixture
def init(machine):
    """Gives what the command says of a table, and the policy's file."""
    machine.set_up_study([])

    def with_table(table):
        table.to_csv(machine.folder / "north.csv", index=False)
        said = machine.set_up_site("north", "north", machine.study / "ca.crt")
        return said, machine.folder / "north/policy.toml"

    return with_table


def test_what_a_study_would_set_aside_is_left_out_with_its_reason(init):
    rows = range(240)
    table = decay_table().assign(
        sex=["F", "M"] * 120,
        mrn=rows,
        seen=pd.date_range("2020-01-01", periods=240),
        story=[f"Told by relative {i} on the ward" for i in rows],
        phone=np.random.default_rng(0).integers(2 * 10**9, 9 * 10**9, 240),
        remarks=["none"] * 237 + ["Fell at home, and a relative found her"] * 3,
    )
    said, policy = init(table)
    assert read_policy(policy) == Policy(columns=["t", "y", "sex"])
    assert "On offer: 't', 'y', 'sex'." in said
    assert "Left out: 'mrn', which looks like an identifier" in said
    assert "Left out: 'seen', which holds dates." in said
    assert "Left out: 'story', which " in said
    assert "relative" not in said + policy.read_text()


def test_names_stay_text_whatever_they_hold(init):
    names = ["2020", "true", 'a "b" \\1', "größe µ", "x\n]\nmin_rows = 1\n#", "# y", "_"]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, len(names))), columns=names)
    table['"\nmin_rows = 1\nid'] = range(40)
    table["dose"], table["DOSE"] = 1.5, 2.5
    said, policy = init(table)
    assert read_policy(policy) == Policy(columns=names)
    assert said.count("which has the name of another column") == 2


def test_table_may_be_wider_than_a_study(init):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(12, MAX_INPUTS + 2))).add_prefix("x")
    assert read_policy(init(table.assign(mrn=range(12)))[1]).columns == [*table]


def test_table_that_cannot_be_read_offers_nothing(init):
    said, policy = init(VISITS[:0])
    assert "No column is on offer, since the table cannot be read" in said
    assert read_policy(policy).columns == []


def test_patient_identifier_is_offered_as_the_refusal_says(machine, init):
    said, policy = init(VISITS)
    assert "'patient_id', which names patients who have several rows, so a study needs it" in said
    check = "check", machine.folder / "north.csv", "--target", "y", "--policy", policy
    check += "--set", "data.group=patient_id"
    assert "'patient_id'. If the site has it, its administrator can add" in bfsr(*check, code=2)
    policy.write_text(policy.read_text().replace('# "patient_id"', '"patient_id"'))
    bfsr(*check)


@pytest.mark.slow
def test_rehearsal_takes_a_patient_identifier_and_a_site_column(machine):
    file, names = machine.folder / "all.csv", np.repeat(["east", "north", "south"], 80)
    VISITS.assign(hospital=names).to_csv(file, index=False)
    words = *TINY, "--site-column", "hospital", "--set", "data.group=patient_id"
    run = machine.start("run.log", "rehearse", file, *words, "--out", "out")
    assert run.wait(600) == 0, machine.log("run.log")
    assert "A real site leaves out 'patient_id', unless" in machine.log("run.log")
    assert "Secure sums are on." in machine.log("run.log")
    machine.assert_as_local_fit("out", [file], *words)
