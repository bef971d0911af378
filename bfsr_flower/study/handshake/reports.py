"""What the sites' reports of one column say together."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from ...cautions import Caution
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
    """In alphabetical order, each in the spelling that most rows have."""
    spellings: dict[str, Counter[str]] = {}
    for report in reports:
        for label, count in zip(report.levels, report.counts, strict=True):
            spellings.setdefault(level_key(label), Counter())[label] += count
    return [
        key if is_data(key) else spellings[key].most_common(1)[0][0] for key in sorted(spellings)
    ]


def mixed_coding(name: str, reports: Reports, is_outcome: bool = False) -> Iterator[Caution]:
    """If one site has 0 and 1, and another 1 and 2, or for an outcome anything else."""
    flags = [site for site, r in reports.items() if r.content == "0/1" and r.spread]
    if not is_outcome and any(
        r.content == "numbers" and r.spread and not r.ones_and_twos for r in reports.values()
    ):
        return  # a grade, of which small sites have only some values
    for site, r in reports.items():
        if flags and r.content == "numbers" and (r.ones_and_twos or is_outcome):
            yield Caution(
                "coding_differs",
                f"The column {name!r} holds only 0 and 1 at {flags[0]!r}, and other numbers at "
                f"{site!r}, so it is taken as a measurement. If it means yes or no, recode it.",
            )
            return
