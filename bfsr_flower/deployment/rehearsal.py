"""The whole path of a real study, with real processes on loopback."""

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from ..errors import BFSRError, SiteError
from ..study.monitor import Monitor
from .folders import AUTHORITY
from .launcher import launch
from .processes import ending_on_signals, environment, free_ports, program, running
from .servers import serving
from .site import SiteSettings, init_site
from .study import add_site, init_study

_PATIENCE = 180  # seconds; on loopback, a site that is away this long will not come back


def resident_node(folder: Path) -> Sequence[object]:
    return program("bfsr"), "site", "start", folder


def rehearse(
    sites: Mapping[str, Path],
    site_column: str | None,
    policy: Path | None,
    run_config: Mapping[str, object],
    monitor: Monitor,
    node: Callable[[Path], Sequence[object]] = resident_node,
    encoding: str | None = None,
) -> None:
    """`node` gives the command that starts a node from a site's folder."""
    try:
        proxy = bool(program("nginx"))
    except BFSRError:
        proxy = False
        monitor.notice("nginx is not installed, so the sites connect to the SuperLink directly.")
    limits = policy.read_text(encoding="utf-8-sig") if policy else ""
    with ending_on_signals(), ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bfsr-rehearsal-")))
        (port, link_port), study = free_ports(2), scratch / "study"
        monitor.report("Starting", 0, len(sites))
        init_study(study, "127.0.0.1", port, link_port)
        folders = [scratch / f"site-{i}" for i in range(len(sites))]
        for folder, (name, path) in zip(folders, sites.items(), strict=True):
            settings = SiteSettings(
                name=name,
                data=path.absolute(),
                coordinator=f"127.0.0.1:{port if proxy else link_port}",
                site_column=site_column,
                encoding=encoding,
            )
            add_site(study, name, init_site(folder, settings, study / AUTHORITY, limits))
        stack.enter_context(serving(study, proxy))
        nodes = []
        for folder in folders:
            own = running(node(folder), environment(folder), folder / "node.log")
            nodes.append(stack.enter_context(own))
        for process in nodes:  # so that they end together
            stack.callback(process.terminate)
        try:
            launch(study, {**run_config, "patience": _PATIENCE}, monitor)
        except SiteError as error:
            kept = Path(tempfile.mkdtemp(prefix="bfsr-rehearsal-logs-"))
            for log in scratch.glob("*/*.log"):
                shutil.copyfile(log, kept / f"{log.parent.name}-{log.name}")
            raise SiteError(f"{error} The processes' logs are in {kept}.") from None
