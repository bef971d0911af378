"""Continual learning: new rows update a stored model, with no access to the old ones."""

import json
import time
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from ..bayes.tempering import site_powers
from ..config import Config, as_options, flatten, make_config
from ..errors import BFSRError
from ..formulas.linear import linear_parts
from ..formulas.parsing import columns_of
from ..protocol.dialogue import Dialogue
from ..protocol.messages import Describe, Score
from ..results.model import Model, record_of
from ..results.records import BatchRecord, DriftRecord, ModelRecord, SiteRecord
from ..search.intercepts import with_site_inputs
from ..search.problem import Candidate, Findings, Problem
from ..search.settling import Mode, settle, warn_if_moving
from ..search.starts import starts
from ..tables.fingerprints import joined
from ..tables.schema import Schema, pooled
from .coordinator import Groundwork, Study
from .drift import check_drift, drift_warnings
from .handshake import Introductions, introduce
from .plan import Monitor
from .stored import stored_candidates, stored_schema

CHANGEABLE = (
    "seed",
    "posterior.sampler",
    "posterior.draws",
    "update.forgetting",
    "validation.fraction",
)
_ONE_RUN = ("seed", "update.forgetting", "validation.fraction")  # settings that are not inherited
_STRANGE_SHARE = 0.02  # of a site's rows, which may have a level too rare to be known
_FRESH_STARTS = 64
_CHANCE_ROWS = 4  # so few rows of a coarse table can recur inside a longer one by chance


