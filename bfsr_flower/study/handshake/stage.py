"""The first round: agree on how to read the columns, then pool their scales and ranges."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...cautions import Caution, Doubt
from ...config import Config
from ...errors import BFSRError
from ...families.family import Family
from ...formulas.evaluation import Array
from ...protocol.answers import Columns, Description, Summary
from ...protocol.dialogue import FEWEST_IN_A_TOTAL, TOGETHER, Ask, Dialogue, Federation
from ...protocol.questions import Describe, Request, Summarise, Tally
from ...results.records import BatchRecord, ModelRecord, SiteRecord
from ...tables.encoding import GROUP, WEIGHTS, Encoding, Fold, Holdout
from ...tables.schema import Schema, pooled
from ..plan import Plan
from .data_checks import by_column, constant_columns, missing_values, refused_inputs
from .encoding import Encoder
from .repeats import run_outline, twins
from .samples import as_recorded, recorded_moments
from .suspicions import giveaways, suspect_columns
from .unlike_sites import unlike_columns
from .visits import grouped_plan

_FEWEST_ROWS = 3


class Agreement(NamedTuple):
    encoding: Encoding
    family: Family
    rows: dict[str, int]  # in each site's table
    plan: Plan  # with `data.group`, if patients turned out to repeat
    doubts: list[Doubt]
    warnings: list[Caution]  # so far


class Introductions(NamedTuple):
    encoding: Encoding
    family: Family  # which has yet to learn the outcome's figures
    sites: dict[str, Description]
    exact: dict[str, Description]  # the same; or if those are rounded, one of all `TOGETHER`

    def federation(self, powers: dict[str, float], schema: Schema) -> Federation:
        """`schema` is of all rows that the model will hold."""
        scales = self.schema if TOGETHER in self.exact else None
        mean, sd = schema.target_mean, schema.target_spread
        family = replace(self.family, mean=mean, sd=sd, exposure=schema.exposure)
        patients = sum(site.patients for site in self.sites.values())
        return Federation(powers, self.encoding, family, scales, patients)

    @property
    def schema(self) -> Schema:
        """Its figures are of the recorded values."""
        schema = pooled([_schema(self.encoding, own) for own in self.exact.values()])
        if not (has_gaps := self.recorded < 1).any():
            return schema
        means, variances = recorded_moments(self.exact.values(), self.encoding)
        return replace(
            schema,
            means=np.where(has_gaps, means[:-1], schema.means),
            spreads=np.where(has_gaps, np.sqrt(variances[:-1]), schema.spreads),
        )

    @property
    def needs_sandwich(self) -> bool:
        """A patient's intervals of follow-up have an exact likelihood, up to the first event."""
        are_intervals = all(site.has_one_event_each for site in self.sites.values())
        return bool(
            self.encoding.role(WEIGHTS) or (self.encoding.role(GROUP) and not are_intervals)
        )

    @property
    def incomplete_rows(self) -> int:
        return sum(site.incomplete for site in self.sites.values())

    @property
    def recorded(self) -> Array:
        """For each input, the share of the rows that have a value."""
        gaps = np.sum([site.imputed[:-1] for site in self.sites.values()], axis=0)
        return 1 - gaps / sum(site.rows for site in self.sites.values())

    @property
    def rare_levels(self) -> set[str]:
        """The columns in which some rows have a level that the study does not know."""
        return {name for s in self.sites.values() for name in by_column(self.encoding, s.unknown)}

    def site_records(self) -> list[SiteRecord]:
        return [
            SiteRecord(name=name, rows=site.rows, rows_dropped=site.rows_dropped)
            for name, site in self.sites.items()
        ]

    def batch_records(self, update: int, powers: Iterable[float]) -> list[BatchRecord]:
        of_run = run_outline([*self.exact.values()])
        return [
            BatchRecord(
                update=update,
                site=name,
                rows=s.rows,
                patients=s.patients if self.encoding.role(GROUP) else None,
                rows_held_out=s.rows_held_out,
                fingerprint=s.fingerprint or None,
                outline=s.outline or None,
                run_outline=of_run,
                power=p,
                imputed=by_column(self.encoding, s.imputed),
            )
            for (name, s), p in zip(self.sites.items(), powers, strict=True)
        ]

    def doubts(self, is_searched: bool, trained: ModelRecord | None = None) -> list[Doubt]:
        """The `trained` model is the one that these rows are to update or judge."""
        found = [*suspect_columns(self.sites, self.encoding, is_searched, trained)]
        recorded = {name: as_recorded(site, self.encoding) for name, site in self.sites.items()}
        found += unlike_columns(recorded, self.encoding, trained)
        if is_searched:
            found += giveaways(self.exact, self.encoding, self.schema)
        return [*found, *twins(self.sites, TOGETHER in self.exact)]


def agree(plan: Plan, warnings: list[Caution], secure: bool = False) -> Dialogue[Agreement]:
    answers: dict[str, Columns] = yield Ask(Request(plan.survey()), "fit")
    grouped, doubts = grouped_plan(plan, answers, warnings)
    if grouped is not plan:
        plan, answers = grouped, (yield Ask(Request(grouped.survey()), "fit"))
    encoder = Encoder(plan, answers)
    agreed = encoder.agreed()
    warnings += encoder.warnings
    rows = {site: answer.rows for site, answer in answers.items()}
    return Agreement(*agreed, rows, plan, encoder.doubts + doubts, [*warnings])


