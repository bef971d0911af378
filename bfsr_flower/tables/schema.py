"""What the sites agree on: the columns, and their pooled scales and ranges."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import NormalDist

import numpy as np

from ..errors import BFSRError, suggest
from ..formulas.evaluation import Array

_ANCHORS = 32


def column_key(name: str) -> str:
    """Names with one key are one column."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def site_name(path: Path) -> str:
    """Without its ending, nor that of the file in an archive: `north.csv.zip` is `north`."""
    inner, ending = Path(path.stem), path.suffix.lower()
    is_packed = ending == ".gz" or (ending == ".zip" and inner.suffix[1:2].isalpha())
    return inner.stem if is_packed else path.stem


def without(names: Sequence[str], name: str | None) -> tuple[str, ...]:
    return tuple(other for other in names if not name or column_key(other) != column_key(name))


def find_column(name: str, names: Sequence[str]) -> int:
    for wanted in name, f"[{name}]":  # a list of settings takes an indicator's brackets for its own
        for position, known in enumerate(names):
            if column_key(known) == column_key(wanted):
                return position
    raise BFSRError(f"The study has no input {name!r}. {suggest(name, names)}")


def round_up(value: float, spread: float) -> float:
    """A round number beyond an extreme value, which itself must not leave its site.

    The step is a power of ten, small against both the spread and the value, so the result keeps
    the value's sign and a column with a large offset keeps a tight range. Zero stays zero.
    """
    if value == 0:
        return 0.0
    digits = -math.floor(math.log10(min(abs(value), spread or math.inf) / 2))
    step = 10.0**-digits
    return max(round((math.floor(value / step + 1e-9) + 1) * step, digits), value)


@dataclass(frozen=True)
class Schema:
    inputs: tuple[str, ...]
    target: str
    rows: float  # as they count, where some are weighted
    means: Array  # of the inputs, as are the next three
    spreads: Array
    lows: Array
    highs: Array
    target_mean: float
    target_spread: float
    exposure: float = 1.0  # a row's average
    whole: frozenset[int] = frozenset()  # the inputs that hold only whole numbers
    target_range: tuple[float, float] = (-math.inf, math.inf)

    def column(self, name: str) -> int:
        return find_column(name, self.inputs)

    @cached_property
    def two_valued(self) -> frozenset[int]:
        """The inputs that are one of two whole numbers in a row, as levels and flags are."""
        shares = self.means % 1  # of the higher number; any other values would widen the spread
        most = np.sqrt(shares * (1 - shares))
        return frozenset(i for i in self.whole if 0 < self.spreads[i] < 1.0001 * most[i])

    @cached_property
    def anchors(self) -> Array:
        """A few typical rows, made up from the pooled scales, with one row for each input."""
        rng = np.random.default_rng(0)
        levels = np.array([NormalDist().inv_cdf(p) for p in np.linspace(0.05, 0.95, _ANCHORS)])
        rows = np.empty((len(self.inputs), _ANCHORS))
        for i, (mean, spread) in enumerate(zip(self.means, self.spreads, strict=True)):
            z = rng.permutation(levels)
            if mean and (self.lows[i] >= 0 or self.highs[i] <= 0):  # log-normal keeps the sign
                variance = math.log1p((spread / mean) ** 2)
                rows[i] = mean * np.exp(math.sqrt(variance) * z - variance / 2)
            else:
                rows[i] = mean + spread * z
        return np.clip(rows, self.lows[:, None], self.highs[:, None])


def pooled(parts: Sequence[Schema]) -> Schema:
    """The schema of all the parts' rows together, under the first one's names."""
    own_means = np.array([[*part.means, part.target_mean] for part in parts])
    own_spreads = np.array([[*part.spreads, part.target_spread] for part in parts])
    rows = sum(part.rows for part in parts)
    shares = np.array([part.rows / rows for part in parts])
    means = shares @ own_means
    spreads = np.sqrt(shares @ (own_spreads**2 + (own_means - means) ** 2))
    spreads[spreads <= 1e-14 * np.abs(means)] = 0  # rounding error of a constant column
    return Schema(
        inputs=parts[0].inputs,
        target=parts[0].target,
        rows=rows,
        means=means[:-1],
        spreads=spreads[:-1],
        lows=np.min([part.lows for part in parts], axis=0),
        highs=np.max([part.highs for part in parts], axis=0),
        target_mean=float(means[-1]),
        target_spread=float(spreads[-1]),
        exposure=1 + float(shares @ [part.exposure - 1 for part in parts]),
        target_range=(
            min(part.target_range[0] for part in parts),
            max(part.target_range[1] for part in parts),
        ),
        whole=frozenset.intersection(*(part.whole for part in parts)),
    )
