"""The handshake under secure sums: rounded figures leave a site singly, and exact ones masked."""

import math
from dataclasses import fields, replace

import numpy as np

from ...protocol.answers import ColumnReport, Columns, Description, Summary


def _two_digits(value: float) -> float:
    """Rounded down, so that its power of ten stays."""
    digits, exponent = f"{value:.12e}".split("e")
    return float(f"{digits[:3]}e{exponent}")


def _rounded(mean: float, spread: float, rows: int) -> tuple[float, float]:
    """The mean to the SD's second digit, and no finer than one typical row would move it."""
    if not spread:
        return mean, 0.0
    step = max(math.floor(math.log10(spread)) - 1, math.ceil(math.log10(spread / max(rows, 1))))
    return round(mean, -step), _two_digits(spread)


def rounded_columns(exact: Columns) -> Columns:
    def rounded(own: ColumnReport) -> ColumnReport:
        mean, spread = _rounded(own.mean, own.spread, exact.rows - own.missing)
        return replace(own, mean=mean, spread=spread)

    event = exact.event and rounded(exact.event)
    inputs = tuple(map(rounded, exact.inputs))
    return replace(exact, target=rounded(exact.target), inputs=inputs, event=event)


def rounded_description(exact: Description) -> Description:
    pairs = zip(exact.means.tolist(), exact.spreads.tolist(), strict=True)
    means, spreads = np.transpose([_rounded(*pair, exact.patients) for pair in pairs])
    return replace(
        exact,
        weight=exact.patients * exact.mean_weight,
        exposure=_two_digits(exact.exposure),
        means=means,
        spreads=spreads,
        covariances=np.zeros(len(means)),
        is_rounded=True,
    )


def summary(exact: Description) -> Summary:
    return Summary(*(getattr(exact, own.name) for own in fields(Summary)))
