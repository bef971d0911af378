"""The one configuration schema. `--set`, Python and Flower's run config all fill it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from .errors import BFSRError, suggest
from .formulas.operators import BY_SPELLING, DEFAULT_SPELLINGS
from .formulas.parsing import in_backticks

OBJECTIVES = ("bic", "size", "weighted_error", "kendall", "wasserstein")
MCMC_SAMPLERS = ("nuts", "hmc", "metropolis")


def _split(text: str, separator: str = ",") -> tuple[str, ...]:
    """The items of a list such as `a, b`. A separator inside backticks is part of its item."""
    items = re.findall(rf"(?:`[^`]*`|[^{separator}])+", text)
    return tuple(item.strip() for item in items if item.strip())


def column_names(text: str) -> tuple[str, ...]:
    """A list of columns, each of which may be in backticks."""
    return tuple(
        name[1:-1].replace("``", "`") if re.fullmatch("`.+`", name) else name
        for name in _split(text)
    )


def names_text(names: Iterable[str]) -> str:
    """The reverse of `column_names`."""
    return ",".join(in_backticks(name) if re.search(r"[,`\[\]]", name) else name for name in names)


def _from_text(read: Callable[[str], Any]) -> BeforeValidator:
    """Accept a list as text too, with or without square brackets."""

    def convert(value: Any) -> Any:
        return (
            read(re.sub(r"^\[(?![^\[\]=]*=[^\[\]]*\].)(.*)\]$", r"\1", value))
            if isinstance(value, str)
            else value
        )

    return BeforeValidator(convert)


def _read_priors(value: Any) -> Any:
    """`c1=normal(0.5, 0.1), c2=...`, or a mapping to such texts or to pairs of mean and SD."""
    if isinstance(value, str):
        value = parse_assignments(re.findall(r"[^,;(\s][^,;(]*(?:\([^)]*\)?)?", value.strip("[]")))
    if not isinstance(value, Mapping):
        return value
    priors = dict(value)
    for name, prior in value.items():
        if isinstance(prior, str):
            if not (match := re.fullmatch(r"normal\s*\((.*),(.*)\)", prior.strip().lower())):
                raise ValueError("write each prior as c1=normal(MEAN,SD)")
            priors[name] = tuple(part.strip() for part in match.groups())
    return priors


Names = Annotated[tuple[str, ...], _from_text(column_names)]
Formulas = Annotated[tuple[str, ...], _from_text(lambda text: _split(text, ";"))]
Beliefs = Annotated[
    dict[
        str,
        tuple[
            Annotated[float, Field(ge=-1e100, le=1e100)],
            Annotated[float, Field(ge=1e-100, le=1e100)],
        ],
    ],
    BeforeValidator(_read_priors),
]
Values = Annotated[dict[str, float], _from_text(lambda text: parse_assignments(_split(text)))]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


_S = TypeVar("_S", bound=_Section)


class SearchConfig(_Section):
    """Fields without a default here take the method's, from `METHOD_DEFAULTS`."""

    population: int = Field(ge=2, le=10_000)
    offspring: int = Field(ge=1, le=20_000)
    generations: int = Field(ge=0, le=100_000)
    max_size: int = Field(default=40, ge=3, le=200)
    size_penalty: float = Field(ge=0)
    fusion: Literal["exact", "laplace", "fedavg"]
    operators: Names = Field(default=DEFAULT_SPELLINGS, min_length=1)
    required: Names = ()
    guesses: Formulas = ()
    initial_values: Values = Field(default_factory=dict)
    time_limit: float | None = Field(default=None, gt=0)
    objectives: Names = Field(default=("bic",), min_length=1)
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

    @property
    def ops(self) -> tuple[str, ...]:
        """The operators by their names in trees, in one order however they were listed."""
        return tuple(sorted({BY_SPELLING[spelling] for spelling in self.operators}))


class PosteriorConfig(_Section):
    sampler: Literal["smc", "nuts", "hmc", "metropolis", "laplace"] = "smc"
    draws: int = Field(default=1000, ge=100, le=100_000)
    max_models: int = Field(default=5, ge=1, le=100)
    priors: Beliefs = Field(default_factory=dict)


class UpdateConfig(_Section):
    forgetting: float = Field(default=1.0, ge=0.001, le=1)


class ValidationConfig(_Section):
    fraction: float = Field(default=0.0, ge=0, le=0.9)


class DataConfig(_Section):
    missing: Literal["drop", "impute"] = "drop"
    categorical: Names = ()


class ModelConfig(_Section):
    likelihood: Literal["auto", "gaussian", "bernoulli"] = "auto"
    positive_class: Annotated[str | None, BeforeValidator(lambda v: v if v is None else str(v))] = (
        None
    )
    site_intercepts: bool = False


