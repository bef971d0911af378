"""The ClientApp: which rows a node holds, under which policy.

A deployed node takes all of that from its own node config.
"""

import contextlib
import os
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from flwr.app import ConfigRecord, Context, Message
from flwr.clientapp import ClientApp

from ..errors import BFSRError
from ..protocol.packing import package_version
from ..site.audit import AuditLog
from ..site.policy import Policy, read_policy
from ..site.site import Site
from ..tables.reading import Table, read_table
from ..tables.schema import site_name
from .client import BFSRClient
from .envelope import unwrap, wrap
from .identities import ROSTER, NodeIdentity
from .simulated import simulated_site

_NO_DATASET = ("", "diabetes")  # the defaults of the two app folders
_STATE = "secure-sums"

app = ClientApp()


@app.train()
@app.evaluate()
def _answer(message: Message, context: Context) -> Message:
    """A coordinator of another version is told this one's, and nothing else."""
    version, question = unwrap(message.content)
    reply = b""
    if version == package_version():
        reply = (client := make_client(context)).reply(question)
        if client.has_failed:  # its ledger may know of terms that its journal does not
            _kept_site.cache_clear()
    return Message(wrap(reply), reply_to=message)


def prepare(context: Context) -> None:
    """Without secure sums sites sample in turn, so each one's import would add up."""
    if not context.state.config_records.get(_STATE):
        import_module("..sampling.smc", __package__)


def make_client(context: Context) -> BFSRClient:
    node, audit, identity, nodes = context.node_config, None, None, 0
    if "data-path" in node:
        path = Path(str(node["data-path"]))
        name = str(node.get("site-name") or site_name(path))
        log = node.get("audit-path") or path.with_name(f"{site_name(path)}-audit.jsonl")
        audit = AuditLog(Path(str(log)), str(context.run_id))
        identity = _identity(context, name, audit.home)
    else:
        nodes = int(node.get("num-partitions", 0))
        name = f"node-{int(node.get('partition-id', 0)) + 1}"
    try:
        if audit:
            site = _deployed_site(context, name, path, audit)
        elif "partition-id" in node and nodes:
            site = simulated_site(context, int(node["partition-id"]), nodes)
        else:
            raise BFSRError("Start the node with --node-config 'data-path=\"FILE\"'.")
    except BFSRError as error:
        site = _refusing(name, str(error))
    except OSError:
        site = _refusing(name, "Its audit log cannot be read.")
    state = context.state.config_records.setdefault(_STATE, ConfigRecord())
    return BFSRClient(site, nodes, audit, identity, state)


def _identity(context: Context, name: str, home: Path) -> NodeIdentity:
    """Unless the node config says where, the roster is pinned beside the key."""
    key, roster = (context.node_config.get(own) for own in ("key-path", "roster-path"))
    key_path = Path(str(key)) if key else None
    beside = (key_path.parent if key_path else home) / ROSTER
    return NodeIdentity(name, key_path, Path(str(roster)) if roster else beside)


def _deployed_site(context: Context, name: str, path: Path, audit: AuditLog) -> Site:
    node, run = context.node_config, context.run_config
    if run.get("dataset", "") not in _NO_DATASET or run.get("policy"):
        raise BFSRError(
            "A site chooses its own file and policy, so the run config may name neither."
        )
    policy = read_policy(Path(str(node["policy-path"]))) if "policy-path" in node else Policy()
    audit.in_full, stamp = policy.audit_in_full, None
    with contextlib.suppress(OSError):  # taken before the file is read, so never too new
        facts = path.stat()
        stamp = facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
    column, limits = str(node.get("site-column", "")), policy.model_dump_json()
    encoding = str(node.get("encoding", "")) or None
    site = _kept_site(name, path, encoding, column, limits, audit.home, (context.run_id, stamp))
    site.asked = audit.count()
    return site


@lru_cache(maxsize=1)
def _kept_site(
    name: str,
    path: Path,
    encoding: str | None,
    column: str,
    policy: str,
    home: Path,
    occasion: object,
) -> Site:
    """A resident node reads its table once in a run, unless the file or the policy changes."""

    def load() -> Table:
        try:
            table = read_table(path, encoding)
        except BFSRError as error:  # the site's folders are its own business
            raise BFSRError(str(error).replace(os.fspath(path), path.name)) from None
        table.source = path.name
        return table.split(column)[name] if column else table

    return Site(name, load, Policy.model_validate_json(policy), home)


def _refusing(name: str, reason: str) -> Site:
    def load() -> NoReturn:
        raise BFSRError(reason)

    return Site(name, load)
