"""What a site says about its columns, before the study has agreed how to read them."""

import math
from dataclasses import replace

import numpy as np

from ...errors import BFSRError
from ...formulas.evaluation import Array
from ...formulas.parsing import split_indicator
from ...protocol.answers import ColumnReport, Columns, Content, PatientColumn
from ...protocol.questions import Survey
from ...tables.cells import Cells, level_key
from ...tables.columns import patient_codes, read_column
from ...tables.encoding import Kind, Variable
from ...tables.levels import MANY_IN_LEVEL, levels_in
from ...tables.limits import MAX_EVENTS, MAX_GRADES, MAX_INPUTS, MAX_LEVELS
from ...tables.missing_codes import codes_of, split_code
from ...tables.purposes import (
    is_bookkeeping,
    is_identifier,
    is_row_number,
    likely_entry,
    likely_event,
    names_patients,
    patient_column,
    repeats,
)
from ...tables.reading import Table
from ...tables.schema import column_key
from ..policy import Policy, check_counts
from .description import without_rare
from .detection_limits import surveyed_cells

_LARGEST = 1e50
_TOO_MANY = f"has more than the limit of {MAX_LEVELS} levels, as free text or identifiers do"
_REMARKS = (
    "seems to hold remarks on a few patients. If those are levels, name it in data.categorical"
)


def survey(table: Table, question: Survey, policy: Policy | None = None) -> Columns:
    columns = _survey(table, question)
    if policy:
        classes = (*columns.target.counts, *(columns.event.counts if columns.event else ()))
        check_counts(policy, columns.rows - columns.target.missing, classes)
        if question.group:
            patients = patient_codes(table, question.group)
            check_counts(policy, len(np.unique(patients := patients[~np.isnan(patients)])), ())
            policy = policy.for_patients(patients)

    def sent(report: ColumnReport) -> ColumnReport:
        report = _guarded(table, question, policy, report) if policy else report
        named = set(map(level_key, report.levels))  # the order names no level that stays here
        return replace(report, order=tuple(x for x in report.order if level_key(x) in named))

    event, inputs = columns.event and sent(columns.event), tuple(map(sent, columns.inputs))
    return replace(columns, target=sent(columns.target), inputs=inputs, event=event)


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
    variable = Variable(report.name, kind, (), codes, question.detection_limits)
    values = read_column(table, variable).values
    if len(values := values[~np.isnan(values)]) < policy.min_category:
        return ColumnReport(report.name, "empty", len(table.frame))
    values = without_rare(values, policy.min_category)
    mean, spread = float(values.mean()), float(values.std())
    if spread:
        step = 2.0 ** math.ceil(math.log2(4 * spread / len(values)))
        mean, spread = step * round(mean / step), step * math.ceil(spread / step)
    return replace(report, mean=mean, spread=spread)


def _patients(table: Table, group: str | None) -> Array | None:
    """A number for each row's patient, if any column tells: also one that is not on offer."""
    if group:
        return patient_codes(table, group)
    whole = table.with_all_columns()
    if not (name := patient_column(whole)):
        return None
    return whole.frame.iloc[:, whole.position(name)].factorize()[0].astype(float)


def patients_in(table: Table) -> PatientColumn | None:
    whole = table.with_all_columns()
    if not (name := patient_column(whole)):
        return None
    if table.has(name):
        cells = table.cells(name)
        return PatientColumn(name, repeats(cells), names_patients(name, cells))
    return PatientColumn("", True, False) if repeats(whole.cells(name)) else None


def _survey(table: Table, question: Survey) -> Columns:
    if not len(table.frame):
        raise BFSRError(f"{table.source} has no rows.")

    def cells_of(name: str) -> Cells:
        return surveyed_cells(table, question, name)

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
            is_redcaps = question.features is None and is_bookkeeping(table, name)
            if name and not is_redcaps and (table.has(name) or not question.imputes):
                name = table.columns[table.position(name)]
            names[name] = names.get(name, False) or bool(parts)
    if len(names) > MAX_INPUTS:
        raise BFSRError(
            f"{table.source} has {len(names)} inputs, and the limit is {MAX_INPUTS}. "
            "Choose some with --features."
        )
    categorical = set(map(column_key, question.categorical))
    patients = _patients(table, question.group)
    classes = set(map(level_key, question.classes))
    outcome = cells_of(target)

    def report(name: str, indicated: bool) -> ColumnReport:
        if not name:
            return ColumnReport(name, "unusable", remark="has no name")
        if not table.has(name):
            return ColumnReport(name, "absent", remark=table.lacks(name))
        declared = column_key(name) in categorical
        if question.features is None and not declared and is_bookkeeping(table, name):
            return ColumnReport(name, "unusable", remark="is REDCap's own")
        cells = cells_of(name)
        if question.features is None and not declared and is_identifier(name, cells):
            return ColumnReport(name, "unusable", remark="looks like an identifier or a date")
        is_chosen = declared or question.features is not None
        if not is_chosen and is_row_number(name, cells, outcome, len(names) > 1):
            return ColumnReport(name, "unusable", remark="only numbers the rows")
        return _report(table, name, cells, patients, declared, indicated, is_chosen)

    def guarded(found: ColumnReport) -> ColumnReport:
        return _only_classes(table, found, cells_of(found.name), patients, classes)

    reports = tuple(report(name, indicated) for name, indicated in names.items())
    most = MAX_GRADES if question.graded or outcome.order else 2
    return Columns(
        len(table.frame),
        guarded(_outcome(table, target, outcome, most)),
        reports,
        excluded,
        (*table.sheet.cautions,),
        guarded(_event(table, question.event, cells_of(question.event)))
        if question.event
        else None,
        "" if question.event else likely_event(table, target),
        likely_entry(table, target, patients) if question.event else "",
        None if question.group else patients_in(table),
        tuple(name for name, _ in map(split_code, question.missing_codes) if table.has(name)),
    )


