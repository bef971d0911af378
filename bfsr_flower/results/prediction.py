"""A model's predictions for a table: its inputs, its site, the intervals and the notes."""

from dataclasses import replace
from functools import cache
from itertools import compress

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from ..errors import BFSRError
from ..families.family import QUANTILES
from ..formulas.evaluation import Array, evaluate
from ..formulas.tree import ONE
from ..tables.cells import Mask
from ..tables.columns import input_values, read_column
from ..tables.encoding import EXPOSURE, MISSING_LEVEL
from ..tables.reading import Table
from ..tables.schema import column_key
from .predictive import Ensemble
from .records import ModelRecord
from .score_record import total_of
from .unusual import checks, to_blame
from .wording import words_of

COLUMNS = ("prediction", "predictive_mean", *QUANTILES, "note")
_thread_pools = cache(ThreadpoolController)


class _Notes:
    def __init__(self, rows: int) -> None:
        self.texts = np.full(rows, "", dtype=object)

    def add(self, rows: Mask, text: str) -> None:
        self.texts[rows] += np.where(self.texts[rows] == "", text, f"; {text}").astype(object)


def predict(
    record: ModelRecord, table: Table, sites: pd.Series, lenient: bool, at: float | None
) -> pd.DataFrame:
    """`sites` names each row's site, or is empty text.

    If `lenient`, an unknown level is taken for a rare one even where the study had none of those,
    and gaps are filled unless the study dropped them.
    """
    record = record.filling() if lenient else record
    used = sorted(record.used)
    notes = _Notes(len(table.frame))
    x, is_filled, gaps = _inputs(record, used, table, notes, lenient)
    known_x = np.where(is_filled, np.nan, x)
    if record.filler:
        x = np.where(is_filled, record.filler.filled(known_x), x)
    offset = _offset(record, table, notes)
    family = record.family if at is None else record.family.by(_time(at))
    classes = record.encoding.classes if family.class_responses(ONE) else ()
    chances = [f"probability_{level}" for level in classes]
    columns = {name: np.empty(x.shape[1]) for name in (*COLUMNS[:-1], *chances, "defined")}
    known = {column_key(name): name for name in record.known_sites}
    codes, names = pd.factorize(sites, use_na_sentinel=False)
    keys = np.array([key if (key := column_key(name)) in known else "" for name in names], str)
    for key in np.unique(keys):
        rows = (keys == key)[codes]
        ensemble = Ensemble.of(record, known.get(key))._replace(
            family=family.at_site(known.get(key))
        )
        given = x[:, rows], None if offset is None else offset[rows]
        with _thread_pools().limit(limits=1, user_api="blas"):  # more threads round differently
            predictive = ensemble.predictive(*given)
            if record.filler:
                ensemble.widen(predictive, record.filler, known_x[:, rows], given[1])
        for name, column in {
            "prediction": ensemble.prediction(*given),
            **predictive,
            **dict(zip(chances, ensemble.probabilities(given[0]), strict=True)),
        }.items():
            columns[name][rows] = column
    complete = ~np.isnan(x[used]).any(axis=0) & (offset is None or ~np.isnan(offset))
    valid, defined = complete & np.isfinite(columns["prediction"]), columns.pop("defined")
    for note, rows in gaps.items():
        notes.add(valid & rows, note)
    in_range = valid.copy()
    for i in used:
        own = record.inputs[i]
        outside = valid & ((x[i] < own.low) | (x[i] > own.high))
        notes.add(outside, f"extrapolated: {own.name} is outside {own.low:.12g} to {own.high:.12g}")
        in_range &= ~outside
    _note_unusual(record, x, in_range & ~is_filled.any(axis=0), notes)
    notes.add(complete & ~valid, "no prediction: the formula is undefined for this row")
    notes.add(
        valid & (defined < 0.99), "interval unreliable: undefined for some plausible constants"
    )
    average = "intercept" if record.encoding.sites else "noise"
    notes.add(
        valid & ((keys == "") & (names != ""))[codes], f"new site: given the average {average}"
    )
    frame = pd.DataFrame({name: np.where(valid, v, np.nan) for name, v in columns.items()})
    if record.score:
        totals = evaluate(total_of(record.score.items, record.names), x)
        frame["points"] = np.where(valid, totals, np.nan)
    frame.attrs["prediction"] = record.worded(words_of(family, record.time_unit).prediction)
    return frame.assign(note=notes.texts)


def _note_unusual(record: ModelRecord, x: Array, rows: Mask, notes: _Notes) -> None:
    names = [variable.name for variable in record.encoding.variables]
    named = np.zeros((len(rows), len(names)), bool)
    for check in checks(record):
        for part, is_to_blame in zip(check, to_blame(check, x), strict=True):
            named |= np.outer(rows & is_to_blame, [name in part.columns for name in names])
    for own in np.unique(named[named.any(axis=1)], axis=0):
        listed = ", ".join(compress(names, own))
        notes.add((named == own).all(axis=1), f"unusual combination: check {listed}")


def _time(at: float) -> float:
    try:
        return float(at)
    except (TypeError, ValueError):
        raise BFSRError(f"The time `at` must be one number, not {at!r}.") from None


def _offset(record: ModelRecord, table: Table, notes: _Notes) -> Array | None:
    """The logarithm of each row's exposure, or NaN; None if the model has none."""
    if (variable := record.encoding.role(EXPOSURE)) is None:
        return None
    exposure = read_column(table, variable).values
    notes.add(np.isnan(exposure), f"no prediction: {variable.name} is missing")
    notes.add(exposure <= 0, f"no prediction: {variable.name} is not above zero")
    return np.log(np.where(exposure > 0, exposure, np.nan))


def _inputs(
    record: ModelRecord, used: list[int], table: Table, notes: _Notes, lenient: bool
) -> tuple[Array, Mask, dict[str, Mask]]:
    """The inputs, with NaN where a row cannot be predicted; where they are filled; and notes."""
    encoding, gaps = record.predicting, {}
    x = np.zeros((len(encoding.inputs), len(table.frame)))
    is_filled = np.zeros_like(x, bool)
    for variable in encoding.variables:
        own = {i: encoding.inputs[i] for i in used if encoding.inputs[i].column == variable.name}
        if not own:
            continue
        may_be_absent = variable.may_be_absent and encoding.fills_predictions
        column = read_column(table, replace(variable, may_be_absent=may_be_absent))
        for i, wanted in own.items():
            x[i] = input_values(column, wanted)
            is_filled[i] = column.missing & (wanted.fill is not None)
        if variable.detection_limits != "refuse" and table.has(variable.name):
            beyond = np.logical_or(*table.cells_of(variable).beyond_limits)
            notes.add(beyond, f"substituted: {variable.name} is beyond a limit of detection")
        unknown = f"{variable.name} has a level that is not known"
        if lenient or variable.name in record.rare_levels:
            stand_in = record.rare_level_counts_as(variable)
            notes.add(column.unknown, f"rare level: {unknown}, which counts as {stand_in}")
        else:
            x[np.ix_(np.array([*own]), column.unknown)] = np.nan
            notes.add(column.unknown, f"no prediction: {unknown}")
        fills = [wanted.fill for wanted in own.values() if wanted.level != MISSING_LEVEL]
        if None in fills:
            notes.add(column.missing, f"no prediction: {variable.name} is missing")
        elif fills:
            gaps[f"imputed: {variable.name} is missing"] = column.missing
        else:
            gaps[f"missing: {variable.name} is missing, which has a term of its own"] = (
                column.missing
            )
    return x, is_filled, gaps
