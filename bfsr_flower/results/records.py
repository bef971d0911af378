"""The contents of `model.json`, format version 3. docs/files.md describes each field."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from pydantic import Field, PositiveFloat, field_validator, model_validator

from ..config import DetectionLimits
from ..families import FAMILIES
from ..families.family import Family
from ..formulas.evaluation import Array
from ..formulas.parsing import is_constant_name, parse
from ..formulas.tree import ONE, Node, inputs
from ..phrases import in_words
from ..statistics.changes import AlarmKind
from ..statistics.curvature import Curvature
from ..statistics.filling import Filler
from ..statistics.site_curvatures import SiteCurvatures
from ..tables.cells import flag_of, level_key
from ..tables.columns import level_value
from ..tables.encoding import EVENT, EXPOSURE, MISSING_LEVEL, Encoding, Input, Kind, Role, Variable
from ..tables.schema import find_column
from .evidence import records as evidence
from .evidence.records import Record
from .imputation_record import ImputationRecord
from .score_record import ScoreRecord
from .wald import WaldRecord
from .wording import Words, one_unit_of, time_unit, words_of

FORMAT_VERSION = 3
DIGESTS = frozenset({"fingerprint", "outline", "run_outline"})  # fields of a batch
_DIGEST = "^[0-9a-f]{16}$"


class SiteRecord(Record):
    name: str
    rows: int = Field(ge=1)
    rows_dropped: int = Field(ge=0)


class BatchRecord(Record):
    """One site's rows in one fit or update."""

    update: int = Field(ge=0)  # 0 for the first fit
    site: str
    rows: int = Field(ge=1, le=2**62)
    patients: int | None = Field(default=None, ge=1, le=2**62)  # in those, with `data.group`
    rows_held_out: int = Field(default=0, ge=0)  # besides those; the fingerprint is of both
    fingerprint: str | None = Field(pattern=_DIGEST)  # see `tables.fingerprints` for all three
    outline: str | None = Field(default=None, pattern=_DIGEST)  # of both, too
    run_outline: str | None = Field(default=None, pattern=_DIGEST)  # of its run's fitted rows
    power: float = Field(gt=0)  # of its likelihood
    imputed: dict[str, int] = Field(default_factory=dict)  # how many values, by column
    retained: float = Field(default=1.0, ge=0, le=1)  # the share of that which is not forgotten

    @property
    def all_rows(self) -> int:
        return self.rows + self.rows_held_out

    @property
    def count(self) -> float:
        """How many rows it now counts as, but for its power."""
        return (self.patients or self.rows) * self.retained


class AlarmRecord(Record):
    kind: AlarmKind
    site: str | None  # None: all new rows together
    input: str | None
    size: float
    p: float


class DriftRecord(Record):
    detected: bool
    inputs: bool
    relation: bool
    new_search_advised: bool
    alarms: list[AlarmRecord]


class ColumnRecord(Record):
    name: str
    mean: float
    spread: float = Field(ge=0)
    low: float
    high: float
    whole: bool = False  # it holds only whole numbers
    quartiles: tuple[float, float, float] | None = None  # of a number's recorded values


class ProfileRecord(Record):
    """The central moments of some inputs and terms over the training rows."""

    columns: list[str] = Field(min_length=1)  # each is a formula without constants
    rows: PositiveFloat  # less what is forgotten
    means: list[float]
    covariances: list[list[float]]
    thirds: list[float]
    fourths: list[float]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        lists = [self.means, *self.covariances, self.thirds, self.fourths]
        if {len(self.covariances), *map(len, lists)} != {len(self.columns)}:
            raise ValueError("the moments do not match the columns")
        return self


class FormulaRecord(Record):
    formula: str
    template: str
    values: dict[str, float]
    complexity: int
    bic: float
    score: float
    error: float  # on the training rows: the family's `error_figure`
    objectives: dict[str, float] = Field(default_factory=dict)  # by their columns in front.csv


