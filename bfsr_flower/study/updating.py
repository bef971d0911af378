"""Continual learning: new rows update a stored model, with no access to the old ones."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from ..bayes.memory import Memory
from ..config import Config, flatten, make_config
from ..errors import BFSRError
from ..formulas.linear import linear_parts
from ..formulas.parsing import parse
from ..formulas.tree import parameters, with_constants
from ..protocol.dialogue import Dialogue
from ..protocol.messages import Describe, Score, Selection
from ..results.model import Model, record_of
from ..results.records import BatchRecord, DriftRecord, ModelRecord, SiteRecord
from ..search.problem import Candidate, Findings, Problem
from ..search.settling import Mode, settle, warn_if_moving
from ..search.starts import starts
from ..tables.fingerprints import joined
from ..tables.schema import Schema, pooled
from .coordinator import Groundwork, Study
from .drift import check_drift, drift_warnings
from .handshake import Introductions, handshake
from .plan import Monitor

_CHANGEABLE = ("seed", "posterior.sampler", "posterior.draws", "update.forgetting")
_FRESH_STARTS = 64
_CHANCE_ROWS = 4  # so few rows of a coarse table can recur inside a longer one by chance


class Updating(Study):
    def __init__(
        self,
        model: Model,
        settings: Mapping[str, Any],
        seed: int | None = None,
        monitor: Monitor | None = None,
    ) -> None:
        self._old = record_of(model)
        changes = {**settings} if seed is None else {**settings, "seed": seed}
        super().__init__(_inherited(self._old, changes), monitor)

    def _prepare(self) -> Dialogue[Groundwork]:
        old, config, kept = self._old, self._config, self._config.update.forgetting
        stored, number = _stored_schema(old), 1 + max(batch.update for batch in old.batches)
        candidates = _stored_candidates(old, stored)
        met = yield from self._meet(Selection(stored.target, stored.inputs))
        powers = self._powers(met)
        weighted = [
            replace(schema, rows=power * schema.rows)
            for schema, power in zip(met.schemas.values(), powers, strict=True)
        ]
        problem = Problem(
            replace(met.federation, powers=powers),
            pooled([replace(stored, rows=kept * stored.rows), *weighted]),
            config.search,
            config.seed,
            updates=number,
            warnings=self._warnings,
        )
        self.monitor.report("Updating", 0, 1)
        usable = yield from self._defined(problem, candidates)
        modes, drift = yield from self._absorb(problem, usable, stored, met)
        batches = [b.model_copy(update={"retained": kept * b.retained}) for b in old.batches]
        return Groundwork(
            problem,
            Findings([mode.candidate for mode in modes], []),
            _summed([*old.sites, *met.site_records()]),
            batches + met.batch_records(number, powers),
            old.given,
            drift,
        )

    def _absorb(
        self, problem: Problem, usable: list[Candidate], stored: Schema, met: Introductions
    ) -> Dialogue[tuple[list[Mode], DriftRecord]]:
        """The modes over old and new rows, and how those differ under the leading formula."""
        kept, priors = self._config.update.forgetting, self._config.posterior.priors
        faded = [replace(c, memory=c.memory.faded(kept)) for c in usable if c.memory]
        modes = yield from settle(problem, faded, priors)
        if len(modes) < len(faded):
            raise BFSRError(
                "The formula overflows on the new rows. Check their units, or run a new search."
            )

        def compare(mode: Mode) -> Dialogue[DriftRecord]:
            return check_drift(problem, replace(usable[0], tree=mode.candidate.tree), stored, met)

        drift = yield from compare(modes[0])
        if linear_parts(faded[0].tree).bends and (drift.relation or not modes[0].converged):
            # The old rows may have led to the wrong valley, which no small step leaves.
            trees = starts(faded[0].tree, problem.schema, {}, _FRESH_STARTS)[1:]
            fresh = [replace(faded[0], tree=tree) for tree in trees]
            for mode in (yield from settle(problem, fresh, priors)):
                if mode.height < modes[0].height - 1:
                    modes[0], drift = mode, (yield from compare(mode))
                    self._warnings.append(
                        "The new rows moved the constants to another optimum, where the old rows "
                        "are remembered only roughly. Fit all rows afresh if you can."
                    )
        self._warnings += drift_warnings(drift)
        warn_if_moving(min(modes, key=lambda m: m.height + m.candidate.penalty), self._warnings)
        return modes, drift

    def _meet(self, selection: Selection) -> Dialogue[Introductions]:
        """The handshake, which refuses rows that the model holds already."""
        batches = self._old.batches
        question = Describe(tuple((batch.rows, batch.fingerprint) for batch in batches))
        met = yield from handshake(selection, question, self._warnings)
        for name, site in met.sites.items():
            for batch in (batches[i] for i in site.repeats):
                if batch.rows == site.rows or batch.rows > _CHANCE_ROWS:
                    raise BFSRError(
                        f"Site {name!r} holds the {batch.rows} rows that the model has already "
                        f"absorbed from {batch.site!r} in {_occasion(batch)}. Give new rows only."
                    )
        everything = joined(site.fingerprint for site in met.sites.values())
        offered = {everything, *(site.fingerprint for site in met.sites.values())}
        for _, group in groupby(batches, lambda batch: batch.update):
            together = list(group)
            if joined(batch.fingerprint for batch in together) in offered:
                raise BFSRError(
                    f"The model has already absorbed these rows, in {_occasion(together[0])}. "
                    "Give new rows only."
                )
        for twins in met.twins():
            raise BFSRError(f"{twins} Leave one out.")
        return met

    def _powers(self, met: Introductions) -> tuple[float, ...]:
        """Under `multi_objective` a new site counts as one of its size did, but never over."""
        if self._config.method != "multi_objective":
            return (1.0,) * len(met.sites)
        first, temperature = self._old.batches[0], self._config.search.temperature
        return tuple(
            min(1.0, first.power * (first.rows / site.rows) ** temperature)
            for site in met.sites.values()
        )

    def _defined(self, problem: Problem, candidates: list[Candidate]) -> Dialogue[list[Candidate]]:
        """The formulas that are defined on every new row."""
        question = Score(tuple(candidate.tree for candidate in candidates))
        answers = yield from problem.federation.ask(question, "evaluate")
        defined = np.array([answer.defined & (answer.rss < 1e100) for answer in answers])
        if not defined.all():
            sites = zip(problem.federation.sites, defined, strict=True)
            where = ", ".join(repr(site) for site, flags in sites if not flags.all())
            if not (count := int(defined.all(axis=0).sum())):
                raise BFSRError(
                    f"The formula is undefined on some rows of {where}. `bfsr predict` names them. "
                    "Correct those rows, or run a new search that includes them."
                )
            self._warnings.append(
                f"{len(candidates) - count} of the model's formulas are undefined on some rows of "
                f"{where}, and were dropped."
            )
        return [candidates[i] for i in np.flatnonzero(defined.all(axis=0))]


def _inherited(old: ModelRecord, settings: Mapping[str, Any]) -> Config:
    """The model's settings with these changes. The seed and forgetting are not inherited."""
    make_config({"method": old.settings.get("method"), **settings})  # suggests a key if misspelt
    for key in sorted(settings.keys() - set(_CHANGEABLE)):
        raise BFSRError(f"An update cannot change {key}. It takes {', '.join(_CHANGEABLE)}.")
    stored = {k: v for k, v in flatten(old.settings) if k not in ("seed", "update.forgetting")}
    return make_config({**stored, **settings})


