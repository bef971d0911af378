"""The ClientApp: which rows a node holds, under which policy.

A deployed node takes all of that from its own node config. It starts a process for each message,
so this module imports little.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from flwr.app import Context
from flwr.client import Client
from flwr.clientapp import ClientApp

from ..errors import BFSRError
from ..site.answers import Site
from ..site.audit import AuditLog
from ..site.policy import Policy, read_policy
from ..site.rows import RowCache
from ..tables.schema import site_name
from .client import BFSRClient

if TYPE_CHECKING:
    from ..tables.reading import Table

_NO_DATASET = ("", "diabetes")  # the defaults of the two app folders


def client_fn(context: Context) -> Client:
    node, audit, nodes = context.node_config, None, 0
    if "data-path" in node:
        path = Path(str(node["data-path"]))
        name = str(node.get("site-name") or site_name(path))
        log = node.get("audit-path") or path.with_name(f"{site_name(path)}-audit.jsonl")
        audit = AuditLog(Path(str(log)), str(context.run_id))
    else:
        nodes = int(node.get("num-partitions", 0))
        name = f"node-{int(node.get('partition-id', 0)) + 1}"
    try:
        if audit:
            site = _deployed_site(context, name, path, audit)
        elif "partition-id" in node and nodes:
            from .simulated import simulated_site

            site = simulated_site(context, int(node["partition-id"]), nodes)
        else:
            raise BFSRError("Start the node with --node-config 'data-path=\"FILE\"'.")
    except BFSRError as error:
        site = _refusing(name, str(error))
    except OSError:
        site = _refusing(name, "Its audit log cannot be read.")
    return BFSRClient(site, nodes, audit).to_client()


def _deployed_site(context: Context, name: str, path: Path, audit: AuditLog) -> Site:
    node, run = context.node_config, context.run_config
    if run.get("dataset", "") not in _NO_DATASET or run.get("policy"):
        raise BFSRError(
            "A site chooses its own file and policy, so the run config may name neither."
        )
    policy = read_policy(Path(str(node["policy-path"]))) if "policy-path" in node else Policy()
    column = str(node.get("site-column", ""))

    def load() -> "Table":
        from ..tables.reading import read_table

        try:
            table = read_table(path)
        except BFSRError as error:  # the site's folders are its own business
            raise BFSRError(str(error).replace(os.fspath(path), path.name)) from None
        table.source = path.name
        return table.split(column)[name] if column else table

    cache = (
        RowCache(Path(str(node["cache-path"])), path, (name, column))
        if "cache-path" in node
        else None
    )
    return Site(name, load, policy, cache, audit.count())


def _refusing(name: str, reason: str) -> Site:
    def load() -> NoReturn:
        raise BFSRError(reason)

    return Site(name, load)


app = ClientApp(client_fn=client_fn)
