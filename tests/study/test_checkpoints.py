"""A checkpoint that another version wrote, through `bfsr fit --resume`."""

import json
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
    """An unfinished study of the version 0.0.9."""
    study = Study(shutil.copytree(original.folder, tmp_path / "study"))
    study.edit_header(package_version="0.0.9")
    return study


def test_checkpoint_records_its_versions(original):
    header = json.loads((original.checkpoint / "study.json").read_text())
    assert header["format_version"] == 2
    assert header["package_version"] == metadata.version("bfsr-flower")
    assert header["protocol_version"] == VERSION


def test_other_version_that_asks_the_same_is_reused_whole(study):
    assert study.assert_finishes_as_if_unbroken() == f"Resumed after {STORED} round trips.\n"


@pytest.mark.parametrize(
    ("change", "reused", "cause"),
    [
        (lambda s: s.edit_header(protocol_version=0), 0, "have protocol version 0, and this"),
        (lambda s: s.edit_round_trip(3, {"question": "?"}), 3, "another question in round trip 4"),
        (lambda s: s.edit_round_trip(0, {"replies": "?"}), 0, "round trip 1 cannot be read"),
        (lambda s: s.edit_round_trip(2, {"replies": None}), 2, "round trip 3 cannot be read"),
    ],
    ids=["protocol", "question", "undecodable", "incomplete"],
)
def test_unusable_replies_are_explained_and_kept_and_a_second_resume_goes_further(
    study, change, reused, cause
):
    change(study)
    before, unused = study.files(), f"Not reused: {STORED - reused} from version 0.0.9, since"
    # This run gets one round trip further than the stored ones.
    added = STORED - reused + 1
    confirming = reused > 1  # once the replies in use are about the rows
    notice = study.fit("--resume", cap=added + confirming).stderr.splitlines()[0]
    assert notice.startswith(f"Resumed with {reused} of the {STORED} stored round trips. {unused}")
    assert cause in notice
    assert study.files().items() > before.items()
    notice = study.assert_finishes_as_if_unbroken()
    assert notice.startswith(f"Resumed with {reused + added} of the {STORED + added} stored")


@pytest.mark.parametrize(
    "spoil",
    [lambda t: t.drop(columns="y"), lambda t: t.assign(y=1.5)],
    ids=["a site refuses", "the coordinator refuses"],
)
def test_mistake_in_a_resumed_run_deletes_nothing_of_the_other_version(study, original, spoil):
    study.edit_header(protocol_version=0)
    before = study.files()
    for name, table in split(decay_table(), 140).items():
        spoil(table).to_csv(study.folder / f"{name}.csv", index=False)
    result = study.fit("--resume")
    assert result.exit_code == 2
    assert result.stderr.startswith(f"Resumed with 0 of the {STORED} stored")
    assert study.files().items() >= before.items()
    for path in original.folder.glob("*.csv"):
        shutil.copy(path, study.folder)
    study.assert_finishes_as_if_unbroken()


def test_other_version_with_other_settings_is_refused_and_force_starts_afresh(study):
    study.fit("--resume", cap=2)
    before = study.files()
    assert "had other settings" in study.fit("--resume", "--seed", "1").stderr
    assert study.files() == before
    assert "Resumed" not in study.fit("--force", cap=2).stderr
    assert {path.name for path in study.checkpoint.iterdir()} == {
        "study.json",
        "000000.zip",
        "000001.zip",
    }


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
