"""The use of Flower's internals: a node's calls of the Fleet API, and details of the Grid.

The SuperLink's are in `superlink.py` and `shortcuts.py`, which a node need not import.
`tests/flower/test_internals.py` fails when Flower changes what they rest on.
"""

import time
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.app.message import make_message, remove_content_from_message
from flwr.common.constant import HEARTBEAT_PATIENCE, TIMESTAMP_HEADER
from flwr.common.serde import message_from_proto, message_to_proto, run_from_proto
from flwr.proto import control_pb2, fleet_pb2, heartbeat_pb2, message_pb2, node_pb2, run_pb2
from flwr.server.client_proxy import ClientProxy
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.serverapp import Grid
from flwr.supercore.constant import (
    FLEET_HTTP_PUBLIC_KEY_HEADER,
    FLEET_HTTP_SIGNATURE_HEADER,
    TaskType,
)
from flwr.supercore.error import ApiErrorCode, FlowerError
from flwr.supercore.inflatable import inflatable_object, inflatable_utils
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from google.protobuf.message import DecodeError
from google.protobuf.message import Message as Proto

from .envelope import gather

HEARTBEAT = 20.0  # seconds that a node promises between heartbeats
PRESUMED_ONLINE = HEARTBEAT * HEARTBEAT_PATIENCE  # for so long after its last
# What a node may ask of `shortcuts.py`: by a header, and in place of a message's id.
HOLD, WHOLE = "bfsr-hold", "whole"
_UPLOAD_PAUSE, _LONGEST_UPLOAD_PAUSE = 0.02, 0.5  # between looks for an announced object
_RUNS = 4  # that may be under way at once
_RUN_IS_OVER = ApiErrorCode.FLEET_RUN_STATUS_NOT_ALLOWED, ApiErrorCode.FLEET_GET_RUN_FAILED

_Response = TypeVar("_Response", bound=Proto)


def node_proxy(grid: Grid, node: int) -> ClientProxy:
    return GridClientProxy(node, grid, grid.run.run_id)


def is_simulation(grid: Grid) -> bool:
    return grid.run.primary_task_type == TaskType.SIMULATION


def shorten_back_off() -> None:
    """A reply is announced before it is uploaded, and the Grid then sleeps a second or more."""
    defaults = inflatable_utils.pull_objects.__kwdefaults__
    assert defaults is not None
    defaults.update(
        initial_backoff=_UPLOAD_PAUSE, backoff_cap=_LONGEST_UPLOAD_PAUSE, max_tries_per_object=None
    )


def key_as_sent(key: Any) -> str:
    """A public key, as in the header of a node's every call."""
    return b64encode(public_key_to_bytes(key)).decode()


def announcement(
    reply: Message, node: node_pb2.Node, seconds: Iterable[float]
) -> fleet_pb2.PushMessagesRequest:
    reply.metadata.__dict__["_message_id"] = reply.object_id
    return fleet_pb2.PushMessagesRequest(
        node=node,
        messages_list=[message_to_proto(remove_content_from_message(reply))],
        message_object_trees=[inflatable_object.get_object_tree(reply)],
        clientapp_runtime_list=seconds,
    )


def uploads(
    reply: Message, node: node_pb2.Node, wanted: fleet_pb2.PushMessagesResponse
) -> Iterator[message_pb2.PushObjectRequest]:
    objects = inflatable_object.get_all_nested_objects(reply)
    for name in wanted.objects_to_push:
        yield message_pb2.PushObjectRequest(
            node=node,
            run_id=reply.metadata.run_id,
            session_id=wanted.session_id,
            object_id=name,
            object_content=objects[name].deflate(),
        )


class _WithdrawnError(Exception):
    """The question's run has ended, or its time is up."""


def _decoded(response: httpx.Response, kind: type[_Response]) -> _Response:
    try:
        return kind.FromString(response.content)
    except DecodeError:
        raise httpx.DecodingError("the answer is not Flower's") from None


class Control:
    """Calls of the Control API that a study makes often. The `flwr` command takes a second each."""

    def __init__(self, http: httpx.Client) -> None:
        self._http = http

    def _ask(self, path: str, request: Proto, kind: type[_Response]) -> _Response:
        headers = {"content-type": PROTOBUF_MEDIA_TYPE, "accept": PROTOBUF_MEDIA_TYPE}
        body = request.SerializeToString()
        response = self._http.post(f"/v1/control/{path}", content=body, headers=headers)
        if response.is_error:
            raise httpx.HTTPError(response.text)
        return _decoded(response, kind)

    def register(self, key: Any) -> int:
        """The id of the node with this public key."""
        request = control_pb2.RegisterNodeRequest(public_key=public_key_to_bytes(key))
        return self._ask("register-node", request, control_pb2.RegisterNodeResponse).node_id

    def status(self, run: int) -> tuple[str, str]:
        """As in "finished:failed", and its details."""
        request = control_pb2.ListRunsRequest(run_id=run)
        own = self._ask("list-runs", request, control_pb2.ListRunsResponse).run_dict[run].status
        return f"{own.status}:{own.sub_status}", own.details


