"""The strategy's rounds over Flower's Grid, as under `flwr run`.

Flower's own bridge from a strategy to the Grid takes a thread for each node, six objects for each
message and three seconds between looks for a reply. This one sends to all nodes in one call.
"""

import time
from collections.abc import Sequence

from flwr.app import Message, MessageType
from flwr.common import Code, EvaluateIns, EvaluateRes, FitIns, FitRes, Status
from flwr.server import SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.serverapp import Grid

from ..errors import BFSRError, SiteError
from ..protocol.packing import pack, package_version, unpack
from ..protocol.questions import Propose, Request
from .envelope import unwrap, version_mismatch, wrap
from .internals import node_proxy, shorten_back_off
from .server import BFSRServer
from .strategy import BFSRStrategy
from .wire import REPLY_KEY, from_parameters, to_parameters

_OK = Status(Code.OK, "")
# Between looks for replies, a pause is this share of the wait so far, within these seconds.
_PAUSE_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 0.03, 1.0
_ROLL_CALL = 3.0  # seconds between looks for nodes that have joined anew


def count_simulated_nodes(grid: Grid) -> int:
    """They join while the ServerApp starts, so one is asked. A proposal touches no row."""
    while not (nodes := [*grid.get_node_ids()]):
        time.sleep(_SHORTEST_PAUSE)
    question = Message(wrap(pack(Request(Propose(b"")))), nodes[0], MessageType.TRAIN)
    (reply,) = grid.send_and_receive([question])
    if reply.has_error():
        raise SiteError(f"A simulated node failed: {reply.error.reason}")
    return unpack(unwrap(reply.content)[1]).expected_sites


class _Nodes(SimpleClientManager):
    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self._grid = grid
        self.joined: dict[str, str] = {}  # when each node did, as of the last call of `all`

    def roll_call(self) -> dict[str, str]:
        return {str(node.node_id): node.last_activated_at for node in self._grid.get_nodes()}

    def all(self) -> dict[str, ClientProxy]:
        self.joined = self.roll_call()
        return {node: node_proxy(self._grid, int(node)) for node in self.joined}


class GridServer(BFSRServer):
    def __init__(self, grid: Grid, strategy: BFSRStrategy) -> None:
        super().__init__(strategy)
        self._grid, self._nodes = grid, _Nodes(grid)
        shorten_back_off()

    def fit_round(self, server_round: int, timeout: float | None) -> None:
        if asked := self.strategy.configure_fit(server_round, self.parameters, self._nodes):
            replies, lost = self._exchange(MessageType.TRAIN, asked, server_round, timeout)
            results = [(node, FitRes(_OK, to_parameters(own), 0, {})) for node, own in replies]
            self.strategy.aggregate_fit(server_round, results, [TimeoutError()] * lost)

    def evaluate_round(self, server_round: int, timeout: float | None) -> None:
        if asked := self.strategy.configure_evaluate(server_round, self.parameters, self._nodes):
            replies, lost = self._exchange(MessageType.EVALUATE, asked, server_round, timeout)
            results = [(node, EvaluateRes(_OK, 0, 0, {REPLY_KEY: own})) for node, own in replies]
            self.strategy.aggregate_evaluate(server_round, results, [TimeoutError()] * lost)

    def _exchange(
        self,
        kind: str,
        asked: Sequence[tuple[ClientProxy, FitIns | EvaluateIns]],
        server_round: int,
        timeout: float | None,
    ) -> tuple[list[tuple[ClientProxy, bytes]], int]:
        """The replies, and how many did not come. All nodes get one question, uploaded once.

        The SuperLink answers with an error for a node that is offline or too slow. It does not know
        when a question was lost on its way, so a node that joins anew is not waited for either.
        """
        content = wrap(from_parameters(asked[0][1].parameters))
        messages = [
            Message(content, int(node.cid), kind, ttl=timeout, group_id=str(server_round))
            for node, _ in asked
        ]
        pushed = set(self._grid.push_messages(messages))
        waiting = {
            message.metadata.message_id: node
            for message, (node, _) in zip(messages, asked, strict=True)
            if message.metadata.message_id in pushed
        }
        replies, started = [], (called := time.monotonic())
        while waiting:
            for reply in self._grid.pull_messages([*waiting]):
                node = waiting.pop(reply.metadata.reply_to_message_id, None)
                if node and (packed := self._open(node, reply)) is not None:
                    replies.append((node, packed))
            if waiting and time.monotonic() - called > _ROLL_CALL:
                now, then, called = self._nodes.roll_call(), self._nodes.joined, time.monotonic()
                waiting = {i: n for i, n in waiting.items() if now.get(n.cid) == then[n.cid]}
            pause = _SHORTEST_PAUSE + _PAUSE_SHARE * (time.monotonic() - started)
            time.sleep(min(pause, _LONGEST_PAUSE) * bool(waiting))
        return replies, len(asked) - len(replies)

    def _open(self, node: ClientProxy, reply: Message) -> bytes | None:
        if reply.has_error():
            return None
        version, packed = unwrap(reply.content)
        if version != package_version():
            mismatch = version_mismatch(package_version(), version)
            raise BFSRError(f"From {self.strategy.roster.name_of(node.cid)}: {mismatch}")
        return packed