def held_out_share(config: Config) -> Holdout | None:
    return Holdout(fraction, config.seed) if (fraction := config.validation.fraction) else None


def introduce(
    encoding: Encoding,
    family: Family,
    question: Describe,
    warnings: list[Caution],
    secure: bool = False,
) -> Dialogue[Introductions]:
    sites: dict[str, Description] = yield Ask(Request(question, encoding, family), "fit")
    warnings += [*missing_values(sites, encoding), *constant_columns(sites, encoding)]
    warnings += refused_inputs(sites, encoding)
    whole = [repr(name) for name, site in sites.items() if not site.rows_held_out]
    if encoding.holdout and whole:
        text = (
            f"No rows are held out at {', '.join(whole)}: one of the two parts would be empty, or "
            "too small for the site's policy. All rows there go into the fit."
        )
        warnings.append(Caution("nothing_held_out", text))
    if not secure:
        return Introductions(encoding, family, sites, sites)
    if isinstance(encoding.holdout, Fold) and len(sites) - len(whole) < FEWEST_IN_A_TOTAL:
        raise BFSRError(
            "Fewer than two sites have rows in this fold, so totals with and without it would "
            "give one site's sums away. Try fewer folds."
        )
    centres = np.average([s.means for s in sites.values()], 0, [s.patients for s in sites.values()])
    total = yield Ask(Request(Summarise(centres), encoding, family), "fit", is_total=True)
    return Introductions(encoding, family, sites, {TOGETHER: _joined([*sites.values()], total)})


def _joined(sites: list[Description], total: Summary) -> Description:
    def over_sites(combine: Any, *names: str) -> dict[str, Any]:
        return {name: combine([getattr(own, name) for own in sites]) for name in names}

    return replace(
        sites[0],
        **vars(total),
        **over_sites(sum, "rows", "losses", "gaps", "rows_held_out", "imputed", "unknown"),
        incomplete=sum(site.incomplete for site in sites),
        **over_sites(np.minimum.reduce, "lows", "whole"),
        **over_sites(np.maximum.reduce, "highs"),
        refused=(),
    )


def federate(met: Introductions, config: Config) -> Dialogue[Federation]:
    """For a first fit, which settles the weights' unit and a baseline's intervals."""
    encoding, schema = met.encoding, met.schema
    if encoding.role(WEIGHTS):
        unit = sum(site.weight for site in met.exact.values()) / schema.rows
        encoding = replace(encoding, weight_unit=unit)
    federation = met._replace(encoding=encoding).federation(dict.fromkeys(met.sites, 1.0), schema)
    if config.model.site_noise:  # totals at several sets of powers can be solved for each site's
        federation = replace(federation, pooled=0)
    if federation.family.is_timed:
        total = (yield from federation.total(Tally(), "fit")).values
        return replace(federation, family=federation.family.tallied(total, config.model.horizon))
    return federation


def first_doubts(agreed: Agreement, met: Introductions) -> list[Doubt]:
    """Of a new study. A fit with heavy tails, or that may take them, can bear a lone outcome."""
    plan, target = agreed.plan, met.encoding.target.name
    is_robust = met.family.is_robust or (plan.chooses_family and met.family.is_least_squares)
    return agreed.doubts + [
        doubt._replace(is_slight=True)
        if is_robust and (doubt.code, doubt.column) == ("lone_value", target)
        else doubt
        for doubt in met.doubts(plan.formula is None)
    ]


def check_can_fit(met: Introductions, warnings: list[Caution]) -> None:
    schema = met.schema
    if schema.rows < _FEWEST_ROWS:
        raise BFSRError(
            f"A fit needs {_FEWEST_ROWS} rows, of as many patients. The sites have {schema.rows} "
            "in all."
        )
    if schema.target_spread == 0:
        raise BFSRError(
            f"The target {schema.target!r} has the same value in every row, so there is nothing "
            "to explain. Check that it is the right column, and that yes/no has both classes."
        )
    # An input that a site refuses does vary there, in rows that its policy may hide.
    refused = {place for site in met.sites.values() for place in site.refused}
    for place, (name, spread) in enumerate(zip(schema.inputs, schema.spreads, strict=True)):
        if spread == 0 and place not in refused:
            text = f"The input {name!r} has the same value in every row."
            warnings.append(Caution("constant_column", text, met.encoding.inputs[place].column))


def _schema(encoding: Encoding, site: Description) -> Schema:
    return Schema(
        inputs=tuple(x.name for x in encoding.inputs),
        target=encoding.target.name,
        rows=site.patients,
        means=site.means[:-1],
        spreads=site.spreads[:-1],
        lows=site.lows[:-1],
        highs=site.highs[:-1],
        target_mean=float(site.means[-1]),
        target_spread=float(site.spreads[-1]),
        exposure=site.exposure,
        target_range=(float(site.lows[-1]), float(site.highs[-1])),
        whole=frozenset(i for i, is_whole in enumerate(site.whole[:-1]) if is_whole),
    )
