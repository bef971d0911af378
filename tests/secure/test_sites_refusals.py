"""A site's side, message by message."""

import gzip
import json
from dataclasses import replace

import numpy as np
import pytest

from bfsr_flower.errors import BFSRError, SiteError
from bfsr_flower.families import FAMILIES
from bfsr_flower.flower.client import BFSRClient
from bfsr_flower.flower.identities import simulated_identity
from bfsr_flower.formulas.parsing import parse
from bfsr_flower.protocol import answers as a
from bfsr_flower.protocol import questions as q
from bfsr_flower.protocol.packing import pack, unpack
from bfsr_flower.protocol.secure import keys
from bfsr_flower.protocol.secure.sums import unmasked
from bfsr_flower.sampling.blocks import Point
from bfsr_flower.site.audit import AuditLog
from bfsr_flower.site.masking import Masking
from bfsr_flower.site.policy import Policy
from bfsr_flower.study.checkpoints import Checkpoint
from bfsr_flower.tables.encoding import Encoding, Input, Variable
from tests.cases import linear_table
from tests.flower.wiretap import run_tapped
from tests.secure.studies import SECURE, run, sites_of, study, three

FRAMES, NONCE, LINE = three(linear_table()), b"a run", "c0 + c1*a + c2*b"
NAMES = tuple(FRAMES)
ENCODING = Encoding(Variable("y", "number"), (), (Variable("a", "number"),), (Input("a"),))
POINT = Point(parse("2*a", lambda _: 0))


def request(question, encoding=ENCODING):
    return q.Request(question, encoding, FAMILIES["gaussian"]("identity", -5.0, 5.0))


SCORE = request(q.Score((POINT,)))
ALONE = replace(SCORE, powers=tuple(zip(NAMES, (1.0, 0.0, 0.0), strict=True)))


class Node:
    def __init__(self, name, names=NAMES, audit=None):
        self.name, self.names, self.audit, self.state = name, names, audit, {}
        self.rows, self.policy = FRAMES[name], None
        self.offer = self.send(q.Request(q.Propose(NONCE)))

    def send(self, message):
        (site,) = sites_of({self.name: self.rows}, {self.name: self.policy})
        identity = simulated_identity(self.name, self.names)
        client = BFSRClient(site, 0, self.audit, lambda: identity, self.state)
        return unpack(client.reply(pack(message))).answer

    def ask(self, asked, offers=(), number=1):
        return self.send(q.Sealed(pack(asked), NONCE, number, tuple(offers)))


@pytest.fixture
def nodes():
    return [*map(Node, NAMES)]


@pytest.fixture
def offers(nodes):
    return [node.offer for node in nodes]


def test_the_masks_cancel_and_a_lost_reply_can_be_sent_again(nodes, offers):
    answers = [node.ask(SCORE, offers) for node in nodes]
    errors = linear_table().eval("(y - 2*a)**2").sum()
    assert unmasked(SCORE, answers).deviances == pytest.approx([errors], rel=1e-13)
    assert nodes[0].ask(SCORE, offers) == answers[0]
    assert nodes[0].ask(SCORE, number=2) != answers[0]


@pytest.mark.parametrize("victim", [0, 1])
def test_a_swapped_key_is_refused(nodes, offers, victim):
    secret, name = keys.new_secret(), NAMES[victim]
    forger = replace(
        simulated_identity("coordinator", NAMES), members=simulated_identity(name, NAMES).members
    )
    for swapped in (
        replace(offers[victim], key=keys.public_key(secret)),
        replace(offers[victim], withholds=True),
        forger.offer(name, secret, NONCE, False),
        simulated_identity(name, NAMES).offer(name, secret, b"an earlier run", False),
    ):
        refusal = nodes[0].ask(SCORE, [*offers[:victim], swapped, *offers[victim + 1 :]])
        assert f"for {name!r} is not signed with that site's node key" in refusal.reason
        assert not refusal.wants_keys


def test_a_changed_roster_is_refused(nodes, offers):
    added = simulated_identity("site03", (*NAMES, "site03")).offer(
        "site03", keys.new_secret(), NONCE, False
    )
    for changed in offers[:2], [*offers, added], [offers[0], offers[1], offers[1]]:
        assert "differ from its pinned roster" in nodes[0].ask(SCORE, changed).reason
    other = Node("site02", (*NAMES, "site03")).offer
    assert "another roster than 'site02'" in nodes[0].ask(SCORE, [*offers[:2], other]).reason


def test_a_second_set_of_keys_in_one_run_is_refused(nodes, offers):
    assert isinstance(nodes[0].ask(SCORE, offers), a.Masked)
    assert (
        "other keys than earlier" in nodes[0].ask(SCORE, [*offers[:2], Node("site02").offer]).reason
    )


