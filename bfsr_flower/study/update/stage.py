"""Continual learning: new rows update a stored model, with no access to the old ones."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...cautions import Doubt
from ...config import flatten
from ...errors import BFSRError
from ...families.survival import Survival
from ...fitting.pooled import Fit, fit_pooled, objective_of, refusal, warn_unless_converged
from ...fitting.problem import BLUR, Candidate, Findings, Problem
from ...fitting.site_effects import with_site_effects
from ...fitting.spread import first_spread
from ...fitting.starts import Starts
from ...formulas.linear import linear_parts
from ...formulas.parsing import columns_of
from ...phrases import shift_unit
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Describe, Vet
from ...results.model import Model, record_of
from ...results.records import BatchRecord, DriftRecord, ModelRecord, SiteRecord
from ...search import DEFAULT_METHOD, METHODS
from ...setting_texts import as_options
from ...tables.schema import Schema, pooled
from ..coordinator import Groundwork, Modelling
from ..handshake.data_checks import one_class_sites
from ..handshake.repeats import absorbed, repeats
from ..handshake.stage import Introductions, held_out_share, introduce
from ..handshake.subgroups import with_subgroups
from ..imputation import Imputer, outcome_of
from ..monitor import Monitor
from ..score.card import Scoring
from ..site_baselines import with_shapes
from ..site_noise import Widths, merged, noise_powers, own_widths
from .drift import check_drift, drift_warnings
from .stored import (
    CHANGEABLE,
    inherited,
    stored_baseline,
    stored_candidates,
    stored_schema,
    stored_widths,
)

_FRESH_STARTS = 64


class NothingNewError(BFSRError):
    """The model already holds every row that was offered."""


class Updating(Modelling):
    def __init__(
        self,
        model: Model,
        settings: Mapping[str, Any],
        seed: int | None = None,
        monitor: Monitor | None = None,
    ) -> None:
        self._old = record_of(model)
        changes = {**settings} if seed is None else {**settings, "seed": seed}
        super().__init__(inherited(self._old, changes), monitor)
        self._directions = self._old.directions

    @property
    def identity(self) -> str:
        batches = [batch.model_dump() for batch in self._old.batches]
        return json.dumps([self._old.formulas[0].formula, batches, self._settings])

    def _command(self) -> list[str]:
        settings = {k: v for k, v in flatten(self._config.model_dump()) if k in CHANGEABLE}
        return ["update", "MODEL", "SITE_FILE...", *as_options(settings)]

    def _stages(self) -> Dialogue[ModelRecord]:
        return self._model(self._prepare())

    def _prepare(self) -> Dialogue[Groundwork]:
        old, kept = self._old, self._config.update.forgetting
        met = yield from self._meet()
        self._introduced, stored = time.perf_counter(), stored_schema(old)
        noise = yield from self._noise(met, stored)
        powers, rescaled = self._powers(met, noise)
        problem = self._problem(met, stored, powers, kept * rescaled)
        problem = yield from self._imputed(problem, met, stored)
        if problem.effects:
            self._warnings += one_class_sites(met.sites, problem.family)
        self.monitor.report("Updating", 0, 1)
        usable = yield from self._defined(problem, stored_candidates(old, stored, problem))
        if isinstance(family := problem.family, Survival) and family.is_stratified:
            problem = yield from with_shapes(problem, usable[0], family.shaped_sites)
        scales = {site: p / rescaled for site, p in problem.federation.powers.items() if noise}
        fits, drift = yield from self._absorb(problem, usable, kept * rescaled, stored, met, scales)
        if noise:
            new = yield from own_widths(problem, fits[0].candidate, met.sites)
            noise = merged(stored_widths(old, kept), new)
        batches = [
            own.model_copy(update={"retained": kept * own.retained, "power": rescaled * own.power})
            for own in old.batches
        ]
        return Groundwork(
            problem,
            METHODS[DEFAULT_METHOD],  # a model of any method gets the pooled posterior
            Findings([fit.candidate for fit in fits], []),
            _summed([*old.sites, *met.site_records()]),
            batches + met.batch_records(problem.updates, powers),
            old.given,
            met,
            drift,
            noise,
            old.profile and old.profile.model_copy(update={"rows": kept * old.profile.rows}),
            baseline=stored_baseline(old, stored, problem, kept * rescaled),
            rare_levels=old.rare_levels,
            quartiles=tuple(own.quartiles for own in old.inputs),
            scoring=Scoring(old.score.faded(kept)) if old.score else None,
        )

    def _problem(
        self, met: Introductions, stored: Schema, powers: Sequence[float], weight: float
    ) -> Problem:
        """`weight` is that of the old rows."""
        old, by_site = self._old, dict(zip(met.sites, powers, strict=True))
        rows = sum(by_site[name] * site.patients for name, site in met.sites.items())
        schema = pooled(
            [replace(stored, rows=weight * stored.rows), replace(met.schema, rows=rows)]
        )
        problem = Problem(
            met.federation(by_site, schema),
            schema,
            self._config.search,
            self._config.seed,
            updates=1 + max(batch.update for batch in old.batches),
            warnings=self._warnings,
            bounds=self._config.posterior.bounds,
            needs_sandwich=met.needs_sandwich
            or any(f.memory and f.memory.patients for f in old.formulas),
        )
        # Exact sums of so many terms, or at so many constants, would be refused.
        is_limited = any(site.is_limited for site in met.sites.values())
        if is_limited and (
            not old.given or linear_parts(old.family.link.predictor(old.template)).bends
        ):
            problem = problem.with_blur(BLUR).bearing(
                (old.formulas[0].error / old.target_spread) ** 2 / 4
            )
        if known := old.encoding.sites:
            names = list(dict.fromkeys([*known, *met.sites]))
            return with_site_effects(problem, names)
        return problem

    def _imputed(self, problem: Problem, met: Introductions, stored: Schema) -> Dialogue[Problem]:
        old, chosen = self._old, stored_candidates(self._old, stored, problem)[0]
        if old.encoding.fills_predictions and not old.encoding.imputation:
            return problem  # its constants are for gaps that count as the mean
        chosen = replace(chosen, deviance=old.formulas[0].error ** 2)  # of one row, if it matters
        imputer = Imputer(
            met,
            problem.schema,
            chosen.tree if old.given else None,
            old.encoding.imputation,
            self._config.update.forgetting,
        )
        federation = yield from imputer.fitted(
            problem.federation, outcome_of(chosen, old.family, 1)
        )
        return replace(problem, federation=federation, incomplete_rows=met.incomplete_rows)

    def _noise(self, met: Introductions, stored: Schema) -> Dialogue[Widths]:
        """With site noise: each known site's as stored, and a new one's around the old formula."""
        known = stored_widths(self._old, 1.0)
        if not known or met.sites.keys() <= known.keys():
            return known
        problem = self._problem(met, stored, [1.0] * len(met.sites), 1.0)
        chosen = self._old.formulas[0]
        old = replace(
            stored_candidates(self._old, stored, problem)[0],
            deviance=chosen.error**2 * problem.schema.rows,
            spread=first_spread(problem.family) if problem.effects else 0.0,
        )
        return {**(yield from own_widths(problem, old, met.sites)), **known}

    def _absorb(
        self,
        problem: Problem,
        usable: list[Candidate],
        weight: float,
        stored: Schema,
        met: Introductions,
        scales: Mapping[str, float],
    ) -> Dialogue[tuple[list[Fit], DriftRecord]]:
        """The modes over old and new rows, and how those differ under the leading formula."""
        faded = [replace(c, memory=c.memory.faded(weight)) for c in usable if c.memory]
        objectives = [replace(objective_of(problem, own), least_power=None) for own in faded]
        fits = [*filter(None, (yield from fit_pooled(problem, faded, objectives)))]
        if len(fits) < len(faded):
            raise BFSRError(
                "The formula overflows on the new rows. Check their units, or run a new search."
            )

        def compare(fit: Fit) -> Dialogue[DriftRecord]:
            there = replace(usable[0], point=fit.mode.point, spread=fit.candidate.spread)
            return check_drift(problem, there, stored, met, scales)

        drift, leader = (yield from compare(fits[0])), faded[0]
        if linear_parts(leader.tree).bends and (drift.relation or not fits[0].mode.converged):
            # The old rows may have led to the wrong valley, which no small step leaves.
            starts = Starts(leader.tree, problem.schema, problem.family, bounds=problem.bounds)
            points = [leader.point.of(tree) for tree in starts.many(_FRESH_STARTS)]
            afresh = objective_of(problem, leader, points)
            (other,) = yield from fit_pooled(problem, [leader], [afresh])
            if other and other.mode.height < fits[0].mode.height - 1:
                fits[0], drift = other, (yield from compare(other))
                if drift.relation or not other.mode.converged:  # so nothing vouches for the memory
                    raise BFSRError(
                        "The new rows lead to constants so far from the old ones that the old rows "
                        "are not remembered there. Fit all rows afresh."
                    )
                problem.warn(
                    "rough_memory",
                    "The new rows moved the constants to another optimum, where the old rows are "
                    "remembered only roughly. Fit all rows afresh if you can.",
                )
        # A search's shrunk weights have priors too, so the priors alone do not show this.
        if any(warning.code == "separation" for warning in self._old.warnings):
            problem.warn(
                "rough_memory",
                "The first rows set no upper limit on the weights, so those keep a weak prior, and "
                "those rows are remembered only roughly.",
            )
        self._warnings += drift_warnings(drift, shift_unit(problem.family))
        warn_unless_converged(min(fits, key=lambda fit: fit.candidate.score), problem)
        return fits, drift

    def _meet(self) -> Dialogue[Introductions]:
        """The handshake, which refuses rows that the model holds already."""
        question = Describe(absorbed(self._old.batches))
        encoding = replace(self._old.encoding, sites=(), holdout=held_out_share(self._config))
        meeting = introduce(encoding, self._old.family, question, self._warnings, self.is_secure)
        met = yield from with_subgroups(meeting, encoding, self._old.family, self._config)
        used = {name for record in self._old.formulas for name in columns_of(record.template)}
        doubts = [*self._repeats(met), *met.doubts(False, self._old)]
        self._settle(doubts, encoding.unused(used))
        return met

    def _repeats(self, met: Introductions) -> Iterator[Doubt]:
        """Rows that the model may hold already. If it surely does, that is an error."""
        found = list(repeats(self._old.batches, met.sites, met.exact))
        if sure := [own for own in found if own.is_sure]:
            known = {own.site for own in sure if own.is_all}
            kind = NothingNewError if None in known or met.sites.keys() <= known else BFSRError
            site, batch = sure[0].site, sure[0].batch
            if sure[0].is_run:
                rows = "these rows" if site is None else f"the rows of site {site!r}"
                raise kind(
                    f"The model has already absorbed {rows}, in {_occasion(batch)}. "
                    "Give new rows only."
                )
            raise kind(
                f"Site {site!r} holds the {batch.all_rows} rows that the model has already "
                f"absorbed from {batch.site!r} in {_occasion(batch)}. Give new rows only."
            )
        for own in found:
            text = (
                f"Site {own.site!r} has as many rows, with the same means, as {own.batch.site!r} "
                f"had in {_occasion(own.batch)}. That can be chance."
            )
            yield Doubt("same_rows", "", text, "If they are the same rows, leave them out.", True)

    def _powers(self, met: Introductions, noise: Widths) -> tuple[tuple[float, ...], float]:
        """The new rows' powers, and a factor for the old ones'.

        They follow each site's rows so far, as the model's method has it, or its noise. The old
        rows are remembered only as a whole, so one factor gives them their due weight.
        """
        kept, batches = self._config.update.forgetting, self._old.batches
        sizes = dict.fromkeys([*met.sites, *(batch.site for batch in batches)], 0.0)
        for batch in batches:
            sizes[batch.site] += batch.count
        old = np.array(list(sizes.values()))
        new = [met.sites[name].patients if name in met.sites else 0 for name in sizes]
        counted = np.maximum(kept * old + new, 1)
        powers = METHODS[self._config.method].powers(counted, self._config.search)
        if noise:
            powers = noise_powers(np.array([noise[site].variance for site in sizes]), counted)
        before = sum(batch.count * batch.power for batch in batches)
        return tuple(powers[: len(met.sites)].tolist()), round(float(powers @ old / before), 14)

    def _defined(self, problem: Problem, candidates: list[Candidate]) -> Dialogue[list[Candidate]]:
        """The formulas that are defined on every new row."""
        question = Vet(tuple(candidate.point for candidate in candidates))
        answers = yield from problem.federation.each(question, "evaluate")
        defined = np.array([own.defined for own in answers.values()])
        for site, answer in answers.items():
            if answer.objection and not defined.all(axis=0).any():
                raise refusal(site, answer.objection)
        if not defined.all():
            sites = zip(answers, defined, strict=True)
            where = ", ".join(repr(site) for site, flags in sites if not flags.all())
            if not (count := int(defined.all(axis=0).sum())):
                raise BFSRError(
                    f"The formula is undefined on some rows of {where}. `bfsr predict` names them. "
                    "Correct those rows, or run a new search that includes them."
                )
            problem.warn(
                "formulas_dropped",
                f"{len(candidates) - count} of the model's formulas are undefined on some rows of "
                f"{where}, and were dropped.",
            )
        return [candidates[i] for i in np.flatnonzero(defined.all(axis=0))]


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
