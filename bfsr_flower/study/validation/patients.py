"""The tables of patients: by site from the handshake, and by outcome from the census."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...families.family import Family
from ...formulas.evaluation import Array
from ...protocol.answers import Description
from ...protocol.dialogue import TOGETHER
from ...results.evidence import records
from ...statistics.judging.bins import FEWEST_IN_BIN
from ...tables.encoding import EVENT, MISSING_LEVEL, Encoding
from ..handshake.samples import recorded_moments
from ..handshake.stage import Introductions
from .census import Histogram, two_valued

_DIGITS = 8  # so that a share gives its count


def patients_table(
    family: Family,
    met: Introductions,
    scheme: records.SchemeRecord,
    counted: Sequence[Histogram] = (),
) -> records.PatientsRecord:
    """A `scheme` on the same rows gives their events. Means are over rows with a recorded value.

    Under secure sums the sites' own columns are rounded, and there are none if they withhold them.
    """
    encoding, figures = met.encoding, dict(scheme.sites)
    if scheme.overall and not scheme.withheld:
        figures[TOGETHER] = scheme.overall
    lines, origins, steps = _lines(family, met)

    def cohort(sites: Mapping[str, Description]) -> records.CohortRecord:
        own = [*sites.values()]
        rows, imputed = sum(s.rows for s in own), np.sum([s.imputed for s in own], 0, dtype=int)
        (mean, variance), recorded = recorded_moments(own, encoding), rows - imputed
        sd = np.sqrt(variance * recorded / np.maximum(recorded - 1, 1))
        # The other levels of a column would tell how many rows have one that a policy hides.
        rare = [i for i in own[0].refused if len(own) == 1 and not own[0].spreads[i]]
        hidden = {lines[i].column for i in rare if lines[i].level != MISSING_LEVEL}
        few = (imputed > 0) & (recorded < FEWEST_IN_BIN)
        few[rare] = True
        is_shown = [x.column not in hidden and not few[i] for i, x in enumerate(lines)]

        def shown(values: Array) -> list[float | None]:
            pairs = zip(is_shown, values.tolist(), strict=False)
            return [float(f"{value:.{_DIGITS}g}") if wanted else None for wanted, value in pairs]

        means = origins + steps * mean
        is_share = [*(x.level is not None for x in lines), False][: len(means)]
        judged = [figures[name] for name in sites if name in figures]
        events = [f.events for f in judged if f.events is not None and not f.rows_undefined]
        return records.CohortRecord(
            rows=rows,
            patients=sum(s.patients for s in own),
            events=sum(events) if len(events) == len(sites) else None,
            means=shown(np.where(is_share, means.round(12).clip(0, 1), means)),
            sds=shown(steps * sd),
            imputed=imputed[: len(lines)].tolist(),
        )

    overall, by_outcome = cohort(met.exact), {}
    if counted:
        for stratum, name in enumerate(_class_names(encoding)):
            if (own := _stratum(lines, overall, counted, stratum)).rows >= FEWEST_IN_BIN:
                by_outcome[name] = own
    return records.PatientsRecord(
        characteristics=lines,
        overall=overall,
        sites={
            name: cohort({name: own})
            for name, own in met.sites.items()
            if own.patients >= FEWEST_IN_BIN and name not in scheme.together
        },
        rounded=any(own.is_rounded for own in met.sites.values()),
        pooled=_pooled(lines, overall, counted) if counted else None,
        by_outcome=by_outcome,
        flow=_flow(met, overall),
    )


def _lines(
    family: Family, met: Introductions
) -> tuple[list[records.CharacteristicRecord], Array, Array]:
    """And the origin and step that take each encoded column to the unit of its line."""
    encoding, lower, lines = met.encoding, two_valued(met), []
    flags = {v.name: "yes" if v.levels else "1" for v in encoding.variables if v.kind == "flag"}
    origins, steps = np.zeros(len(encoding.inputs) + 1), np.ones(len(encoding.inputs) + 1)
    for i, x in enumerate(encoding.inputs):
        level = x.level or flags.get(x.column)
        if level is None and i in lower:
            level, origins[i] = str(lower[i] + 1), -lower[i]
        lines.append(records.CharacteristicRecord(column=x.column, level=level))
    if units := family.outcome_units:
        level = encoding.classes[-1] if family.classes == 2 else None
        lines.append(records.CharacteristicRecord(column=encoding.target.name, level=level))
        origins[-1], steps[-1] = units
    return lines, origins, steps


def _class_names(encoding: Encoding) -> list[str]:
    for role in encoding.roles:
        if role.key == EVENT:
            levels = " or ".join(role.classes[:-1]), role.classes[-1]
            return [f"{role.variable.name}={level}" for level in levels]
    return [f"{encoding.target.name}={level}" for level in encoding.classes]


def _pooled(
    lines: Sequence[records.CharacteristicRecord],
    overall: records.CohortRecord,
    counted: Sequence[Histogram],
) -> records.StratumRecord:
    """Its counts are from the means, which no policy blurs."""
    recorded = [overall.rows - imputed for imputed in overall.imputed]
    return records.StratumRecord(
        rows=overall.rows,
        recorded=recorded,
        missing=[*overall.imputed],
        counts=[
            None if line.level is None or share is None else round(share * rows)
            for line, share, rows in zip(lines, overall.means, recorded, strict=True)
        ],
        quartiles=[own.quartiles() for own in counted[: len(lines)]],
    )


def _stratum(
    lines: Sequence[records.CharacteristicRecord],
    overall: records.CohortRecord,
    counted: Sequence[Histogram],
    stratum: int,
) -> records.StratumRecord:
    rows, counted = int(counted[-1].counts[:, stratum].sum()), counted[: len(lines)]
    recorded = [int(own.counts[:, stratum].sum()) for own in counted]
    return records.StratumRecord(
        rows=rows,
        recorded=recorded,
        missing=[
            rows - known if own.counts.sum() == overall.rows - imputed else None
            for own, known, imputed in zip(counted, recorded, overall.imputed, strict=True)
        ],
        counts=[
            int(own.counts[1, stratum]) if line.level is not None and known else None
            for line, own, known in zip(lines, counted, recorded, strict=True)
        ],
        quartiles=[own.quartiles(stratum) for own in counted],
    )


def _flow(met: Introductions, used: records.CohortRecord) -> records.FlowRecord:
    sites = met.sites.values()
    losses, gaps = (np.sum([getattr(s, key) for s in sites], 0, int) for key in ("losses", "gaps"))
    held_out = sum(site.rows_held_out for site in sites)
    missing = zip(met.encoding.columns, gaps, strict=True)
    return records.FlowRecord(
        in_files=used.rows + held_out + losses.sum(),
        no_outcome=losses[0],
        missing_values=losses[1],
        zero_weight=losses[2],
        held_out=held_out,
        used=used.rows,
        events=used.events,
        missing={name: count for name, count in missing if count},
    )
