"""Flower's SuperLink, for one account alone and with no message on its disk.

Run as a module, it takes the options of `flower-superlink`. It rests on Flower's internals.
"""

import asyncio
import os
import sqlite3
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import uvicorn
from flwr.supercore.http_logging import get_uvicorn_log_config
from flwr.supercore.logger import console_handler
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.superlink import config_loader
from flwr.superlink.cli.flower_superlink import SuperLinkLifespan, _parse_superlink_lifespan_config
from flwr.superlink.main import create_app
from flwr.superlink.routers.fleet.router import router as fleet_router
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .shortcuts import Shortcuts

_Address = tuple[str, int]
_FLEET_ROUTES: list[Any] = fleet_router.routes
# A node signs its calls of these, and they come through an nginx that may be another account's.
_FOR_NODES = {route.path for route in _FLEET_ROUTES if "register" not in route.path}
_REFUSAL = b"Only the account that serves this study may use its SuperLink."
_MESSAGE_TABLES = "object_children", "run_objects", "objects"


def _holds(account: int, near: _Address, far: _Address) -> bool:
    """Whether a process of this account has the `near` end of that connection."""
    newest_first = psutil.pids()[::-1]
    for pid in newest_first * 2:  # a list of sockets that changes while it is read can skip one
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).uids().effective == account and any(
                (own.laddr, own.raddr) == (near, far) for own in process.net_connections("tcp4")
            ):
                return True
    return False


class _Connection(HttpToolsProtocol):
    """Passes on the owner's calls, and of anyone else's only those that nodes make.

    The caller is known by the socket. A request's own `client` is whatever its headers claim.
    """

    def __init__(self, owner: int, shortcuts: Shortcuts, **options: Any) -> None:
        super().__init__(**options)
        self._owner, self._is_owners = owner, False
        self._superlink, self.app = partial(shortcuts.answer, self.app), self._guard

    async def _guard(self, scope: Any, receive: Any, send: Any) -> None:
        is_for_nodes = scope["path"] in _FOR_NODES
        if not (is_for_nodes or self._is_owners):
            ends = map(self.transport.get_extra_info, ("peername", "sockname"))
            self._is_owners = await asyncio.to_thread(_holds, self._owner, *ends)
        if is_for_nodes or self._is_owners:
            await self._superlink(scope, receive, send)
        else:
            await send({"type": "http.response.start", "status": 403})
            await send({"type": "http.response.body", "body": _REFUSAL})


def _erase_messages(database: Path) -> None:
    """Those that a stock SuperLink has left in its tables, free pages and write-ahead log."""
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        for table in _MESSAGE_TABLES:
            connection.execute(f"DELETE FROM {table}")
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def serve(owner: int) -> None:
    """Until a signal ends it. `owner` is the id of the account that may give orders."""
    config = _parse_superlink_lifespan_config()
    # Messages stay in memory. A run ends with its SuperLink, so none is of use after a restart.
    setattr(config_loader, "ObjectStoreFactory", lambda _: ObjectStoreFactory())  # noqa: B010
    app = create_app(config, SuperLinkLifespan)
    _erase_messages(Path(config.database))
    connection: Any = partial(
        _Connection, owner, Shortcuts(lambda: app.state.linkstate_factory.state())
    )
    uvicorn.run(
        app,
        host=config.host,
        port=config.port,
        http=connection,
        ws="none",  # a WebSocket would go round the guard
        log_config=get_uvicorn_log_config(console_handler.level),
        ssl_keyfile=config.ssl_keyfile,
        ssl_certfile=config.ssl_certfile,
        workers=1,
        timeout_graceful_shutdown=1,  # nodes' calls are being held
    )


if __name__ == "__main__":
    serve(os.geteuid())
