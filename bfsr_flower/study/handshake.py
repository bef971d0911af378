"""The first round: agree on the columns, and pool their scales and ranges."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import BFSRError, suggest
from ..protocol.dialogue import Ask, Dialogue, Federation
from ..protocol.messages import Describe, Description, Request, Selection
from ..results.records import BatchRecord, SiteRecord
from ..tables.schema import Schema, column_key, pooled

_FEWEST_ROWS = 3


class Introductions(NamedTuple):
    federation: Federation
    sites: dict[str, Description]
    schemas: dict[str, Schema]  # each site's own, with the columns in one order

    @property
    def schema(self) -> Schema:
        return pooled(list(self.schemas.values()))

    def site_records(self) -> list[SiteRecord]:
        return [
            SiteRecord(name=name, rows=site.rows, rows_dropped=site.rows_dropped)
            for name, site in self.sites.items()
        ]

    def batch_records(self, update: int, powers: Sequence[float]) -> list[BatchRecord]:
        return [
            BatchRecord(update=update, site=name, rows=s.rows, fingerprint=s.fingerprint, power=p)
            for (name, s), p in zip(self.sites.items(), powers, strict=True)
        ]

    def twins(self) -> list[str]:
        """A sentence for each site that holds the same rows as an earlier one."""
        first: dict[str, str] = {}
        return [
            f"Sites {first[site.fingerprint]!r} and {name!r} hold the same rows."
            for name, site in self.sites.items()
            if first.setdefault(site.fingerprint, name) != name
        ]


def handshake(
    selection: Selection, question: Describe, warnings: list[str]
) -> Dialogue[Introductions]:
    replies: dict[str, Description] = yield Ask(Request(selection, question), "fit")
    sites = dict(sorted(replies.items()))
    columns = _shared_columns(sites, selection)
    for name, site in sites.items():
        if site.rows_dropped:
            total = site.rows_dropped + site.rows
            warnings.append(
                f"Site {name!r}: {site.rows_dropped} of {total} rows dropped for missing values."
            )
    agreed = Selection(columns[-1], tuple(columns[:-1]))
    schemas = {name: _aligned(columns, site) for name, site in sites.items()}
    return Introductions(Federation(tuple(sites), agreed, (1.0,) * len(sites)), sites, schemas)


def check_can_fit(schema: Schema, warnings: list[str]) -> None:
    if schema.rows < _FEWEST_ROWS:
        raise BFSRError(f"The sites have {schema.rows} rows in all; a fit needs {_FEWEST_ROWS}.")
    if schema.target_spread == 0:
        raise BFSRError(
            f"The target {schema.target!r} has the same value in every row, so there is nothing "
            "to explain. Check that it is the right column."
        )
    for name, spread in zip(schema.inputs, schema.spreads, strict=True):
        if spread == 0:
            warnings.append(f"The input {name!r} has the same value in every row.")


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


def _aligned(columns: list[str], site: Description) -> Schema:
    position = {column_key(name): i for i, name in enumerate(site.columns)}
    *order, target = (position[column_key(name)] for name in columns)
    return Schema(
        tuple(columns[:-1]),
        columns[-1],
        site.rows,
        site.means[order],
        site.spreads[order],
        site.lows[order],
        site.highs[order],
        float(site.means[target]),
        float(site.spreads[target]),
    )
