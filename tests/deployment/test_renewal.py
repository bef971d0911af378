"""New certificates for a study that goes on, also if version 0.1 made its folder."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from bfsr_flower.deployment import keys
from bfsr_flower.deployment.study import StudySettings
from tests.deployment.machine import bfsr, needs_nginx

NGINX_OF_0_1 = Path(__file__).parents[1] / "releases/0.1.0/study/nginx.conf"


def make_as_0_1(study):
    settings, text = StudySettings.read(study), NGINX_OF_0_1.read_text()
    text = text.replace(":9443 ", f":{settings.port} ").replace(":9444$", f":{settings.link_port}$")
    (study / "nginx.conf").write_text(text)
    for name in "ca.key", "version.conf":
        (study / name).unlink()


def test_expired_study_is_not_served_and_its_renewal_leaves_the_authority(machine, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(keys, "_LIFETIME", timedelta(hours=-1))
        machine.set_up_study(["site00"])
    for command, code in ("serve", 2), ("status", 0):
        assert "The certificate expired on" in bfsr("study", command, machine.study, code=code)
    assert "The sites need do nothing." in bfsr("study", "renew", machine.study)
    (authority,) = keys.read_certificates(machine.folder / "site00/ca.crt")
    (renewed,) = keys.read_certificates(machine.study / "server.crt")
    renewed.verify_directly_issued_by(authority)
    assert (renewed.not_valid_after_utc - datetime.now(UTC)).days == 729


@pytest.mark.slow
@needs_nginx
def test_study_of_0_1_gets_a_new_authority_without_a_gap(machine):
    machine.set_up_study(["site00", "site01"])
    make_as_0_1(machine.study)
    early, late = machine.folder / "site00", machine.folder / "site01"
    server = machine.serve()
    assert "Its authority is new" in bfsr("study", "renew", machine.study)
    shutil.copy(machine.study / "ca.crt", early)
    for site in early, late:
        assert "The site is ready." in bfsr("site", "test", site)
    server.terminate()
    server.wait(60)
    machine.serve("again.log")
    assert "The site is ready." in bfsr("site", "test", early)
    assert "Ask the coordinator for the current ca.crt" in bfsr("site", "test", late, code=2)
