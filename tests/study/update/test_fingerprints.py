"""No digest gives a small table away, and repeated rows are known all the same."""

import json
import re
import stat
import zipfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bfsr_flower import BFSRError, load_model, update, validate
from bfsr_flower.protocol.packing import pack
from bfsr_flower.protocol.questions import Describe
from bfsr_flower.results.model import record_of, result_files
from bfsr_flower.site.fingerprint_key import fingerprint_key
from bfsr_flower.site.site import Site
from bfsr_flower.study.checkpoints import Checkpoint
from bfsr_flower.study.handshake.repeats import absorbed
from bfsr_flower.study.update.stage import Updating
from bfsr_flower.tables import fingerprints as f
from bfsr_flower.tables.reading import Table
from tests.cases import fit, linear_table, split
from tests.flower.wiretap import run_tapped
from tests.secure.studies import SECURE, study

FORMULA = "c0 + c1*a + c2*b"
CELLS = np.array([[a, b, y] for a in (0.0, 1.0) for b in (0.0, 1.0) for y in (0.0, 1.0)])
SMALL = (4, 1, 1, 3, 1, 3, 2, 1)  # 16 rows, so that all tables are tried in a moment
OLD = Path(__file__).parents[2] / "releases"


def coarse(counts):
    return pd.DataFrame(np.repeat(CELLS, counts, axis=0), columns=["a", "b", "y"])


def drawn(rows, seed):
    return coarse(np.random.default_rng(seed).multinomial(rows, [1 / 8] * 8))


FRAMES = {
    "east": coarse(SMALL),
    "north": coarse((6, 2, 3, 5, 4, 1, 2, 7)),
    "south": coarse((7, 3, 4, 6, 5, 4, 2, 9)),
}


def sites(frames, homes=None):
    return [
        Site(name, lambda t=table, n=name: Table.of(t, n), home=homes and homes / name)
        for name, table in frames.items()
    ]


def digests_in(contents):
    return {own.decode() for data in contents for own in re.findall(rb'"([0-9a-f]{16})"', data)}


@pytest.fixture(scope="module")
def solve():
    """The tables of 16 rows that have one of these digests: as a bare sum, or under a key."""
    rows = sum(SMALL)
    bars = np.array([*combinations(range(rows + 7), 7)])
    tables = np.diff(bars, prepend=-1, append=rows + 7) - 1
    sums = tables.astype(np.uint64) @ f.row_hashes(np.ascontiguousarray(CELLS.T))

    def solutions(digests, key=f.PUBLIC_KEY):
        wanted = np.array([int(own, 16) for own in digests], np.uint64)
        found = np.isin(sums, wanted) | np.isin(f._one_way(sums, rows, key), wanted)
        return [tuple(own) for own in tables[found].tolist()]

    return solutions


@pytest.fixture(scope="module")
def old_model():
    """Release 0.2.0 fitted it to FRAMES."""
    return OLD / "0.2.0" / "coarse" / "model.json"


def test_old_digest_gives_the_table_away_and_is_not_carried_on(solve, old_model):
    assert solve(digests_in([old_model.read_bytes()])) == [SMALL]
    model = load_model(old_model)
    question = pack((Describe(absorbed(record_of(model).batches)),))
    later = update(model, {"west": drawn(50, 3)})
    written = [*result_files(model).values(), *result_files(later).values()]
    assert not solve(digests_in([question, *written]))
    for again in FRAMES, {"all": pd.concat(FRAMES.values())}:
        with pytest.raises(BFSRError, match="already absorbed"):
            update(later, again)
    assert "same_rows" in update(later, {"x": FRAMES["east"]}).summary()["warning_codes"]


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_no_old_digest_is_saved_again(release):
    path = OLD / release / "models" / "given" / "model.json"
    assert len(old := digests_in([path.read_bytes()])) == 3
    assert not old & digests_in(result_files(load_model(path)).values())


