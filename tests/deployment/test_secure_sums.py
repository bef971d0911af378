"""Secure sums over real processes, and the pinning of a roster."""

import json

import pytest

from bfsr_flower.deployment.processes import environment, running
from simulations.benchmark.deployment import stock_node
from tests.deployment.machine import SEARCH, SITES, TINY, bfsr, needs_nginx, until

SECURE = (*SEARCH, "--set", "privacy.secure_sums=true")


def roster(machine):
    said = bfsr("study", "roster", machine.study)
    return machine.study / "roster.json", said.partition("fingerprint is ")[2].rstrip(".")


def test_a_site_pins_only_the_roster_whose_fingerprint_it_confirmed(machine):
    machine.set_up_study(SITES)
    site, (file, fingerprint) = machine.folder / "site00", roster(machine)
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
def test_a_study_survives_a_nodes_restart(machine):
    machine.set_up_study(SITES)
    (file, fingerprint), out = roster(machine), machine.folder / "out"
    for name in SITES:
        bfsr("site", "pin", machine.folder / name, file, "--fingerprint", fingerprint)
        with (machine.folder / name / "policy.toml").open("a") as policy:
            policy.write("require_secure_sums = true\n")
    machine.serve()
    nodes = {name: machine.start_site(name) for name in SITES}
    run = machine.start("fit.log", "study", "fit", "study", *SECURE, "--out", "out")
    until(lambda: (out / "checkpoint/000003.zip").exists() or run.poll() is not None)
    nodes["site01"].kill()
    nodes["site01"].wait()
    machine.start_site("site01")
    assert run.wait(300) == 0, machine.log("fit.log")
    assert "The sites agree on new keys" in " ".join(machine.log("fit.log").split())

    local = machine.folder / "local"
    bfsr("fit", *machine.files, *SECURE, "--policy", machine.folder / "policy.toml", "--out", local)
    ours, theirs = (json.loads((own / "summary.json").read_text()) for own in (out, local))
    assert ours == theirs | {"seconds": ours["seconds"], "round_trips": theirs["round_trips"] + 1}


@pytest.mark.slow
@needs_nginx
def test_a_stock_supernode_keeps_its_keys_between_messages(machine):
    machine.set_up_study(SITES)
    (file, fingerprint), words = roster(machine), (*TINY, "--set", "privacy.secure_sums=true")
    for name in SITES:
        bfsr("site", "pin", machine.folder / name, file, "--fingerprint", fingerprint)
    machine.serve()
    stock, *others = SITES
    for name in others:
        machine.start_site(name)
    folder = machine.folder / stock
    with running(stock_node(folder), environment(folder), folder / "node.log"):
        run = machine.start("fit.log", "study", "fit", "study", *words, "--out", "out")
        assert run.wait(600) == 0, machine.log("fit.log")
    machine.assert_as_local_fit("out", machine.files[:3], *words)