class MemoryRecord(Record):
    """What `fitting.memory.Memory` is made from: the curvature of all rows at the estimate."""

    estimate: list[float]
    summary: list[list[float]]
    rows: float = Field(gt=0)
    weight: float = Field(gt=0)
    excess: float
    squared_error: float = Field(ge=0, lt=1e150)
    kurtosis: float = Field(ge=0, le=1e100)
    # With site intercepts, `summary` is within sites, and each site has its weight and means here.
    sites: list[list[float]] = Field(default_factory=list)
    patients: list[list[float]] = Field(default_factory=list)  # the root of their scores
    imputations: list[list[float]] = Field(default_factory=list)  # and of those between imputations

    @classmethod
    def of(
        cls,
        at: Array,
        rows: Curvature | SiteCurvatures,
        scatter: Array | None = None,
        imputed: Array | None = None,
    ) -> Self:
        sites = []
        if isinstance(rows, SiteCurvatures):
            sites, rows = np.column_stack([rows.weights, rows.means]).tolist(), rows.within
        return cls(
            estimate=at.tolist(),
            summary=[*rows.root.tolist(), rows.means.tolist()],
            rows=rows.rows,
            weight=rows.weight,
            excess=rows.excess,
            squared_error=rows.errors[0] / rows.rows,
            kurtosis=rows.kurtosis,
            sites=sites,
            patients=[] if scatter is None else scatter.tolist(),
            imputations=[] if imputed is None else imputed.tolist(),
        )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        rows = self.summary
        if {len(rows) - 1, *map(len, rows)} != {len(self.estimate) + 1}:
            raise ValueError("the memory does not match the number of constants")
        if any(len(own) != len(rows) or own[0] < 0 for own in self.sites):
            raise ValueError("the memory of a site is impossible")
        if any(len(own) != len(self.estimate) for own in (*self.patients, *self.imputations)):
            raise ValueError("the memory of the patients is impossible")
        return self


class BaselineRecord(Record):
    """A regression on all inputs: a predictor in the model's family and link."""

    intercept: float
    weights: dict[str, float]  # by input
    terms: dict[str, float]  # the weights of its further columns, by their formulas
    prior_sds: list[float]  # of those two in turn; 0 for a weight that is not shrunk
    ancillary: list[float]  # the family's parameters, unconstrained
    site_offsets: dict[str, float]
    left_out: list[str]  # inputs that a site's policy refuses
    memory: MemoryRecord  # for an update


class OffsetRecord(Record):
    """How far a site's intercept lies from the formula's, the SD of that, or a site's noise."""

    value: float
    draws: list[float]


class PosteriorRecord(FormulaRecord):
    log_evidence: float
    log_prior: float = Field(le=1e100, ge=-1e100)
    priors: dict[str, tuple[float, PositiveFloat]]
    chains: int = Field(ge=1)
    diagnostics: dict[str, float]
    draws: dict[str, list[float]]
    site_offsets: dict[str, OffsetRecord]  # of the chosen formula only, as is the next
    site_sd: OffsetRecord | None = None  # None without offsets
    site_noise: dict[str, OffsetRecord] = Field(default_factory=dict)  # the first parameter's
    memory: MemoryRecord | None  # None: the formula cannot be updated
    wald: WaldRecord | None = None  # of a given formula that has p-values

    @property
    def count(self) -> int:
        """Of the draws. A yes/no formula without constants has none, and counts one a chain."""
        return max(map(len, self.draws.values()), default=self.chains)

    def p_value(self, name: str) -> float | None:
        """Of a constant being 0. The family's own parameters have none."""
        if not (self.wald and name in self.wald.root):
            return None
        return self.wald.p_value(self.values[name], {name: 1.0})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.draws.keys() != self.values.keys():
            raise ValueError("values and draws must name the same constants")
        if self.wald and self.wald.root.keys() != {*filter(is_constant_name, self.values)}:
            raise ValueError("values and their covariance must name the same constants")
        if bool(self.site_offsets) != bool(self.site_sd):
            raise ValueError("the site offsets and their SD must come together")
        columns = [*self.draws.values(), *(site.draws for site in self.site_offsets.values())]
        noises = [own.draws for own in self.site_noise.values()]
        if any(min([own.value, *own.draws]) <= 0 for own in self.site_noise.values()):
            raise ValueError("a site's noise must be above zero")
        columns += noises
        columns += [self.site_sd.draws] if self.site_sd else []
        if not self.count or self.count % self.chains or any(len(d) != self.count for d in columns):
            raise ValueError("every constant needs the same number of draws in each chain")
        return self


class UnitsRecord(Record):
    """With `search.units`. A pure number's unit is `1`, and `[age]` is whichever age has."""

    columns: dict[str, str]  # as they were stated
    formula: str  # of its value
    parameters: dict[str, str]  # of the chosen formula's constants, and of the noise
    notes: list[str]  # on the units of its fixed numbers, and what is divided by its unit