@pytest.mark.parametrize(
    ("folder", "was_chosen"),
    [("0.1.0/models/given", False), ("0.2.0/models/given", False), ("0.2.0/model", True)],
)
def test_old_default_of_no_secure_sums_gives_way_to_the_new_one(folder, was_chosen):
    for guarded in False, True:
        (own := Updating(load_model(OLD / folder), {})).expect(3, guarded)
        assert own.is_secure == (guarded or was_chosen)


@pytest.mark.parametrize("settings", [{}, SECURE])
@pytest.mark.parametrize("is_real", [False, True])
def test_nothing_that_is_sent_or_saved_can_be_solved(solve, tmp_path, settings, is_real):
    own, seen = study(FORMULA, settings), []
    checkpoint = Checkpoint(tmp_path, own.identity, False, False)
    members = sites(FRAMES, tmp_path if is_real else None)
    model = run_tapped(own, members, lambda _, d: seen.append(d) or d, checkpoint=checkpoint)
    stored = [zipfile.ZipFile(path).read("replies") for path in tmp_path.glob("checkpoint/*.zip")]
    files = result_files(model)
    assert stored
    assert not solve(digests := digests_in([*seen, *stored, *files.values()]))
    assert not digests_in([files["summary.json"]])
    if is_real:
        assert solve(digests, fingerprint_key(tmp_path / "east")) == [SMALL]


def test_digests_tell_no_two_tables_apart_whose_published_figures_agree():
    """These differ in every cell, and in no mean or covariance."""
    other = np.add(SMALL, [-1, 1, 1, -1, 1, -1, -1, 1])
    found = []
    for east in FRAMES["east"], coarse(other):
        seen = []
        members = sites(FRAMES | {"east": east})
        model = run_tapped(study(FORMULA), members, lambda _, d, s=seen: s.append(d) or d)
        found.append(digests_in([*seen, result_files(model)["model.json"]]))
    assert found[0] == found[1] != set()


def test_secure_sums_leave_no_digest_of_one_sites_means():
    batches = record_of(fit(FRAMES, SECURE, formula=FORMULA)).batches
    assert {(own.fingerprint, own.outline) for own in batches} == {(None, None)}


@pytest.mark.parametrize(
    ("columns", "guessable"),
    [
        (drawn(30, 0).to_numpy().T, True),
        (drawn(100_000, 0).to_numpy().T, True),
        (np.log1p(drawn(30, 0).to_numpy() @ np.random.default_rng(0).random((3, 40))).T, True),
        ([np.arange(60.0), np.arange(60.0) % 7 < 3], True),
        (linear_table(5).to_numpy().T, True),
        (linear_table(30).to_numpy().T, False),
        (np.random.default_rng(0).integers(0, 2, (12, 200)), False),
    ],
)
def test_table_is_guessable_by_its_variety_and_not_by_its_size(columns, guessable):
    assert f.is_guessable([np.array(own, float) for own in columns]) == guessable


@pytest.mark.parametrize("settings", [{}, SECURE])
def test_coarse_rows_are_known_again_however_they_are_dealt(settings):
    model = fit(FRAMES, settings, formula=FORMULA)
    rows = pd.concat(FRAMES.values()).sample(frac=1, random_state=0)
    for again in dict(zip("xyz", FRAMES.values(), strict=True)), split(rows, 25, 25):
        with pytest.raises(BFSRError, match="already absorbed"):
            update(model, again)
        assert validate(model, again).summary()["validation"]["external"]["optimistic"]
    new = split(drawn(len(rows), 9).sample(frac=1, random_state=0), 16, 30)
    assert "training_rows" not in validate(model, new).summary()["warning_codes"]


def test_new_rows_with_an_old_batchs_means_are_taken_with_a_warning():
    model, alike = fit(FRAMES, formula=FORMULA), coarse(np.add(SMALL, [-1, 1, 1, -1, 0, 0, 0, 0]))
    assert "same_rows" in update(model, {"east": alike}).summary()["warning_codes"]


@pytest.mark.parametrize(("rows", "fraction"), [(12, 0), (24, 0.5)])
def test_few_rows_of_measurements_are_known_by_their_outline(rows, fraction):
    frames = split(linear_table(2 * rows), rows)
    model = fit(frames, {"validation.fraction": fraction}, formula=FORMULA)
    assert not any(batch.fingerprint for batch in record_of(model).batches)
    again = {"renamed": frames["site01"][::-1], "new": linear_table(20, 1)}
    with pytest.raises(BFSRError, match=f"'renamed' holds the {rows} rows"):
        update(model, again)
    assert validate(model, again).summary()["validation"]["external"]["optimistic"]


