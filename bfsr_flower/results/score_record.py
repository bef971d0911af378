"""A score's items and points, and its patients at each total, as `model.json` holds them."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, NonNegativeFloat, model_validator

from ..formulas.tree import MINUS_ONE, ONE, Node, branch, input_, join, number
from ..tables.schema import find_column
from .evidence.records import Record


class ItemRecord(Record):
    condition: str  # as a formula would have it
    points: int = Field(ge=-100, le=100)
    input: str
    cut: float | None  # it holds from this value on, or else where the input is 1
    is_reversed: bool  # so that it holds everywhere else

    def term(self, names: Sequence[str]) -> Node:
        x = input_(find_column(self.input, names))
        if self.cut is not None:
            return branch("less_than" if self.is_reversed else "at_least", x, number(self.cut))
        return join("add", [ONE, join("mul", [MINUS_ONE, x])]) if self.is_reversed else x


def total_of(items: Sequence[ItemRecord], names: Sequence[str]) -> Node:
    """As a formula of these inputs."""
    pairs = ((item.points, item.term(names)) for item in items)
    return join("add", [term if n == 1 else join("mul", [number(n), term]) for n, term in pairs])


class ScoreRecord(Record):
    items: list[ItemRecord] = Field(min_length=1)
    formula: str  # of the model that it was made from
    # For each of the `totals`: the rows, and the sum of their outcomes.
    rows: list[NonNegativeFloat] = Field(default_factory=list)
    observed: list[float] = Field(default_factory=list)
    # The family's first figure, allowing for the search: by the number of items, and the formula's.
    by_size: dict[int, float] = Field(default_factory=dict)
    of_formula: float | None = None

    @property
    def lowest(self) -> int:
        return sum(min(item.points, 0) for item in self.items)

    @property
    def totals(self) -> range:
        return range(self.lowest, sum(max(item.points, 0) for item in self.items) + 1)

    def faded(self, kept: float) -> Self:
        """With each row counting as this share of one."""
        sums = {key: [kept * own for own in getattr(self, key)] for key in ("rows", "observed")}
        return self.model_copy(update=sums)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.rows) != len(self.observed) or len(self.rows) not in (0, len(self.totals)):
            raise ValueError("the patients do not match the score's totals")
        return self
