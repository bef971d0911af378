"""The contents of `model.json`, format version 1. docs/files.md describes each field."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from ..tables.columns import level_value
from ..tables.encoding import MISSING_LEVEL, Encoding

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
    rows_held_out: int = Field(default=0, ge=0)  # besides those; the fingerprint is of both
    fingerprint: str = Field(pattern="^[0-9a-f]{16}$")
    power: float = Field(gt=0)  # of its likelihood
    imputed: dict[str, int] = Field(default_factory=dict)  # how many values, by column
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


class GroupRecord(_Record):
    """Rows with like predictions: one point of a calibration plot."""

    rows: int
    predicted: float
    observed: float


class FiguresRecord(_Record):
    """None: the figure does not apply to this outcome, or the rows do not determine it."""

    rows: int
    rows_undefined: int  # besides those
    rmse: float | None = None
    r2: float | None = None
    coverage_50: float | None = None
    coverage_95: float | None = None
    log_loss: float | None = None
    brier: float | None = None
    auc: float | None = None
    calibration_intercept: float | None
    calibration_slope: float | None
    calibration_groups: list[GroupRecord] = Field(default_factory=list)


class SchemeRecord(_Record):
    """One way to validate."""

    label: Literal["in-sample", "held-out"]
    optimistic: bool
    note: str
    overall: FiguresRecord | None  # of the sites that gave figures
    sites: dict[str, FiguresRecord]
    withheld: dict[str, str]  # why a site gave none


class ValidationRecord(_Record):
    in_sample: SchemeRecord
    held_out: SchemeRecord | None
    leave_site_out: SchemeRecord | None


SCHEME_TITLES = {  # by the fields above, the most flattering first
    "in_sample": "Training rows",
    "leave_site_out": "Leaving one site out",
    "held_out": "Rows held out",
}


class EstimateRecord(_Record):
    value: float
    se: PositiveFloat
    one_step: bool  # and not the maximum likelihood estimate


class AgreementRecord(_Record):
    """One constant across the sites that can estimate it, which are at least two."""

    term: str
    sites: dict[str, EstimateRecord]
    q: float
    p: float
    i2: float
    tau: float
    mean: float  # of a random-effects model, as is the interval
    lower_95: float
    upper_95: float
    robust_p: float
    disagree: bool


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
    error: float  # on the training rows: the RMSE, or for a yes/no outcome the log loss
    objectives: dict[str, float] = Field(default_factory=dict)  # by their columns in front.csv


class MemoryRecord(_Record):
    """What `bayes.memory.Memory` is made from."""

    estimate: list[float]
    summary: list[list[float]]
    weight: float = Field(gt=0)
    kurtosis: float = Field(ge=0)


class OffsetRecord(_Record):
    """How far a site's intercept lies from the formula's."""

    value: float
    draws: list[float]


class PosteriorRecord(FormulaRecord):
    log_evidence: float
    log_prior: float
    priors: dict[str, tuple[float, PositiveFloat]]
    chains: int = Field(ge=1)
    diagnostics: dict[str, float]
    draws: dict[str, list[float]]
    site_offsets: dict[str, OffsetRecord]
    memory: MemoryRecord | None  # None: the formula cannot be updated

    @property
    def count(self) -> int:
        """Of the draws. A yes/no formula without constants has none, and counts one a chain."""
        return max(map(len, self.draws.values()), default=self.chains)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.draws.keys() != self.values.keys():
            raise ValueError("values and draws must name the same constants")
        columns = [*self.draws.values(), *(site.draws for site in self.site_offsets.values())]
        if not self.count or self.count % self.chains or any(len(d) != self.count for d in columns):
            raise ValueError("every constant needs the same number of draws in each chain")
        if min(self.draws.get("sigma", [1.0])) <= 0:
            raise ValueError("sigma must be positive")
        if self.memory:
            rows, count = self.memory.summary, len(columns) - ("sigma" in self.draws)
            if {len(self.memory.estimate) + 1, len(rows) - 1, *map(len, rows)} != {count + 1}:
                raise ValueError("the memory does not match the number of constants")
        return self


class ModelRecord(_Record):
    format_version: int = FORMAT_VERSION
    target: str
    target_mean: float
    target_spread: float = Field(gt=0)
    inputs: list[ColumnRecord]
    encoding: Encoding
    sites: list[SiteRecord] = Field(min_length=1)
    batches: list[BatchRecord] = Field(min_length=1)
    settings: dict[str, Any]
    given: bool  # the formula is the user's own
    drift: DriftRecord | None = None  # of the last update
    validation: ValidationRecord | None = None  # on the last run's rows, as is the next
    agreement: dict[str, AgreementRecord] = Field(default_factory=dict)
    warnings: list[str]
    formulas: list[PosteriorRecord] = Field(min_length=1)  # the chosen one, then its rivals

    @property
    def outcome(self) -> str:
        """What the formula gives."""
        classes = self.encoding.classes
        return f"log odds({self.target} = {classes[1]})" if classes else self.target

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        encoding, variables = self.encoding, {v.name: v for v in self.encoding.variables}
        if [x.name for x in encoding.inputs] != [column.name for column in self.inputs]:
            raise ValueError("the inputs and their encoding do not agree")
        for x in encoding.inputs:
            if x.column not in variables:
                raise ValueError(f"the encoding lacks the column of the input {x.name!r}")
            if x.level not in (None, MISSING_LEVEL):
                level_value(variables[x.column], x.level)
        for level in encoding.classes:
            level_value(encoding.target, level)
        if encoding.classes and not (len(encoding.classes) == 2 and 0 < self.target_mean < 1):
            raise ValueError("a yes/no outcome needs two classes, and a mean between 0 and 1")
        if len(encoding.sites) < 2 * encoding.site_intercepts:
            raise ValueError("site intercepts need two sites")
        for formula in self.formulas:
            if ("sigma" in formula.draws) == bool(encoding.classes):
                raise ValueError("sigma goes with a numeric outcome, and only with that")
            if formula.site_offsets.keys() != set(encoding.sites):
                raise ValueError("the site offsets and the encoding do not agree")
        return self


@dataclass(frozen=True)
class RunRecord:
    """What a run reports beside its model."""

    round_trips: int
    seconds: dict[str, float]
    front: list[FormulaRecord]
    progress: list[tuple[int, float]]  # each generation, and the best score so far
    command: list[str]  # the words of a `bfsr` command that repeats the run
    versions: dict[str, str]
