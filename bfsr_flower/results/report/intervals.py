"""Labelled intervals on one axis. The page draws them as a table, so their labels stay text."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..records import AgreementRecord

_Z = 1.959964
Interval = tuple[str, str, float, float, float]  # label, kind, value, lower and upper bound


class Row(NamedTuple):
    label: str
    kind: str
    figures: tuple[float, float, float]
    places: tuple[float, ...]  # of those, in per cent of the axis
    zero: float | None


def on_one_axis(intervals: Sequence[Interval], spanned: Sequence[Interval]) -> list[Row]:
    """Those that are defined. The axis covers `spanned`, and cuts the others off."""
    ends = [end for own in spanned for end in own[2:] if math.isfinite(end)] or [0.0]
    low, width = min(ends), max(ends) - min(ends)

    def place(value: float) -> float:
        return round(min(max(6 + 88 * (value - low) / width, 0), 100), 1) if width else 50.0

    zero = place(0) if 0 < place(0) < 100 and width else None
    return [
        Row(label, kind, (value, lower, upper), tuple(map(place, (value, lower, upper))), zero)
        for label, kind, value, lower, upper in intervals
        if math.isfinite(value + lower + upper)
    ]


def forest(record: AgreementRecord, pooled: Mapping[str, float]) -> list[Row]:
    rows: list[Interval] = [
        (
            site + " †" * own.one_step,
            "point",
            own.value,
            own.value - _Z * own.se,
            own.value + _Z * own.se,
        )
        for site, own in record.sites.items()
    ]
    rows.append(("Pooled", "pooled", pooled["value"], pooled["lower_95"], pooled["upper_95"]))
    random = "Random effects", "pooled random", record.mean, record.lower_95, record.upper_95
    return on_one_axis([*rows, random], rows)
