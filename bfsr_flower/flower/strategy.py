"""The study as a Flower strategy."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from flwr.common import (
    EvaluateIns,
    EvaluateRes,
    FitIns,
    FitRes,
    Parameters,
    Scalar,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import Strategy

from ..errors import BFSRError, SiteError
from ..protocol.checking import MalformedError, check_reply
from ..protocol.dialogue import Ask, Phase
from ..protocol.messages import Refusal, Reply
from ..protocol.packing import digest, pack, unpack
from ..results.model import Model
from ..study.checkpoints import Checkpoint
from ..study.coordinator import Study
from .roster import Roster
from .wire import REPLY_KEY, computing, from_arrays, to_arrays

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
    again for `patience` seconds, and the others' answers are kept meanwhile.
    """

    def __init__(
        self,
        study: Study,
        roster: Mapping[str, str | None],
        patience: float = 0.0,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.model: Model | None = None
        self.timeout = _FIRST_TIMEOUT
        self._study, self._dialogue, self._monitor = study, study.run(), study.monitor
        self._roster, self._checkpoint = Roster(roster, patience, study.monitor), checkpoint
        self._fingerprints: dict[str, str] = {}
        self._malformed = Counter[str]()
        self._sent = 0.0
        self._pose(next(self._dialogue))
        self._replay()

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        """There are no global weights: each message carries its own formulas."""
        return ndarrays_to_parameters([])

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
        self._pending, self._packed = ask, pack(ask.request)
        self._digest = digest(self._packed)
        self._replies: dict[str, tuple[Reply, bytes]] = {}

    def _awaited(self) -> list[str]:
        asked = self._roster.names if self._pending.site is None else [self._pending.site]
        return [name for name in asked if name not in self._replies]

    def _address(
        self, phase: Phase, manager: ClientManager
    ) -> list[tuple[ClientProxy, Parameters]]:
        if self.model is not None or self._pending.phase != phase:
            return []
        clients = self._roster.reach(manager, self._awaited() if self._roster.names else None)
        self._monitor.count_bytes(len(self._packed) * len(clients), 0)
        message, self._sent = ndarrays_to_parameters(to_arrays(self._packed)), time.monotonic()
        return [(client, message) for client in clients]

    def _read(self, carrier: Any) -> tuple[Reply, bytes]:
        try:
            data = (
                carrier
                if isinstance(carrier, bytes)
                else from_arrays(parameters_to_ndarrays(carrier))
            )
            message = unpack(data)
        except BFSRError:
            raise
        except Exception:
            raise MalformedError("it cannot be decoded") from None
        reply = check_reply(self._pending.request, message)
        if reply.question != self._digest:
            raise MalformedError("it answers another question")
        return reply, data

    def _receive(self, results: Sequence[tuple[str, Any]], failures: Sequence[Any]) -> None:
        failed = bool(failures)
        for node, carrier in sorted(results, key=lambda result: result[0]):
            try:
                reply, data = self._read(carrier)
            except BFSRError as error:
                raise BFSRError(f"From {self._roster.name_of(node)}: {error}") from None
            except MalformedError as error:
                failed, text = (
                    True,
                    f"The reply of {self._roster.name_of(node)} is unusable: {error}.",
                )
                self._malformed[node] += 1
                if self._malformed[node] >= _MOST_MALFORMED:
                    raise SiteError(text) from None
                self._monitor.notice(text)
                continue
            self._monitor.count_bytes(0, len(data))
            if self._roster.admit(node, reply.site) and self._pending.site in (None, reply.site):
                self._replies.setdefault(reply.site, (reply, data))
        if not self._is_complete():
            if failed:
                self.timeout *= 1 + (time.monotonic() - self._sent > 0.9 * self.timeout)
                self._roster.failed(self._awaited())
            return
        self._roster.answered()
        self._check_replies()
        if self._checkpoint:
            self._checkpoint.record(self._digest, [data for _, data in self._replies.values()])
        self._advance()

    def _is_complete(self) -> bool:
        counts = {reply.expected_sites for reply, _ in self._replies.values()} - {0}
        if self._roster.names:
            if counts and max(counts) != len(self._roster.names):
                raise BFSRError(
                    f"The study has {len(self._roster.names)} sites, and not {max(counts)}."
                )
            return not self._awaited()
        if self._replies and not counts:
            raise BFSRError(
                'Name the study\'s sites in the run config, as roster="north,south". Otherwise '
                "one that is offline would be left out unnoticed."
            )
        if not counts or len(self._replies) < max(counts):
            return False
        self._roster.names = sorted(self._replies)
        return True

    def _check_replies(self) -> None:
        replies = {name: reply for name, (reply, _) in sorted(self._replies.items())}
        refusals = {n: r.answer for n, r in replies.items() if isinstance(r.answer, Refusal)}
        for name, refusal in refusals.items():
            if not refusal.is_input_error:
                raise SiteError(f"Site {name!r} failed with {refusal.reason}. See its log.")
        if refusals:
            if self._checkpoint and self._study.round_trips < _HANDSHAKE:
                self._checkpoint.discard()
            lines = [f"Site {name!r}: {refusal.reason}" for name, refusal in refusals.items()]
            more = [f"{len(lines) - _MOST_NAMED} more sites refused."] * (len(lines) > _MOST_NAMED)
            raise BFSRError("\n".join(lines[:_MOST_NAMED] + more))
        for name, reply in replies.items():
            own = reply.fingerprint
            if self._pending.request.encoding and self._fingerprints.setdefault(name, own) != own:
                raise BFSRError(
                    f"The rows of site {name!r} have changed since the study began. Restore its "
                    "file and resume, or start afresh."
                )

    def _advance(self) -> None:
        answers = {name: reply.answer for name, (reply, _) in self._replies.items()}
        try:
            with computing():
                self._pose(self._dialogue.send(answers))
        except StopIteration as stop:
            self.model = stop.value
        except BFSRError:
            if self._checkpoint:
                self._checkpoint.discard()
            raise

    def _replay(self) -> None:
        while self.model is None and self._checkpoint:
            stored = self._checkpoint.replay(self._digest)
            if stored is None:
                break
            self._replies = {reply.site: (reply, data) for reply, data in map(self._read, stored)}
            if not self._study.round_trips:
                names = sorted(self._replies)
                if self._roster.names not in ([], names):
                    raise BFSRError(
                        f"The unfinished study has the sites {', '.join(map(repr, names))}. Resume "
                        "it with those."
                    )
                self._roster.names = names
            self._check_replies()
            self._advance()
        if trips := self._study.round_trips:
            self._monitor.notice(f"Resumed after {trips} round trips.")
