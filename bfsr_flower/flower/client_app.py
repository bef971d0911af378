"""The ClientApp of `flwr run`: which rows a node holds."""

from functools import partial
from pathlib import Path

from flwr.app import Context
from flwr.client import Client
from flwr.clientapp import ClientApp

from ..config import PARTITION, column_names, make_partition
from ..errors import BFSRError
from ..site.answers import Site
from ..tables.datasets import DATASETS, simulate_sites
from ..tables.reading import SUFFIXES, Table, read_table, site_name
from .client import BFSRClient
from .run_config import overrides


def client_fn(context: Context) -> Client:
    node = context.node_config
    nodes = int(node.get("num-partitions", 0))
    if "data-path" in node:  # a site's own choice, which the run config cannot override
        site = _file_site(Path(str(node["data-path"])))
    elif "partition-id" in node and nodes:
        site = _simulated_site(context, int(node["partition-id"]), nodes)
    else:
        site = _refusing("node", "Start the node with --node-config 'data-path=\"FILE\"'.")
    return BFSRClient(site, nodes).to_client()


def _file_site(path: Path) -> Site:
    return Site(site_name(path), lambda: read_table(path))


def _refusing(name: str, reason: str) -> Site:
    def load() -> Table:
        raise BFSRError(reason)

    return Site(name, load)


def _simulated_site(context: Context, index: int, nodes: int) -> Site:
    try:
        sites = _simulated_sites(context, nodes)
        if len(sites) != nodes:
            raise BFSRError(
                f"There are {len(sites)} sites and {nodes} nodes. Add "
                f"--federation-config 'num-supernodes={len(sites)}'."
            )
    except BFSRError as error:
        return _refusing(f"node-{index + 1}", str(error))
    return sites[index]


def _simulated_sites(context: Context, nodes: int) -> list[Site]:
    run = context.run_config
    dataset = str(run["dataset"])
    if dataset in DATASETS or dataset.lower().endswith(SUFFIXES):
        config = make_partition({"partition.clients": nodes} | overrides(context))
        features, exclude = (column_names(str(run[key])) for key in ("features", "exclude"))
        tables = simulate_sites(
            dataset, str(run["target"]), config, int(run["seed"]), features, exclude
        ).sites
        return [Site(name, partial(tables.__getitem__, name)) for name in tables]
    folder = Path(dataset).absolute()
    paths = sorted(path for path in folder.glob("*") if path.name.lower().endswith(SUFFIXES))
    if not paths:
        raise BFSRError(
            f"{dataset!r} is no dataset ({', '.join(DATASETS)}), no table's file and no folder "
            f"of such files. It was looked for at {folder}; give an absolute path."
        )
    if any(key.startswith(PARTITION) for key in overrides(context)):
        raise BFSRError("A folder's files are its sites, so leave out the partition keys.")
    return list(map(_file_site, paths))


app = ClientApp(client_fn=client_fn)
