"""Measures the default method beside Operon and least squares. It resumes where it stopped."""

import argparse
import hashlib
import json
import math
from collections.abc import Callable, Iterable
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from bfsr_flower.errors import BFSRError, suggest
from bfsr_flower.families import FAMILIES

from ..jobs import write_text
from . import (
    ablations,
    agreement,
    deployment,
    feynman,
    heart,
    honesty,
    learning,
    measured,
    prediction,
    report,
    trials,
    varied,
)
from .contenders import METHODS, WITH_UNITS
from .data import data_path
from .laws import FRESH, HARD, LAWS

_PARTS = (
    *("tables", "laws", "scaling", "ablations"),
    *("updates", "drift", "multi_objective", "heart", "agreement", "honesty", "deployment"),
    *("feynman", "measured", "prediction", "secure"),
)
_TABLES = ("pollen", "houses", "echo", "breast")
_USUAL_SIZE = {"sites": 3, "rows": 1000, "columns": 20}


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


def _chosen(names: Iterable[str], options: argparse.Namespace) -> list[str]:
    """The laws or tables that --only and --every leave."""
    names = list(names)
    for name in options.only or ():
        if name not in names:
            raise BFSRError(f"This part has no law or table {name!r}. {suggest(name, names)}")
    return [name for name in names if name in (options.only or names)][:: options.every]


def _tables(store: Store, options: argparse.Namespace) -> str:
    seeds, chosen, texts = range(options.seeds), _chosen((*_TABLES, *varied.NAMES), options), []
    if papers := [name for name in chosen if name in _TABLES]:
        runs = store.grid(trials.table, sites=(3, 10), dataset=papers, seed=seeds)
        texts.append(report.tables(runs))
    if "houses" in chosen:
        runs = store.grid(varied.search_time, dataset=["houses"], seed=seeds[:5])
        texts.append(report.search_time(runs))
    others = [name for name in chosen if name in varied.NAMES]
    methods = [method for method in options.methods if method != WITH_UNITS]
    if absent := [name for name in others if not varied.file(name).exists()]:
        texts.append(f"Skipped, as BFSR_DATA_DIR/pmlb lacks them: {', '.join(absent)}.\n")
    present = [name for name in others if name not in absent]
    runs = store.grid(varied.varied_table, dataset=present, method=methods, seed=seeds[:5])
    if len(runs):
        texts.append(report.varied(runs, len(varied.NAMES)))
    return "\n".join(texts)


def _measured(store: Store, options: argparse.Namespace) -> str:
    homes = {name: own for own in measured.COLLECTIONS for name in measured.laws(own)}
    methods = [method for method in options.methods if method != WITH_UNITS]
    runs = (
        store.grid(measured.measured, collection=[homes[name]], method=methods, name=[name])
        for name in _chosen(homes, options)
    )
    absent = "" if "SRSD" in homes.values() else f"Skipped SRSD: there is no {measured.FILE}.\n"
    return report.measured(pd.concat(runs)) + absent


def _scaling(store: Store, seeds: range) -> str:
    sizes = {"Usual": _USUAL_SIZE} | {
        f"Ten times the {key}": _USUAL_SIZE | {key: 10 * count}
        for key, count in _USUAL_SIZE.items()
    }
    growth = {
        label: store.grid(trials.growth, **{key: [n] for key, n in size.items()}, seed=seeds[:3])
        for label, size in sizes.items()
    }
    large = report.scaling(
        store.grid(trials.scaling, sites=[1], rows=(10**4, 10**5, 10**6)),
        store.grid(trials.scaling, sites=(3, 30, 100), rows=[1000]),
    )
    return f"{report.growth(growth)}\n{large}"


def _secure(store: Store, seeds: range) -> str:
    both = {"secure": (False, True)}
    return report.secure(
        store.grid(
            deployment.whole_study, dataset=_TABLES[:2], sites=[3], nodes=["resident"], **both
        ),
        store.grid(trials.masked_sites, sites=(3, 10, 30, 100), **both),
        store.grid(trials.masked_table, dataset=_TABLES, seed=seeds[:5], **both),
    )


