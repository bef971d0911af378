"""Several studies on one network, a node that dies or runs out of disk, and an older nginx."""

import json
import os
import sys

import pytest

from bfsr_flower.deployment.processes import program
from tests.deployment.machine import SEARCH, SITES, TINY, needs_nginx, until

pytestmark = [pytest.mark.slow, pytest.mark.ci, needs_nginx]
# Once the file `die` is there, the node ends after it has announced a reply in parts.
DYING = """
import os
from bfsr_flower.flower import internals
send, post = internals.Fleet.send, internals.Fleet._post
def in_parts(self, *arguments):
    self._is_whole = False
    send(self, *arguments)
def dying(self, path, *arguments, **options):
    if path == "push-object" and os.path.exists("die"):
        os._exit(9)
    return post(self, path, *arguments, **options)
internals.Fleet.send, internals.Fleet._post = in_parts, dying
from bfsr_flower.cli import app
app()
"""


def fit(machine, out, *words):
    return machine.start(f"{out}.log", "study", "fit", "study", *words, "--out", out)


def said(machine, log):
    return " ".join(machine.log(f"{log}.log").split())


@pytest.fixture
def network(machine):
    """Served, with all its nodes running but the last."""
    machine.set_up_study(SITES)
    machine.serve()
    for name in "site00", "site01":
        machine.start_site(name)
    return machine


def test_a_second_secure_study_waits_and_says_so(network):
    first = fit(network, "first", *SEARCH)
    until(lambda: "Secure sums are on" in said(network, "first"))
    second = fit(network, "second", *TINY)
    until(lambda: "Another study is using these sites" in said(network, "second"))
    network.start_site("site02")
    assert (first.wait(300), second.wait(300)) == (0, 0)
    network.assert_as_local_fit("first", network.files, *SEARCH)
    network.assert_as_local_fit("second", network.files, *TINY)


def test_a_node_that_dies_halfway_through_a_reply_is_the_one_named(network):
    node = network.spawn("site02.log", sys.executable, "-c", DYING, "site", "start", "site02")
    run = fit(network, "out", *SEARCH)
    until((network.folder / "out/checkpoint/000003.zip").exists)
    (network.folder / "die").touch()
    assert node.wait(60) == 9
    # Its last heartbeat counts for 40 s, so only the SuperLink's watch can tell so soon.
    until(lambda: "No answer came from 'site02'." in said(network, "out"), seconds=25)
    network.start_site("site02")
    assert run.wait(300) == 0, network.log("out.log")
    assert "site00" not in said(network, "out").partition("Finished")[0]


def test_a_full_disk_is_named_and_the_study_waits(network):
    log = network.folder / "site02/audit.jsonl"
    full = "import errno, os\nsync = os.fsync\ndef full(file):\n"
    full += "    if os.path.exists('full'): raise OSError(errno.ENOSPC, 'No space left')\n"
    full += "    sync(file)\nos.fsync = full\nfrom bfsr_flower.cli import app\napp()"
    network.spawn("site02.log", sys.executable, "-c", full, "site", "start", "site02")
    run = fit(network, "out", *SEARCH)
    until((network.folder / "out/checkpoint/000002.zip").exists)
    (flag := network.folder / "full").touch()
    until(lambda: said(network, "out").count("Site 'site02': Its disk is full.") > 1)
    flag.unlink()
    assert run.wait(300) == 0, network.log("out.log")
    network.assert_as_local_fit("out", network.files, *SEARCH)
    entries = [json.loads(line)["messages"] for line in log.read_text().splitlines()]
    assert entries == sorted(path.name for path in log.with_name("audit-messages").iterdir())


def test_nginx_gets_no_option_that_version_1_18_lacks(machine, monkeypatch):
    (older := machine.folder / "bin/nginx").parent.mkdir()
    older.write_text(
        f'#!/bin/sh\ncase " $* " in *" -e "*) exit 1;; esac\nexec {program("nginx")} "$@"\n'
    )
    older.chmod(0o755)
    monkeypatch.setenv("PATH", f"{older.parent}{os.pathsep}{os.environ['PATH']}")
    machine.set_up_study(["site00"])
    assert machine.serve().poll() is None
