"""Rows that two sites both hold. Only a process that has both tables can see them."""

from collections.abc import Iterator, Mapping

import pandas as pd

from ..cautions import Doubt
from ..tables.fingerprints import row_hashes
from .rows import Rows

_BEYOND_CHANCE = 5  # times as many as would match by chance
_LEAST_SHARE = 0.02  # of the smaller site
_HARMFUL_SHARE = 0.1  # below it, intervals are at most 5% too narrow
_MOST_SITES = 5  # a row that more have is a common one
_MOST_NAMED = 5


def shared_rows(sites: Mapping[str, Rows]) -> Iterator[Doubt]:
    """Unlike patients can have like rows. How often is known from the pairs within each site."""
    if len(sites) < 2:
        return
    tallies = {
        name: pd.Series(row_hashes(own.usable)).value_counts() for name, own in sites.items()
    }
    sizes = {name: int(own.sum()) for name, own in tallies.items()}
    alike = {name: int((own * (own - 1) // 2).sum()) for name, own in tallies.items()}
    rows = pd.concat(tallies, names=["site", "row"]).rename("copies").reset_index()
    rows = rows[rows.groupby("row")["site"].transform("size").between(2, _MOST_SITES)]
    pairs = rows.merge(rows, on="row").query("site_x < site_y")
    counts = pairs.groupby(["site_x", "site_y"]).size().sort_values(ascending=False)
    found = []
    for (one, other), count in counts.items():
        within = sum(sizes[name] * (sizes[name] - 1) / 2 for name in (one, other))
        expected = (alike[one] + alike[other] + 1) / max(within, 1) * sizes[one] * sizes[other]
        least = max(_BEYOND_CHANCE * expected, _LEAST_SHARE * min(sizes[one], sizes[other]))
        # The handshake itself reports sites whose rows are all the same.
        if count > least and not tallies[one].sort_index().equals(tallies[other].sort_index()):
            text = f"Sites {one!r} and {other!r} have {count} rows in common, which count twice."
            remedy = "If they are the same patients, keep each in one site's table."
            is_slight = count < _HARMFUL_SHARE * min(sizes[one], sizes[other])
            found.append(Doubt("same_rows", "", text, remedy, is_slight))
    yield from sorted(found, key=lambda doubt: doubt.is_slight)[:_MOST_NAMED]
