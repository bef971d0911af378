"""What real processes add to a study: a default one, in one process and rehearsed."""

import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from bfsr_flower.api import run_study
from bfsr_flower.deployment.folders import AUTHORITY
from bfsr_flower.deployment.processes import free_ports, program
from bfsr_flower.deployment.rehearsal import rehearse, resident_node
from bfsr_flower.deployment.site import KEY, SiteSettings, node_config
from bfsr_flower.results.model import result_files
from bfsr_flower.site.policy import Policy
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.monitor import Monitor
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.datasets import PMLB, TARGET, locate
from bfsr_flower.tables.reading import read_sites, read_table

SECURE = "privacy.secure_sums"


def stock_node(folder: Path) -> Sequence[object]:
    """The command that runs Flower's own SuperNode from a site's folder."""
    config = folder / "node-config.toml"
    config.write_text(tomli_w.dumps(node_config(folder)), encoding="utf-8")
    return (
        *(program("flower-supernode"), "--superlink", SiteSettings.read(folder).coordinator),
        *("--root-certificates", folder / AUTHORITY, "--auth-supernode-private-key", folder / KEY),
        *("--host", "127.0.0.1", "--port", free_ports(1)[0], "--node-config", config),
    )


NODES = {"resident": resident_node, "stock": stock_node}


def whole_study(dataset: str, sites: int, nodes: str | None, secure: bool) -> dict[str, Any]:
    """All rows, dealt in turn, under the default policy. Without `nodes`, as by `bfsr fit`."""
    rows = read_table(locate(PMLB[dataset])).typed()
    with tempfile.TemporaryDirectory() as scratch:
        files = {f"site-{i}": Path(scratch, f"site-{i}.csv") for i in range(sites)}
        for i, path in enumerate(files.values()):
            rows.iloc[i::sites].to_csv(path, index=False)
        out, started = Path(scratch, "out"), time.perf_counter()
        if nodes:
            config = {"target": TARGET, "out": str(out), "overrides": f"{SECURE}={secure}".lower()}
            rehearse(files, None, None, config, Monitor(), NODES[nodes])
            summary = json.loads((out / "summary.json").read_bytes())
        else:
            study = Fitting(Plan(TARGET, make_config({SECURE: secure})))
            model = run_study(study, read_sites([*files.values()], None), Policy())
            summary = json.loads(result_files(model)["summary.json"])
        seconds = time.perf_counter() - started
    return {"seconds": seconds, "study_seconds": summary.pop("seconds")["total"], "result": summary}
