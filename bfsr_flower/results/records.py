"""The contents of `model.json`, format version 1. docs/files.md describes each field."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

FORMAT_VERSION = 1
AlarmKind = Literal["mean", "range", "level", "constants", "noise"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SiteRecord(_Record):
    name: str
    rows: int = Field(ge=1)
    rows_dropped: int = Field(ge=0)


class BatchRecord(_Record):
    """One site's rows in one fit or update."""

    update: int = Field(ge=0)  # 0 for the first fit
    site: str
    rows: int = Field(ge=1)
    fingerprint: str = Field(pattern="^[0-9a-f]{16}$")
    power: float = Field(gt=0)  # of its likelihood, when it was absorbed
    retained: float = Field(default=1.0, ge=0, le=1)  # the share of that which is not forgotten


class AlarmRecord(_Record):
    kind: AlarmKind
    site: str | None  # None: all new rows together
    input: str | None
    size: float
    p: float


class DriftRecord(_Record):
    detected: bool
    inputs: bool
    relation: bool
    new_search_advised: bool
    alarms: list[AlarmRecord]


class ColumnRecord(_Record):
    name: str
    mean: float
    spread: float = Field(ge=0)
    low: float
    high: float


class FormulaRecord(_Record):
    formula: str
    template: str
    values: dict[str, float]
    complexity: int
    bic: float
    score: float
    objectives: dict[str, float] = Field(default_factory=dict)  # by their columns in front.csv


class MemoryRecord(_Record):
    """What `bayes.memory.Memory` is made from."""

    estimate: list[float]
    summary: list[list[float]]


class PosteriorRecord(FormulaRecord):
    log_evidence: float
    log_prior: float
    chains: int = Field(ge=1)
    diagnostics: dict[str, float]
    draws: dict[str, list[float]]
    memory: MemoryRecord | None  # None: the formula cannot be updated

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.draws.keys() != self.values.keys() or "sigma" not in self.draws:
            raise ValueError("values and draws must name the same constants, and sigma")
        count = len(self.draws["sigma"])
        if not count or count % self.chains or any(len(d) != count for d in self.draws.values()):
            raise ValueError("every constant needs the same number of draws in each chain")
        if min(self.draws["sigma"]) <= 0:
            raise ValueError("sigma must be positive")
        if self.memory:
            rows = self.memory.summary
            if {len(self.memory.estimate) + 1, len(rows) - 1, *map(len, rows)} != {
                len(self.values)
            }:
                raise ValueError("the memory does not match the number of constants")
        return self


class ModelRecord(_Record):
    format_version: int = FORMAT_VERSION
    target: str
    target_mean: float
    target_spread: float = Field(gt=0)
    inputs: list[ColumnRecord]
    sites: list[SiteRecord] = Field(min_length=1)
    batches: list[BatchRecord] = Field(min_length=1)
    settings: dict[str, Any]
    given: bool  # the formula is the user's own
    drift: DriftRecord | None = None  # of the last update
    warnings: list[str]
    formulas: list[PosteriorRecord] = Field(min_length=1)  # the chosen one, then its rivals


@dataclass(frozen=True)
class RunRecord:
    """What a run reports beside its model."""

    round_trips: int
    seconds: dict[str, float]
    front: list[FormulaRecord]
