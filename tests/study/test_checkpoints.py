"""A checkpoint that cannot be reused whole, through `bfsr fit --resume`."""

import json
import re
import shutil
import zipfile
from importlib import metadata

import pytest
from typer.testing import CliRunner

from bfsr_flower.cli import app
from bfsr_flower.protocol.packing import VERSION
from tests.cases import decay_table, split

SETTINGS = "search.generations=4", "search.offspring=20", "posterior.sampler=laplace"
STORED = 5  # round trips


class Study:
    def __init__(self, folder):
        self.folder, self.checkpoint = folder, folder / "out/checkpoint"

    def fit(self, *words, cap=1000, out="out"):
        """The sites answer at most `cap` questions in this run."""
        (policy := self.folder / "policy.toml").write_text(f"max_questions = {cap}")
        words = ["fit", *sorted(self.folder.glob("*.csv")), "--target", "y", *words]
        words += ["--policy", policy, "--out", self.folder / out]
        words += [word for setting in SETTINGS for word in ("--set", setting)]
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)

    def files(self):
        return {path: path.read_bytes() for path in self.checkpoint.rglob("*") if path.is_file()}

    def edit_header(self, **changes):
        path = self.checkpoint / "study.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    def edit_round_trip(self, number, changes):
        """A member whose new content is None is left out."""
        with zipfile.ZipFile(path := self.checkpoint / f"{number:06}.zip") as file:
            members = {name: file.read(name) for name in file.namelist()} | changes
        with zipfile.ZipFile(path, "w") as file:
            for name, content in members.items():
                if content is not None:
                    file.writestr(name, content)

    def assert_finishes_as_if_unbroken(self):
        result = self.fit("--resume")
        assert result.exit_code == 0, result.stderr
        ours, whole = (self.folder / name / "model.json" for name in ("out", "unbroken"))
        assert ours.read_text() == whole.read_text()
        assert not self.checkpoint.exists()
        return result.stderr


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("original"))
    for name, table in split(decay_table(), 140).items():
        table.to_csv(study.folder / f"{name}.csv", index=False)
    assert study.fit(out="unbroken").exit_code == 0
    assert study.fit(cap=STORED).exit_code == 2
    return study


@pytest.fixture
def study(original, tmp_path):
    return Study(shutil.copytree(original.folder, tmp_path / "study"))


def test_checkpoint_records_its_versions(original):
    header = json.loads((original.checkpoint / "study.json").read_text())
    assert header["format_version"] == 2
    assert header["package_version"] == metadata.version("bfsr-flower")
    assert header["protocol_version"] == VERSION


def test_only_the_owner_can_read_a_checkpoint_though_an_earlier_release_made_it(original, study):
    assert not original.checkpoint.stat().st_mode & 0o077
    study.checkpoint.chmod(0o755)
    assert "holds an unfinished study" in study.fit().stderr
    assert not study.checkpoint.stat().st_mode & 0o077


def test_own_version_is_reused_whole(study):
    assert study.assert_finishes_as_if_unbroken() == f"Resumed after {STORED} round trips.\n"


@pytest.mark.parametrize(
    ("change", "reused", "cause"),
    [
        (lambda s: s.edit_header(package_version="0.0.9", study="0"), 0, "another version"),
        (lambda s: s.edit_header(protocol_version=0), 0, "another version"),
        (lambda s: s.edit_round_trip(3, {"question": "?"}), 3, "another question in round trip 4"),
        (lambda s: s.edit_round_trip(0, {"replies": "?"}), 0, "round trip 1 cannot be read"),
        (lambda s: s.edit_round_trip(2, {"replies": None}), 2, "round trip 3 cannot be read"),
    ],
    ids=["package", "protocol", "question", "undecodable", "incomplete"],
)
def test_unusable_replies_are_explained_and_replaced(study, change, reused, cause):
    change(study)
    # This run ends one round trip short of the stored ones, so a stale file would be noticed.
    confirming = reused > 1  # once the replies in use are about the rows
    notice = study.fit("--resume", cap=STORED - 1 - reused + confirming).stderr.splitlines()[0]
    assert notice.startswith(f"Resumed with {reused} of the {STORED} stored round trips.")
    assert cause in notice
    assert study.assert_finishes_as_if_unbroken() == f"Resumed after {STORED - 1} round trips.\n"


@pytest.mark.parametrize(("changes", "reused"), [({}, STORED), ({"format_version": 1}, 0)])
def test_subfolder_of_another_version_goes_with_the_checkpoint(study, original, changes, reused):
    replies_only = shutil.ignore_patterns("ledgers")
    shutil.copytree(original.checkpoint, study.checkpoint / "version-0.0.9-2", ignore=replies_only)
    study.edit_header(**changes)
    assert re.match(f"Resumed (after|with) {reused} ", study.assert_finishes_as_if_unbroken())


@pytest.mark.parametrize("header", ["{}", "[]", '{"study'])
def test_damaged_header_is_refused(study, header):
    (study.checkpoint / "study.json").write_text(header)
    assert "its checkpoint is damaged" in study.fit("--resume").stderr


def test_other_settings_are_refused_and_force_starts_afresh(study):
    before = study.files()
    assert "had other settings" in study.fit("--resume", "--seed", "1").stderr
    assert study.files() == before
    assert "Resumed" not in study.fit("--force", cap=2).stderr
    assert {path.name for path in study.files()} == {"study.json", "000000.zip", "000001.zip"}


def test_a_search_stores_no_more_for_ten_sites_than_for_two(tmp_path):
    sizes = []
    for count in (2, 10):
        (folder := tmp_path / str(count)).mkdir()
        table = decay_table()
        for i in range(count):
            table.iloc[i::count].to_csv(folder / f"{i}.csv", index=False)
        study = Study(folder)
        assert study.fit(cap=STORED).exit_code == 2
        sizes.append((study.checkpoint / f"{STORED - 1:06}.zip").stat().st_size)
    assert sizes[1] < 1.5 * sizes[0]
