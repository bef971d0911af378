"""How all sites read their columns. `columns` applies it."""

from dataclasses import dataclass
from typing import Literal

from ..formulas.parsing import indicator

MISSING_LEVEL = "missing"  # no real level, since that spelling means a missing value
Kind = Literal["number", "flag", "category"]


@dataclass(frozen=True)
class Variable:
    """A column in use. A flag holds yes and no, or 1 and 0."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()  # of a category


@dataclass(frozen=True)
class Input:
    """A column's numbers, or 1 where it has a level and 0 where it has another."""

    column: str
    level: str | None = None
    fill: float | None = None  # for a missing value, if those are imputed

    @property
    def name(self) -> str:
        return self.column if self.level is None else indicator(self.column, self.level)


@dataclass(frozen=True)
class Holdout:
    """Each site keeps this share of its rows from the fit, to validate it on."""

    fraction: float
    seed: int


@dataclass(frozen=True)
class Encoding:
    """It goes with every question after the survey, since sites keep no state."""

    target: Variable
    classes: tuple[str, ...]  # of a yes/no outcome, the positive one last
    variables: tuple[Variable, ...]
    inputs: tuple[Input, ...]
    site_intercepts: bool = False
    sites: tuple[str, ...] = ()  # each has an input after the others, which is 1 on its own rows
    holdout: Holdout | None = None

    @property
    def profiled(self) -> bool:
        """Whether each site takes its own intercept out, as during the search."""
        return self.site_intercepts and not self.sites
