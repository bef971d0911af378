"""Studies with and without secure sums."""

import numpy as np

from bfsr_flower.api import run_study
from bfsr_flower.protocol.answers import Bundled
from bfsr_flower.site.site import Site
from bfsr_flower.study.fit import Fitting
from bfsr_flower.study.plan import Plan, make_config
from bfsr_flower.tables.reading import Table
from tests.cases import QUICK, split
from tests.flower.wiretap import run_tapped

SECURE = {"privacy.secure_sums": True}


def three(table):
    return split(table.reset_index(drop=True), len(table) // 2, len(table) // 3)


def study(formula=None, settings=None, target="y", features=None):
    return Fitting(Plan(target, make_config(QUICK | (settings or {})), features, formula=formula))


def tables_of(frames):
    return {name: Table.of(rows, name) for name, rows in frames.items()}


def sites_of(frames, policies=None):
    own = tables_of(frames).items()
    return [Site(name, lambda t=table: t, (policies or {}).get(name)) for name, table in own]


def run(frames, formula=None, settings=None, policies=None, **options):
    """Under secure sums, and with a policy for any site."""
    return run_tapped(
        study(formula, SECURE | (settings or {}), **options), sites_of(frames, policies)
    )


def both(frames, formula=None, settings=None, policy=None, **options):
    """Without secure sums, and with them."""
    studies = (study(formula, (settings or {}) | own, **options) for own in ({}, SECURE))
    return [run_study(own, tables_of(frames), policy) for own in studies]


def leaves(answer):
    """Of a bundle, or else the answer itself."""
    if isinstance(answer, Bundled):
        return [leaf for part in answer.parts for leaf in leaves(part)]
    return [answer]


def numbers_in(value):
    """Of a message or a summary."""
    if isinstance(value, float | np.ndarray):
        yield from np.ravel(value).tolist()
    elif isinstance(value, dict) or hasattr(value, "__dataclass_fields__"):
        yield from numbers_in([*(value if isinstance(value, dict) else vars(value)).values()])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from numbers_in(item)