class Fleet:
    """One node's side of the Fleet API. It asks for no bundle, and so runs no code of another's.

    Nothing is retried here: a call that fails raises an `httpx.HTTPError`.
    """

    def __init__(self, http: httpx.Client, key: ec.EllipticCurvePrivateKey, node: int) -> None:
        """`node` is the id that the SuperLink gave this key, or 0."""
        self._http, self._key, self.node = http, key, node
        self._unsent: deque[Callable[[], object]] = deque()
        self._contexts: dict[int, Context] = {}  # of the latest runs, each with its own keys
        self._is_whole = False  # the last question came so, and a reply may then go so

    def _post(self, path: str, request: Proto, hold: bool = False) -> httpx.Response:
        now = datetime.fromtimestamp(time.time(), UTC).isoformat()
        headers = {
            "content-type": PROTOBUF_MEDIA_TYPE,
            "accept": PROTOBUF_MEDIA_TYPE,
            FLEET_HTTP_PUBLIC_KEY_HEADER: key_as_sent(self._key.public_key()),
            TIMESTAMP_HEADER: now,
            FLEET_HTTP_SIGNATURE_HEADER: b64encode(sign_message(self._key, now.encode())).decode(),
        }
        headers |= {HOLD: "1"} if hold else {}
        body = request.SerializeToString()
        response = self._http.post(f"/v1/fleet/{path}", content=body, headers=headers)
        error = FlowerError.from_json(response.text) if response.is_client_error else None
        if error and error.code in _RUN_IS_OVER:
            raise _WithdrawnError
        return response.raise_for_status()

    def _call(self, path: str, request: Proto, kind: type[_Response]) -> _Response:
        return _decoded(self._post(path, request), kind)

    @property
    def _own(self) -> node_pb2.Node:
        return node_pb2.Node(node_id=self.node)

    def activate(self) -> None:
        """Refused with status 412 for a key that is unknown, or whose node is online."""
        key = public_key_to_bytes(self._key.public_key())
        request = fleet_pb2.ActivateNodeRequest(public_key=key, heartbeat_interval=HEARTBEAT)
        self.node = self._call("activate-node", request, fleet_pb2.ActivateNodeResponse).node_id

    def deactivate(self) -> None:
        self._post("deactivate-node", fleet_pb2.DeactivateNodeRequest(node_id=self.node))

    def beat(self, hold: bool = False) -> None:
        """While one is held, the SuperLink sees at once when the node goes."""
        beat = heartbeat_pb2.SendNodeHeartbeatRequest(node=self._own, heartbeat_interval=HEARTBEAT)
        self._post("send-node-heartbeat", beat, hold)

    def receive(self, node_config: Mapping[str, Any]) -> tuple[Message, Context] | None:
        """The next question; or None after a while, or as soon as there may be one."""
        request = fleet_pb2.PullMessagesRequest(node=self._own, message_ids=[WHOLE])
        response = self._post("pull-messages", request, hold=True)
        if not (pulled := _decoded(response, fleet_pb2.PullMessagesResponse)).messages_list:
            time.sleep(0 if HOLD in response.headers else _LONGEST_UPLOAD_PAUSE)
            return None
        question, tree = message_from_proto(pulled.messages_list[0]), pulled.message_object_trees[0]
        run, deadline = question.metadata.run_id, time.monotonic() + question.metadata.ttl
        self._is_whole = bool(question.content)
        try:
            context = self._context(run, node_config)
            if self._is_whole:
                return question, context
            content = gather(self._records(run, tree, deadline))
            receipt = message_pb2.ConfirmMessageReceivedRequest(
                node=self._own, run_id=run, message_object_id=tree.object_id
            )
            self._post("confirm-message-received", receipt)
        except _WithdrawnError:
            return None
        return make_message(metadata=question.metadata, content=content), context

    def _context(self, run: int, node_config: Mapping[str, Any]) -> Context:
        if not (context := self._contexts.pop(run, None)):
            asked = run_pb2.GetRunRequest(node=self._own, run_id=run)
            facts = run_from_proto(self._call("get-run", asked, run_pb2.GetRunResponse).run)
            context = Context(run, self.node, {**node_config}, RecordDict(), facts.override_config)
        self._contexts = dict([*self._contexts.items(), (run, context)][-_RUNS:])
        return context

    def _records(
        self, run: int, message: message_pb2.ObjectTree, deadline: float
    ) -> Iterator[ConfigRecord]:
        """All objects are awaited: a receipt deletes them, and would fail an upload under way."""
        for tree in inflatable_object.iterate_object_tree(message):
            request = message_pb2.PullObjectRequest(
                node=self._own, run_id=run, object_id=tree.object_id
            )
            pull, pause = partial(self._call, "pull-object", request), _UPLOAD_PAUSE
            while not (pulled := pull(message_pb2.PullObjectResponse)).object_available:
                if not pulled.object_found or time.monotonic() > deadline:
                    raise _WithdrawnError
                time.sleep(pause := min(2 * pause, _LONGEST_UPLOAD_PAUSE))
            if pulled.object_content.startswith(ConfigRecord.__name__.encode()):
                yield ConfigRecord.inflate(pulled.object_content)

    def send(self, reply: Message, seconds: float) -> None:
        """If this fails, `flush` goes on with it: the coordinator waits for a half-sent reply."""
        if self._is_whole and len(reply.content) == 1:
            request = fleet_pb2.PushMessagesRequest(
                node=self._own,
                messages_list=[message_to_proto(reply)],
                clientapp_runtime_list=[seconds],
            )
            self._unsent.append(partial(self._post, "push-messages", request))
        else:
            self._unsent.append(partial(self._announce, reply, seconds))
        self.flush()

    def flush(self) -> None:
        while self._unsent:
            try:
                self._unsent[0]()
                self._unsent.popleft()
            except _WithdrawnError:
                self._unsent.clear()
            except httpx.HTTPStatusError as error:
                if error.response.is_client_error:  # it would be refused again
                    self._unsent.clear()
                raise

    def _announce(self, reply: Message, seconds: float) -> None:
        with inflatable_object.no_object_id_recompute():
            request = announcement(reply, self._own, [seconds])
            wanted = self._call("push-messages", request, fleet_pb2.PushMessagesResponse)
            for upload in uploads(reply, self._own, wanted):
                self._unsent.append(partial(self._post, "push-object", upload))
