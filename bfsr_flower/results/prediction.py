"""A model's predictions for a table: its inputs, its site, the intervals and the notes."""

import numpy as np
import pandas as pd

from ..bayes.likelihood import Bernoulli
from ..formulas.evaluation import Array, evaluate
from ..formulas.tree import Node, inputs
from ..tables.cells import Mask
from ..tables.columns import input_values, read_column
from ..tables.encoding import MISSING_LEVEL
from ..tables.reading import Table
from ..tables.schema import column_key
from .predictive import QUANTILES, Ensemble, predictive, probabilities
from .records import ModelRecord

COLUMNS = ("prediction", "predictive_mean", *QUANTILES, "note")


class _Notes:
    def __init__(self, rows: int) -> None:
        self.texts = np.full(rows, "", dtype=object)

    def add(self, rows: Mask, text: str) -> None:
        self.texts[rows] += np.where(self.texts[rows] == "", text, f"; {text}").astype(object)


def predict(
    record: ModelRecord,
    printed: Node,
    template: Node,
    table: Table,
    sites: pd.Series,
    lenient: bool,
) -> pd.DataFrame:
    """`sites` names each row's site, or is empty text.

    If `lenient`, an unknown level counts as none of the known ones, as a rare one does in a fit.
    """
    chosen, used = record.formulas[0], sorted(inputs(printed) | inputs(template))
    notes = _Notes(len(table.frame))
    x, imputed = _inputs(record, used, table, notes, lenient)
    columns = {name: np.empty(x.shape[1]) for name in (*COLUMNS[:-1], "defined")}
    known = {column_key(name): name for name in chosen.site_offsets}
    keys = sites.map(column_key).where(lambda keys: keys.isin(known.keys()), "").to_numpy()
    for key in np.unique(keys):
        rows = keys == key
        offset, constants, shifts, sigmas = Ensemble.of(chosen, template, known.get(key))
        values = evaluate(printed, x[:, rows]) + offset
        if sigmas is None:
            values = np.where(np.isfinite(values), Bernoulli().mean(values), np.nan)
            found = probabilities(template, constants, shifts, x[:, rows])
        else:
            found = predictive(template, constants, shifts, sigmas, x[:, rows])
        for name, column in {"prediction": values, **found}.items():
            columns[name][rows] = column
    complete = ~np.isnan(x[used]).any(axis=0)
    valid, defined = complete & np.isfinite(columns["prediction"]), columns.pop("defined")
    for name, rows in imputed.items():
        notes.add(valid & rows, f"imputed: {name} is missing")
    for i in used:
        own = record.inputs[i]
        outside = valid & ((x[i] < own.low) | (x[i] > own.high))
        notes.add(outside, f"extrapolated: {own.name} is outside {own.low:.12g} to {own.high:.12g}")
    notes.add(complete & ~valid, "no prediction: the formula is undefined for this row")
    notes.add(
        valid & (defined < 0.99), "interval unreliable: undefined for some plausible constants"
    )
    notes.add(
        valid & (keys == "") & (sites != "").to_numpy(), "new site: given the average intercept"
    )
    frame = pd.DataFrame({name: np.where(valid, v, np.nan) for name, v in columns.items()})
    return frame.assign(note=notes.texts)


def _inputs(
    record: ModelRecord, used: list[int], table: Table, notes: _Notes, lenient: bool
) -> tuple[Array, dict[str, Mask]]:
    """The inputs, with NaN where a row cannot be predicted; and each column's imputed rows."""
    encoding, imputed = record.encoding, {}
    x = np.zeros((len(encoding.inputs), len(table.frame)))
    for variable in encoding.variables:
        own = {i: encoding.inputs[i] for i in used if encoding.inputs[i].column == variable.name}
        if not own:
            continue
        column = read_column(table, variable)
        for i, wanted in own.items():
            x[i] = np.where(column.unknown & (not lenient), np.nan, input_values(column, wanted))
        verdict = "unknown level" if lenient else "no prediction"
        notes.add(column.unknown, f"{verdict}: {variable.name} has a level that is not known")
        fills = [wanted.fill for wanted in own.values() if wanted.level != MISSING_LEVEL]
        if None in fills:
            notes.add(column.missing, f"no prediction: {variable.name} is missing")
        elif fills:
            imputed[variable.name] = column.missing
    return x, imputed
