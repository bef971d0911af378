"""What the user asked for: the columns, a formula if one is given, and the settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..config import AUTO, Config, config_of, flatten
from ..errors import BFSRError, suggest
from ..families import FAMILIES
from ..families.family import ANY_CLASSES, Family
from ..families.numeric import NumericFamily
from ..formulas.parsing import columns_of, split_indicator
from ..protocol.questions import Survey
from ..search import DEFAULT_METHOD, METHODS
from ..tables.cells import level_key
from ..tables.schema import column_key


def _defaults(method: str) -> dict[str, Any]:
    own = {f"search.{key}": value for key, value in METHODS[method].defaults.items()}
    return own | {"method": method}


def make_config(settings: Mapping[str, Any] | None = None, **given: Any) -> Config:
    """The defaults, overridden by dotted keys, and those by each keyword that is not None."""
    flat = dict(settings or {}) | {key: value for key, value in given.items() if value is not None}
    if (name := str(flat.pop("method", DEFAULT_METHOD))) not in METHODS:
        raise BFSRError(f"There is no method {name!r}. {suggest(name, METHODS)}")
    config, method = config_of(_defaults(name) | flat), METHODS[name]
    if config.search.fusion not in method.fusions:
        raise BFSRError(
            f"search.fusion={config.search.fusion} does not go with the method {name!r}, which "
            f"takes {' or '.join(method.fusions)}."
        )
    # Every method can do without what another one may switch on by itself.
    wanted = {key for key, value in changed_settings(config).items() if value is not False}
    for key in wanted.difference(method.own_settings):
        if owners := [repr(other.name) for other in METHODS.values() if key in other.own_settings]:
            raise BFSRError(f"{key} needs the method {' or '.join(owners)}.")
    return config


def obstacle(config: Config) -> str:
    """What needs each site's own answers, and so rules out secure sums; empty if nothing does."""
    reasons = {
        f"the method {config.method!r}, which fuses or compares each site's own fits": (
            not METHODS[config.method].needs_only_totals
        ),
        "validation.by=sites, as totals with and without a site give its own sums away": (
            config.validation.by == "sites"
        ),
    }
    return next(filter(reasons.get, reasons), "")


def check_secure(config: Config) -> None:
    if config.privacy.secure_sums is True and (reason := obstacle(config)):
        raise BFSRError(f"privacy.secure_sums does not go with {reason}. Leave one of them out.")


def changed_settings(config: Config) -> dict[str, Any]:
    """Those that are not the defaults, which a later version's new keys leave alone."""
    own, usual = (
        dict(flatten(c.model_dump())) for c in (config, config_of(_defaults(config.method)))
    )
    return {key: own[key] for key in sorted(own) if key == "method" or own[key] != usual[key]}


def possible_families(config: Config) -> list[type[Family]]:
    """Those that the settings leave, in order of preference."""
    roles, name, every = config.data.roles, config.model.likelihood, list(FAMILIES.values())
    suiting = {f"data.{key}": [kind for kind in every if key in kind.roles] for key in roles}
    if config.data.order:
        suiting["data.order"] = [kind for kind in every if kind.classes == ANY_CLASSES]
    for key, value in (
        ("model.horizon", config.model.horizon),
        ("model.site_baselines", config.model.site_baselines),
        ("data.censored", config.data.censored),
    ):
        if value:
            suiting[key] = [kind for kind in every if kind.is_timed]
    if config.model.site_noise:
        numeric = (kind for kind in every if issubclass(kind, NumericFamily))
        suiting["model.site_noise"] = [kind for kind in numeric if not kind.is_count]
    left, cause = every if name == AUTO else [FAMILIES[name]], f"the likelihood {name!r}"
    for key, kinds in suiting.items():
        if not (left := [kind for kind in left if kind in kinds]):
            others = " or ".join(repr(kind.name) for kind in kinds)
            raise BFSRError(f"{key} does not go with {cause}. It needs {others}.")
        if name == AUTO and kinds != every:
            cause = key
    if not (complete := [kind for kind in left if {*kind.needs} <= roles.keys()]):
        key = left[0].needs[0]
        raise BFSRError(f"The likelihood {left[0].name!r} needs data.{key}. Name that column.")
    return complete


@dataclass(frozen=True)
class Plan:
    target: str
    config: Config
    features: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    formula: str | None = None

    @property
    def judges_family(self) -> bool:
        """Rows of unlike weights, or sites of unlike noise, would pass for heavy tails."""
        config = self.config
        is_even = not (config.data.weights or config.model.site_noise)
        return METHODS[config.method].chooses_family and is_even

    @property
    def chooses_family(self) -> bool:
        return self.judges_family and self.formula is None and self.config.model.likelihood == AUTO

    def survey(self) -> Survey:
        """The columns to ask about. A given formula needs only those that it names."""
        inputs, data = self.features, self.config.data
        if self.formula is not None:
            named = columns_of(self.formula)
            inputs = tuple(named) if inputs is None else (*inputs, *filter(split_indicator, named))
        if inputs is not None:
            if column_key(self.target) in map(column_key, inputs):
                raise BFSRError(f"The target {self.target!r} cannot also be an input.")
            inputs = tuple({column_key(name): name for name in inputs}.values())
        if column_key(self.target) in map(column_key, self.exclude):
            raise BFSRError(f"The target {self.target!r} cannot be excluded.")
        for key, column in data.roles.items():
            if column_key(column) == column_key(self.target):
                raise BFSRError(f"The target {self.target!r} cannot also be data.{key}.")
        if data.event and column_key(data.event) in map(column_key, inputs or ()):
            raise BFSRError(f"The event column {data.event!r} cannot also be an input.")
        if data.entry and column_key(data.entry) == column_key(data.event or ""):
            raise BFSRError(f"{data.entry!r} cannot be both data.entry and data.event.")
        if len(set(map(level_key, data.order))) < len(data.order):
            raise BFSRError("data.order names a level twice.")
        graded = possible_families(self.config)[0].classes == ANY_CLASSES
        further = (*data.roles.values(),), data.event, data.group, graded, data.missing_codes
        classes = (*data.order, *filter(None, [self.config.model.positive_class, data.censored]))
        reading = data.detection_limits, data.missing != "drop"
        return Survey(
            self.target, inputs, self.exclude, data.categorical, *further, classes, *reading
        )