class WarningRecord(Record):
    code: str
    text: str
    column: str = ""  # if it matters only to a result that uses this column


class DirectionsRecord(Record):
    """What goes with yes, or with the event. New rows that are coded in reverse show by it."""

    event_share: float
    associations: dict[str, float]  # each column's correlation with it, in standard errors


def _own_fields(kind: type[Family]) -> dict[str, type]:
    return {own.name: type(own.default) for own in fields(kind)[len(fields(Family)) :]}


class FamilyRecord(Record):
    name: str
    link: str
    exposure: PositiveFloat = 1.0  # a row's average
    # Its own fields.
    details: dict[str, bool | float | str | tuple[str, ...] | tuple[float, ...]] = Field(
        default_factory=dict
    )

    @field_validator("details")
    @classmethod
    def _in_use(cls, details: dict[str, Any]) -> dict[str, Any]:
        """Earlier survival models hold the step of their times, which no prediction uses."""
        return {name: own for name, own in details.items() if name != "resolution"}

    @classmethod
    def of(cls, family: Family) -> Self:
        own = {name: getattr(family, name) for name in _own_fields(type(family))}
        return cls(name=family.name, link=family.link_name, exposure=family.exposure, details=own)

    def restored(self, mean: float, sd: float) -> Family:
        return FAMILIES[self.name](self.link, mean, sd, self.exposure, **self.details)

    @model_validator(mode="after")
    def _known(self) -> Self:
        if self.name not in FAMILIES:
            raise ValueError(f"this version has no family {self.name!r}; a later one may")
        if self.link not in (link.name for link in FAMILIES[self.name].links):
            raise ValueError(f"the family {self.name!r} has no link {self.link!r}")
        kinds = _own_fields(FAMILIES[self.name])
        if any(type(own) is not kinds.get(name) for name, own in self.details.items()):
            raise ValueError(f"the details are not those of the family {self.name!r}")
        return self


class VariableRecord(Record):
    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    missing_codes: tuple[str, ...] = ()
    detection_limits: DetectionLimits = "refuse"
    reference: str = ""
    may_be_absent: bool = False


class InputRecord(Record):
    column: str
    level: str | None = None
    fill: float | None = None


class EncodingRecord(Record):
    """How to read a table. It has its own classes, so that the protocol is free to change."""

    target: VariableRecord
    classes: tuple[str, ...]
    variables: tuple[VariableRecord, ...]
    inputs: tuple[InputRecord, ...]
    roles: dict[str, VariableRecord]
    sites: tuple[str, ...]  # those with intercepts of their own
    event_classes: tuple[str, ...] = ()
    weight_unit: PositiveFloat = 1.0
    imputation: ImputationRecord | None = None
    fills_predictions: bool = False

    @classmethod
    def of(cls, encoding: Encoding) -> Self:
        inputs = tuple(
            replace(x, fill=None) if x.column in encoding.dropped_for else x
            for x in encoding.inputs
        )
        own = asdict(replace(encoding, inputs=inputs, imputation=None))
        own["imputation"] = encoding.imputation and ImputationRecord.of(encoding.imputation)
        del own["holdout"], own["subgroups"], own["dropped_for"]  # which are for one run
        own["roles"] = {role.key: asdict(role.variable) for role in encoding.roles}
        own["event_classes"] = [level for role in encoding.roles for level in role.classes]
        return cls(**own)

    def restored(self) -> Encoding:
        target = Variable(**dict(self.target))
        variables = tuple(Variable(**dict(own)) for own in self.variables)
        inputs = tuple(Input(**dict(own)) for own in self.inputs)
        roles = tuple(
            Role(key, Variable(**dict(own)), self.event_classes * (key == EVENT))
            for key, own in sorted(self.roles.items())
        )
        return Encoding(
            target,
            self.classes,
            variables,
            inputs,
            roles,
            self.sites,
            weight_unit=self.weight_unit,
            imputation=self.imputation.restored() if self.imputation else None,
            fills_predictions=self.fills_predictions,
        )


@lru_cache(
    maxsize=64
)  # not kept in a record, since trees hold hashes that differ between processes
def _parsed(text: str, names: tuple[str, ...]) -> Node:
    return parse(text, lambda name: find_column(name, names))