class NothingNewError(BFSRError):
    """The model already holds every row that was offered."""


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

    @property
    def identity(self) -> str:
        batches = [batch.fingerprint for batch in self._old.batches]
        return json.dumps([self._old.formulas[0].formula, batches, self._settings])

    def _command(self) -> list[str]:
        settings = {k: v for k, v in flatten(self._config.model_dump()) if k in CHANGEABLE}
        return ["update", "MODEL", "SITE_FILE...", *as_options(settings)]

    def _prepare(self) -> Dialogue[Groundwork]:
        old, config, kept = self._old, self._config, self._config.update.forgetting
        number = 1 + max(batch.update for batch in old.batches)
        met = yield from self._meet()
        self._introduced = time.perf_counter()
        powers, rescaled = self._powers(met)
        stored, weight = stored_schema(old), kept * rescaled
        weighted = [
            replace(schema, rows=power * schema.rows)
            for schema, power in zip(met.schemas.values(), powers, strict=True)
        ]
        problem = Problem(
            replace(met.federation, powers=powers),
            pooled([replace(stored, rows=weight * stored.rows), *weighted]),
            config.search,
            config.seed,
            updates=number,
            warnings=self._warnings,
        )
        if known := old.encoding.sites:
            problem = with_site_inputs(problem, list(dict.fromkeys([*known, *met.sites])))
            stored = replace(stored, sites=problem.schema.sites)
        self.monitor.report("Updating", 0, 1)
        usable = yield from self._defined(problem, stored_candidates(old, stored, problem))
        modes, drift = yield from self._absorb(problem, usable, weight, stored, met)
        batches = [
            batch.model_copy(
                update={"retained": kept * batch.retained, "power": rescaled * batch.power}
            )
            for batch in old.batches
        ]
        return Groundwork(
            problem,
            Findings([mode.candidate for mode in modes], []),
            _summed([*old.sites, *met.site_records()]),
            batches + met.batch_records(number, powers),
            old.given,
            drift,
        )

    def _absorb(
        self,
        problem: Problem,
        usable: list[Candidate],
        weight: float,
        stored: Schema,
        met: Introductions,
    ) -> Dialogue[tuple[list[Mode], DriftRecord]]:
        """The modes over old and new rows, and how those differ under the leading formula."""
        faded = [replace(c, memory=c.memory.faded(weight)) for c in usable if c.memory]
        modes = yield from settle(problem, faded)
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
            for mode in (yield from settle(problem, fresh)):
                if mode.height < modes[0].height - 1:
                    modes[0], drift = mode, (yield from compare(mode))
                    self._warnings.append(
                        "The new rows moved the constants to another optimum, where the old rows "
                        "are remembered only roughly. Fit all rows afresh if you can."
                    )
        if self._old.formulas[0].priors.keys() - self._config.posterior.priors.keys():
            self._warnings.append(
                "The first rows separated the two classes, so the weights keep a weak prior, and "
                "those rows are remembered only roughly."
            )
        self._warnings += drift_warnings(drift, stored.binary)
        warn_if_moving(min(modes, key=lambda m: m.height + m.candidate.penalty), problem)
        return modes, drift

    def _meet(self) -> Dialogue[Introductions]:
        """The handshake, which refuses rows that the model holds already."""
        batches = self._old.batches
        question = Describe(tuple((b.rows + b.rows_held_out, b.fingerprint) for b in batches))
        encoding = replace(self._old.encoding, sites=())
        met = yield from introduce(encoding, question, self._config, self._warnings)
        used = {name for record in self._old.formulas for name in columns_of(record.template)}
        for name, site in met.sites.items():
            for x, count in zip(encoding.inputs, site.unknown, strict=False):
                if x.name in used and count > max(2, _STRANGE_SHARE * site.rows):
                    raise BFSRError(
                        f"Site {name!r} has {count:.0f} rows with a level of {x.column!r} that the "
                        "model does not know. Spell the levels as before, or run a new search."
                    )
        everything = joined(site.fingerprint for site in met.sites.values())
        known = {batch.fingerprint for batch in batches}
        runs = [list(group) for _, group in groupby(batches, lambda batch: batch.update)]
        known.update(joined(batch.fingerprint for batch in run) for run in runs)
        offered = {site.fingerprint for site in met.sites.values()}
        refusal = NothingNewError if everything in known or offered <= known else BFSRError
        for name, site in met.sites.items():
            for batch in (batches[i] for i in site.repeats):
                rows = batch.rows + batch.rows_held_out
                if batch.fingerprint == site.fingerprint or rows > _CHANCE_ROWS:
                    raise refusal(
                        f"Site {name!r} holds the {rows} rows that the model has already "
                        f"absorbed from {batch.site!r} in {_occasion(batch)}. Give new rows only."
                    )
        for run in runs:
            if joined(batch.fingerprint for batch in run) in {everything, *offered}:
                raise refusal(
                    f"The model has already absorbed these rows, in {_occasion(run[0])}. "
                    "Give new rows only."
                )
        for twins in met.twins():
            raise BFSRError(f"{twins} Leave one out.")
        return met

    def _powers(self, met: Introductions) -> tuple[tuple[float, ...], float]:
        """The new rows' powers, and a factor for the old ones'.

        Under `multi_objective` they follow each site's rows so far. The old rows are remembered
        only as a whole, so one factor gives them the total weight that they should now have.
        """
        if self._config.method != "multi_objective":
            return (1.0,) * len(met.sites), 1.0
        kept, batches = self._config.update.forgetting, self._old.batches
        sizes = dict.fromkeys([*met.sites, *(batch.site for batch in batches)], 0.0)
        for batch in batches:
            sizes[batch.site] += batch.rows * batch.retained
        old = np.array(list(sizes.values()))
        new = [met.sites[name].rows if name in met.sites else 0 for name in sizes]
        counted = np.maximum(kept * old + new, 1)
        powers = site_powers(counted, self._config.search.temperature)
        before = sum(batch.rows * batch.retained * batch.power for batch in batches)
        return tuple(powers[: len(met.sites)].tolist()), float(powers @ old / before)

    def _defined(self, problem: Problem, candidates: list[Candidate]) -> Dialogue[list[Candidate]]:
        """The formulas that are defined on every new row."""
        question = Score(tuple(candidate.tree for candidate in candidates))
        answers = yield from problem.federation.ask(question, "evaluate")
        defined = np.array([answer.defined & (answer.rss < 1e100) for answer in answers])
        for site, answer in zip(problem.federation.sites, answers, strict=True):
            if answer.objection and not defined.all(axis=0).any():
                raise BFSRError(
                    f"The policy of site {site!r} refuses the formula: {answer.objection}. "
                    "The site needs more rows or a looser policy, or must be left out."
                )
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
    """The model's settings with these changes."""
    make_config({"method": old.settings.get("method"), **settings})  # suggests a key if misspelt
    for key in sorted(settings.keys() - set(CHANGEABLE)):
        raise BFSRError(f"An update cannot change {key}. It takes {', '.join(CHANGEABLE)}.")
    stored = {k: v for k, v in flatten(old.settings) if k not in _ONE_RUN}
    return make_config({**stored, **settings})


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
