"""How often the handshake stops a study: on sound tables, and on those with a mistake.

python -m simulations.benchmark.stops [STUDIES]
"""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from bfsr_flower.cautions import Doubt
from bfsr_flower.protocol.questions import Describe
from bfsr_flower.site.overlap import shared_rows
from bfsr_flower.site.site import Site
from bfsr_flower.study.handshake.preflight import talk
from bfsr_flower.study.handshake.stage import agree, first_doubts, introduce
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.reading import Table


class Study(NamedTuple):
    sites: dict[str, pd.DataFrame]
    settings: dict[str, Any]


def doubts(
    tables: Mapping[str, pd.DataFrame], target: str = "y", settings: Mapping[str, Any] | None = None
) -> list[Doubt]:
    """What would stop a search on these tables."""
    sites = [Site(name, partial(Table.of, frame, name)) for name, frame in tables.items()]
    answerers = {site.name: site.answer for site in sites}
    agreed = talk(agree(Plan(target, make_config(settings)), []), answerers)
    met = talk(introduce(agreed.encoding, agreed.family, Describe(), []), answerers)
    shared = shared_rows({site.name: site.rows for site in sites if site.rows})
    found = *first_doubts(agreed, met), *shared
    return [doubt for doubt in found if not doubt.is_slight]


def _hospital(rng: np.random.Generator, rows: int, outcome: str) -> pd.DataFrame:
    """Its patients may be sicker, stay several times as long, or be followed for less long."""
    sicker = rng.normal(0, 0.7)
    severity = rng.normal(sicker, 1, rows)

    def noise(sd: float = 1.0) -> np.ndarray:
        return rng.normal(0, sd, rows)

    on_dialysis = rng.random(rows) < 0.02
    table = pd.DataFrame(
        {
            "age": np.clip(rng.normal(60, 6) + 4 * severity + noise(11), 18, 100).round(),
            "weight": np.exp(rng.normal(4.3, 0.08) + noise(0.2)).round(1),
            "creatinine": np.exp(0.2 * severity + noise(0.25) + 1.5 * on_dialysis).round(2),
            "crp": np.exp(2 + 0.6 * severity + noise(1.3)).round(1),
            "viral_load": (10 ** rng.uniform(1, 7, rows)).round(),
            "cost": (500 * (1 + rng.pareto(1.5, rows))).round(),
            "stay": np.ceil(np.exp(rng.normal(1.5, 0.4) + noise(0.8))),
            "nodes": rng.negative_binomial(0.6, 1 / (1 + 3 * np.exp(0.4 * severity))),
            "change": (3 * rng.standard_t(3, rows)).round(1),
            "grade": np.digitize(severity + noise(), [-0.5, 0.8, 2]),
            "smoker": rng.binomial(1, expit(rng.normal(-1, 0.6)), rows),
            "sex": rng.choice(["F", "M"], rows),
        }
    )
    if outcome == "time":
        death = 900 * rng.weibull(0.9, rows) * np.exp(-0.6 * severity)
        end = rng.uniform(0.1, 1, rows) * rng.choice([90, 365, 2000, 2000])
        return table.assign(y=np.ceil(np.minimum(death, end)), died=1 * (death < end))
    outcomes = {
        "number": (50 + 5 * severity + 5 * rng.standard_t(3, rows)).round(1),
        "skewed": np.exp(1.5 + 0.5 * severity + noise(0.9)).round(2),
        "count": rng.poisson(np.exp(0.6 * severity - 0.5)),
        "yes/no": rng.binomial(1, expit(severity - 1)),
    }
    return table.assign(y=outcomes[outcome])


def sound_study(seed: int) -> Study:
    """From 2 to 12 hospitals, of 15 to 1,000 rows."""
    rng = np.random.default_rng(seed)
    outcome = ("number", "skewed", "count", "yes/no", "time")[seed % 5]
    sizes = np.geomspace(15, 1000, 30).astype(int)
    count = rng.choice([2, 3, 3, 5, 12])
    sites = {f"s{i}": _hospital(rng, rng.choice(sizes), outcome) for i in range(count)}
    return Study(sites, {"data.event": "died"} if outcome == "time" else {})


# Each is made at one site: the outcome that it needs, the column, and what becomes of it.
_MISTAKES: dict[str, tuple[int, str, Callable[[pd.Series], pd.Series]]] = {
    "pounds for kilograms": (0, "weight", lambda x: 2.205 * x),
    "µmol/L for mg/dL": (0, "creatinine", lambda x: 88.4 * x),
    "mg/dL for mg/L, with a long tail": (0, "crp", lambda x: x / 10),
    "months for days": (4, "y", lambda x: x / 30.4),
    "1 and 2 for 0 and 1": (0, "smoker", lambda x: x + 1),
    "events reversed": (4, "died", lambda x: 1 - x),
    "yes and no reversed": (3, "y", lambda x: 1 - x),
    "999 in every tenth row": (0, "age", lambda x: x.mask(x.index % 10 == 0, 999)),
    "a lost decimal point": (0, "weight", lambda x: x.mask(x.index == 0, 10 * x)),
}


def main(studies: int = 1000) -> None:
    stopped = 0
    for seed in range(studies):
        sites, settings = sound_study(seed)
        found = doubts(sites, settings=settings)
        stopped += bool(found)
        for doubt in found:
            print(f"Seed {seed}: {doubt.finding}", flush=True)
    print(f"Sound studies stopped: {stopped} of {studies}")
    for title, (outcome, column, spoil) in _MISTAKES.items():
        noticed, seeds = 0, range(outcome, studies // 2, 5)
        for seed in seeds:
            sites, settings = sound_study(seed)
            sites["s0"][column] = spoil(sites["s0"][column])
            noticed += any(doubt.column == column for doubt in doubts(sites, settings=settings))
        print(f"{title}: stopped in {noticed} of {len(seeds)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
