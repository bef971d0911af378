"""The tables that a paper needs, as the CSV files of a result. docs/files.md describes them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from .records import FiguresRecord, FlowRecord, PatientsRecord, SchemeRecord, StratumRecord

PATIENTS, PERFORMANCE, EFFECTS = "patients.csv", "performance.csv", "effects.csv"
CALIBRATION, DECISIONS, FLOW = "calibration.csv", "decision_curve.csv", "flow.csv"
SUBGROUPS = "subgroups.csv"
TABLE_FILES = (FLOW, PATIENTS, PERFORMANCE, SUBGROUPS, CALIBRATION, DECISIONS, EFFECTS)
_ENDS = ("lower_95", "upper_95")
_QUARTILES = ("lower_quartile", "median", "upper_quartile")
_NO_FIGURES = {"rows_undefined", "calibration_groups", "intervals"}
Line = Sequence[Any]


def _patients(table: PatientsRecord) -> Iterator[Line]:
    for site, own in [(None, table.overall), *table.sites.items()]:
        counts = site, own.rows, own.patients, own.events
        columns = zip(table.characteristics, own.means, own.sds, own.imputed, strict=True)
        for line, mean, sd, imputed in columns:
            figures: Line = mean, sd, None, None
            if line.level and mean is not None:
                count = None if site and table.rounded else round(mean * (own.rows - imputed))
                figures = None, None, count, mean
            yield *counts, line.column, line.level, *figures, imputed


def _stratum(own: StratumRecord) -> pd.DataFrame:
    figures = zip(own.recorded, own.counts, own.missing, own.quartiles, strict=True)
    lines = [
        (own.rows, count, None if count is None else count / recorded, missing, *(q or [None] * 3))
        for recorded, count, missing, q in figures
    ]
    names = "rows", "count", "share", "missing", *_QUARTILES
    return pd.DataFrame(lines, columns=names, dtype=object)


def _first_table(table: PatientsRecord) -> pd.DataFrame:
    """The classes of the outcome stand side by side, in the lines of all sites together."""
    names = "rows", "patients", "events", "column", "level", "mean", "sd", "count", "share"
    # Objects keep whole numbers whole.
    parts = [pd.DataFrame(_patients(table), columns=["site", *names, "imputed"], dtype=object)]
    if table.pooled:
        parts.append(_stratum(table.pooled)[[*_QUARTILES]])
    parts += [_stratum(own).add_suffix(f" ({name})") for name, own in table.by_outcome.items()]
    return pd.concat(parts, axis=1)


def _flow(flow: FlowRecord) -> Iterator[Line]:
    for step, rows in flow.model_dump(exclude={"missing"}, exclude_none=True).items():
        yield step, None, rows
    yield from (("missing", column, rows) for column, rows in flow.missing.items())


def _figures(own: FiguresRecord) -> Iterator[Line]:
    for name, value in own.model_dump(exclude=_NO_FIGURES, exclude_none=True).items():
        yield name, value, *own.intervals.get(name, (None, None))


def _performance(scheme: SchemeRecord) -> Iterator[Line]:
    for model, own in ("formula", scheme), ("baseline", scheme.baseline):
        if own and own.overall:
            yield from ((model, "overall", None, *line) for line in _figures(own.overall))
            for site, figures in own.sites.items():
                yield from ((model, "site", site, *line) for line in _figures(figures))
    for name, gap in scheme.baseline.difference.items() if scheme.baseline else ():
        yield "difference", "overall", None, name, gap.value, gap.lower_95, gap.upper_95
    for name, found in scheme.between_sites.items():
        yield "formula", "average site", None, name, found.mean, found.lower_95, found.upper_95
        if found.new_site:
            yield "formula", "new site", None, name, found.mean, *found.new_site


def _subgroups(scheme: SchemeRecord) -> Iterator[Line]:
    for name, own in scheme.subgroups.items():
        yield from ((name, *line) for line in _figures(own))


def _calibration(scheme: SchemeRecord) -> Iterator[Line]:
    for point in scheme.calibration_curve:
        yield None, point.rows, point.predicted, point.observed, point.lower_95, point.upper_95
    for site, figures in scheme.sites.items():
        for group in figures.calibration_groups:
            yield site, group.rows, group.predicted, group.observed, None, None


def _decisions(scheme: SchemeRecord) -> Iterator[Line]:
    if own := scheme.decision_curve:
        baseline: Line = own.baseline or [None] * len(own.thresholds)
        yield from zip(own.thresholds, own.formula, baseline, own.treat_all, strict=True)


def paper_tables(
    schemes: Mapping[str, SchemeRecord],
    patients: PatientsRecord | None,
    effects: Sequence[Mapping[str, Any]] = (),
) -> dict[str, pd.DataFrame]:
    """By their files' names, and only those that have lines."""
    tables = {EFFECTS: pd.DataFrame(effects, dtype=object)}
    if patients:
        tables[PATIENTS] = _first_table(patients)
    if patients and patients.flow:
        tables[FLOW] = pd.DataFrame(_flow(patients.flow), columns=["step", "column", "rows"])
    for name, lines, columns in (
        (PERFORMANCE, _performance, ("model", "scope", "site", "figure", "value", *_ENDS)),
        (SUBGROUPS, _subgroups, ("subgroup", "figure", "value", *_ENDS)),
        (CALIBRATION, _calibration, ("site", "rows", "predicted", "observed", *_ENDS)),
        (DECISIONS, _decisions, ("threshold", "formula", "baseline", "treat_all")),
    ):
        rows = [(kind, *line) for kind, scheme in schemes.items() for line in lines(scheme)]
        tables[name] = pd.DataFrame(rows, columns=["validation", *columns], dtype=object)
    return {name: table for name, table in tables.items() if len(table)}
