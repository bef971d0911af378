"""How all sites read their columns. `columns` applies it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from ..config import DetectionLimits
from ..formulas.parsing import indicator
from ..statistics.filling import Filler
from ..statistics.imputation import Imputation

MISSING_LEVEL = "missing"  # no real level, since that spelling means a missing value
# The keys of a `Role`.
ENTRY, EVENT, EXPOSURE, GROUP, WEIGHTS = "entry", "event", "exposure", "group", "weights"
Kind = Literal["number", "flag", "category"]


@dataclass(frozen=True)
class Variable:
    """A column in use. A flag holds yes and no, or 1 and 0."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()  # of a category, or a flag's if it is written in words
    missing_codes: tuple[str, ...] = ()  # values that stand for a missing one
    detection_limits: DetectionLimits = "refuse"  # as in the setting, for numbers
    reference: str = ""  # the level that effects compare the others with; a flag's is no if empty
    may_be_absent: bool = False  # a site without the column has only missing values of it


@dataclass(frozen=True)
class Input:
    """A column's numbers, or 1 where it has a level and 0 where it has another."""

    column: str
    level: str | None = None
    fill: float | None = None  # about its mean, which holds a gap's place; None drops the row

    @property
    def name(self) -> str:
        return self.column if self.level is None else indicator(self.column, self.level)


@dataclass(frozen=True)
class Role:
    """A column that is neither an input nor the target, by the `data` key that names it."""

    key: str
    variable: Variable
    classes: tuple[str, ...] = ()  # of an event column: censored, any that compete, and the event


@dataclass(frozen=True)
class Holdout:
    """Each site keeps this share of its rows from the fit, to validate it on."""

    fraction: float
    seed: int
    swapped: bool = False  # the held-out rows are the ones to fit


@dataclass(frozen=True)
class Fold:
    """Each site deals its rows into `count` parts, and keeps one of them from the fit."""

    number: int
    count: int
    seed: int


@dataclass(frozen=True)
class Subgroup:
    """The rows whose value in a column lies above `low` and up to `high`. It drops no others."""

    name: str
    variable: Variable
    low: float
    high: float


@dataclass(frozen=True)
class Encoding:
    """It goes with every question after the survey, since sites keep no state."""

    target: Variable
    classes: tuple[str, ...]  # of the outcome, from low to high; the positive one is the last
    variables: tuple[Variable, ...]
    inputs: tuple[Input, ...]
    roles: tuple[Role, ...] = ()
    sites: tuple[str, ...] = ()  # those that have an effect of their own, in a point's order
    holdout: Holdout | Fold | None = None
    weight_unit: float = 1.0  # the average weight among the first rows, which counts as 1
    subgroups: tuple[Subgroup, ...] = ()  # in which a model is also judged
    imputation: Imputation | None = None  # once it is fitted, if any value is missing
    fills_predictions: bool = False  # or else a prediction needs every input of the formula
    dropped_for: tuple[str, ...] = ()  # columns whose gaps turned out to be better left out

    def role(self, key: str) -> Variable | None:
        return next((role.variable for role in self.roles if role.key == key), None)

    def filler(self, inputs: Collection[int]) -> Filler | None:
        """For the gaps in a formula of these inputs."""
        if not self.imputation:
            return None
        return Filler.of(self.imputation, inputs, [x.column for x in self.inputs])

    def unused(self, inputs: Collection[str]) -> set[str]:
        """The columns that a formula of these inputs does not need."""
        needed = {x.column for x in self.inputs if x.name in inputs}
        return {x.column for x in self.inputs} - needed - {r.variable.name for r in self.roles}

    @property
    def strata(self) -> int:
        """How many classes the outcome sorts rows into. A time ends in the event, or does not."""
        return len(self.classes) or (2 if self.role(EVENT) else 1)

    @property
    def in_use(self) -> list[Variable]:
        """All that its rows are made of."""
        return [*self.variables, self.target, *(role.variable for role in self.roles)]

    @property
    def grouped_by(self) -> list[Variable]:
        return [*dict.fromkeys(own.variable for own in self.subgroups)]

    @property
    def columns(self) -> list[str]:
        return [variable.name for variable in self.in_use]
