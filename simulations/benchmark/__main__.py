"""Measures the default method beside Operon and least squares. It resumes where it stopped."""

import argparse
import hashlib
import json
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from bfsr_flower.errors import BFSRError

from ..jobs import write_text
from . import agreement, deployment, heart, honesty, learning, report, trials
from .laws import FRESH, LAWS

_PARTS = (
    *("tables", "laws", "scaling", "ablations"),
    *("updates", "drift", "multi_objective", "heart", "agreement", "honesty", "deployment"),
)
_TABLES = ("pollen", "houses", "echo", "breast")


class Store:
    """One file for each finished trial."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def grid(self, trial: Callable[..., trials.Record], **choices: Any) -> pd.DataFrame:
        records = []
        for values in product(*choices.values()):
            arguments = dict(zip(choices, values, strict=True))
            key = hashlib.sha256(json.dumps(arguments, sort_keys=True).encode()).hexdigest()[:12]
            if not (path := self._folder / "trials" / f"{trial.__name__}-{key}.json").exists():
                print(trial.__name__, *values, flush=True)
                write_text(path, json.dumps(arguments | trial(**arguments)))
            records.append(json.loads(path.read_text(encoding="utf-8")))
        return pd.DataFrame(records)


def _measure(part: str, store: Store, seeds: range) -> str:
    if part == "tables":
        return report.tables(store.grid(trials.table, sites=(3, 10), dataset=_TABLES, seed=seeds))
    if part == "laws":
        return report.laws(store.grid(trials.law, name=LAWS, seed=[1]))
    if part == "scaling":
        return report.scaling(
            store.grid(trials.scaling, sites=[1], rows=(10**4, 10**5, 10**6)),
            store.grid(trials.scaling, sites=(3, 30, 100), rows=[1000]),
        )
    if part == "deployment":
        return report.deployment(
            store.grid(deployment.houses, sites=[3], nodes=(None, *deployment.NODES)),
            store.grid(deployment.houses, sites=[10], nodes=(None, "resident")),
        )
    if part == "heart":
        if not heart.files():
            return "Skipped: BFSR_DATA_DIR has no folder heart with the four hospitals' files.\n"
        return report.heart(store.grid(heart.heart, seed=seeds))
    if part == "agreement":
        grid = {"dataset": (*_TABLES, "diabetes"), "seed": range(2 * len(seeds))}
        return report.agreement(
            store.grid(agreement.shuffled_sites, **grid),
            store.grid(agreement.statin_sites, seed=seeds),
        )
    if part == "honesty":
        return report.honesty(store.grid(honesty.weak_effects, seed=range(3 * len(seeds))))
    if part == "updates":
        grid = {"law": learning.FORMULAS, "order": learning.ORDERS, "seed": seeds}
        return report.updates(store.grid(learning.batches, **grid))
    if part == "drift":
        grid = {"old_rows": (50, 200, 2000), "change": learning.CHANGES, "repeats": [400]}
        return report.drift(
            store.grid(learning.alarms, **grid),
            store.grid(learning.table_alarms, dataset=_TABLES, seed=seeds[:5]),
        )
    if part == "multi_objective":
        methods = ("exact", "multi_objective")
        return report.multi_objective(
            store.grid(learning.discordant, method=methods, seed=seeds),
            store.grid(learning.ten_sites, dataset=_TABLES, method=methods, seed=seeds[:5]),
        )
    tables = {"dataset": ["houses"], "seed": seeds[:5]}
    laws = {"name": list(FRESH)[::3], "seed": [1]}
    return report.ablations(
        pd.concat(
            [
                store.grid(trials.table, sites=[3], **tables).assign(switch="nothing"),
                store.grid(trials.ablated_table, switch=trials.SWITCHES, **tables),
            ]
        ),
        pd.concat(
            [
                store.grid(trials.law, **laws).assign(switch="nothing"),
                store.grid(trials.ablated_law, switch=trials.SWITCHES, **laws),
            ]
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m simulations.benchmark", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--seeds", type=int, default=10, help="splits of each table (default: 10)")
    parser.add_argument("--out", type=Path, default=Path("results/benchmark"))
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    threadpool_limits(1)
    trials.import_sampler()
    try:
        for part in options.parts:
            text = _measure(part, Store(options.out), range(options.seeds))
            write_text(options.out / f"{part}.md", text)
            print(f"\n{text}")
    except BFSRError as error:
        parser.exit(2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
