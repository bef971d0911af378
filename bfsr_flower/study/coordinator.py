"""What every study shares: one dialogue for the formulas, their posterior and validation."""

import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import metadata
from typing import Any, get_args

from ..cautions import Caution, Code, Doubt
from ..config import AUTO, Config
from ..fitting.problem import Candidate, Findings, Problem
from ..formulas.parsing import columns_of, is_constant_name
from ..protocol.dialogue import Dialogue, together
from ..protocol.questions import Subject
from ..protocol.secure.keys import FEWEST_SITES, check_count
from ..results import records
from ..results.evidence.verdict import poor_sites
from ..results.model import Model
from ..results.records import ModelRecord
from ..search.method import Method
from ..search.reference.regression import Reference
from .choice import as_found, revised
from .grouping import presented
from .handshake.data_checks import with_imputation_of
from .handshake.doubts import settle
from .handshake.stage import Introductions
from .handshake.unlike_sites import directions
from .monitor import Monitor
from .outcome_model import with_adjusted_intervals
from .plan import changed_settings, check_secure, obstacle
from .posterior.checks import posterior_warnings
from .posterior.inference import Inference
from .posterior.stage import infer
from .presentation import front
from .score.card import Scoring, card
from .selection import Infer, allowing_for_choice
from .site_noise import Widths, with_site_noise
from .units import units_record
from .unseen.confirmation import confirm
from .validation.baseline import Baseline, check_baseline, fit_baseline
from .validation.census import Histogram, Quartiles, census, updated_quartiles
from .validation.corrected import with_correction
from .validation.patients import patients_table
from .validation.predictors import as_printed
from .validation.stage import validate


@dataclass(frozen=True)
class Groundwork:
    """What a study has established when its posterior stage begins."""

    problem: Problem
    method: Method  # whose prior the posterior takes
    findings: Findings
    sites: list[records.SiteRecord]
    batches: list[records.BatchRecord]
    given: bool
    met: Introductions  # this run's sites
    drift: records.DriftRecord | None = None
    noise: Widths = field(default_factory=dict)
    profile: records.ProfileRecord | None = None  # of the old rows, in an update
    adjusts_intervals: bool = False
    baseline: Candidate | None = None  # the stored one, in an update
    reference: Reference | None = None  # of the search
    rare_levels: tuple[str, ...] = ()  # the columns in which earlier rows had any
    quartiles: tuple[Quartiles | None, ...] = ()  # of each input in the old rows, in an update
    scoring: Scoring | None = None  # if the formula is a score

    def fit_baseline(self) -> Dialogue[Baseline]:
        if self.scoring:
            return Baseline(None, "A score is compared with the formula that it was made from.")
        given = self.findings.supported[0].tree if self.given else None
        return (
            yield from fit_baseline(
                self.problem, self.met.sites, self.baseline, given, self.reference
            )
        )


class Study(ABC):
    subject = Subject()

    def __init__(self, config: Config, monitor: Monitor | None = None) -> None:
        self._settings = changed_settings(config)
        self.is_secure = config.privacy.secure_sums is True
        self._config, self.monitor = config, monitor or Monitor()
        self._warnings: list[Caution] = []
        self._progress: list[tuple[int, float]] = []
        self.file_options: list[str] = []  # of the command line, on how the sites were set up
        self.round_trips = 0
        self.key_agreements = 0  # round trips that the runtime has added
        self._introduced = 0.0  # when the handshake ended
        self._seconds = {"search": 0.0, "posterior": 0.0}
        self._front: list[records.FormulaRecord] = []
        # What only a runtime that holds all sites' rows can see, once they have described them.
        self.local_doubts: Callable[[], Iterable[Doubt]] = tuple

    def expect(self, sites: int, guarded: bool = False) -> None:
        """The runtime says how many sites there are, or 0 if it has yet to learn that.

        They are `guarded` if they are real nodes, or stand for those under a policy.
        """
        if self._config.privacy.secure_sums == AUTO:
            self.is_secure = guarded and sites >= FEWEST_SITES and not obstacle(self._config)
        if self.is_secure and sites:
            check_count(sites)

    def run(self) -> Dialogue[Model]:
        dialogue, result, started = self._stages(), None, time.perf_counter()
        while True:
            try:
                ask = dialogue.send(result)
            except StopIteration as stop:
                record = _with_verdicts(stop.value)
                break
            result = yield ask
            self.round_trips += 1
        seconds = self._seconds | {"total": time.perf_counter() - started}
        command = self._command() + self.file_options
        trips = self.round_trips + self.key_agreements
        run = records.RunRecord(trips, seconds, self._front, self._progress, command, _versions())
        return Model(record, run)

    def _settle(self, doubts: Iterable[Doubt], unused: Collection[str] = ()) -> None:
        """`unused` are the columns that the result is known not to need."""
        self._warnings += settle([*doubts, *self.local_doubts()], self._config.data.accept, unused)

    @property
    @abstractmethod
    def identity(self) -> str:
        """Differs between studies that would not ask the same."""

    @abstractmethod
    def _command(self) -> list[str]:
        """The words of a `bfsr` command that would run this study."""

    @abstractmethod
    def _stages(self) -> Dialogue[ModelRecord]: ...


