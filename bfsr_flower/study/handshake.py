"""The first round: agree on the columns, and pool their scales and ranges."""

from collections import Counter

import numpy as np

from ..errors import BFSRError, suggest
from ..protocol.dialogue import Ask, Dialogue, Federation
from ..protocol.messages import Describe, Description, Request, Selection
from ..results.records import SiteRecord
from ..tables.schema import Schema, column_key

_FEWEST_ROWS = 3


def handshake(
    selection: Selection, warnings: list[str]
) -> Dialogue[tuple[Federation, Schema, list[SiteRecord]]]:
    replies: dict[str, Description] = yield Ask(Request(selection, Describe()), "fit")
    sites = dict(sorted(replies.items()))
    columns = _shared_columns(sites, selection)
    schema = _pool(columns, list(sites.values()))
    if schema.rows < _FEWEST_ROWS:
        raise BFSRError(f"The sites have {schema.rows} rows in all; a fit needs {_FEWEST_ROWS}.")
    if schema.target_spread == 0:
        raise BFSRError(
            f"The target {schema.target!r} has the same value in every row, so there is nothing "
            "to explain. Check that it is the right column."
        )
    for name, site in sites.items():
        if site.rows_dropped:
            total = site.rows_dropped + site.rows
            warnings.append(
                f"Site {name!r}: {site.rows_dropped} of {total} rows dropped for missing values."
            )
    for name, spread in zip(schema.inputs, schema.spreads, strict=True):
        if spread == 0:
            warnings.append(f"The input {name!r} has the same value in every row.")
    records = [
        SiteRecord(name=name, rows=site.rows, rows_dropped=site.rows_dropped)
        for name, site in sites.items()
    ]
    return Federation(tuple(sites), Selection(schema.target, schema.inputs)), schema, records


def _shared_columns(sites: dict[str, Description], selection: Selection) -> list[str]:
    """The inputs in an order that no file decides, then the target, as most sites spell them."""
    spellings: dict[str, Counter[str]] = {}
    for site in sites.values():
        for name in site.columns:
            spellings.setdefault(column_key(name), Counter())[name] += 1
    names = {key: counts.most_common(1)[0][0] for key, counts in sorted(spellings.items())}
    for name in selection.exclude:
        if not any(name in site.excluded for site in sites.values()):
            raise BFSRError(
                f"No site has a column {name!r} to exclude. {suggest(name, names.values())}"
            )
    for site_name, site in sites.items():
        present = set(map(column_key, site.columns))
        if absent := [repr(name) for key, name in names.items() if key not in present]:
            raise BFSRError(
                f"Site {site_name!r} lacks columns that other sites have: {', '.join(absent)}. "
                "Give each column one name at all sites, or leave it out with --exclude."
            )
    target = names.pop(column_key(selection.target))
    return [*names.values(), target]


def _pool(columns: list[str], sites: list[Description]) -> Schema:
    aligned = []
    for site in sites:
        position = {column_key(name): i for i, name in enumerate(site.columns)}
        order = [position[column_key(name)] for name in columns]
        aligned.append(np.array([site.means, site.spreads, site.lows, site.highs])[:, order])
    site_means, site_spreads, lows, highs = np.stack(aligned, axis=1)
    rows = sum(site.rows for site in sites)
    shares = np.array([site.rows / rows for site in sites])
    means = shares @ site_means
    spreads = np.sqrt(shares @ (site_spreads**2 + (site_means - means) ** 2))
    spreads[spreads <= 1e-14 * np.abs(means)] = 0  # rounding error of a constant column
    return Schema(
        inputs=tuple(columns[:-1]),
        target=columns[-1],
        rows=rows,
        means=means[:-1],
        spreads=spreads[:-1],
        lows=lows.min(axis=0)[:-1],
        highs=highs.max(axis=0)[:-1],
        target_mean=float(means[-1]),
        target_spread=float(spreads[-1]),
    )
