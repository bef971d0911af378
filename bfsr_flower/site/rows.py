"""A site's usable rows under the study's selection of columns, and their description."""

from dataclasses import dataclass

import numpy as np

from ..errors import BFSRError
from ..formulas.evaluation import Array
from ..protocol.messages import Describe, Description, Selection
from ..tables.fingerprints import contains, fingerprint, row_hashes
from ..tables.reading import Table
from ..tables.schema import MAX_INPUTS, column_key, round_up

_MOST_DROPPED = 0.2
_LARGEST = 1e50


@dataclass(frozen=True)
class Rows:
    columns: tuple[str, ...]
    excluded: tuple[str, ...]
    values: Array  # one row for each input, then one for the target
    dropped: int

    @property
    def x(self) -> Array:
        return self.values[:-1]

    @property
    def y(self) -> Array:
        return self.values[-1]

    def describe(self, question: Describe) -> Description:
        order = sorted(range(len(self.columns)), key=lambda i: column_key(self.columns[i]))
        hashes = row_hashes(self.values[i] for i in order)
        spreads = [float(column.std()) if np.ptp(column) else 0.0 for column in self.values]
        extremes = list(zip(self.values.min(axis=1), self.values.max(axis=1), spreads, strict=True))
        return Description(
            columns=self.columns,
            excluded=self.excluded,
            rows=len(self.y),
            rows_dropped=self.dropped,
            means=self.values.mean(axis=1),
            spreads=np.array(spreads),
            lows=np.array([0.0 - round_up(-low, spread) for low, _, spread in extremes]),
            highs=np.array([round_up(high, spread) for _, high, spread in extremes]),
            fingerprint=fingerprint(hashes),
            repeats=tuple(i for i, old in enumerate(question.absorbed) if contains(hashes, *old)),
        )


def select_rows(table: Table, selection: Selection) -> Rows:
    if not len(table.frame):
        raise BFSRError(f"{table.source} has no rows.")
    target = table.columns[table.position(selection.target)]
    present = set(map(column_key, table.columns))
    excluded = tuple(name for name in selection.exclude if column_key(name) in present)
    skipped = set(map(column_key, (target, *excluded)))
    wanted = table.columns if selection.inputs is None else selection.inputs
    inputs = [table.columns[table.position(n)] for n in wanted if column_key(n) not in skipped]
    if len(inputs) > MAX_INPUTS:
        raise BFSRError(
            f"{table.source} has {len(inputs)} inputs, and the limit is {MAX_INPUTS}. "
            "Choose some with --features."
        )
    if "" in inputs:
        raise BFSRError(
            f"{table.source} has a column without a name, perhaps row numbers. Name or remove it, "
            "or choose the inputs with --features."
        )
    y = table.numbers([target])
    values = np.vstack([table.numbers(inputs, " Or leave the column out with --exclude."), y])
    columns, missing = (*inputs, target), np.isnan(values)
    incomplete = missing.any(axis=0)
    dropped = int(incomplete.sum())
    if dropped > _MOST_DROPPED * y.size:
        counts = sorted(zip(missing.sum(axis=1).tolist(), columns, strict=True), reverse=True)
        worst = ", ".join(f"{name!r} ({count})" for count, name in counts[:8] if count)
        raise BFSRError(
            f"{table.source} would lose {dropped} of its {y.size} rows to missing values, "
            f"which is more than a fifth. Values are missing in {worst}. Leave such columns out "
            "with --exclude, or fill in or remove the incomplete rows."
        )
    if dropped:
        values = np.ascontiguousarray(values[:, ~incomplete])
    for name, column in zip(columns, values, strict=True):
        if (size := np.abs(column).max()) and not 1 / _LARGEST < size < _LARGEST:
            raise BFSRError(
                f"{table.source}, column {name!r}: its largest value must lie between "
                f"{1 / _LARGEST:.0e} and {_LARGEST:.0e} in size. Use another unit."
            )
    return Rows(columns, excluded, values, dropped)
