"""The one configuration schema. `--set`, Python and Flower's run config all fill it."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from . import setting_texts as texts
from .cautions import Code, DoubtCode
from .errors import BFSRError, suggest
from .families import FAMILIES
from .formulas.operators import BY_SPELLING, DEFAULT_SPELLINGS
from .formulas.units import read_unit

AUTO = "auto"  # the likelihood that the columns suggest
OBJECTIVES = ("bic", "size", "weighted_error", "kendall", "wasserstein")
MCMC_SAMPLERS = ("nuts", "hmc", "metropolis")


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


_S = TypeVar("_S", bound=_Section)


class SearchConfig(_Section):
    """Fields without a default here take the method's."""

    population: int = Field(ge=2, le=10_000)
    offspring: int = Field(ge=1, le=20_000)
    generations: int = Field(ge=0, le=100_000)
    max_size: int = Field(default=40, ge=3, le=200)
    size_penalty: float = Field(ge=0)
    fusion: Literal["exact", "laplace", "fedavg"]
    operators: texts.Names = Field(default=DEFAULT_SPELLINGS, min_length=1)
    required: texts.Names = ()
    guesses: texts.Formulas = ()
    terms: texts.Formulas = ()
    increasing: texts.Names = ()
    decreasing: texts.Names = ()
    form: Literal["free", "additive"] = "free"
    units: texts.ColumnUnits = Field(default_factory=dict)
    initial_values: texts.Values = Field(default_factory=dict)
    time_limit: float | None = Field(default=None, gt=0)
    objectives: texts.Names = Field(default=("bic",), min_length=1)
    temperature: float = Field(default=1.0, ge=0, le=1)
    recommend: Literal["worst_site", "mean_site"] = "worst_site"

    @field_validator("objectives")
    @classmethod
    def _known_objectives(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in OBJECTIVES:
                raise ValueError(f"{name!r} is no objective; choose from {', '.join(OBJECTIVES)}")
        if set(names) == {"size"}:
            raise ValueError("size needs an objective beside it that measures the fit")
        return tuple(dict.fromkeys(names))

    @field_validator("operators")
    @classmethod
    def _known(cls, spellings: tuple[str, ...]) -> tuple[str, ...]:
        for spelling in spellings:
            if spelling not in BY_SPELLING:
                raise ValueError(
                    f"{spelling!r} is no operator; choose from {' '.join(BY_SPELLING)}"
                )
        return spellings

    @field_validator("units")
    @classmethod
    def _known_units(cls, units: dict[str, str]) -> dict[str, str]:
        for name, text in units.items():
            try:
                read_unit(text)
            except BFSRError as error:
                raise ValueError(f"as the unit of {name!r}, {error}") from None
        return units

    @property
    def ops(self) -> tuple[str, ...]:
        """The operators by their names in trees, in one order however they were listed."""
        return tuple(sorted({BY_SPELLING[spelling] for spelling in self.operators}))


class PosteriorConfig(_Section):
    sampler: Literal["smc", "nuts", "hmc", "metropolis", "laplace"] = "smc"
    draws: int = Field(default=1000, ge=100, le=100_000)
    max_models: int = Field(default=5, ge=1, le=100)
    priors: texts.Beliefs = Field(default_factory=dict)
    bounds: texts.Ranges = Field(default_factory=dict)


class UpdateConfig(_Section):
    forgetting: float = Field(default=1.0, ge=0.001, le=1)


class ValidationConfig(_Section):
    fraction: float = Field(default=0.0, ge=0, le=0.9)
    folds: int = Field(default=0, ge=0, le=20)
    by: Literal["rows", "sites"] = "rows"
    subgroups: texts.Names = ()


_Level = Annotated[str | None, BeforeValidator(lambda v: v if v is None else str(v))]
# What a value such as <0.5 counts as.
DetectionLimits = Literal["refuse", "limit", "half", "root_two"]


class DataConfig(_Section):
    missing: Literal["multiple", "impute", "drop"] = "multiple"
    missing_codes: texts.Codes = ()
    detection_limits: DetectionLimits = "refuse"
    categorical: texts.Names = ()
    reference: texts.ColumnLevels = Field(default_factory=dict)
    exposure: texts.Column = None
    event: texts.Column = None
    censored: _Level = None
    entry: texts.Column = None
    weights: texts.Column = None
    group: texts.Column = None
    order: texts.Levels = ()
    accept: texts.Names = ()

    @field_validator("accept")
    @classmethod
    def _known_codes(cls, items: tuple[str, ...]) -> tuple[str, ...]:
        for code, _ in map(texts.accepted_item, items):
            if code not in get_args(Code):
                raise ValueError(f"{code!r} is no code. {suggest(code, get_args(DoubtCode))}")
        return items

    @property
    def roles(self) -> dict[str, str]:
        """The columns that are neither inputs nor the target, by their keys here."""
        keys = "entry", "event", "exposure", "group", "weights"
        named = {key: getattr(self, key) for key in keys}
        return {key: column for key, column in named.items() if column is not None}


class ModelConfig(_Section):
    likelihood: str = AUTO
    positive_class: _Level = None
    site_intercepts: bool | Literal["auto"] = "auto"
    site_noise: bool = False
    site_baselines: bool = False
    horizon: float | None = Field(default=None, gt=0)

    @field_validator("likelihood")
    @classmethod
    def _known(cls, name: str) -> str:
        if name != AUTO and name not in FAMILIES:
            raise ValueError(f"choose from {', '.join([AUTO, *sorted(FAMILIES)])}")
        return name


class PrivacyConfig(_Section):
    secure_sums: bool | Literal["auto"] = "auto"


class Config(_Section):
    method: str
    seed: int = Field(default=0, ge=0)
    search: SearchConfig
    posterior: PosteriorConfig
    data: DataConfig
    model: ModelConfig
    update: UpdateConfig
    validation: ValidationConfig
    privacy: PrivacyConfig

    def with_size_limit(self, nodes: int) -> "Config":
        """Unless the user has set one."""
        if "max_size" in self.search.model_fields_set:
            return self
        search = self.search.model_copy(update={"max_size": nodes})
        return self.model_copy(update={"search": search})


class PartitionConfig(_Section):
    """How a simulation deals one table to sites. The default is the paper's hardest setting."""

    clients: int = Field(default=3, ge=1, le=10_000)
    size_ratio: float | None = Field(default=None, gt=0, le=1)  # the last site's over the first's
    gamma: float | None = Field(default=None, gt=0, le=1)  # a site's size over the one before
    alpha: float = Field(default=1.0, gt=0)
    skew: Literal["target", "inputs"] = "target"
    rows: int | None = Field(default=None, ge=1)
    site_column: str | None = None
    pooled: bool = False

    @property
    def last_share(self) -> float:
        return self.gamma ** (self.clients - 1) if self.gamma else self.size_ratio or 0.1


_SECTIONS = {key: own for key, own in Config.__annotations__.items() if issubclass(own, _Section)}
PARTITION = "partition."
KEYS = (
    "method",
    "seed",
    *(f"{name}.{key}" for name, section in _SECTIONS.items() for key in section.model_fields),
)


def _validated(section: type[_S], values: Mapping[str, Any], prefix: str = "") -> _S:
    try:
        return section(**values)
    except ValidationError as error:
        first = error.errors()[0]
        key = prefix + ".".join(map(str, first["loc"][:2]))
        cause = first["msg"].removeprefix("Value error, ")
        raise BFSRError(f"The setting {key} cannot be {first['input']!r}: {cause}.") from None


def make_partition(settings: Mapping[str, Any]) -> PartitionConfig:
    """From those dotted keys that start with `partition.`."""
    values = {k.removeprefix(PARTITION): v for k, v in settings.items() if k.startswith(PARTITION)}
    for key in sorted(values.keys() - PartitionConfig.model_fields.keys()):
        hint = suggest(PARTITION + key, [PARTITION + name for name in PartitionConfig.model_fields])
        raise BFSRError(f"There is no setting {PARTITION + key!r}. {hint}")
    config = _validated(PartitionConfig, values, PARTITION)
    if config.gamma and config.size_ratio:
        raise BFSRError("Give partition.size_ratio or partition.gamma, not both.")
    return config


def config_of(settings: Mapping[str, Any]) -> Config:
    """From dotted keys, which must hold the method's defaults too."""
    nested: dict[str, Any] = {name: {} for name in _SECTIONS}
    for key, value in settings.items():
        if key not in KEYS:
            raise BFSRError(f"There is no setting {key!r}. {suggest(str(key), KEYS)}")
        section, _, name = key.rpartition(".")
        (nested[section] if section else nested)[name] = value
    return _validated(Config, nested)


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as dotted keys with their values."""
    for key, value in nested.items():
        if isinstance(value, Mapping) and prefix + key not in KEYS:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
