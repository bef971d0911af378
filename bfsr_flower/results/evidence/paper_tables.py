"""The tables that a paper needs, as the CSV files of a result. docs/files.md describes them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from .records import FiguresRecord, PatientsRecord, SchemeRecord

PATIENTS, PERFORMANCE, EFFECTS = "patients.csv", "performance.csv", "effects.csv"
CALIBRATION, DECISIONS = "calibration.csv", "decision_curve.csv"
TABLE_FILES = (PATIENTS, PERFORMANCE, CALIBRATION, DECISIONS, EFFECTS)
_ENDS = ("lower_95", "upper_95")
_NO_FIGURES = {"rows_undefined", "calibration_groups", "intervals"}
Line = Sequence[Any]


def _patients(table: PatientsRecord) -> Iterator[Line]:
    for site, own in [(None, table.overall), *table.sites.items()]:
        counts = site, own.rows, own.patients, own.events
        columns = zip(table.characteristics, own.means, own.sds, own.imputed, strict=True)
        for line, mean, sd, imputed in columns:
            figures: Line = mean, sd, None, None
            if line.level and mean is not None:
                count = None if site and table.rounded else round(mean * own.rows)
                figures = None, None, count, mean
            yield *counts, line.column, line.level, *figures, imputed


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
    counts, described = ("rows", "patients", "events"), ("mean", "sd", "count", "share", "imputed")
    tables = {
        PATIENTS: pd.DataFrame(
            _patients(patients) if patients else [],
            columns=["site", *counts, "column", "level", *described],
            dtype=object,  # which keeps whole numbers whole
        ),
        EFFECTS: pd.DataFrame(effects, dtype=object),
    }
    for name, lines, columns in (
        (PERFORMANCE, _performance, ("model", "scope", "site", "figure", "value", *_ENDS)),
        (CALIBRATION, _calibration, ("site", "rows", "predicted", "observed", *_ENDS)),
        (DECISIONS, _decisions, ("threshold", "formula", "baseline", "treat_all")),
    ):
        rows = [(kind, *line) for kind, scheme in schemes.items() for line in lines(scheme)]
        tables[name] = pd.DataFrame(rows, columns=["validation", *columns], dtype=object)
    return {name: table for name, table in tables.items() if len(table)}