class Modelling(Study):
    """A study that makes a model."""

    _validates = True  # or else it leaves that to whoever asked for the model
    _directions: records.DirectionsRecord | None = None  # of the first fit, in an update

    def __init__(self, config: Config, monitor: Monitor | None = None) -> None:
        check_secure(config)
        super().__init__(config, monitor)

    def _model(self, preparation: Dialogue[Groundwork]) -> Dialogue[ModelRecord]:
        """The `preparation` is the handshake, and gives the formulas that get a posterior."""
        config = self._config
        work = yield from preparation
        problem, schema, sampling = work.problem, work.problem.schema, time.perf_counter()
        sample: Infer = partial(
            infer, problem, work.method, config=config.posterior, monitor=self.monitor
        )
        if work.reference and self._validates:
            sample = allowing_for_choice(problem, work.reference, sample)
        posterior = (
            revised(problem, work.findings, sample)
            if work.method.revises_findings and not (work.given or problem.updates or work.scoring)
            else as_found(problem, work.findings, sample, work.given)
        )
        counting = [census(problem.federation, work.met)] if self._validates else []
        (chosen, formulas, smaller), baseline, *counted = yield from together(
            posterior, work.fit_baseline(), *counting
        )
        if work.scoring:
            chosen.allowance = work.scoring.allowance
        self._warnings += posterior_warnings(
            problem, chosen, formulas[0], config.posterior.priors, work.given
        )
        if work.adjusts_intervals:
            rows = sum(site.rows for site in work.sites)
            problem = yield from with_adjusted_intervals(problem, chosen.candidate, rows)
        formulas[0] = with_site_noise(formulas[0], problem, work.noise)
        sampled = time.perf_counter()
        self.monitor.report("Validation", 0, 1)
        evidence = {}
        if self._validates:
            evidence = yield from _evidence(work, problem, chosen, formulas, baseline, *counted)
        template, encoding = formulas[0].template, problem.federation.encoding
        warnings = with_imputation_of(template, self._warnings, work.met.sites, encoding)
        unused = encoding.unused(columns_of(template))
        record = ModelRecord(
            target=schema.target,
            target_mean=schema.target_mean,
            target_spread=schema.target_spread,
            inputs=_columns(work, *counted),
            family=records.FamilyRecord.of(problem.family),
            encoding=records.EncodingRecord.of(problem.federation.encoding),
            rare_levels=tuple(sorted({*work.rare_levels, *work.met.rare_levels})),
            sites=work.sites,
            batches=work.batches,
            settings=config.model_dump(mode="json"),
            given=work.given,
            secure_sums=problem.federation.is_secure,
            units=units_record(problem, formulas[0].template),
            drift=work.drift,
            baseline=baseline.record,
            no_baseline=baseline.reason,
            directions=self._directions or directions(work.met.sites, encoding),
            formulas=formulas,
            **presented(warnings, unused, [site.name for site in work.sites]),
            **evidence,
        )
        self._front = front(formulas, smaller, problem)
        self._seconds = {"search": sampling - self._introduced, "posterior": sampled - sampling}
        return record


def _columns(work: Groundwork, counted: Sequence[Histogram] = ()) -> list[records.ColumnRecord]:
    schema, powers, found = work.problem.schema, work.problem.federation.powers, []
    new = sum(powers[name] * site.patients for name, site in work.met.sites.items()) / schema.rows
    for i, name in enumerate(schema.inputs):
        quartiles = counted[i].quartiles() if counted else None
        if work.quartiles:
            quartiles = updated_quartiles(work.quartiles[i], quartiles, new)
        found.append(
            records.ColumnRecord(
                name=name,
                mean=schema.means[i],
                spread=schema.spreads[i],
                low=schema.lows[i],
                high=schema.highs[i],
                whole=i in schema.whole,
                quartiles=quartiles,
            )
        )
    return found


def _evidence(
    work: Groundwork,
    problem: Problem,
    chosen: Inference,
    formulas: list[records.PosteriorRecord],
    baseline: Baseline,
    counted: Sequence[Histogram] = (),
) -> Dialogue[dict[str, Any]]:
    """The fields of a `ModelRecord` that say how good the model is."""
    names = list(filter(is_constant_name, formulas[0].values))
    cards = []
    if work.scoring:
        encoded = problem.schema.inputs, problem.federation.encoding.sites
        point = as_printed(formulas[0], problem.family, *encoded).point
        cards.append(card(work.scoring, problem.federation, point, problem.schema.rows))
    judgement, confirmation, *score = yield from together(
        validate(problem, chosen, formulas, work.batches, work.given, work.profile, baseline),
        confirm(problem, chosen.candidate, work.batches, names),
        *cards,
    )
    judged = judgement.validation.in_sample
    patients = patients_table(problem.family, work.met, judged, counted)
    is_searched = not (work.given or problem.updates)
    validation = with_correction(
        judgement.validation, problem, chosen, is_searched, work.met.schema.rows
    )
    return judgement._asdict() | {
        "validation": validation,
        "stability": chosen.allowance and chosen.allowance.stability(),
        "confirmation": confirmation,
        "patients": patients,
        "score": score[0] if score else None,
    }


def _with_verdicts(record: ModelRecord) -> ModelRecord:
    """With the warnings that follow from this run's validation, once all its kinds are in."""
    kinds = dict(record.validation or {})
    if kinds.get("external"):
        kinds = {"external": kinds["external"]}
    found = check_baseline(record.target, record.family.figures[0], kinds)
    found += poor_sites(record)
    warnings = [*record.warnings, *(records.WarningRecord(**own._asdict()) for own in found)]
    warnings.sort(key=lambda warning: get_args(Code).index(warning.code))
    return record.model_copy(update={"warnings": warnings})


@cache
def _versions() -> dict[str, str]:
    """At the coordinator."""
    found = {"Python": platform.python_version(), "processor": platform.machine()}
    for name in ("bfsr-flower", "flwr", "numpy", "scipy", "sympy", "pandas", "pymc"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found