def test_training_rows_are_known_where_a_validation_reads_more_of_them():
    table = linear_table(90)
    table.loc[::10, "b"] = np.nan
    model = fit(table, formula="c0 + c1*a", features=["a", "b"])
    assert "training_rows" in validate(model, split(table[::-1], 40)).summary()["warning_codes"]


def test_real_site_knows_its_coarse_batch_under_secure_sums_and_in_a_longer_file(tmp_path):
    model = run_tapped(study(FORMULA, SECURE), sites(FRAMES, tmp_path))
    new = {name: drawn(35, seed) for seed, name in enumerate(FRAMES, 10)}
    run_tapped(Updating(model, {}), sites(new, tmp_path))
    for east in FRAMES["east"][::-1], pd.concat([FRAMES["east"], new["east"]]):
        with pytest.raises(BFSRError, match="'east' holds the 16 rows"):
            run_tapped(Updating(model, {}), sites(new | {"east": east}, tmp_path))


def test_stretch_of_a_long_coarse_table_that_matches_by_chance_is_no_repeat():
    hashes = f.row_hashes(np.random.default_rng(0).integers(0, 2, (2, 2000)).astype(float))
    wanted = f.fingerprint(int(hashes[500:530].sum()), 30, f.PUBLIC_KEY)
    assert not f.contains(hashes, 30, wanted, f.PUBLIC_KEY)
    hashes = f.row_hashes(np.ascontiguousarray(linear_table(2000).to_numpy().T))
    wanted = f.fingerprint(int(hashes[500:530].sum()), 30, f.PUBLIC_KEY)
    assert f.contains(hashes, 30, wanted, f.PUBLIC_KEY)


def test_real_sites_give_the_local_result_but_for_their_fingerprints(tmp_path):
    local, real = (
        json.loads(result_files(run_tapped(study(FORMULA), sites(FRAMES, homes)))["model.json"])
        for homes in (None, tmp_path)
    )
    assert all(batch.pop("fingerprint") for batch in real["batches"])
    assert {batch.pop("fingerprint") for batch in local["batches"]} == {None}
    assert local | {"checksum": ""} == real | {"checksum": ""}


@pytest.mark.parametrize("settings", [{}, SECURE])
def test_two_sites_with_the_same_coarse_rows_are_noticed(tmp_path, settings):
    frames = FRAMES | {"west": FRAMES["south"][::-1]}
    accepting = study(FORMULA, settings | {"data.accept": "same_rows"})
    warnings = run_tapped(accepting, sites(frames, tmp_path)).summary()["warnings"]
    assert any("'south' and 'west' seem to hold the same rows" in text for text in warnings)


@pytest.mark.parametrize(("is_real", "settings"), [(False, {}), (True, {}), (True, SECURE)])
def test_one_changed_cell_is_noticed_on_resuming(tmp_path, is_real, settings):
    def run(frames, resume):
        own = study(FORMULA, settings)
        checkpoint = Checkpoint(tmp_path, own.identity, resume, False)
        run_tapped(own, sites(frames, tmp_path if is_real else None), checkpoint=checkpoint)

    run(FRAMES, False)
    run(FRAMES, True)
    changed = FRAMES["north"].copy()
    changed.loc[0, "y"] = 1 - changed.loc[0, "y"]
    with pytest.raises(BFSRError, match="rows of site 'north' have changed"):
        run(FRAMES | {"north": changed}, True)


def test_key_lasts_is_private_and_is_not_used_when_damaged(tmp_path):
    key = fingerprint_key(home := tmp_path / "state")
    assert key == fingerprint_key(home) != fingerprint_key(tmp_path / "other")
    (path,) = home.iterdir()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.write_bytes(b"")
    with pytest.raises(BFSRError, match="is damaged"):
        fingerprint_key(home)
