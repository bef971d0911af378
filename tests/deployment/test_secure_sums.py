"""Secure sums over real processes, and the pinning of a roster."""

import json
import shlex
import shutil

import pytest

from bfsr_flower.deployment.processes import environment, running
from bfsr_flower.protocol.answers import Refusal, Reply
from bfsr_flower.protocol.packing import pack
from simulations.benchmark.deployment import stock_node
from tests.deployment.machine import SEARCH, SITES, TINY, bfsr, needs_nginx, until

REPLY = b'"type":"Reply"'  # in each packed one


def roster(machine):
    said = bfsr("study", "roster", machine.study)
    return machine.study / "roster.json", said.partition("fingerprint is ")[2].rstrip(".")


def test_a_site_pins_only_the_roster_whose_fingerprint_it_confirmed(machine):
    machine.set_up_study(SITES)
    site, (file, fingerprint) = machine.folder / "site00", roster(machine)
    assert fingerprint in bfsr("study", "status", machine.study)
    assert "has refused no roster" in bfsr("site", "pin", site, code=2)
    assert fingerprint in bfsr("site", "pin", site, file)
    assert not (site / "roster.json").exists()

    machine.set_up_site("other", "site02", machine.study / "ca.crt")
    bfsr("study", "remove-site", machine.study, "site02")
    assert "at least three sites" in bfsr("study", "roster", machine.study, code=2)
    bfsr("study", "add-site", machine.study, "site02", machine.folder / "other/node.pub")
    _, changed = roster(machine)
    assert "not pinned" in bfsr("site", "pin", site, file, "--fingerprint", fingerprint, code=2)
    assert "own key" in bfsr("site", "pin", machine.folder / "site02", file, code=2)
    assert "not a roster" in bfsr("site", "pin", site, machine.study / "study.json", code=2)
    assert not (site / "roster.json").exists()

    file.write_text(file.read_text().replace("\n", "\r\n"), encoding="utf-8-sig")
    assert "is pinned" in bfsr("site", "pin", site, file, "--fingerprint", changed.upper())
    assert f"3 sites is pinned: {changed}" in bfsr("site", "test", site, code=2)


@pytest.mark.slow
@pytest.mark.ci
@needs_nginx
def test_a_default_study_is_masked_and_survives_a_restart_and_a_new_site(machine):
    machine.set_up_study(SITES)
    machine.study.chmod(0o755)
    machine.serve()
    assert not machine.study.stat().st_mode & 0o077
    nodes, out = {name: machine.start_site(name) for name in SITES}, machine.folder / "out"
    run = machine.start("fit.log", "study", "fit", "study", *SEARCH, "--out", "out")
    until(lambda: (out / "checkpoint/000003.zip").exists() or run.poll() is not None)
    nodes["site01"].kill()
    nodes["site01"].wait()
    machine.start_site("site01")
    assert run.wait(300) == 0, machine.log("fit.log")
    assert "The sites agree on new keys" in " ".join(machine.log("fit.log").split())
    machine.assert_as_local_fit("out", machine.files, *SEARCH, new_keys=1)
    _, fingerprint = roster(machine)
    for name in SITES:
        assert machine.log(f"{name}.log").count(f"Its fingerprint is {fingerprint}.") == 1
        lines = map(json.loads, machine.log(f"{name}/audit.jsonl").splitlines())
        assert {own["asked"] for own in lines if not own["secure_sums"]} == {"Propose"}
    assert REPLY in pack(Reply("site00", Refusal("", True), 0, "", ""))
    assert machine.files_that_hold(REPLY) == []

    shutil.copy(machine.files[0], machine.folder / "west.csv")
    machine.set_up_site("west", "west", machine.study / "ca.crt")
    hint = bfsr("study", "add-site", machine.study, "west", machine.folder / "west/node.pub")
    machine.start_site("west")
    again = "study", "fit", machine.study, *TINY, "--set=data.accept=same_rows"
    again += "--out", machine.folder / "four"
    said, option = bfsr(*again, code=2), f'--fingerprint "{roster(machine)[1]}"'
    assert option in hint
    assert (
        said.count(f"'west' is new. Its administrator agrees with: bfsr site pin DIR {option}") == 3
    )
    for name in SITES:
        assert "'west' is new" in bfsr("site", "pin", machine.folder / name)
        command = machine.log(f"{name}.log").partition("run: bfsr ")[2].splitlines()[0]
        assert "It is pinned" in bfsr(*shlex.split(command))
    assert "Secure sums are on." in bfsr(*again)


@pytest.mark.slow
@needs_nginx
def test_a_stock_supernode_keeps_its_keys_between_messages(machine):
    machine.set_up_study(SITES)
    machine.serve()
    stock, *others = SITES
    for name in others:
        machine.start_site(name)
    folder = machine.folder / stock
    with running(stock_node(folder), environment(folder), folder / "node.log"):
        run = machine.start("fit.log", "study", "fit", "study", *TINY, "--out", "out")
        assert run.wait(600) == 0, machine.log("fit.log")
    machine.assert_as_local_fit("out", machine.files[:3], *TINY)
    assert f"Its fingerprint is {roster(machine)[1]}." in machine.log(f"{stock}/node.log")