@pytest.mark.parametrize("number", [1, 2])
def test_a_replayed_question_with_other_rows_is_refused(nodes, offers, number):
    assert isinstance(nodes[0].ask(SCORE, offers), a.Masked)
    nodes[0].rows = nodes[0].rows.iloc[1:]
    assert "rows have changed" in nodes[0].ask(SCORE, offers, number).reason


def test_no_mask_covers_two_answers(nodes, offers):
    asked = request(q.Score((Point(parse("c0 + c1*a", lambda _: 0)).at(np.ones(2)),)))
    assert isinstance(nodes[0].ask(asked, offers), a.Masked)
    nodes[0].policy = Policy(max_constants_per_row=0.01)
    assert "another answer than before" in nodes[0].ask(asked, offers).reason


@pytest.mark.parametrize(
    "asked",
    [
        ALONE,
        request(q.FitLocally((POINT.formula,), 1, 0.1, True)),
        request(q.Bundle((SCORE, ALONE), ((), ()))),
    ],
)
def test_a_question_that_sets_a_site_apart_is_refused(nodes, offers, asked):
    assert "sets one site apart" in nodes[0].ask(asked, offers).reason


def test_own_figures_are_for_one_formula(nodes, offers):
    def validate(text):
        model = q.Predictor(Point(parse(text, lambda _: 0)), np.empty((0, 1)))
        return nodes[0].ask(request(q.Validate(model, (), False)), offers)

    assert validate("2*a").in_sample.rows == 120
    assert "one formula only" in validate("3*a").reason


def test_the_audit_log_holds_the_unmasked_answer(tmp_path, offers):
    node = Node("site00", audit=AuditLog(tmp_path / "audit.jsonl", "1"))
    assert isinstance(node.ask(SCORE, [node.offer, *offers[1:]]), a.Masked)
    lines = [*map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())]
    assert [(own["asked"], own["secure_sums"]) for own in lines] == [
        ("Propose", False),
        ("Score", True),
    ]
    texts = [gzip.decompress(p.read_bytes()).decode() for p in sorted(tmp_path.glob("*/*.gz"))]
    errors = FRAMES["site00"].eval("(y - 2*a)**2").sum()
    assert json.loads(texts[1])["sent"]["answer"]["deviances"] == pytest.approx([errors])
    assert node.state["secret"].hex() not in "".join(texts)


def test_a_policy_can_insist_on_secure_sums():
    policies = {"site01": Policy(require_secure_sums=True)}
    with pytest.raises(BFSRError, match="'site01': Its policy requires secure sums"):
        run_tapped(study(LINE), sites_of(FRAMES, policies))
    assert run(FRAMES, LINE, policies=policies).formula


def test_two_sites_are_refused_by_the_coordinator_and_by_each_site():
    with pytest.raises(BFSRError, match="at least three sites"):
        run(dict([*FRAMES.items()][:2]), LINE)
    assert "at least three sites" in Node("site00", NAMES[:2]).offer.reason


def forgetting(monkeypatch, trips):
    """`site01` loses its keys before these round trips."""
    answer = Masking.answer_sealed

    def after_restart(self, sealed, *arguments):
        if self._site.name == "site01" and sealed.number in trips:
            self._state.clear()
        return answer(self, sealed, *arguments)

    monkeypatch.setattr(Masking, "answer_sealed", after_restart)


def comparable(model):
    return model.summary() | {"seconds": 0, "round_trips": 0}


def test_a_site_that_restarts_gets_new_keys(monkeypatch):
    unbroken = run(FRAMES, LINE)
    forgetting(monkeypatch, {1, 5, 6})
    model = run(FRAMES, LINE)
    assert comparable(model) == comparable(unbroken)
    assert model.summary()["round_trips"] == unbroken.summary()["round_trips"] + 3


def test_a_study_resumes_with_new_keys_after_a_site_kept_losing_them(monkeypatch, tmp_path):
    def attempt(resume):
        own = study(LINE, SECURE)
        checkpoint = Checkpoint(tmp_path, own.identity, resume, False)
        return run_tapped(own, sites_of(FRAMES), checkpoint=checkpoint)

    with monkeypatch.context() as patch:
        forgetting(patch, range(6, 99))
        with pytest.raises(SiteError, match="'site01' keeps asking for new keys"):
            attempt(resume=False)
    assert len([*tmp_path.glob("checkpoint/*.zip")]) == 5
    assert comparable(attempt(resume=True)) == comparable(run(FRAMES, LINE))


def test_words_that_do_not_add_up_stop_the_study():
    def tap(name, data):
        reply = unpack(data)
        if name == "site01" and isinstance(reply.answer, a.Masked):
            reply = replace(reply, answer=a.Masked(reply.answer.words[::-1]))
        return pack(reply)

    with pytest.raises(SiteError, match="do not add up"):
        run_tapped(study(LINE, SECURE), sites_of(FRAMES), tap)
