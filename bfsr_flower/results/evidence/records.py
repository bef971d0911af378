"""The parts of `model.json` that say how good the model is."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveFloat, model_validator

_Ends = Annotated[list[float], Field(min_length=2, max_length=2), AfterValidator(sorted)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class GroupRecord(Record):
    """Rows with like predictions: one point of a calibration plot."""

    rows: int = Field(le=2**53)  # a weight, and so a float
    predicted: float
    observed: float


class BandRecord(GroupRecord):
    """A point of the pooled calibration curve, with the interval of what is `observed`."""

    lower_95: float
    upper_95: float


class FiguresRecord(Record):
    """None: the figure does not apply to this outcome, or the rows do not determine it."""

    rows: int
    rows_undefined: int  # besides those
    events: int | None = None  # rows with a yes, or whose time ended in the event
    rmse: float | None = None
    r2: float | None = None
    coverage_50: float | None = None
    coverage_95: float | None = None
    log_loss: float | None = None
    brier: float | None = None
    auc: float | None = None  # over pairs of rows within a site
    auc_pooled: float | None = None  # over all pairs
    concordance: float | None = None
    calibration_intercept: float | None = None
    calibration_slope: float | None = None
    # With `calibration_slope`, the line that recalibrates the predictor for one site.
    recalibration_intercept: float | None = None
    calibration_groups: list[GroupRecord] = Field(default_factory=list)
    intervals: dict[str, _Ends] = Field(default_factory=dict)  # 95%; by figure


class SubgroupRecord(FiguresRecord):
    predicted: float  # on average, as is the next, which has an interval
    observed: float


FIGURE_TITLES = {  # by the fields of `FiguresRecord`
    "r2": "R²",
    "rmse": "RMSE",
    "coverage_50": "In 50% interval",
    "coverage_95": "In 95% interval",
    "auc": "AUC",
    "auc_pooled": "Pooled AUC",
    "concordance": "Concordance",
    "log_loss": "Log loss",
    "brier": "Brier score",
}


class IntervalRecord(Record):
    value: float
    lower_95: float
    upper_95: float


class ComparisonRecord(Record):
    """The baseline's figures, on those of the formula's rows on which it could be judged."""

    overall: FiguresRecord
    sites: dict[str, FiguresRecord]
    difference: dict[str, IntervalRecord]  # by figure: the formula's less the baseline's
    better: Literal["formula", "baseline"] | None  # None: neither is clearly better


class BetweenSitesRecord(Record):
    """A random-effects summary of one figure, over the sites that give it an interval."""

    sites: int
    mean: float
    lower_95: float
    upper_95: float
    i2: float
    new_site: _Ends | None  # the 95% prediction interval, which needs three sites


class DecisionRecord(Record):
    """The net benefit of treating those whose risk reaches each threshold. Of nobody it is 0."""

    thresholds: list[float]
    formula: list[float]
    treat_all: list[float]
    baseline: list[float] | None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        curves = self.formula, self.treat_all, self.baseline
        if any(own is not None and len(own) != len(self.thresholds) for own in curves):
            raise ValueError("the net benefits do not match the thresholds")
        return self


class SchemeRecord(Record):
    """One way to validate."""

    label: Literal["in-sample", "corrected", "held-out"]
    optimistic: bool
    note: str
    overall: FiguresRecord | None  # of the sites that gave figures
    sites: dict[str, FiguresRecord]
    withheld: dict[str, str]  # why a site gave none
    together: list[str] = Field(default_factory=list)  # the sites that count only in `overall`
    baseline: ComparisonRecord | None = None
    between_sites: dict[str, BetweenSitesRecord] = Field(default_factory=dict)  # by figure
    calibration_curve: list[BandRecord] = Field(default_factory=list)  # of all sites' rows
    decision_curve: DecisionRecord | None = None  # where the prediction is a risk
    subgroups: dict[str, SubgroupRecord] = Field(default_factory=dict)  # of all sites' rows
    subgroups_withheld: list[str] = Field(default_factory=list)  # too small, or by the policies

    @property
    def judges(self) -> int:
        """How many sites' rows `overall` is of."""
        return len(self.sites) + len(self.together)


