"""What a site is told when it cannot join a study that is really served."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from datetime import timedelta

import pytest
from cryptography import x509
from cryptography.x509.oid import NameOID

from bfsr_flower.deployment import keys
from bfsr_flower.deployment.processes import free_ports, program, running
from bfsr_flower.protocol.packing import package_version
from tests.deployment.machine import TINY, Machine, bfsr, edit_json, needs_nginx, until

pytestmark = needs_nginx
needs_proxy = pytest.mark.skipif(not shutil.which("tinyproxy"), reason="needs tinyproxy")
FRONT = """daemon off; master_process off; user root; pid nginx.pid; events {}
http { access_log off; client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
  scgi_temp_path t; uwsgi_temp_path t;
  server { listen 127.0.0.1:%d ssl; ssl_certificate server.crt; ssl_certificate_key server.key;
    location / { proxy_pass https://127.0.0.1:%d; } } }"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("served"))
    machine.set_up_study(["site00", "site01"])
    machine.serve()
    yield machine
    machine.kill()


@pytest.fixture
def site(served, tmp_path, monkeypatch):
    for name in [*os.environ]:
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    return shutil.copytree(served.folder / "site00", tmp_path / "site")


@pytest.fixture
def front(served, site, tmp_path):
    """Puts another nginx between the site and the study, with a certificate from `make`."""
    with contextlib.ExitStack() as stack:

        def start(make):
            (folder := tmp_path / "front").mkdir()
            make(folder)
            (folder / "nginx.conf").write_text(FRONT % (port := free_ports(1)[0], served.port))
            command = program("nginx"), "-p", folder, "-c", folder / "nginx.conf"
            stack.enter_context(running(command, os.environ, folder / "log", port))
            edit_json(site / "site.json", coordinator=f"127.0.0.1:{port}")
            return folder

        yield start


def last_words(site, prelude=""):
    """Of a node that must give up. The `prelude` is Python that runs before it."""
    code = f"{prelude}\nfrom bfsr_flower.cli import app\napp()"
    command = sys.executable, "-c", code, "site", "start", site
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.returncode == 2, done.stdout + done.stderr
    assert "Connected" not in done.stdout
    return " ".join(done.stderr.split())


def assert_both_name(site, step, text):
    assert text in last_words(site)
    assert text in bfsr("site", "test", site, code=2).partition(f"FAILED {step} ")[2]


def test_ready_site_passes_every_step_and_answers_nothing(site):
    said = bfsr("site", "test", site)
    assert said.count("ok ") == 10
    assert "site00.csv has 100 rows" in said
    assert f"This site has {package_version()}, and the coordinator has the same." in said
    assert not (site / "audit.jsonl").read_text()


@pytest.mark.parametrize(
    ("policy", "text"),
    [
        ("min_rows = 500", "policy It asks for at least 500 rows"),
        ('columns = ["tt"]', "policy"),
        ("columns = []", "policy It offers no column"),
        ("max_questions = 0", "audit log The policy's max_questions are used up"),
    ],
)
def test_fault_in_the_files_is_named_and_the_connection_is_still_tried(site, policy, text):
    (site / "policy.toml").write_text(policy)
    said = bfsr("site", "test", site, code=2)
    assert f"FAILED {text}" in said
    assert "ok roster" in said


def test_missing_table_and_closed_port_are_both_named(site):
    edit_json(site / "site.json", data="gone.csv", coordinator=f"127.0.0.1:{free_ports(1)[0]}")
    said = bfsr("site", "test", site, code=2)
    assert "FAILED network Cannot reach 127.0.0.1:" in said
    assert "What failed: table, network." in said


@pytest.mark.parametrize(("shift", "text"), [(60, " s ahead of"), (-3600, " s behind")])
def test_clock_that_is_off(site, shift, text):
    said = last_words(site, f"import time\nnow = time.time\ntime.time = lambda: now() + {shift}")
    seconds, found, _ = said.partition("clock is ")[2].partition(f"{text} the coordinator's")
    assert found
    assert int(seconds) == pytest.approx(abs(shift), abs=3)


def test_key_that_is_not_on_the_roster(served, site):
    (site / "node.key").unlink()
    keys.make_node_key(site / "node.key", site / "node.pub")
    assert_both_name(site, "roster", "does not have this site's key on its roster")


def test_a_removed_site_whose_clock_is_a_little_slow_is_told_of_the_roster(served):
    shutil.copy(served.files[0], served.folder / "gone.csv")
    served.set_up_site("gone", "gone", served.study / "ca.crt")
    bfsr("study", "add-site", served.study, "gone", served.folder / "gone/node.pub")
    slow = "import time\nnow = time.time\ntime.time = lambda: now() - 20"
    code = f"{slow}\nfrom bfsr_flower.cli import app\napp()"
    node = served.spawn("gone.log", sys.executable, "-c", code, "site", "start", "gone")
    until(lambda: "Connected" in served.log("gone.log") or node.poll() is not None)
    bfsr("study", "remove-site", served.study, "gone")
    assert node.wait(60) == 2
    said = " ".join(served.log("gone.log").split())
    assert "does not have this site's key on its roster" in said
    assert "clock" not in said


def test_certificate_of_another_study(site, tmp_path):
    bfsr("study", "init", tmp_path / "other", "--host", "127.0.0.1")
    shutil.copy(tmp_path / "other/ca.crt", site)
    assert_both_name(site, "certificate", "is not from the authority in")


def test_certificate_for_another_name(served, site):
    edit_json(site / "site.json", coordinator=f"localhost:{served.port}")
    assert "is for another name" in bfsr("site", "test", site, code=2)


def test_certificate_that_has_expired(served, site, front, monkeypatch):
    def expired(folder):
        for name in "ca.crt", "ca.key":
            shutil.copy(served.study / name, folder)
        monkeypatch.setattr(keys, "_LIFETIME", timedelta(hours=-1))
        keys.issue_certificate(folder, "127.0.0.1")

    end = keys.expiry(front(expired) / "server.crt")
    assert_both_name(site, "certificate", f"expired on {end:%Y-%m-%d}")


def test_firewall_that_inspects_tls_is_named_and_can_be_trusted(site, front, monkeypatch):
    def hospital(folder):
        with monkeypatch.context() as patch:
            name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Hospital firewall")])
            patch.setattr(keys, "_ISSUER", name)
            keys.issue_certificate(folder, "127.0.0.1")

    authority = front(hospital) / "ca.crt"
    text = "issued by 'CN=Hospital firewall'. If the address is right, a firewall inspects TLS"
    assert_both_name(site, "certificate", text)
    assert "The site is ready." in bfsr("site", "test", site, "--trust", authority)


def test_version_that_differs_is_named_at_both_ends(served, site):
    prelude = "from bfsr_flower.protocol import packing\npacking.package_version = lambda: '9.9'"
    text = f"The coordinator has version {package_version()} of bfsr-flower, and the site has 9.9."
    assert text in last_words(site, prelude)
    assert f"9.9 (needs {package_version()})" in bfsr("study", "status", served.study)


def test_status_follows_a_node_and_a_second_node_is_refused(served, site):
    node = served.start("status.log", "site", "start", site)
    until(lambda: "Connected to" in served.log("status.log"))
    said = bfsr("study", "status", served.study)
    assert "site00 online" in said
    assert package_version() in said.partition("site00 online")[2]
    assert f"The certificate expires on {keys.expiry(served.study / 'server.crt'):%F}." in said
    assert "The site is ready." in bfsr("site", "test", site)
    assert "A node already runs from" in last_words(site)
    node.send_signal(signal.SIGTERM)
    assert node.wait(30) == 0
    assert "site00 offline" in bfsr("study", "status", served.study)


@needs_proxy
@pytest.mark.slow
def test_study_runs_through_a_proxy_that_wants_a_password(served, site, tmp_path, monkeypatch):
    port, log = free_ports(1)[0], tmp_path / "proxy.log"
    (config := tmp_path / "proxy.conf").write_text(
        f"Port {port}\nListen 127.0.0.1\nTimeout 60\nBasicAuth node secret\nLogLevel Connect\n"
    )
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{port}")
    through = f"127.0.0.1:{served.port} through the proxy 127.0.0.1:{port}"
    assert f"FAILED network Cannot reach {through}" in bfsr("site", "test", site, code=2)
    with running(["tinyproxy", "-d", "-c", config], os.environ, log, port):
        assert "Set HTTPS_PROXY to http://USER:PASSWORD@" in bfsr("site", "test", site, code=2)
        monkeypatch.setenv("HTTPS_PROXY", f"http://node:secret@127.0.0.1:{port}")
        folders = site, served.folder / "site01"
        nodes = [served.start("proxied.log", "site", "start", own) for own in folders]
        bfsr("study", "fit", served.study, *TINY, "--out", served.folder / "out")
        for node in nodes:
            node.terminate()
            node.wait(30)
    assert f"CONNECT 127.0.0.1:{served.port}" in log.read_text()
    assert f"Connected to {through}" in served.log("proxied.log")
    assert "secret" not in served.log("proxied.log")
    served.assert_as_local_fit("out", served.files[:2], *TINY)
