"""The first round: agree on how to read the columns, then pool their scales and ranges."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..config import Config
from ..errors import BFSRError
from ..protocol.dialogue import Ask, Dialogue, Federation
from ..protocol.messages import Columns, Describe, Description, Request, Survey
from ..results.records import BatchRecord, SiteRecord
from ..tables.encoding import Encoding, Holdout
from ..tables.schema import Schema, pooled
from .encoding import Encoder
from .oddities import by_column, differences, missing_values, one_class_sites, refused_inputs

_FEWEST_ROWS = 3


class Introductions(NamedTuple):
    federation: Federation
    sites: dict[str, Description]
    schemas: dict[str, Schema]  # each site's own

    @property
    def schema(self) -> Schema:
        return pooled(list(self.schemas.values()))

    def site_records(self) -> list[SiteRecord]:
        return [
            SiteRecord(name=name, rows=site.rows, rows_dropped=site.rows_dropped)
            for name, site in self.sites.items()
        ]

    def batch_records(self, update: int, powers: Sequence[float]) -> list[BatchRecord]:
        return [
            BatchRecord(
                update=update,
                site=name,
                rows=s.rows,
                rows_held_out=s.rows_held_out,
                fingerprint=s.fingerprint,
                power=p,
                imputed=by_column(self.federation.encoding, s.imputed),
            )
            for (name, s), p in zip(self.sites.items(), powers, strict=True)
        ]

    def twins(self) -> list[str]:
        """A sentence for each site that holds the same rows as an earlier one."""
        first: dict[str, str] = {}
        return [
            f"Sites {first[site.fingerprint]!r} and {name!r} hold the same rows."
            for name, site in self.sites.items()
            if first.setdefault(site.fingerprint, name) != name
        ]


def agree(survey: Survey, config: Config, given: bool, warnings: list[str]) -> Dialogue[Encoding]:
    answers: dict[str, Columns] = yield Ask(Request(None, survey), "fit")
    encoder = Encoder(survey, dict(sorted(answers.items())), config, given)
    encoding = encoder.encoding()
    warnings += encoder.warnings
    return encoding


def introduce(
    encoding: Encoding, question: Describe, config: Config, warnings: list[str]
) -> Dialogue[Introductions]:
    fraction = config.validation.fraction
    encoding = replace(encoding, holdout=Holdout(fraction, config.seed) if fraction else None)
    answers: dict[str, Description] = yield Ask(Request(encoding, question), "fit")
    sites = dict(sorted(answers.items()))
    warnings += [*missing_values(sites, encoding), *differences(sites, encoding)]
    warnings += [*one_class_sites(sites, encoding), *refused_inputs(sites, encoding)]
    if fraction and (whole := [repr(n) for n, site in sites.items() if not site.rows_held_out]):
        warnings.append(
            f"No rows are held out at {', '.join(whole)}: one of the two parts would be empty, or "
            "too small for the site's policy. All rows there go into the fit."
        )
    schemas = {name: _schema(encoding, site) for name, site in sites.items()}
    return Introductions(Federation(tuple(sites), encoding, (1.0,) * len(sites)), sites, schemas)


def check_can_fit(schema: Schema, warnings: list[str]) -> None:
    if schema.rows < _FEWEST_ROWS:
        raise BFSRError(f"The sites have {schema.rows} rows in all; a fit needs {_FEWEST_ROWS}.")
    if schema.target_spread == 0:
        raise BFSRError(
            f"The target {schema.target!r} has the same value in every row, so there is nothing "
            "to explain. Check that it is the right column."
        )
    for name, spread in zip(schema.inputs, schema.spreads, strict=True):
        if spread == 0:
            warnings.append(f"The input {name!r} has the same value in every row.")


def _schema(encoding: Encoding, site: Description) -> Schema:
    return Schema(
        inputs=tuple(x.name for x in encoding.inputs),
        target=encoding.target.name,
        rows=site.rows,
        means=site.means[:-1],
        spreads=site.spreads[:-1],
        lows=site.lows[:-1],
        highs=site.highs[:-1],
        target_mean=float(site.means[-1]),
        target_spread=float(site.spreads[-1]),
        binary=bool(encoding.classes),
    )
