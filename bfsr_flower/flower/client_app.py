"""The ClientApp of `flwr run`: which rows a node holds."""

from collections.abc import Callable
from pathlib import Path

from flwr.app import Context
from flwr.client import Client
from flwr.clientapp import ClientApp

from ..errors import BFSRError
from ..site.answers import Site
from ..tables.datasets import DATASETS, simulate_sites
from ..tables.partitions import site_names
from ..tables.reading import SUFFIXES, Table, read_table, site_name
from .client import BFSRClient


def client_fn(context: Context) -> Client:
    node, run = context.node_config, context.run_config
    nodes = int(node.get("num-partitions", 0))
    if "data-path" in node:  # a site's own choice, which the run config cannot override
        site = _file_site(Path(str(node["data-path"])))
    elif "partition-id" in node and nodes:
        site = _simulated_site(
            str(run["dataset"]), int(node["partition-id"]), nodes, int(run["seed"])
        )
    else:
        site = Site("node", _refuse("Start the node with --node-config 'data-path=\"FILE\"'."))
    return BFSRClient(site, nodes).to_client()


def _file_site(path: Path) -> Site:
    return Site(site_name(path), lambda: read_table(path))


def _refuse(reason: str) -> Callable[[], Table]:
    def load() -> Table:
        raise BFSRError(reason)

    return load


def _simulated_site(dataset: str, index: int, nodes: int, seed: int) -> Site:
    name = site_names(nodes)[index]
    if dataset in DATASETS:
        return Site(
            name, lambda: Table.of(simulate_sites(dataset, nodes, seed).sites[name], dataset)
        )
    folder = Path(dataset).absolute()
    paths = sorted(path for path in folder.glob("*") if path.name.lower().endswith(SUFFIXES))
    if len(paths) == nodes:
        return _file_site(paths[index])
    if not paths:
        reason = (
            f"{dataset!r} is neither a dataset ({', '.join(DATASETS)}) nor a folder of CSV or TSV "
            f"files. It was looked for at {folder}; give an absolute path."
        )
    else:
        reason = (
            f"{folder} holds {len(paths)} site files, and there are {nodes} nodes. Add "
            f"--federation-config 'num-supernodes={len(paths)}'."
        )
    return Site(name, _refuse(reason))


app = ClientApp(client_fn=client_fn)
