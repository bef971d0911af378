"""A model's predictions for a table: its inputs, its site, the intervals and the notes."""

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtri

from ..bayes.likelihood import Bernoulli
from ..formulas.evaluation import Array, evaluate
from ..formulas.tree import Node, inputs, parameters
from ..tables.cells import Mask
from ..tables.columns import input_values, read_column
from ..tables.encoding import MISSING_LEVEL
from ..tables.reading import Table
from ..tables.schema import column_key
from .predictive import QUANTILES, predictive, probabilities
from .records import ModelRecord, PosteriorRecord

COLUMNS = ("prediction", "predictive_mean", *QUANTILES, "note")


class _Notes:
    def __init__(self, rows: int) -> None:
        self.texts = np.full(rows, "", dtype=object)

    def add(self, rows: Mask, text: str) -> None:
        self.texts[rows] += np.where(self.texts[rows] == "", text, f"; {text}").astype(object)


def predict(
    record: ModelRecord, printed: Node, template: Node, table: Table, sites: pd.Series
) -> pd.DataFrame:
    """`sites` names each row's site, or is empty text."""
    chosen, used = record.formulas[0], sorted(inputs(printed) | inputs(template))
    notes = _Notes(len(table.frame))
    x, imputed = _inputs(record, used, table, notes)
    columns = {name: np.empty(x.shape[1]) for name in (*COLUMNS[:-1], "defined")}
    names = [f"c{leaf.label}" for leaf in parameters(template)]
    constants = np.reshape([chosen.draws[name] for name in names], (-1, chosen.count)).T
    known = {column_key(name): name for name in chosen.site_offsets}
    keys = sites.map(column_key).where(lambda keys: keys.isin(known.keys()), "").to_numpy()
    for key in np.unique(keys):
        rows, offset = keys == key, chosen.site_offsets.get(known.get(key, ""))
        values = evaluate(printed, x[:, rows]) + (offset.value if offset else 0.0)
        shifts = np.array(offset.draws) if offset else np.zeros(chosen.count)
        between = _between_sites(chosen) * (offset is None)
        if record.encoding.classes:
            values = np.where(np.isfinite(values), Bernoulli().mean(values), np.nan)
            shifts += between * ndtri(_levels(chosen.count, stream=1))
            found = probabilities(template, constants, shifts, x[:, rows])
        else:
            sigmas = np.hypot(chosen.draws["sigma"], between)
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
    record: ModelRecord, used: list[int], table: Table, notes: _Notes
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
            x[i] = np.where(column.unknown, np.nan, input_values(column, wanted))
        notes.add(column.unknown, f"no prediction: {variable.name} has a level that is not known")
        fills = [wanted.fill for wanted in own.values() if wanted.level != MISSING_LEVEL]
        if None in fills:
            notes.add(column.missing, f"no prediction: {variable.name} is missing")
        elif fills:
            imputed[variable.name] = column.missing
    return x, imputed


def _levels(count: int, stream: int) -> Array:
    """Evenly spread probabilities in a fixed, shuffled order."""
    return (np.random.default_rng(stream).permutation(count) + 0.5) / count


def _between_sites(chosen: PosteriorRecord) -> Array:
    """For each draw, the SD of a new site's intercept around the average.

    It follows from the K known sites' scatter, and is itself uncertain. Together the draws give
    the Student-t interval with K - 1 degrees of freedom.
    """
    if not (count := len(chosen.site_offsets)):
        return np.zeros(chosen.count)
    squares = np.square([site.draws for site in chosen.site_offsets.values()]).sum(axis=0)
    return np.sqrt(squares * (1 + 1 / count) / chdtri(count - 1, _levels(chosen.count, stream=0)))
