"""Which node answers for which site, and who is still awaited."""

import time
from collections.abc import Collection, Mapping

from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy

from ..errors import BFSRError, SiteError
from ..study.monitor import Monitor

_PAUSE = 0.25  # seconds between looks at the connected nodes
_LONGEST_BACKOFF = 30.0
_QUIET = 10.0  # a shorter wait is not worth a notice


class Roster:
    """`sites` maps each name to its node's id, or to None if any node may claim the name.

    A simulation has no roster. There each node says how many there are, and their names follow.
    """

    def __init__(self, sites: Mapping[str, str | None], patience: float, monitor: Monitor) -> None:
        self.names, self._patience, self._monitor = sorted(sites), patience, monitor
        self._pinned = {name: node for name, node in sites.items() if node}
        self._nodes = dict(self._pinned)
        self._strangers: set[str] = set()
        self._connected: Collection[str] = ()
        self._failures, self._since = 0, 0.0

    def name_of(self, node: str) -> str:
        return next((repr(n) for n, own in self._nodes.items() if own == node), f"node {node}")

    def reach(self, manager: ClientManager, wanted: Collection[str] | None) -> list[ClientProxy]:
        """The nodes to ask for these sites, or with None any new ones. Waits for one."""
        started, told = time.monotonic(), False
        while True:
            connected = manager.all()
            self._connected = set(connected)
            absent = [name for name in wanted or () if self._nodes.get(name) not in connected]
            nodes = [self._nodes[name] for name in wanted or () if name not in absent]
            if wanted is None or any(name not in self._pinned for name in absent):
                nodes += sorted(connected.keys() - self._nodes.values() - self._strangers)
            if nodes:
                return [connected[node] for node in nodes]
            waited, whom = time.monotonic() - started, _listed(absent)
            if waited >= self._patience:
                raise SiteError(f"{whom} did not connect within {self._patience:.0f} s.")
            if waited > _QUIET and not told:
                self._monitor.notice(f"Waiting for {whom} to connect.")
                told = True
            time.sleep(_PAUSE)

    def admit(self, node: str, name: str) -> bool:
        """Whether a reply from this node counts as that site's."""
        known = self._nodes.get(name)
        if known == node:
            return True
        if node in self._pinned.values():
            raise BFSRError(f"The node of {self.name_of(node)} calls itself {name!r}.")
        if self.names and (name not in self.names or name in self._pinned):
            self._strangers.add(node)
            self._monitor.notice(f"A node called {name!r} is not on the roster, and is left out.")
            return False
        if known in self._connected:
            raise BFSRError(f"Two sites are called {name!r}. Rename one's file.")
        self._nodes[name] = node
        return True

    def answered(self) -> None:
        self._failures = 0

    def failed(self, silent: Collection[str], causes: Mapping[str, str]) -> None:
        """Waits before these sites are asked again, or gives up."""
        if not self._failures:
            self._since = time.monotonic()
        self._failures += 1
        text = f"No answer came from {_listed(silent)}."
        text += "".join(f" Site {name!r}: {cause}" for name, cause in causes.items())
        if time.monotonic() - self._since >= self._patience:
            raise SiteError(f"{text} See its log.")
        self._monitor.notice(f"{text} Asking again.")
        time.sleep(min(_PAUSE * 2**self._failures, _LONGEST_BACKOFF, self._patience / 10))


def _listed(names: Collection[str]) -> str:
    return ", ".join(map(repr, names)) or "a node"
