"""The rows of a simulated node, which the run config chooses."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from flwr.app import ConfigRecord, Context

from ..config import PARTITION, make_partition
from ..errors import BFSRError
from ..setting_texts import column_names
from ..site.policy import read_policy
from ..site.site import Site
from ..tables.datasets import DATASETS, simulate_sites
from ..tables.readers.sources import SUFFIXES
from ..tables.reading import Table, read_table
from ..tables.schema import site_name
from .run_config import overrides

_JOURNALS = "ledgers"


def simulated_site(context: Context, index: int, nodes: int) -> Site:
    sites = _simulated_sites(context, nodes)
    if len(sites) != nodes:
        raise BFSRError(
            f"There are {len(sites)} sites and {nodes} nodes. Add "
            f"--federation-config 'num-supernodes={len(sites)}'."
        )
    policy = context.run_config.get("policy")
    limits = read_policy(Path(str(policy))) if policy else None
    journals = context.state.config_records.setdefault(_JOURNALS, ConfigRecord())
    return Site(*sites[index], limits, journals=journals)


def _simulated_sites(context: Context, nodes: int) -> list[tuple[str, Callable[[], Table]]]:
    run = context.run_config
    dataset, encoding = str(run["dataset"]), str(run.get("encoding", "")) or None
    if dataset in DATASETS or dataset.lower().endswith(SUFFIXES):
        config = make_partition({"partition.clients": nodes} | overrides(context))
        features, exclude = (column_names(str(run[key])) for key in ("features", "exclude"))
        tables = simulate_sites(
            dataset, str(run["target"]), config, int(run["seed"]), features, exclude, encoding
        ).sites
        return [(name, partial(tables.__getitem__, name)) for name in tables]
    folder = Path(dataset).absolute()
    paths = sorted(path for path in folder.glob("*") if path.name.lower().endswith(SUFFIXES))
    if not paths:
        raise BFSRError(
            f"{dataset!r} is no dataset ({', '.join(DATASETS)}), no table's file and no folder "
            f"of such files. It was looked for at {folder}; give an absolute path."
        )
    if any(key.startswith(PARTITION) for key in overrides(context)):
        raise BFSRError("A folder's files are its sites, so leave out the partition keys.")
    return [(site_name(path), partial(read_table, path, encoding)) for path in paths]
