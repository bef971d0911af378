"""What a site says about its columns, before the study has agreed how to read them."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ...errors import BFSRError
from ...formulas.evaluation import Array
from ...formulas.parsing import split_indicator
from ...protocol.answers import ColumnReport, Columns, Content
from ...protocol.questions import Survey
from ...tables.cells import Cells
from ...tables.columns import patient_codes, read_column
from ...tables.encoding import Kind, Variable
from ...tables.limits import MAX_GRADES, MAX_INPUTS, MAX_LEVELS
from ...tables.missing_codes import codes_of, split_code
from ...tables.purposes import is_bookkeeping, is_identifier, likely_event, likely_group
from ...tables.reading import Table
from ...tables.schema import column_key
from ..policy import Policy, check_counts
from .description import without_rare

FEWEST_IN_LEVEL = 3  # a rarer text could be a patient's name, and does not leave the site
_LARGEST = 1e50
_TOO_MANY = f"has more than the limit of {MAX_LEVELS} levels, as free text or identifiers do"


def survey(table: Table, question: Survey, policy: Policy | None = None) -> Columns:
    columns = _survey(table, question)
    if policy is None:
        return columns
    classes = (*columns.target.counts, *(columns.event.counts if columns.event else ()))
    check_counts(policy, columns.rows - columns.target.missing, classes)
    if question.group:
        patients = patient_codes(table, question.group)
        check_counts(policy, len(np.unique(patients := patients[~np.isnan(patients)])), ())
        policy = policy.for_patients(patients)
    guarded = partial(_guarded, table, question, policy)
    event, inputs = columns.event and guarded(columns.event), tuple(map(guarded, columns.inputs))
    return replace(columns, target=guarded(columns.target), inputs=inputs, event=event)


def _guarded(table: Table, question: Survey, policy: Policy, report: ColumnReport) -> ColumnReport:
    """Without the figures that rest on too few rows, and with the others rounded.

    The description that follows has exact figures of the complete rows. If these were exact too,
    the difference would be a dropped row.
    """
    fewest = policy.min_category
    common = [i for i, count in enumerate(report.counts) if count >= policy.min_category]
    counts = tuple(fewest * round(report.counts[i] / fewest) for i in common)
    report = replace(report, levels=tuple(report.levels[i] for i in common), counts=counts)
    if report.content not in ("0/1", "yes/no", "numbers"):
        return report
    kind: Kind = "number" if report.content == "numbers" else "flag"
    codes = codes_of(report.name, question.missing_codes)
    values = read_column(table, Variable(report.name, kind, missing_codes=codes)).values
    if len(values := values[~np.isnan(values)]) < policy.min_category:
        return ColumnReport(report.name, "empty", len(table.frame))
    values = without_rare(values, policy.min_category)
    mean, spread = float(values.mean()), float(values.std())
    if spread:
        step = 2.0 ** math.ceil(math.log2(4 * spread / len(values)))
        mean, spread = step * round(mean / step), step * math.ceil(spread / step)
    return replace(report, mean=mean, spread=spread)


def _survey(table: Table, question: Survey) -> Columns:
    if not len(table.frame):
        raise BFSRError(f"{table.source} has no rows.")

    def cells_of(name: str) -> Cells:
        return table.cells(name, codes_of(name, question.missing_codes))

    target = table.columns[table.position(question.target)]
    excluded = tuple(name for name in question.exclude if table.has(name))
    skipped = set(map(column_key, (target, *excluded)))
    reserved = {table.position(name) for name in question.reserved}
    wanted = question.features
    if wanted is None:
        wanted = tuple(name for i, name in enumerate(table.columns) if i not in reserved)
    names: dict[str, bool] = {}  # whether its levels are wanted, whatever it holds
    for name in wanted:
        parts = None if table.has(name) else split_indicator(name)
        if column_key(name := parts[0] if parts else name) not in skipped:
            if name and not (question.features is None and is_bookkeeping(table, name)):
                name = table.columns[table.position(name)]
            names[name] = names.get(name, False) or bool(parts)
    if len(names) > MAX_INPUTS:
        raise BFSRError(
            f"{table.source} has {len(names)} inputs, and the limit is {MAX_INPUTS}. "
            "Choose some with --features."
        )
    categorical = set(map(column_key, question.categorical))

    def report(name: str, indicated: bool) -> ColumnReport:
        if not name:
            return ColumnReport(name, "unusable", remark="has no name")
        declared = column_key(name) in categorical
        if question.features is None and not declared and is_bookkeeping(table, name):
            return ColumnReport(name, "unusable", remark="is REDCap's own")
        cells = cells_of(name)
        if question.features is None and not declared and is_identifier(name, cells):
            return ColumnReport(name, "unusable", remark="looks like an identifier or a date")
        return _report(table, name, cells, declared, indicated)

    reports = tuple(report(name, indicated) for name, indicated in names.items())
    return Columns(
        len(table.frame),
        _outcome(table, target, cells_of(target), MAX_GRADES if question.graded else 2),
        reports,
        excluded,
        (*table.sheet.cautions,),
        _event(table, question.event, cells_of(question.event)) if question.event else None,
        "" if question.event else likely_event(table, target),
        "" if question.group else likely_group(table),
        tuple(name for name, _ in map(split_code, question.missing_codes) if table.has(name)),
    )


def _report(table: Table, name: str, cells: Cells, declared: bool, indicated: bool) -> ColumnReport:
    if (flags := cells.flags) is not None:
        content: Content = "empty" if np.isnan(flags).all() else "0/1" if cells.marks else "yes/no"
        report = _of_numbers(name, content, flags)
    elif declared or cells.is_categorical:
        report = ColumnReport(name, "text", int(cells.missing.sum()))
    elif not cells.marks and cells.is_dates:
        return ColumnReport(name, "unusable", remark="holds dates")
    elif not cells.marks and cells.is_durations:
        remark = "holds durations. To use it, give them as numbers, such as of days"
        return ColumnReport(name, "unusable", remark=remark)
    elif cells.marks or cells.is_meant_as_numbers:
        try:
            report = _of_numbers(name, "numbers", _within_limits(table, name, cells))
        except BFSRError as error:
            return ColumnReport(name, "faulty", remark=str(error))
        if not indicated or cells.distinct > 4 * MAX_LEVELS:
            return report
    else:
        report = ColumnReport(name, "text", int(cells.missing.sum()))
    if cells.distinct > 20 * MAX_LEVELS:
        return ColumnReport(name, "unusable", remark=_TOO_MANY)
    labels, codes = cells.levels
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    common = np.flatnonzero(counts >= FEWEST_IN_LEVEL)
    if report.content == "text":
        if len(labels) > MAX_LEVELS:
            return ColumnReport(name, "unusable", remark=_TOO_MANY)
        if not declared and len(labels) > 10 and counts[common].sum() < counts.sum() / 2:
            return ColumnReport(name, "unusable", remark="holds free text or identifiers")
    if not cells.marks:
        report = replace(report, remark=table.place(cells.fault()[0], name))
    return replace(
        report, levels=tuple(labels[i] for i in common), counts=tuple(counts[common].tolist())
    )


def _within_limits(table: Table, name: str, cells: Cells) -> Array:
    values = table.read_numbers(name, cells)
    check_size(table, name, values)
    return values


def check_size(table: Table, name: str, values: Array) -> None:
    if (size := np.abs(np.nan_to_num(values)).max()) and not 1 / _LARGEST < size < _LARGEST:
        raise BFSRError(
            f"{table.source}, column {name!r}: its largest value must lie between "
            f"{1 / _LARGEST:.0e} and {_LARGEST:.0e} in size. Use another unit."
        )


def _of_numbers(name: str, content: Content, values: Array) -> ColumnReport:
    present = values[~np.isnan(values)]
    mean, spread = (float(present.mean()), float(present.std())) if len(present) else (0.0, 0.0)
    coded = spread > 0 and bool(np.isin(present, (1, 2)).all())
    return ColumnReport(
        name, content, len(values) - len(present), mean, spread, ones_and_twos=coded
    )


def _event(table: Table, name: str, cells: Cells) -> ColumnReport:
    name = table.columns[table.position(name)]
    if cells.flags is None and (cells.distinct > 20 or len(cells.levels[0]) > 2):
        raise BFSRError(
            f"{table.source}, column {name!r}: data.event has more than two values. Write 1 where "
            "the time ended in the event, and 0 where it ended in any other way. List a code for "
            "unknown in data.missing_codes."
        )
    return _outcome(table, name, cells, 2)


def _outcome(table: Table, name: str, cells: Cells, most: int) -> ColumnReport:
    """Its levels are named if it has at most so many, however few rows each has."""
    if not cells.marks and cells.is_durations:
        raise BFSRError(
            f"{table.source}, column {name!r}: the outcome holds durations. Give them as numbers, "
            "such as of days."
        )
    if cells.flags is not None:
        report = _report(table, name, cells, declared=False, indicated=False)
    elif cells.marks or (cells.is_meant_as_numbers and not cells.is_labelled):
        values = _within_limits(table, name, cells)
        report = _of_numbers(name, "numbers", values)
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if len(distinct) > most:
            return report
        labels = [repr(value) for value in distinct.tolist()]
        return replace(report, levels=tuple(labels), counts=tuple(counts.tolist()))
    else:
        report = ColumnReport(name, "text", int(cells.missing.sum()))
        if cells.distinct > 10 * most or len(cells.levels[0]) > most:
            raise BFSRError(
                f"{table.place(cells.fault()[0], name)}: the outcome is neither a number nor one "
                f"of two classes. Recode it, or list up to {MAX_GRADES} grades from low to high in "
                "data.order."
            )
    labels, codes = cells.levels
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    return replace(report, levels=tuple(labels), counts=tuple(counts.tolist()))
