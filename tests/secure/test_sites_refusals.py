"""A site's side, message by message."""

import gzip
import json
from dataclasses import replace

import numpy as np
import pytest
from flwr.app import Context, RecordDict

from bfsr_flower.api import run_study
from bfsr_flower.deployment.keys import make_node_key
from bfsr_flower.errors import BFSRError, SiteError
from bfsr_flower.families import FAMILIES
from bfsr_flower.flower import client
from bfsr_flower.flower.client import BFSRClient
from bfsr_flower.flower.client_app import make_client
from bfsr_flower.flower.identities import NodeIdentity, SimulatedIdentity, read_roster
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
from bfsr_flower.study.unseen.external import Validating
from bfsr_flower.study.update.stage import Updating
from bfsr_flower.tables.encoding import Encoding, Input, Variable
from tests.cases import linear_table
from tests.flower.wiretap import run_tapped
from tests.secure.studies import SECURE, run, sites_of, study, tables_of, three

FRAMES, NONCE, LINE = three(linear_table()), b"a run", "c0 + c1*a + c2*b"
NAMES = tuple(FRAMES)
ENCODING = Encoding(Variable("y", "number"), (), (Variable("a", "number"),), (Input("a"),))
POINT = Point(parse("2*a", lambda _: 0))


def request(question, encoding=ENCODING):
    return q.Request(question, encoding, FAMILIES["gaussian"]("identity", -5.0, 5.0))


SCORE = request(q.Score((POINT,)))
ALONE = replace(SCORE, powers=tuple(zip(NAMES, (1.0, 0.0, 0.0), strict=True)))


class Node:
    def __init__(self, name, audit=None, identity=None):
        self.name, self.identity, self.audit, self.state = name, identity, audit, {}
        self.rows, self.policy = FRAMES[name], None
        self.offer = self.send(q.Request(q.Propose(NONCE)))

    def send(self, message):
        (site,) = sites_of({self.name: self.rows}, {self.name: self.policy})
        own = BFSRClient(site, 0, self.audit, self.identity, self.state)
        return unpack(own.reply(pack(message))).answer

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
    own, forger = (SimulatedIdentity(owner).node_key() for owner in (name, "coordinator"))
    for swapped in (
        replace(offers[victim], key=keys.public_key(secret)),
        replace(offers[victim], withholds=True),
        replace(
            keys.signed_offer(forger, name, secret, NONCE, False), node_key=offers[victim].node_key
        ),
        keys.signed_offer(own, name, secret, b"an earlier run", False),
    ):
        refusal = nodes[0].ask(SCORE, [*offers[:victim], swapped, *offers[victim + 1 :]])
        assert f"for {name!r} is not signed with that site's node key" in refusal.reason
        assert not refusal.wants_keys


def offer_of(name, owner=None):
    key = SimulatedIdentity(owner or name).node_key()
    return keys.signed_offer(key, name, keys.new_secret(), NONCE, False)


@pytest.fixture
def identity(tmp_path):
    make_node_key(tmp_path / "node.key", tmp_path / "node.pub")
    return NodeIdentity("site00", tmp_path / "node.key", tmp_path / "roster.json")


def meet(identity, *others):
    """The first answer of a real node in a new run with these."""
    node = Node("site00", identity=identity)
    return node.ask(SCORE, [node.offer, *others])


@pytest.mark.parametrize(
    ("others", "change"),
    [
        (["site01", "site02", "site03", "site04"], "'site04' is new."),
        (["site01", "site03"], "'site02' has left."),
        (["site01", "site02:another", "site03"], "'site02' has another key."),
    ],
)
def test_the_first_roster_is_pinned_and_another_needs_consent(identity, caplog, others, change):
    first = [*map(offer_of, ("site01", "site02", "site03"))]
    changed = [offer_of(*own.split(":")) for own in others]
    assert isinstance(meet(identity, *first), a.Masked)
    assert read_roster(identity.roster_path).fingerprint in caplog.text
    reason, refused = meet(identity, *changed).reason, read_roster(identity.refused_path)
    for text in change, "bfsr site pin", refused.fingerprint:
        assert text in reason
        assert text in caplog.text
    assert str(identity.roster_path.parent) not in reason
    assert isinstance(meet(identity, *first), a.Masked)
    identity.pin(refused)
    assert isinstance(meet(identity, *changed), a.Masked)
    assert "differs from the pinned one" in meet(identity, *first).reason