class ModelRecord(Record):
    format_version: int = FORMAT_VERSION
    target: str
    target_mean: float
    target_spread: float = Field(gt=0)
    inputs: list[ColumnRecord]
    stored_family: FamilyRecord = Field(alias="family")
    stored_encoding: EncodingRecord = Field(alias="encoding")
    rare_levels: tuple[str, ...] = ()  # the columns in which some rows had a level left unnamed
    sites: list[SiteRecord] = Field(min_length=1)
    batches: list[BatchRecord] = Field(min_length=1)
    settings: dict[str, Any]
    given: bool  # the formula is the user's own
    secure_sums: bool = False  # whether the last fit or update ran on them
    units: UnitsRecord | None = None
    drift: DriftRecord | None = None  # of the last update
    validation: evidence.ValidationRecord | None = None  # on the last run's rows, as is the next
    agreement: dict[str, evidence.AgreementRecord] = Field(default_factory=dict)
    stability: evidence.StabilityRecord | None = None
    confirmation: dict[str, evidence.IntervalRecord] | None = None  # from the held-out rows alone
    survival: evidence.SurvivalRecord | None = None
    profile: ProfileRecord | None = None  # of all rows so far; None if they came in format 1
    patients: evidence.PatientsRecord | None = None  # the last run's training rows
    baseline: BaselineRecord | None = None
    no_baseline: str = ""  # why there is none, as a sentence
    score: ScoreRecord | None = None  # if the formula is one
    directions: DirectionsRecord | None = None  # in the rows of the first fit
    warnings: list[WarningRecord]
    # In the result of `validate`, whose own are above: those of the run that made the model.
    development_warnings: list[WarningRecord] = Field(default_factory=list)
    details: list[WarningRecord] = Field(default_factory=list)  # on columns that it does not use
    formulas: list[PosteriorRecord] = Field(min_length=1)  # the chosen one, then its rivals

    @cached_property
    def encoding(self) -> Encoding:
        return self.stored_encoding.restored()

    @cached_property
    def predicting(self) -> Encoding:
        """As a prediction reads a table: an input's `fill` is its mean, or None if it is needed."""
        encoding, model = self.encoding, self.encoding.imputation
        fills: list[float | None] = [x.fill for x in encoding.inputs]
        if not encoding.fills_predictions:
            fills, model = [None] * len(fills), None
        for i, scale in enumerate(model.scales if model else ()):
            if model and fills[i] is not None:
                fills[i] = float(scale.plain(model.moments[0][i]))
        inputs = tuple(
            replace(x, fill=fill) for x, fill in zip(encoding.inputs, fills, strict=True)
        )
        return replace(encoding, inputs=inputs, imputation=model)

    def filling(self) -> "ModelRecord":
        """The same model, with predictions that fill gaps as far as it knows how."""
        encoding = self.stored_encoding.model_copy(update={"fills_predictions": True})
        fields = {name: getattr(self, name) for name in ModelRecord.model_fields}
        fields["stored_encoding"] = encoding
        return ModelRecord.model_construct(**fields)  # a copy would keep what is cached

    @cached_property
    def filler(self) -> Filler | None:
        """Of a prediction's gaps. Models from before format 3 have none, and take the means."""
        return self.predicting.filler(self.used)

    @cached_property
    def family(self) -> Family:
        return self.stored_family.restored(self.target_mean, self.target_spread)

    @property
    def names(self) -> tuple[str, ...]:
        """Of the inputs."""
        return tuple(column.name for column in self.inputs)

    def tree(self, text: str) -> Node:
        return _parsed(text, self.names)

    @property
    def printed(self) -> Node:
        """The chosen formula, with its constants as numbers."""
        return self.tree(self.formulas[0].formula)

    @property
    def template(self) -> Node:
        return self.tree(self.formulas[0].template)

    @property
    def used(self) -> set[int]:
        """The inputs that a prediction needs."""
        return inputs(self.printed) | inputs(self.template)

    def rare_level_counts_as(self, variable: Variable) -> str:
        """In words. Such a row has 0 for every level, as have the levels without a term."""
        used = (self.encoding.inputs[i] for i in self.used)
        with_term = {level_key(x.level) for x in used if x.column == variable.name and x.level}
        others = [level for level in variable.levels if level_key(level) not in with_term]
        return " or ".join(others) or "none of the known ones"

    @property
    def known_sites(self) -> list[str]:
        """Those whose predictions are their own."""
        return [*(self.formulas[0].site_offsets or self.formulas[0].site_noise)]

    @property
    def words(self) -> Words:
        return words_of(self.family, self.time_unit)

    @property
    def time_unit(self) -> str:
        """Of the target, if that is known."""
        return time_unit(self.target, self.units.columns.get(self.target) if self.units else None)

    @property
    def _event_named(self) -> str:
        """Its column, and its class if that is no mere yes. Empty if neither says anything."""
        if not (event := self.encoding.role(EVENT)):
            return ""
        *others, happened = self.stored_encoding.event_classes
        if flag_of(happened) != 1 or len(others) > 1:
            return f"{event.name} = {happened}"
        return "" if event.name.casefold() == "event" else event.name

    def worded(self, template: str, spelt: Callable[[str], str] = str, **more: str) -> str:
        """One of the `words`, with the user's names `spelt` for where it will stand."""
        exposure, classes = self.encoding.role(EXPOSURE), self.encoding.classes
        return template.format(
            target=spelt(self.target),
            positive=spelt(classes[-1]) if classes else "",
            levels=" < ".join(map(spelt, classes)),
            event=spelt(event.name) if (event := self.encoding.role(EVENT)) else "",
            the_event=f"the event ({spelt(name)})" if (name := self._event_named) else "the event",
            competing=in_words([*map(spelt, self.stored_encoding.event_classes[1:-1])]),
            per_exposure=f" per {spelt(one_unit_of(exposure.name))}" if exposure else "",
            **more,
        )

    @property
    def outcome(self) -> str:
        """What the formula gives."""
        return self.worded(self.words.formula)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        encoding, variables = self.encoding, {v.name: v for v in self.encoding.variables}
        if tuple(x.name for x in encoding.inputs) != self.names:
            raise ValueError("the inputs and their encoding do not agree")
        if self.score and not {item.input for item in self.score.items} <= {*self.names}:
            raise ValueError("the score has an item of an unknown input")
        if encoding.imputation and len(encoding.imputation.scales) != len(self.inputs):
            raise ValueError("the inputs and their imputation do not agree")
        for x in encoding.inputs:
            if x.column not in variables:
                raise ValueError(f"the encoding lacks the column of the input {x.name!r}")
            if x.level not in (None, MISSING_LEVEL):
                level_value(variables[x.column], x.level)
        for variable in encoding.variables:
            if variable.reference:
                level_value(variable, variable.reference)
        for level in encoding.classes:
            level_value(encoding.target, level)
        family = self.family
        roles, noises = {*self.stored_encoding.roles}, self.formulas[0].site_noise
        if noises and noises.keys() != {batch.site for batch in self.batches}:
            raise ValueError("the sites' noise and the batches do not agree")
        for role in encoding.roles:
            for level in role.classes:
                level_value(role.variable, level)
        if not (
            family.takes(count := len(encoding.classes))
            and len(family.class_responses(ONE)) in (0, count)
            and {*family.needs} <= roles <= {*family.roles}
            and min(kinds := len(self.stored_encoding.event_classes), 2) == 2 * (EVENT in roles)
            and (kinds > 2) == self.stored_family.details.get("competes", False)
            and (family.parameter_names or not noises)
        ):
            raise ValueError("the family and the encoding do not agree")
        with np.errstate(all="ignore"):
            if not 0 < family.spread + abs(family.centre) < np.inf:
                raise ValueError("the family's outcome cannot have this mean")
        if len(encoding.sites) == 1:
            raise ValueError("site intercepts need two sites")
        for formula in self.formulas:
            own = {name for name in formula.draws if not is_constant_name(name)}
            if own != set(family.reported_names):
                raise ValueError("the parameters are not those of the family")
            if np.isnan(family.unconstrained(formula.draws, formula.count)).any():
                raise ValueError("a parameter of the family has an impossible value")
            if formula.memory and len(formula.memory.sites) != len(encoding.sites):
                raise ValueError("the memory and the encoding do not agree")
        if self.formulas[0].site_offsets.keys() != set(encoding.sites):
            raise ValueError("the site offsets and the encoding do not agree")
        if (plain := self.baseline) and not (
            plain.weights.keys() <= set(self.names)
            and len(plain.ancillary) == len(family.ancillary)
            and len(plain.memory.estimate) == 1 + len(plain.prior_sds) + len(plain.ancillary)
            and len(plain.prior_sds) == len(plain.weights) + len(plain.terms)
            and len(plain.memory.sites) == len(plain.site_offsets) == len(encoding.sites)
        ):
            raise ValueError("the baseline and the encoding do not agree")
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