class Config(_Section):
    method: str
    seed: int = Field(default=0, ge=0)
    search: SearchConfig
    posterior: PosteriorConfig
    data: DataConfig
    model: ModelConfig
    update: UpdateConfig
    validation: ValidationConfig

    def changes(self) -> dict[str, Any]:
        """The settings that are not the defaults, which a later version's new keys leave alone."""
        own, usual = (
            dict(flatten(c.model_dump())) for c in (self, make_config(method=self.method))
        )
        return {key: own[key] for key in sorted(own) if key == "method" or own[key] != usual[key]}

    def for_yes_no(self) -> "Config":
        """A yes/no row says less than a measurement does, and a score is meant to be short."""
        if "max_size" in self.search.model_fields_set:
            return self
        return self.model_copy(update={"search": self.search.model_copy(update={"max_size": 30})})


class PartitionConfig(_Section):
    """How a simulation deals one table to sites. The default is the paper's hardest setting."""

    clients: int = Field(default=3, ge=1, le=10_000)
    size_ratio: float | None = Field(
        default=None, gt=0, le=1
    )  # the last site's size over the first's
    gamma: float | None = Field(default=None, gt=0, le=1)  # a site's size over the one before
    alpha: float = Field(default=1.0, gt=0)
    skew: Literal["target", "inputs"] = "target"
    rows: int | None = Field(default=None, ge=1)
    site_column: str | None = None
    pooled: bool = False

    @property
    def last_share(self) -> float:
        return self.gamma ** (self.clients - 1) if self.gamma else self.size_ratio or 0.1


DEFAULT_METHOD = "exact"
METHOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "exact": {
        "population": 10,
        "offspring": 400,
        "generations": 17,
        "size_penalty": 1.0,
        "fusion": "exact",
    },
    "paper": {
        "population": 100,
        "offspring": 100,
        "generations": 100,
        "size_penalty": 0.0,
        "fusion": "fedavg",
    },
}
METHOD_DEFAULTS["mean_shift"] = METHOD_DEFAULTS["paper"]  # it fits nothing, so fuses nothing
METHOD_DEFAULTS["multi_objective"] = METHOD_DEFAULTS["exact"] | {
    "population": 40,
    "generations": 19,
}
_SECTIONS: dict[str, type[_Section]] = {
    "search": SearchConfig,
    "posterior": PosteriorConfig,
    "data": DataConfig,
    "model": ModelConfig,
    "update": UpdateConfig,
    "validation": ValidationConfig,
}
PARTITION = "partition."
KEYS = (
    "method",
    "seed",
    *(f"{name}.{key}" for name, section in _SECTIONS.items() for key in section.model_fields),
)


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Texts of the form KEY=VALUE as a mapping."""
    settings = {}
    for assignment in assignments:
        key, sign, value = assignment.partition("=")
        if not sign:
            raise BFSRError(f"The setting {assignment!r} has no value. Write it as KEY=VALUE.")
        settings[key.strip()] = value.strip()
    return settings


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


def make_config(settings: Mapping[str, Any] | None = None, **given: Any) -> Config:
    """The defaults, overridden by dotted keys, and those by each keyword that is not None."""
    flat = dict(settings or {}) | {key: value for key, value in given.items() if value is not None}
    for key in flat:
        if key not in KEYS:
            raise BFSRError(f"There is no setting {key!r}. {suggest(str(key), KEYS)}")
    method = str(flat.pop("method", DEFAULT_METHOD))
    if method not in METHOD_DEFAULTS:
        raise BFSRError(f"There is no method {method!r}. {suggest(method, METHOD_DEFAULTS)}")
    nested: dict[str, Any] = {name: {} for name in _SECTIONS}
    nested["search"] |= METHOD_DEFAULTS[method]
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (nested[section] if section else nested)[name] = value
    config = _validated(Config, {"method": method, **nested})
    if (config.search.fusion == "exact") != (METHOD_DEFAULTS[method]["fusion"] == "exact"):
        raise BFSRError(
            f"search.fusion={config.search.fusion} does not go with the method {method!r}. The "
            "methods 'exact' and 'multi_objective' use the fusion 'exact', and the others use "
            "'fedavg' or 'laplace'."
        )
    for key in ("objectives", "temperature", "recommend"):
        changed = getattr(config.search, key) != SearchConfig.model_fields[key].default
        if changed and method != "multi_objective":
            raise BFSRError(f"search.{key} needs the method 'multi_objective'.")
    if config.model.site_intercepts and method != "exact":
        raise BFSRError("model.site_intercepts needs the method 'exact'.")
    return config


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as dotted keys with their values."""
    for key, value in nested.items():
        if isinstance(value, Mapping) and prefix + key not in KEYS:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def setting_text(key: str, value: Any) -> str:
    """A setting's value as `--set` takes it."""
    if isinstance(value, Mapping):
        own = "normal({0[0]!r},{0[1]!r})" if key == "posterior.priors" else "{!r}"
        return ",".join(f"{name}={own.format(item)}" for name, item in value.items())
    if isinstance(value, tuple | list):
        return ";".join(value) if key == "search.guesses" else names_text(value)
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


def as_options(settings: Mapping[str, Any]) -> list[str]:
    return [
        word
        for key, value in settings.items()
        for word in (
            ["--set", f"{key}={setting_text(key, value)}"] if "." in key else [f"--{key}={value}"]
        )
    ]
