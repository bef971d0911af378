"""The study as a Flower strategy."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from flwr.common import EvaluateIns, EvaluateRes, FitIns, FitRes, Parameters, Scalar
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import Strategy

from ..errors import BFSRError, SiteError
from ..protocol.answers import Offer, Refusal, Reply
from ..protocol.checking import MalformedError, check_reply
from ..protocol.dialogue import Ask, Phase
from ..protocol.packing import digest, pack, unpack
from ..protocol.secure.words import MismatchError
from ..results.model import Model
from ..study.checkpoints import Checkpoint
from ..study.coordinator import Study
from .roster import Roster
from .sealing import Sealing
from .wire import REPLY_KEY, computing, from_parameters, to_parameters

_FIRST_TIMEOUT = 120.0  # seconds for an answer; it doubles whenever that was too little
_MOST_MALFORMED = 3
_MOST_NAMED = 5
_HANDSHAKE = 2  # round trips


class BFSRStrategy(Strategy):
    """Carries a study's questions to the sites, and their answers back.

    A generation is one round. In its fit phase sites fit or measure and the coordinator fuses; in
    its evaluate phase sites score the fused constants. The handshake is the first round, and the
    posterior's rounds follow the search, one site at a time. `model` is set when all is done.

    A question stays pending until every site has answered it once. A site that fails is asked
    again for `patience` seconds, and the others' answers are kept meanwhile. Under secure sums
    a key agreement comes first, and again whenever a site has lost its keys.
    """

    def __init__(
        self,
        study: Study,
        roster: Mapping[str, str | None],
        patience: float = 0.0,
        checkpoint: Checkpoint | None = None,
        guarded: bool = False,
        sites: int = 0,
    ) -> None:
        """Secure sums are the default between `guarded` sites: real nodes, or those under a policy.

        That depends on their number, which `sites` gives where there is no roster.
        """
        self.model: Model | None = None
        self.timeout = _FIRST_TIMEOUT
        study.expect(len(roster) or sites, guarded)
        self._sealing = Sealing() if study.is_secure else None
        self._study, self._dialogue, self._monitor = study, study.run(), study.monitor
        self.roster, self._checkpoint = Roster(roster, patience, study.monitor), checkpoint
        self._fingerprints: dict[object, str] = {}  # by site, and by how it read its rows
        self._malformed = Counter[str]()
        self._sent = 0.0
        self._held: Ask | Model | None = None  # what follows once the sites confirm their rows
        self._pose(next(self._dialogue))
        self._replay()

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        """There are no global weights: each message carries its own formulas."""
        return Parameters([], "numpy.ndarray")

    def evaluate(self, server_round: int, parameters: Parameters) -> None:
        """The coordinator has no rows to evaluate on."""

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        return [(c, FitIns(message, {})) for c, message in self._address("fit", client_manager)]

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        return [(c, EvaluateIns(m, {})) for c, m in self._address("evaluate", client_manager)]

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[None, dict[str, Scalar]]:
        self._receive([(client.cid, res.parameters) for client, res in results], failures)
        return None, {}

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[None, dict[str, Scalar]]:
        self._receive([(c.cid, res.metrics.get(REPLY_KEY)) for c, res in results], failures)
        return None, {}

    def _pose(self, ask: Ask) -> None:
        self._pending, self._plain = ask, pack(replace(ask.request, subject=self._study.subject))
        # Under secure sums the same question gets another answer, such as a rounded one.
        asked = digest(self._plain), ask.recipe, bool(self._sealing)
        self._stored_as = digest(repr(asked).encode())
        self._prepare()

    def _prepare(self) -> None:
        """The next message: the pending question, or the proposal that must go before it."""
        self._asked, self._packed = self._pending, self._plain
        if self._sealing and (proposal := self._sealing.proposal):
            self._asked, self._packed = Ask(proposal, self._pending.phase), pack(proposal)
        elif self._sealing:
            self._packed = self._sealing.seal(self._plain)
        self._digest = digest(self._packed)
        self._replies: dict[str, Reply] = {}

    def _awaited(self) -> list[str]:
        asked = self._asked.sites or self.roster.names
        return [name for name in asked if name not in self._replies]

    def _address(
        self, phase: Phase, manager: ClientManager
    ) -> list[tuple[ClientProxy, Parameters]]:
        if self.model is not None or self._pending.phase != phase:
            return []
        clients = self.roster.reach(manager, self._awaited() if self.roster.names else None)
        self._monitor.count_bytes(len(self._packed) * len(clients), 0)
        message, self._sent = to_parameters(self._packed), time.monotonic()
        return [(client, message) for client in clients]

    def _read(self, carrier: Any) -> tuple[Reply, int]:
        try:
            data = carrier if isinstance(carrier, bytes) else from_parameters(carrier)
            message = unpack(data)
        except BFSRError:
            raise
        except Exception:
            raise MalformedError("it cannot be decoded") from None
        reply = check_reply(self._asked.request, message, bool(self._sealing))
        if reply.question != self._digest:
            raise MalformedError("it answers another question")
        return reply, len(data)

    def _receive(self, results: Sequence[tuple[str, Any]], failures: Sequence[Any]) -> None:
        failed, named, causes = bool(failures), {*self._asked.sites}, dict[str, str]()
        for node, carrier in sorted(results, key=lambda result: result[0]):
            try:
                reply, size = self._read(carrier)
            except BFSRError as error:
                raise BFSRError(f"From {self.roster.name_of(node)}: {error}") from None
            except MalformedError as error:
                failed = True
                text = f"The reply of {self.roster.name_of(node)} is unusable: {error}."
                self._malformed[node] += 1
                if self._malformed[node] >= _MOST_MALFORMED:
                    raise SiteError(text) from None
                self._monitor.notice(text)
                continue
            self._monitor.count_bytes(0, size)
            if not (self.roster.admit(node, reply.site) and (not named or reply.site in named)):
                continue
            if isinstance(reply.answer, Refusal) and reply.answer.may_pass:
                failed, causes[reply.site] = True, reply.answer.reason
            else:
                self._replies.setdefault(reply.site, reply)
        if not self._is_complete():
            if failed:
                self.timeout *= 1 + (time.monotonic() - self._sent > 0.9 * self.timeout)
                self.roster.failed(self._awaited(), causes)
            return
        self.roster.answered()
        self._check_refusals()
        if self._sealing and self._agrees_on_keys(self._sealing):
            self._prepare()
        else:
            self._conclude()

    def _agrees_on_keys(self, sealing: Sealing) -> bool:
        """Whether this round trip has served only that."""
        answers = {name: reply.answer for name, reply in self._replies.items()}
        if lost := {name: a.reason for name, a in answers.items() if isinstance(a, Refusal)}:
            self._monitor.notice(sealing.begin_again(lost))
        elif sealing.proposal:
            sealing.agree(own for own in answers.values() if isinstance(own, Offer))
            self._study.key_agreements += 1
        else:
            sealing.answered()
            return False
        return True

    def _conclude(self) -> None:
        fingerprints = {name: reply.fingerprint for name, reply in sorted(self._replies.items())}
        self._check_rows(fingerprints)
        if self._held:
            held, self._held = self._held, None
            if isinstance(held, Model):
                self.model = held
            else:
                self._pose(held)
            return
        try:
            with computing():
                gist = self._pending.gist({name: own.answer for name, own in self._replies.items()})
        except MismatchError:
            raise SiteError("The sites' masked replies do not add up. See their logs.") from None
        heard = pack((tuple(fingerprints.items()), gist))
        if self._checkpoint:
            self._checkpoint.record(self._stored_as, heard)
        self._advance(self._open(heard)[1])

    def _is_complete(self) -> bool:
        counts = {reply.expected_sites for reply in self._replies.values()} - {0}
        if self.roster.names:
            if counts and max(counts) != len(self.roster.names):
                raise BFSRError(
                    f"The study has {len(self.roster.names)} sites, and not {max(counts)}."
                )
            return not self._awaited()
        if self._replies and not counts:
            raise BFSRError(
                'Name the study\'s sites in the run config, as roster="north,south". Otherwise '
                "one that is offline would be left out unnoticed."
            )
        if not counts or len(self._replies) < max(counts):
            return False
        self.roster.names = sorted(self._replies)
        return True

    def _check_refusals(self) -> None:
        replies = sorted(self._replies.items())
        refusals = {
            name: own
            for name, reply in replies
            if isinstance(own := reply.answer, Refusal) and not (own.wants_keys and self._sealing)
        }
        for name, refusal in refusals.items():
            if not refusal.is_input_error:
                raise SiteError(f"Site {name!r} failed with {refusal.reason}. See its log.")
        if refusals:
            if self._checkpoint and self._study.round_trips < _HANDSHAKE:
                self._checkpoint.abandon()
            lines = [f"Site {name!r}: {refusal.reason}" for name, refusal in refusals.items()]
            more = [f"{len(lines) - _MOST_NAMED} more sites refused."] * (len(lines) > _MOST_NAMED)
            raise BFSRError("\n".join(lines[:_MOST_NAMED] + more))

    def _check_rows(self, fingerprints: Mapping[str, str]) -> None:
        read = self._pending.request.encoding
        for name, own in fingerprints.items():
            if read and self._fingerprints.setdefault((name, read.inputs, read.roles), own) != own:
                raise BFSRError(
                    f"The rows of site {name!r} have changed since the study began. Restore its "
                    "file and resume, or start afresh."
                )

    def _advance(self, result: Any) -> None:
        try:
            with computing():
                self._pose(self._dialogue.send(result))
        except StopIteration as stop:
            self.model = stop.value
        except BFSRError:
            if self._checkpoint:
                self._checkpoint.abandon()
            raise

    def _open(self, heard: bytes) -> tuple[dict[str, str], Any]:
        """The fingerprints of the sites' rows, and the result. Stored or not, both are unpacked."""
        fingerprints, gist = unpack(bytearray(heard))  # so that its arrays can be written to
        return dict(fingerprints), self._pending.result(gist)

    def _replay(self) -> None:
        """The first question about the rows is then asked again, whatever is left to ask."""
        if not self._checkpoint:
            return
        about_rows = None
        while self.model is None:
            if not (stored := self._checkpoint.replay(self._stored_as, self._open)):
                break
            fingerprints, result = stored
            if self._pending.request.encoding:
                about_rows = about_rows or self._pending
            if not self._study.round_trips:
                names = sorted(fingerprints)
                if self.roster.names not in ([], names):
                    raise BFSRError(
                        f"The unfinished study has the sites {', '.join(map(repr, names))}. Resume "
                        "it with those."
                    )
                self.roster.names = names
            self._check_rows(fingerprints)
            self._advance(result)
        if about_rows:
            self._held, self.model = self.model or self._pending, None
            self._pose(about_rows)
        if notice := self._checkpoint.describe_replay():
            self._monitor.notice(notice)