class ValidationRecord(Record):
    in_sample: SchemeRecord
    held_out: SchemeRecord | None
    leave_site_out: SchemeRecord | None
    corrected: SchemeRecord | None = None
    cross_validated: SchemeRecord | None = None
    external: SchemeRecord | None = None  # only in the result of `validate`


SCHEME_TITLES = {  # by the fields above, the most flattering first
    "in_sample": "Training rows",
    "leave_site_out": "Leaving one site out",
    "corrected": "Expected on new rows",
    "cross_validated": "Cross-validated",
    "held_out": "Rows held out",  # which judge the printed formula, where folds judge others
    "external": "External validation",
}


class StabilityRecord(Record):
    """The share of the folds, or of simulated studies, that keep each input and each term."""

    inputs: dict[str, float]
    terms: dict[str, float]
    formulas: list[str]  # one for each fold, if there were any


class TrendRecord(Record):
    """A test of whether a term's effect changes over time."""

    term: str
    z: float
    p: float


class CurveRecord(Record):
    """The share of a group of like risk that has had no event, at each of the `times`."""

    rows: int
    times: list[float]
    observed: list[float]
    predicted: list[float]


class SurvivalRecord(Record):
    proportional_hazards: dict[str, TrendRecord]  # by constant
    curves: list[CurveRecord]  # from low risk to high


class EstimateRecord(Record):
    value: float
    se: PositiveFloat
    one_step: bool  # and not the maximum likelihood estimate


class AgreementRecord(Record):
    """One constant across the sites that can estimate it, which are at least two."""

    term: str
    sites: dict[str, EstimateRecord] = Field(min_length=2)
    q: float
    p: float
    i2: float
    tau: float
    mean: float  # of a random-effects model, as is the interval
    lower_95: float
    upper_95: float
    robust_p: float
    disagree: bool
    fixed: float | None = None  # the formula's value of a weight that is no constant of it


class CharacteristicRecord(Record):
    """A line of the table of patients."""

    column: str
    level: str | None  # with one, the line's mean is the share of rows that have it


class CohortRecord(Record):
    """A column of that table. The lists have an entry for each line."""

    rows: int
    patients: int
    events: int | None
    means: list[float | None]  # of the recorded values; None if too few, or a policy hides one
    sds: list[float | None]
    imputed: list[int]  # how many values


class StratumRecord(Record):
    """The patients of all sites in one class of the outcome. The lists are as above."""

    rows: int
    recorded: list[int]  # how many values the next two rest on
    missing: list[int | None]  # None where a site's policy blurs it
    counts: list[int | None]  # of a level
    quartiles: list[tuple[float, float, float] | None]  # of a number


class FlowRecord(Record):
    """From the sites' files to the rows that a run fitted, or that it validated on."""

    in_files: int
    no_outcome: int
    missing_values: int  # in other columns
    zero_weight: int
    held_out: int
    used: int
    events: int | None  # among those
    missing: dict[str, int]  # by column, the values whose absence cost their rows


class PatientsRecord(Record):
    characteristics: list[CharacteristicRecord]  # the inputs, and then the outcome
    overall: CohortRecord
    sites: dict[str, CohortRecord]  # but for those of very few patients
    rounded: bool = False  # the sites' own means and SDs, as under secure sums
    pooled: StratumRecord | None = None  # all classes together
    by_outcome: dict[str, StratumRecord] = Field(default_factory=dict)  # but for very small ones
    flow: FlowRecord | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for stratum in filter(None, [self.pooled, *self.by_outcome.values()]):
            lists: list[list[Any]] = [stratum.missing, stratum.counts, stratum.quartiles]
            if {len(stratum.recorded), *map(len, lists)} != {len(self.characteristics)}:
                raise ValueError("a class's figures do not match the characteristics")
        for own in self.overall, *self.sites.values():
            if {len(own.means), len(own.sds), len(own.imputed)} != {len(self.characteristics)}:
                raise ValueError("the figures do not match the characteristics")
            for mean, *sds in zip(own.means, own.sds, self.overall.sds, strict=True):
                if mean is not None and None in sds:
                    raise ValueError("a mean lacks its SD")
        return self
