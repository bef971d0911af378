"""`bfsr site test`: each step from a site's table to its coordinator."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, get_args

from ..errors import BFSRError
from ..protocol.packing import package_version
from ..results.files import writing
from ..site.audit import AuditLog
from ..site.policy import read_policy
from ..tables.reading import read_table
from .node import Node
from .route import Fault, Step
from .site import AUDIT, POLICY, SiteSettings, own_identity, own_roster


class Trial(NamedTuple):
    step: str
    works: bool
    text: str


def try_steps(folder: Path, trust: Path | None) -> Iterator[Trial]:
    """A fault in the site's files does not keep the connection from being tried."""
    settings = SiteSettings.read(folder)
    yield from _files(folder, settings.data, settings.encoding)
    try:
        node = Node(folder, trust)
    except BFSRError as error:
        yield Trial("settings", False, str(error))
    else:
        yield from _connection(node)


def _files(folder: Path, data: Path, encoding: str | None) -> Iterator[Trial]:
    step = "table"
    try:
        rows, columns = (table := read_table(data, encoding)).frame.shape
        size = f"{data.name} has {rows} rows and {columns} columns."
        yield Trial(step, True, " ".join([size, *table.sheet.cautions]))

        step = "policy"
        policy = read_policy(folder / POLICY)
        if rows < policy.min_rows:
            raise BFSRError(f"It asks for at least {policy.min_rows} rows (min_rows).")
        if policy.columns == []:
            raise BFSRError("It offers no column. List those that the study may use in `columns`.")
        offered = {table.position(name) for name in policy.columns or ()}
        count = "all" if policy.columns is None else len(offered)
        yield Trial(step, True, f"It offers {count} of the columns.")

        step = "audit log"
        with writing(log := folder / AUDIT), log.open("a"), tempfile.TemporaryFile(dir=folder):
            left = policy.max_questions - AuditLog(log, "").count()
        if left <= 0:
            raise BFSRError("The policy's max_questions are used up. Raise that number.")
        yield Trial(step, True, f"It can be written, and the policy allows {left} more questions.")

        step, identity = "secure sums", own_identity(folder)
        text = "No roster is pinned yet. The node pins the first that it meets."
        if identity.has_pinned:
            members = own_roster(folder, identity.roster_path)
            text = f"A roster of {len(members.names)} sites is pinned: {members.fingerprint}."
        if identity.refused_path.exists():
            text += " The node has refused another, which `bfsr site pin` shows."
        yield Trial(step, True, text)
    except BFSRError as error:
        yield Trial(step, False, str(error))


def _connection(node: Node) -> Iterator[Trial]:
    fault = None
    try:
        node.try_joining()
    except Fault as error:
        fault = error
    theirs = "does not say its own" if node.coordinator_version is None else "has the same"
    texts = {
        "network": f"{node.route} can be reached.",
        "certificate": "It is trusted, and in date.",
        "SuperLink": "The study is being served.",
        "clock": "The coordinator accepts this machine's time.",
        "roster": "The coordinator knows this site's key.",
        "version": f"This site has {package_version()}, and the coordinator {theirs}.",
    }
    for step in get_args(Step):
        if fault and fault.step == step:
            yield Trial(step, False, fault.text)
            return
        yield Trial(step, True, texts[step])
