"""The table of each site's patients, from what the sites said in the handshake."""

from collections.abc import Mapping

import numpy as np

from ...families.family import Family
from ...formulas.evaluation import Array
from ...protocol.answers import Description
from ...protocol.dialogue import TOGETHER
from ...results.evidence import records
from ...statistics.judging.bins import FEWEST_IN_BIN
from ..handshake.stage import Introductions

_DIGITS = 8  # so that a share gives its count


def patients_table(
    family: Family,
    met: Introductions,
    scheme: records.SchemeRecord,
) -> records.PatientsRecord:
    """A `scheme` on the same rows gives their events. Means are over rows.

    Under secure sums the sites' own columns are rounded, and there are none if they withhold them.
    """
    encoding, figures = met.encoding, dict(scheme.sites)
    if scheme.overall and not scheme.withheld:
        figures[TOGETHER] = scheme.overall
    flags = {v.name: "yes" if v.levels else "1" for v in encoding.variables if v.kind == "flag"}
    lines = [
        records.CharacteristicRecord(column=x.column, level=x.level or flags.get(x.column))
        for x in encoding.inputs
    ]
    if units := family.outcome_units:
        level = encoding.classes[-1] if family.classes == 2 else None
        lines.append(records.CharacteristicRecord(column=encoding.target.name, level=level))
    origin, step = units or (0.0, 1.0)

    def cohort(sites: Mapping[str, Description]) -> records.CohortRecord:
        own = [*sites.values()]
        rows, means = np.array([s.rows for s in own]), np.array([s.means for s in own])
        mean, total = rows / rows.sum() @ means, int(rows.sum())
        squares = rows @ (np.square([s.spreads for s in own]) + (means - mean) ** 2)
        sd = np.sqrt(squares / max(total - 1, 1))
        mean[-1], sd[-1] = origin + step * mean[-1], step * sd[-1]
        # The other levels of a column would tell how many rows have one that a policy hides.
        hidden = {
            lines[i].column for i in own[0].refused if len(own) == 1 and not own[0].spreads[i]
        }

        def shown(values: Array) -> list[float | None]:
            pairs = zip(lines, values.tolist(), strict=False)
            return [None if x.column in hidden else float(f"{v:.{_DIGITS}g}") for x, v in pairs]

        judged = [figures[name] for name in sites if name in figures]
        events = [f.events for f in judged if f.events is not None and not f.rows_undefined]
        return records.CohortRecord(
            rows=total,
            patients=sum(s.patients for s in own),
            events=sum(events) if len(events) == len(sites) else None,
            means=shown(mean),
            sds=shown(sd),
            imputed=np.sum([s.imputed for s in own], axis=0, dtype=int)[: len(lines)].tolist(),
        )

    return records.PatientsRecord(
        characteristics=lines,
        overall=cohort(met.exact),
        sites={
            name: cohort({name: own})
            for name, own in met.sites.items()
            if own.patients >= FEWEST_IN_BIN and name not in scheme.together
        },
        rounded=any(own.is_rounded for own in met.sites.values()),
    )