def test_a_roster_that_cannot_serve_is_not_pinned(identity):
    one, two = map(offer_of, NAMES[1:])
    for others, reason in [
        ([one], "at least three sites"),
        ([one, one, two], "one key for each"),
        ([one, offer_of("site02", "site01")], "a node key of their own"),
        ([one, replace(two, node_key="none")], "a node key of their own"),
        ([one, replace(two, withholds=True)], "not signed"),
    ]:
        assert reason in meet(identity, *others).reason
    node, other = Node("site00", identity=identity), SimulatedIdentity("other").node_key()
    resigned = keys.signed_offer(other, "site00", node.state["secret"], NONCE, False)
    assert "that site's own key" in node.ask(SCORE, [resigned, one, two]).reason
    assert not identity.has_pinned


def test_a_node_that_cannot_keep_its_pin_does_not_answer(identity, offers):
    blocked = replace(identity, roster_path=identity.key_path / "roster.json")
    assert meet(blocked, *offers[1:]).reason == "It cannot write roster.json. See its log."


def test_a_node_without_a_key_names_the_remedy(tmp_path):
    context = Context(0, 0, {"data-path": str(tmp_path / "north.csv")}, RecordDict(), {})
    reply = unpack(make_client(context).reply(pack(q.Request(q.Propose(NONCE)))))
    assert 'adds key-path="FILE" to --node-config' in reply.answer.reason


def test_once_pinned_a_node_refuses_a_search_without_masks_and_nothing_else(
    identity, offers, monkeypatch
):
    def at_the_node(own, frames=FRAMES, **limits):
        return run_study(own, tables_of(frames), Policy(max_leverage=1, **limits))

    real = {"site00": identity}
    monkeypatch.setattr(client, "SimulatedIdentity", lambda n: real.get(n) or SimulatedIdentity(n))
    plain, paper = {"privacy.secure_sums": False}, {"method": "paper", "search.generations": 1}
    assert at_the_node(study(None, paper)).formula
    assert not identity.has_pinned
    model = at_the_node(study(LINE))
    assert identity.has_pinned

    two = dict([*FRAMES.items()][:2])
    for settings, frames in (plain, FRAMES), (paper, FRAMES), ({}, two):
        with pytest.raises(BFSRError, match=r"'site00': .* sets `require_secure_sums = false`"):
            at_the_node(study(None, settings), frames)
    assert at_the_node(study(None, paper), require_secure_sums=False).formula
    later = {"site00": linear_table(60, seed=1)}
    assert at_the_node(study(LINE, plain)).formula
    assert at_the_node(Updating(model, {}), later).formula != model.formula
    assert at_the_node(Validating(model), later).summary()["validation"]["external"]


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


def test_two_sites_are_refused_by_the_coordinator():
    with pytest.raises(BFSRError, match="at least three sites"):
        run(dict([*FRAMES.items()][:2]), LINE)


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


def test_masked_replies_are_not_reused_in_a_run_without_masks(tmp_path):
    def attempt(policy, folder, resume=False):
        own = study(LINE)
        checkpoint = Checkpoint(tmp_path / folder, own.identity, resume, False)
        return run_study(own, tables_of(FRAMES), policy, checkpoint)

    with pytest.raises(BFSRError, match="allows 4 questions"):
        attempt(Policy(max_questions=4), "out")
    assert comparable(attempt(None, "out", resume=True)) == comparable(attempt(None, "unbroken"))


def test_words_that_do_not_add_up_stop_the_study():
    def tap(name, data):
        reply = unpack(data)
        if name == "site01" and isinstance(reply.answer, a.Masked):
            reply = replace(reply, answer=a.Masked(reply.answer.words[::-1]))
        return pack(reply)

    with pytest.raises(SiteError, match="do not add up"):
        run_tapped(study(LINE, SECURE), sites_of(FRAMES), tap)
