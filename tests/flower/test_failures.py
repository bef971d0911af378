from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from bfsr_flower import BFSRError
from bfsr_flower.errors import SiteError
from bfsr_flower.protocol.answers import Measurements
from bfsr_flower.protocol.packing import VERSION, pack, unpack
from bfsr_flower.protocol.questions import Measure
from bfsr_flower.results.model import record_of
from bfsr_flower.site.site import Site
from bfsr_flower.study.checkpoints import Checkpoint
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.monitor import Monitor
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.reading import Table
from tests.cases import decay_table, split
from tests.flower.wiretap import run_tapped

SHORT = {"search.generations": 1, "search.offspring": 30, "posterior.draws": 100}
TABLES = split(decay_table(), 100, 80)


class Listener(Monitor):
    def __init__(self):
        self.notices = []

    def notice(self, text):
        self.notices.append(text)


def study(sampler="laplace", monitor=None, seed=0):
    return Fitting(
        Plan("y", make_config(SHORT | {"posterior.sampler": sampler}, seed=seed)), monitor
    )


def sites(tables=TABLES):
    return [Site(name, lambda t=t, n=name: Table.of(t, n)) for name, t in tables.items()]


def failing(site, *numbers):
    """Loses these replies of a site."""
    sent = count()

    def tap(name, data):
        if name == site and next(sent) in numbers:
            raise TimeoutError
        return data

    return tap


def interrupted(folder, number, sampler="laplace"):
    checkpoint = Checkpoint(folder, study(sampler).identity, False, False)
    with pytest.raises(SiteError, match="No answer came from 'site01'"):
        run_tapped(study(sampler), sites(), failing("site01", number), checkpoint=checkpoint)


def resumed(folder, members, sampler="laplace", **options):
    checkpoint = Checkpoint(folder, study(sampler).identity, True, False)
    return run_tapped(study(sampler), members, checkpoint=checkpoint, **options)


@pytest.mark.sampler
@pytest.mark.slow
@pytest.mark.ci
def test_study_that_fails_in_any_round_resumes_to_the_same_result(tmp_path):
    asked = []
    whole = run_tapped(study("smc"), sites(), lambda name, data: asked.append(name) or data)
    for number in range(total := asked.count("site01")):
        interrupted(tmp_path / str(number), number, "smc")
        asked.clear()
        model = resumed(
            tmp_path / str(number),
            sites(),
            "smc",
            tap=lambda name, data: asked.append(name) or data,
        )
        assert record_of(model) == record_of(whole)
        assert model.summary()["round_trips"] == whole.summary()["round_trips"]
        assert asked.count("site01") == total - number + (number > 0)  # and one to confirm the rows


def test_site_that_drops_out_is_named_and_asked_again_and_counts_once():
    listener, asked, lose = Listener(), [], failing("site01", 0, 3, 4)

    def tap(name, data):
        asked.append(name)
        return lose(name, data)

    model = run_tapped(study(monitor=listener), sites(), tap, patience=1)
    assert record_of(model) == record_of(run_tapped(study(), sites()))
    assert listener.notices == ["No answer came from 'site01'. Asking again."] * 3
    assert asked.count("site00") == asked.count("site01") - 3 == model.summary()["round_trips"]


def test_roster_is_waited_for_and_a_stranger_is_left_out():
    with pytest.raises(SiteError, match="'absent' did not connect"):
        run_tapped(study(), sites(), roster=dict.fromkeys([*TABLES, "absent"]), patience=0.3)
    model = run_tapped(study(), sites(), roster=dict.fromkeys(["site00", "site02"]))
    assert [site["name"] for site in model.summary()["sites"]] == ["site00", "site02"]
    with pytest.raises(BFSRError, match="Name the study's sites"):
        run_tapped(study(), sites(), roster={})
    with pytest.raises(BFSRError, match="The node of 'site00' calls itself 'site01'"):
        run_tapped(study(), sites()[1:2], roster={"site00": "site01"})


def with_moments(**changes):
    def damage(data):
        reply = unpack(data)
        if not isinstance(reply.answer, Measurements):
            return data
        (part,) = reply.answer.parts
        fields = {name: change(getattr(part.moments, name)) for name, change in changes.items()}
        part = replace(part, moments=replace(part.moments, **fields))
        return pack(replace(reply, answer=Measurements((part,))))

    return damage


@pytest.mark.parametrize(
    ("damage", "error", "cause"),
    [
        (with_moments(means=lambda m: m * np.nan), SiteError, "not finite"),
        (with_moments(rows=lambda _: "many"), SiteError, "wrong type"),
        (with_moments(crossed=lambda c: c[:, 1:]), SiteError, "shape"),
        (lambda d: pack(replace(unpack(d), answer=Measure(()))), SiteError, "wrong type"),
        (lambda d: pack(replace(unpack(d), question="earlier")), SiteError, "another question"),
        (lambda d: d[:40], SiteError, "cannot be decoded"),
        (
            lambda d: d.replace(b'"version":%d' % VERSION, b'"version":9'),
            BFSRError,
            "protocol version 9",
        ),
    ],
)
def test_malformed_reply_is_never_used(damage, error, cause):
    with pytest.raises(error, match=f"'site01'.*{cause}"):
        run_tapped(
            study(),
            sites(),
            lambda name, data: damage(data) if name == "site01" else data,
            roster={name: name for name in TABLES},
            patience=5,
        )


def test_resuming_with_other_rows_sites_or_settings_is_refused_and_loses_nothing(tmp_path):
    interrupted(tmp_path, 3)
    with pytest.raises(BFSRError, match="rows of site 'site02' have changed"):
        resumed(tmp_path, sites(TABLES | {"site02": TABLES["site02"][1:]}))
    with pytest.raises(BFSRError, match="has the sites 'site00', 'site01', 'site02'"):
        resumed(tmp_path, sites()[:2])
    with pytest.raises(BFSRError, match="had other settings"):
        Checkpoint(tmp_path, study(seed=1).identity, True, False)
    with pytest.raises(BFSRError, match="unfinished study"):
        Checkpoint(tmp_path, study().identity, False, False)
    assert len(list(tmp_path.glob("checkpoint/*.zip"))) == 3


def test_damaged_round_of_a_checkpoint_is_asked_again(tmp_path):
    interrupted(tmp_path, 5)
    (tmp_path / "checkpoint/000003.zip").write_bytes(b"PK")
    assert record_of(resumed(tmp_path, sites())) == record_of(run_tapped(study(), sites()))
