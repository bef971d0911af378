"""What the sites' reports of one column say together."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from ...cautions import Doubt, first_few
from ...errors import BFSRError
from ...protocol.answers import ColumnReport
from ...tables.cells import is_data, level_key
from ...tables.encoding import Kind

Reports = Mapping[str, ColumnReport]  # by site
_KINDS: dict[Kind, set[str]] = {  # the first that covers every site's content
    "flag": {"empty", "0/1", "yes/no"},
    "number": {"empty", "0/1", "numbers"},
    "category": {"empty", "yes/no", "text"},
}


def name_of(reports: Reports) -> str:
    return Counter(report.name for report in reports.values()).most_common(1)[0][0]


def kind_of(name: str, reports: Reports, declared: bool) -> Kind:
    contents = {report.content for report in reports.values()}
    if declared and not {"0/1", "yes/no"} <= contents <= _KINDS["flag"]:
        return "category"
    if contents == {"yes/no"} and [level.lower() for level in levels_of(reports.values())] == ["f"]:
        return "category"  # more likely female than false
    for kind, covered in _KINDS.items():
        if contents <= covered:
            return kind
    site, text = next((s, r) for s, r in reports.items() if r.content in ("text", "yes/no"))
    other = next(s for s, r in reports.items() if r.content in ("numbers", "0/1"))
    raise BFSRError(
        f"The column {name!r} holds numbers at {other!r} and categories at {site!r}"
        f"{f' ({text.remark})' if text.remark else ''}. Code it one way at all sites, or name it "
        "in data.categorical if the numbers are levels too."
    )


def levels_of(reports: Iterable[ColumnReport]) -> list[str]:
    """In the files' order or else the alphabet's, each in the spelling that most rows have."""
    reports = list(reports)
    spellings: dict[str, Counter[str]] = {}
    for report in reports:
        for label, count in zip(report.levels, report.counts, strict=True):
            spellings.setdefault(level_key(label), Counter())[label] += count
    keys = stated_order(reports) or sorted(spellings)
    return [key if is_data(key) else spellings[key].most_common(1)[0][0] for key in keys]


def level_counts(reports: Reports) -> dict[str, int]:
    """The rows of each of the `levels_of` these."""
    counts = Counter[str]()
    for report in reports.values():
        for label, count in zip(report.levels, report.counts, strict=True):
            counts[level_key(label)] += count
    return {level: counts[level_key(level)] for level in levels_of(reports.values())}


def stated_order(reports: Collection[ColumnReport]) -> list[str]:
    """The keys of all levels from low to high, if the sites' files settle that; or else none."""
    steps = {pair for report in reports for pair in pairwise(map(level_key, report.order))}
    keys = {level_key(level) for report in reports for level in report.levels}
    below = {key: {low for low, high in steps if high == key} for key in keys}
    try:
        order = list(TopologicalSorter(below).static_order())
    except CycleError:
        return []
    return order if steps.issuperset(pairwise(order)) else []


def _some(names: Iterable[str]) -> str:
    return first_few(map(repr, names), 3)


def other_spellings(name: str, reports: Reports) -> Iterator[Doubt]:
    """Sites that share no level with the rest, unless levels belong to sites, as wards do."""
    groups: list[tuple[list[str], set[str]]] = []  # sites that common levels link, and their levels
    for site, report in reports.items():
        if keys := set(map(level_key, report.levels)):
            linked = [group for group in groups if group[1] & keys]
            groups = [group for group in groups if group not in linked]
            sites = [other for group in linked for other in group[0]]
            groups.append(([*sites, site], keys.union(*(group[1] for group in linked))))
    groups = sorted((g for g in groups if len(g[1]) > 1), key=lambda group: -len(group[0]))
    if len(groups) == 2 or (len(groups) > 2 and len(groups[0][0]) > 1):
        usual, odd = (
            f"{_some(reports[sites[0]].levels)} at {_some(sites)}" for sites, _ in groups[:2]
        )
        finding = f"The column {name!r} holds {odd}, and {usual}, with no level in common."
        yield Doubt("levels_differ", name, finding, "Give each level one spelling at all sites.")
