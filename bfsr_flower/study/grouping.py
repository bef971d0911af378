"""Shortens the warnings of a study with many sites. They quote sites and columns by `repr`."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from ..cautions import Caution, first_few
from ..results.records import WarningRecord

_MOST_ALIKE = 3  # warnings about sites, with one code, that are given one by one
_MOST_NAMED = 6
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# Each of these is about another constant, and names sites only as examples.
_ABOUT_CONSTANTS = ("sites_disagree",)


def presented(
    warnings: Sequence[Caution], unused: Collection[str], sites: Collection[str]
) -> dict[str, Any]:
    """A model's `warnings`, and its `details`: those about columns that it leaves `unused`."""
    parts = {
        "warnings": [warning for warning in warnings if warning.column not in unused],
        "details": [warning for warning in warnings if warning.column in unused],
    }
    return {
        name: [WarningRecord(**warning._asdict()) for warning in grouped(part, sites)]
        for name, part in parts.items()
    }


def grouped(warnings: Sequence[Caution], sites: Collection[str]) -> list[Caution]:
    """Many warnings of one code about sites become the first of them, and a count of the rest."""
    known = set(map(repr, sites))

    def shortened(run: re.Match[str]) -> str:
        names = re.findall(_QUOTED, run[0])
        return first_few(names, _MOST_NAMED) if known.issuperset(names) else run[0]

    quoted = [re.findall(_QUOTED, warning.text) for warning in warnings]
    alike: dict[str, list[int]] = {}
    for i, (code, *_) in enumerate(warnings):
        if code not in _ABOUT_CONSTANTS and known.intersection(quoted[i]):
            alike.setdefault(code, []).append(i)
    kept = {
        i: warning._replace(text=re.sub(f"{_QUOTED}(?:, {_QUOTED})+", shortened, warning.text))
        for i, warning in enumerate(warnings)
    }
    for first, *rest in (own for own in alike.values() if len(own) > _MOST_ALIKE):
        # A warning's first site is its subject, and any other is there for comparison.
        where = dict.fromkeys(next(name for name in quoted[i] if name in known) for i in rest)
        what = dict.fromkeys(name for i in rest for name in quoted[i] if name not in known)
        about = f" about {first_few(what, _MOST_NAMED)}," * bool(what)
        places = first_few(where, _MOST_NAMED)
        more = f" There are {len(rest)} more such warnings,{about} at {places}."
        kept[first] = kept[first]._replace(text=kept[first].text + more)
        for i in rest:
            del kept[i]
    return list(kept.values())