def _measure(part: str, store: Store, options: argparse.Namespace) -> str:
    seeds = range(options.seeds)
    if part == "tables":
        return _tables(store, options)
    if part == "laws":
        return report.laws(store.grid(trials.law, name=_chosen(LAWS | HARD, options), seed=[1]))
    if part == "feynman":
        names = feynman.entries()
        grid = {"noise": options.noise, "method": options.methods, "name": _chosen(names, options)}
        return report.feynman(store.grid(feynman.feynman, **grid), len(names))
    if part == "measured":
        return _measured(store, options)
    if part == "scaling":
        return _scaling(store, seeds)
    if part == "prediction":
        runs = store.grid(prediction.many_rows, family=FAMILIES, exponent=[False, True])
        return report.prediction(runs)
    if part == "deployment":
        grid = {"dataset": ["houses"], "secure": [True]}
        return report.deployment(
            store.grid(deployment.whole_study, **grid, sites=[3], nodes=(None, *deployment.NODES)),
            store.grid(deployment.whole_study, **grid, sites=[10], nodes=(None, "resident")),
        )
    if part == "secure":
        return _secure(store, seeds)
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
        cells = {"outcome": [*honesty.ROWS], "effects": [*honesty.WEIGHTS]}
        return report.honesty(store.grid(honesty.default_run, **cells, seed=range(4 * len(seeds))))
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
    return _ablations(store, seeds)


def _ablations(store: Store, seeds: range) -> str:
    first, second = (
        [ablations.NOTHING, *own] for own in (ablations.FOR_REGRESSIONS, ablations.FOR_LAWS)
    )
    regressions = [
        store.grid(ablations.regression, switch=first, dataset=["houses"], seed=seeds[:3]),
        store.grid(
            ablations.regression, switch=first, dataset=("weak", "uneven", "noise"), seed=seeds
        ),
    ]
    laws = store.grid(
        ablations.law, switch=second, name=[*list(FRESH)[::4], *list(HARD)[::2]], seed=[1]
    )
    return report.ablations(pd.concat(regressions), laws)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m simulations.benchmark", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS)
    parser.add_argument("--seeds", type=int, default=10, help="splits of each table (default: 10)")
    parser.add_argument("--out", type=Path, default=Path("results/benchmark"))
    subset = parser.add_argument_group("a subset of the parts feynman, measured, laws and tables")
    subset.add_argument("--only", nargs="+", metavar="NAME", help="these laws or tables")
    subset.add_argument("--every", type=int, default=1, metavar="K", help="every K-th of them")
    subset.add_argument(
        "--methods",
        nargs="+",
        choices=METHODS,
        default=METHODS,
        help="on Feynman laws and varied tables",
    )
    subset.add_argument(
        "--noise",
        nargs="+",
        type=float,
        default=feynman.NOISES,
        help="on Feynman laws (default: 0 0.01 0.1)",
    )
    options = parser.parse_args(arguments)
    for flag in ("seeds", "every"):
        if getattr(options, flag) < 1:
            parser.error(f"--{flag} must be at least 1")
    if not all(0 <= noise < math.inf for noise in options.noise):
        parser.error("--noise must be a number of at least 0")
    options.methods, options.noise = map(dict.fromkeys, (options.methods, options.noise))
    parts = options.parts or list(_PARTS)
    if not options.parts and not data_path(feynman.FILE).is_file():
        print(f"Skipping the part feynman: BFSR_DATA_DIR has no {feynman.FILE}.")
        parts.remove("feynman")
    threadpool_limits(1)
    trials.import_sampler()
    try:
        for part in parts:
            text = _measure(part, Store(options.out), options)
            write_text(options.out / f"{part}.md", text)
            print(f"\n{text}")
    except BFSRError as error:
        parser.exit(2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
