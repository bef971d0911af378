"""What every study shares: one dialogue for the formulas, their posterior and validation."""

import math
import platform
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata

from ..config import Config
from ..protocol.dialogue import Dialogue
from ..results.model import Model
from ..results.records import (
    BatchRecord,
    ColumnRecord,
    DriftRecord,
    ModelRecord,
    RunRecord,
    SiteRecord,
)
from ..search.problem import Findings, Problem
from .checks import posterior_warnings
from .plan import Monitor
from .posterior import infer
from .presentation import describe, describe_posteriors, front
from .validation import validate

_FEWEST_LATER_TRIPS = 3  # for the prior, the closing round and validation


@dataclass(frozen=True)
class Groundwork:
    """What a study has established when its posterior stage begins."""

    problem: Problem
    findings: Findings
    sites: list[SiteRecord]
    batches: list[BatchRecord]
    given: bool
    drift: DriftRecord | None = None
    budget: float = math.inf  # round trips; steps that only refine a result stop short of it


class Study(ABC):
    def __init__(self, config: Config, monitor: Monitor | None = None) -> None:
        self._settings = config.changes()
        self._config, self.monitor = config, monitor or Monitor()
        self._warnings: list[str] = []
        self._progress: list[tuple[int, float]] = []
        self.file_options: list[str] = []  # of the command line, on how the sites were set up
        self.round_trips = 0
        self._introduced = 0.0  # when the handshake ended

    def run(self) -> Dialogue[Model]:
        dialogue, answers = self._stages(), None
        while True:
            try:
                ask = next(dialogue) if answers is None else dialogue.send(answers)
            except StopIteration as stop:
                return stop.value
            answers = yield ask
            self.round_trips += 1

    @property
    @abstractmethod
    def identity(self) -> str:
        """Differs between studies that would not ask the same."""

    @abstractmethod
    def _command(self) -> list[str]:
        """The words of a `bfsr` command that would run this study."""

    @abstractmethod
    def _prepare(self) -> Dialogue[Groundwork]:
        """The handshake, and the formulas that get a posterior."""

    def _stages(self) -> Dialogue[Model]:
        config, started = self._config, time.perf_counter()
        work = yield from self._prepare()
        problem, schema, sampling = work.problem, work.problem.schema, time.perf_counter()
        candidates = work.findings.supported
        least = self.round_trips + len(problem.federation.sites) + _FEWEST_LATER_TRIPS
        budget = work.budget if least <= work.budget else math.inf  # once lost, it limits nothing
        trips = budget - self.round_trips - 1  # the last one validates
        inferences = yield from infer(problem, candidates, config.posterior, trips, self.monitor)
        inferences.sort(key=lambda i: i.candidate.penalty / 2 - i.log_evidence)
        formulas = yield from describe_posteriors(inferences, problem, work.given)
        self._warnings += posterior_warnings(
            inferences[0], formulas[0], config.posterior.priors, work.given
        )
        sampled = time.perf_counter()
        self.monitor.report("Validation", 0, 1)
        validation, agreement = yield from validate(
            problem,
            inferences[0],
            formulas[0],
            work.batches,
            work.given,
            budget - self.round_trips,
        )
        columns = zip(
            schema.inputs, schema.means, schema.spreads, schema.lows, schema.highs, strict=True
        )
        record = ModelRecord(
            target=schema.target,
            target_mean=schema.target_mean,
            target_spread=schema.target_spread,
            inputs=[
                ColumnRecord(name=n, mean=m, spread=s, low=a, high=b) for n, m, s, a, b in columns
            ],
            encoding=problem.federation.encoding,
            sites=work.sites,
            batches=work.batches,
            settings=config.model_dump(mode="json"),
            given=work.given,
            drift=work.drift,
            validation=validation,
            agreement=agreement,
            warnings=self._warnings,
            formulas=formulas,
        )
        others = [describe(candidate, problem) for candidate in work.findings.front]
        seconds = {
            "search": sampling - self._introduced,
            "posterior": sampled - sampling,
            "total": time.perf_counter() - started,
        }
        run = RunRecord(
            self.round_trips,
            seconds,
            front(formulas, others),
            self._progress,
            self._command() + self.file_options,
            _versions(),
        )
        return Model(record, run)


@cache
def _versions() -> dict[str, str]:
    """At the coordinator."""
    found = {"Python": platform.python_version(), "processor": platform.machine()}
    for name in ("bfsr-flower", "flwr", "numpy", "scipy", "sympy", "pandas", "pymc"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found
