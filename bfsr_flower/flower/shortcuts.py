"""What the study's SuperLink adds to the Fleet API, so that a resident node makes few calls.

Flower moves a message as several objects, each in a call of its own, and its nodes poll. Here a
message may travel whole, and an answer may be held until there is news. A stock SuperNode asks
for neither. This rests on Flower's internals.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from flwr.app import ConfigRecord
from flwr.common.serde import message_from_proto, recorddict_to_proto
from flwr.proto import fleet_pb2, message_pb2
from flwr.supercore.error import FlowerError
from flwr.supercore.inflatable import inflatable_object
from flwr.superlink.servicer.fleet import fleet_handlers

from .envelope import gather
from .internals import HEARTBEAT, HOLD, WHOLE, announcement, uploads

_pull, _push = fleet_handlers.pull_messages, fleet_handlers.push_messages
_Call = Callable[..., Awaitable[Any]]


def _objects(tree: message_pb2.ObjectTree, store: Any) -> list[bytes | None]:
    """One that is still to be uploaded is empty."""
    return [store.get(own.object_id) for own in inflatable_object.iterate_object_tree(tree)]


class Shortcuts:
    def __init__(self, state: Callable[[], Any]) -> None:
        """`state` gives the SuperLink's."""
        self._state, self._news, self._has_pushed = state, asyncio.Event(), False
        self._announced: dict[int, message_pb2.ObjectTree] = {}  # each node's last reply in parts
        setattr(fleet_handlers, "pull_messages", self._pull_messages)  # noqa: B010
        setattr(fleet_handlers, "push_messages", self._push_messages)  # noqa: B010

    def _pull_messages(
        self, request: Any, state: Any, store: Any
    ) -> fleet_pb2.PullMessagesResponse:
        response = _pull(request, state, store)
        if not (response.messages_list and WHOLE in request.message_ids):
            return response
        (message,), (tree,) = response.messages_list, response.message_object_trees
        if all(objects := _objects(tree, store)):
            receipt = message_pb2.ConfirmMessageReceivedRequest(
                node=request.node, run_id=message.metadata.run_id, message_object_id=tree.object_id
            )
            with suppress(FlowerError):  # its run has ended, as the node will learn
                fleet_handlers.confirm_message_received(receipt, state, store)
                kind = ConfigRecord.__name__.encode()
                records = (ConfigRecord.inflate(o) for o in objects if o and o.startswith(kind))
                message.content.CopyFrom(recorddict_to_proto(gather(records)))
        return response

    def _push_messages(self, request: Any, state: Any) -> fleet_pb2.PushMessagesResponse:
        if not any(own.content.items for own in request.messages_list):
            response = _push(request, state)
            self._announced[request.node.node_id] = request.message_object_trees[0]
            return response
        reply = message_from_proto(request.messages_list[0])
        with inflatable_object.no_object_id_recompute():
            response = _push(
                announcement(reply, request.node, request.clientapp_runtime_list), state
            )
            for upload in uploads(reply, request.node, response):
                fleet_handlers.push_object(upload, state)
        return fleet_pb2.PushMessagesResponse()

    def _joined(self, node: int) -> str:
        (facts,) = self._state().get_node_info(node_ids=[node])
        return str(facts.last_activated_at)

    def _lose(self, node: int, joined: str) -> None:
        """Unless it has joined anew. The coordinator would else wait for the rest of its reply."""
        if self._joined(node) == joined:
            (state := self._state()).deactivate_node(node)
            if (tree := self._announced.pop(node, None)) and b"" in _objects(
                tree, state.object_store
            ):
                state.object_store.delete(tree.object_id)

    async def answer(self, app: _Call, scope: Any, receive: _Call, send: _Call) -> None:
        """As the SuperLink's `app` does, but later if a node asks for that."""
        path, news, parts = scope["path"], self._news, list[Any]()
        if path == "/v1/runtime/push-messages":
            self._has_pushed = True
        elif path == "/v1/runtime/pull-messages" and self._has_pushed:  # so all is uploaded
            self._news, self._has_pushed = asyncio.Event(), False
            news.set()
        if HOLD.encode() not in dict(scope["headers"]):
            await app(scope, receive, send)
            return

        async def keep(part: Any) -> None:
            parts.append(part)

        await app(scope, receive, keep)
        start, *body = parts
        with suppress(TimeoutError):
            if start["status"] != 200:
                pass
            elif path.endswith("heartbeat"):
                await self._watch(scope["state"]["protobuf_request"].node.node_id, receive)
            elif not any(part.get("body") for part in body):
                start["headers"] = [*start["headers"], (HOLD.encode(), b"1")]
                await asyncio.wait_for(news.wait(), HEARTBEAT / 2)
        for part in parts:
            await send(part)

    async def _watch(self, node: int, receive: _Call) -> None:
        """A node whose held heartbeat is cut off has gone, or will join anew."""
        joined = await asyncio.to_thread(self._joined, node)
        if (await asyncio.wait_for(receive(), HEARTBEAT / 2))["type"] == "http.disconnect":
            await asyncio.to_thread(self._lose, node, joined)