def _report(
    table: Table,
    name: str,
    cells: Cells,
    patients: Array | None,
    declared: bool,
    indicated: bool,
    is_chosen: bool,
) -> ColumnReport:
    """A column that `is_chosen` by name is kept if it can be. No more of its texts leave."""
    if cells.flags is not None:
        report = _of_flags(name, cells, cells.flags)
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
    levels = levels_in(name, cells, patients)
    common = np.flatnonzero(levels.in_use)
    counts = tuple(levels.counts[i] for i in common)
    if report.content == "text":
        if len(levels.labels) > MAX_LEVELS:
            return ColumnReport(name, "unusable", remark=_TOO_MANY)
        if not declared and levels.are_texts:
            return ColumnReport(name, "unusable", remark="holds free text or identifiers")
        if not is_chosen and levels.are_remarks:
            return ColumnReport(name, "unusable", remark=_REMARKS)
    if not cells.marks:
        report = replace(report, remark=table.place(cells.fault()[0], name))
    labels = tuple(levels.labels[i] for i in common)
    return replace(report, levels=labels, counts=counts, order=cells.order)


def _of_flags(name: str, cells: Cells, flags: Array) -> ColumnReport:
    content: Content = "empty" if np.isnan(flags).all() else "0/1" if cells.marks else "yes/no"
    return _of_numbers(name, content, flags)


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
    return ColumnReport(name, content, len(values) - len(present), mean, spread)


def _event(table: Table, name: str, cells: Cells) -> ColumnReport:
    name = table.columns[table.position(name)]
    if cells.flags is None and (
        cells.distinct > 10 * MAX_EVENTS or len(cells.levels[0]) > MAX_EVENTS
    ):
        raise BFSRError(
            f"{table.source}, column {name!r}: data.event has more than {MAX_EVENTS} values. It "
            "needs one for censored, one for the event, and any for events that compete with it."
        )
    return _outcome(table, name, cells, MAX_EVENTS)


def _only_classes(
    table: Table, report: ColumnReport, cells: Cells, patients: Array | None, named: set[str]
) -> ColumnReport:
    """Without the texts that could be about a patient, unless the study has `named` them itself."""
    if report.content != "text":
        return report
    levels = levels_in(report.name, cells, patients)
    kept = [i for i, x in enumerate(levels.labels) if levels.is_class[i] or level_key(x) in named]
    if len(kept) == len(levels.labels):
        return report
    row = int(np.isin(cells.levels[1], [-1, *kept], invert=True).argmax())
    remark = (
        f"{table.place(row, report.name)}: fewer than {MANY_IN_LEVEL} patients have this text, "
        "which could be a name or a remark and stays at the site. If it is a class, name it in "
        "model.positive_class, data.censored or data.order, or give it a label of one word."
    )
    labels, counts = tuple(levels.labels[i] for i in kept), tuple(levels.counts[i] for i in kept)
    return replace(report, levels=labels, counts=counts, remark=remark)


def _outcome(table: Table, name: str, cells: Cells, most: int) -> ColumnReport:
    """Its levels are named if it has at most so many, however few rows each has."""
    if not cells.marks and cells.is_durations:
        raise BFSRError(
            f"{table.source}, column {name!r}: the outcome holds durations. Give them as numbers, "
            "such as of days."
        )
    if cells.flags is not None:
        report = _of_flags(name, cells, cells.flags)
        if not cells.marks:
            report = replace(report, remark=table.place(cells.fault()[0], name))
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
    return replace(report, levels=tuple(labels), counts=tuple(counts.tolist()), order=cells.order)
