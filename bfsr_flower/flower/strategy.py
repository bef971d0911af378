"""The study as a Flower strategy."""

import time
from collections.abc import Sequence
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

from ..errors import BFSRError
from ..protocol.dialogue import Ask, Phase
from ..protocol.messages import Refusal, Reply
from ..protocol.packing import pack, unpack
from ..results.model import Model
from ..study.coordinator import Study
from .wire import REPLY_KEY, computing, from_arrays, to_arrays

_PATIENCE = 300.0  # seconds to wait for nodes to connect
_MOST_NAMED = 5


class SiteError(RuntimeError):
    """A site failed or fell silent, through no mistake in the input."""


class BFSRStrategy(Strategy):
    """Carries a study's questions to the sites, and their answers back.

    A generation is one round. In its fit phase sites fit or measure and the coordinator fuses; in
    its evaluate phase sites score the fused constants. The handshake is the first round, and the
    posterior's rounds follow the search, one site at a time. `model` is set when all is done.
    """

    def __init__(self, study: Study) -> None:
        self.model: Model | None = None
        self._dialogue, self._monitor = study.run(), study.monitor
        self._pending: Ask | None = next(self._dialogue)
        self._sites: dict[str, ClientProxy] = {}
        self._expected_sites = 1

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
        packed = [(c, from_arrays(parameters_to_ndarrays(res.parameters))) for c, res in results]
        self._receive(packed, failures)
        return None, {}

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[None, dict[str, Scalar]]:
        self._receive([(client, res.metrics[REPLY_KEY]) for client, res in results], failures)
        return None, {}

    def _address(
        self, phase: Phase, manager: ClientManager
    ) -> list[tuple[ClientProxy, Parameters]]:
        if self._pending is None or self._pending.phase != phase:
            return []
        clients = [self._sites[name] for name in self._asked()] or self._connected(manager)
        packed = pack(self._pending.request)
        self._monitor.count_bytes(len(packed) * len(clients), 0)
        message = ndarrays_to_parameters(to_arrays(packed))
        return [(client, message) for client in clients]

    def _asked(self) -> list[str]:
        assert self._pending is not None
        return list(self._sites) if self._pending.site is None else [self._pending.site]

    def _connected(self, manager: ClientManager) -> list[ClientProxy]:
        deadline = time.monotonic() + _PATIENCE
        while (count := manager.num_available()) < self._expected_sites:
            if time.monotonic() > deadline:
                raise SiteError(f"Only {count} of {self._expected_sites} nodes have connected.")
            time.sleep(0.2)
        return list(manager.all().values())

    def _receive(self, packed: Sequence[tuple[ClientProxy, Any]], failures: Sequence[Any]) -> None:
        replies: list[tuple[ClientProxy, Reply]] = [(c, unpack(data)) for c, data in packed]
        self._monitor.count_bytes(0, sum(len(data) for _, data in packed))
        replies.sort(key=lambda pair: pair[1].site)
        answers = {reply.site: reply.answer for _, reply in replies}
        if failures:
            silent = ", ".join(repr(name) for name in self._asked() if name not in answers)
            raise SiteError(f"No answer came from {silent or 'a node'}. See its log.")
        if len(answers) < len(replies):
            names = [reply.site for _, reply in replies]
            raise BFSRError(
                f"Two sites are called {max(names, key=names.count)!r}. Rename one's file."
            )
        refusals = {name: a for name, a in answers.items() if isinstance(a, Refusal)}
        for name, refusal in refusals.items():
            if not refusal.is_input_error:
                raise SiteError(f"Site {name!r} failed with {refusal.reason}. See its log.")
        if refusals:
            lines = [f"Site {name!r}: {refusal.reason}" for name, refusal in refusals.items()]
            more = [f"{len(lines) - _MOST_NAMED} more sites refused."] * (len(lines) > _MOST_NAMED)
            raise BFSRError("\n".join(lines[:_MOST_NAMED] + more))
        if not self._sites:
            self._expected_sites = max(reply.expected_sites for _, reply in replies)
            if len(replies) < self._expected_sites:
                return  # some nodes were still starting, so the handshake is asked again
            self._sites = {reply.site: client for client, reply in replies}
        try:
            with computing():
                self._pending = self._dialogue.send(answers)
        except StopIteration as stop:
            self._pending, self.model = None, stop.value
