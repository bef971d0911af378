"""A result folder holds one whole result, whatever befalls a run."""

import errno
import os
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bfsr_flower import BFSRError
from bfsr_flower.cli import app
from bfsr_flower.results.files import RESULT_FILES
from bfsr_flower.results.folder import claim
from tests.cases import linear_table

OLD = dict.fromkeys([*RESULT_FILES, "tables/patients.csv", "tables/effects.csv"], b"old")
OLD["figures/effect-1-age.svg"] = b"old"
NEW = dict.fromkeys([*RESULT_FILES, "tables/patients.csv", "tables/performance.csv"], b"new")
NEW["figures/effect-1-sex.svg"] = b"new"
MINE = {"notes.txt": b"mine", "tables/mine.csv": b"mine", "figures/mine.svg": b"mine"}
FIT = ["fit", "a.csv", "--target", "y", "--formula", "c0 + c1*a", "--out", "out"]
FIT += ["--set", "posterior.sampler=laplace"]


def visible(folder):
    paths = [*folder.glob("[!.]*"), *folder.glob("tables/*"), *folder.glob("figures/*")]
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in paths if p.is_file()}


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def is_killed(folder, step, has_links=True):
    """Replaces the result in a process that is killed before this step with the file system."""
    if not (child := os.fork()):
        steps = count()

        def watch(event, _):
            if event == "os.symlink" and not has_links:
                raise PermissionError
            if (event == "open" or event.startswith("os.")) and next(steps) == step:
                os.kill(own, signal.SIGKILL)

        own = os.getpid()
        sys.addaudithook(watch)
        try:
            with claim(folder, force=True) as claimed:
                claimed.replace(NEW)
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("old", "has_links"), [(OLD, True), ({}, True), (OLD, False)])
@pytest.mark.quick_cases("old1")
def test_kill_at_any_step_leaves_one_whole_result(tmp_path, old, has_links):
    seen = []
    for step in count():
        fill(folder := tmp_path / str(step), old | MINE)
        killed = is_killed(folder, step, has_links)
        left = visible(folder)
        with claim(folder, force=True):
            seen.append(whole := visible(folder))
        assert whole in (old | MINE, NEW | MINE), step
        assert left == whole if has_links else left.items() <= whole.items(), step
        assert not [p for p in folder.rglob("*") if p.is_symlink() or p.name[0] == "."]
        if not killed:
            break
    assert (seen[0], seen[-1]) == (old | MINE, NEW | MINE)
    assert len(seen) > 30


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    linear_table().to_csv("a.csv", index=False)
    return lambda *words: CliRunner().invoke(app, [*FIT, *words], catch_exceptions=False)


def test_folder_in_use_is_refused_and_a_killed_run_frees_it(study):
    script = (
        "from pathlib import Path; from bfsr_flower.results.folder import claim\n"
        "with claim(Path('out'), False): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other:
        other.stdout.readline()
        refused = study("--force")
        other.kill()
    assert (refused.exit_code, "Another run is using out" in refused.stderr) == (2, True)
    assert study().exit_code == 0


def test_run_that_fails_at_once_leaves_no_folder(tmp_path):
    with pytest.raises(BFSRError), claim(tmp_path / "results" / "one", force=False):
        raise BFSRError
    assert not list(tmp_path.iterdir())


def test_full_disk_names_its_file_and_resume_confirms_the_rows(study, monkeypatch):
    fill(out := Path("out"), OLD)
    opened = Path.open

    def filling(path, mode="r", *others, **options):
        if path.name == "posterior.nc" and "w" in mode:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return opened(path, mode, *others, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", filling)
        failed = study("--force")
    assert failed.stderr.splitlines() == [
        "out holds the progress. To go on, repeat the command with --resume.",
        "Error: Cannot write out/posterior.nc: No space left on device.",
    ]
    assert visible(out) == OLD

    # Every round trip is stored, so nothing but the confirmation reaches the site.
    linear_table().replace(linear_table().y[5], 0).to_csv("a.csv", index=False)
    changed = study("--force", "--resume")
    assert (changed.exit_code, "rows of site 'a' have changed" in changed.stderr) == (2, True)
    linear_table().to_csv("a.csv", index=False)
    assert study("--force", "--resume").exit_code == 0
    assert b"old" not in visible(out).values()