def _stored_schema(old: ModelRecord) -> Schema:
    figures = np.reshape([(c.mean, c.spread, c.low, c.high) for c in old.inputs], (-1, 4))
    return Schema(
        inputs=tuple(column.name for column in old.inputs),
        target=old.target,
        rows=sum(batch.rows * batch.power * batch.retained for batch in old.batches),
        means=figures[:, 0],
        spreads=figures[:, 1],
        lows=figures[:, 2],
        highs=figures[:, 3],
        target_mean=old.target_mean,
        target_spread=old.target_spread,
    )


def _stored_candidates(old: ModelRecord, schema: Schema) -> list[Candidate]:
    candidates = []
    for record in old.formulas:
        if record.memory:
            tree = parse(record.template, schema.column)
            if len(parameters(tree)) != len(record.memory.estimate):
                raise BFSRError("The model is damaged: a template and its memory do not agree.")
            tree = with_constants(tree, record.memory.estimate)
            memory = Memory(tree, np.array(record.memory.summary), schema.rows, schema.anchors)
            candidates.append(Candidate(tree, 0.0, 0.0, -2 * record.log_prior, memory=memory))
    if not candidates:
        raise BFSRError("This model holds no memory of its rows, so it cannot be updated.")
    return candidates


def _occasion(batch: BatchRecord) -> str:
    return f"update {batch.update}" if batch.update else "its first fit"


def _summed(sites: list[SiteRecord]) -> list[SiteRecord]:
    return [
        SiteRecord(
            name=name,
            rows=sum(site.rows for site in sites if site.name == name),
            rows_dropped=sum(site.rows_dropped for site in sites if site.name == name),
        )
        for name in sorted({site.name for site in sites})
    ]
