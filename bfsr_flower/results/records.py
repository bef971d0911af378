"""The contents of `model.json`, format version 1. docs/files.md describes each field."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

FORMAT_VERSION = 1


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SiteRecord(_Record):
    name: str
    rows: int = Field(ge=1)
    rows_dropped: int = Field(ge=0)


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


class PosteriorRecord(FormulaRecord):
    log_evidence: float
    log_prior: float
    chains: int = Field(ge=1)
    diagnostics: dict[str, float]
    draws: dict[str, list[float]]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.draws.keys() != self.values.keys() or "sigma" not in self.draws:
            raise ValueError("values and draws must name the same constants, and sigma")
        count = len(self.draws["sigma"])
        if not count or count % self.chains or any(len(d) != count for d in self.draws.values()):
            raise ValueError("every constant needs the same number of draws in each chain")
        if min(self.draws["sigma"]) <= 0:
            raise ValueError("sigma must be positive")
        return self


class ModelRecord(_Record):
    format_version: int = FORMAT_VERSION
    target: str
    target_mean: float
    target_spread: float = Field(gt=0)
    inputs: list[ColumnRecord]
    sites: list[SiteRecord] = Field(min_length=1)
    settings: dict[str, Any]
    warnings: list[str]
    formulas: list[PosteriorRecord] = Field(min_length=1)  # the chosen one, then its rivals


@dataclass(frozen=True)
class RunRecord:
    """What a run reports beside its model."""

    round_trips: int
    seconds: dict[str, float]
    front: list[FormulaRecord]
