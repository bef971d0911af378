"""A fitted model: its formula, its predictions, and its files."""

import json
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import ValidationError

from ..errors import BFSRError
from ..formulas.evaluation import Array, evaluate
from ..formulas.parsing import parse
from ..formulas.tree import inputs, parameters, with_constants
from ..tables.reading import Table, read_table
from ..tables.schema import find_column
from . import files
from .records import FORMAT_VERSION, ModelRecord, RunRecord

PREDICTION_COLUMNS = (
    "prediction",
    "predictive_mean",
    "lower_50",
    "upper_50",
    "lower_95",
    "upper_95",
    "note",
)


class Model:
    """A formula with a posterior over its constants. Get one from `fit` or `load_model`."""

    def __init__(self, record: ModelRecord, run: RunRecord | None = None) -> None:
        self._record, self._run, self._chosen = record, run, record.formulas[0]
        self._names = [column.name for column in record.inputs]
        self._printed, self._template = (
            parse(text, lambda name: find_column(name, self._names))
            for text in (self._chosen.formula, self._chosen.template)
        )
        self._constants = [f"c{leaf.label}" for leaf in parameters(self._template)]
        if self._printed.free or {*self._constants, "sigma"} != self._chosen.draws.keys():
            raise BFSRError("The formula, its template and its draws do not agree.")
        values = [self._chosen.values[name] for name in self._constants]
        self._fitted = with_constants(self._template, values)
        typical = np.reshape([column.mean for column in record.inputs], (-1, 1))
        ours, printed = (evaluate(tree, typical) for tree in (self._fitted, self._printed))
        if np.abs(ours - printed) > 1e-3 * record.target_spread + 1e-6 * np.abs(ours):
            raise BFSRError("The formula and its template's values do not agree.")

    def __repr__(self) -> str:
        return f"<bfsr_flower.Model {self._record.target} = {self.formula}>"

    @property
    def formula(self) -> str:
        """The formula in the user's names and units. `predict` evaluates exactly this text."""
        return self._chosen.formula

    def sympy(self) -> Any:
        """The formula as a SymPy expression, with a symbol for each column."""
        from ..formulas.symbolic import to_sympy  # slow to import

        return to_sympy(self._fitted, self._names)

    def latex(self) -> str:
        """The formula as LaTeX, for maths mode."""
        from ..formulas.symbolic import latex

        return latex(self._fitted, self._names)

    def summary(self) -> dict[str, Any]:
        """The contents of `summary.json`. A loaded model lacks the figures of its run."""
        record, chosen = self._record, self._chosen
        run = self._run and {"round_trips": self._run.round_trips, "seconds": {**self._run.seconds}}
        return {
            "method": record.settings.get("method"),
            "seed": record.settings.get("seed"),
            "target": record.target,
            "formula": chosen.formula,
            "template": chosen.template,
            "complexity": chosen.complexity,
            "bic": chosen.bic,
            "log_evidence": chosen.log_evidence,
            **(run or {}),
            "parameters": {
                name: _summarise(value, np.array(chosen.draws[name]))
                for name, value in chosen.values.items()
            },
            "diagnostics": dict(chosen.diagnostics),
            "rivals": [
                rival.model_dump(include={"formula", "complexity", "bic", "log_evidence"})
                for rival in record.formulas[1:]
            ],
            "sites": [site.model_dump() for site in record.sites],
            "batches": [batch.model_dump() for batch in record.batches],
            **({"drift": record.drift.model_dump()} if record.drift else {}),
            "warnings": list(record.warnings),
        }

    def front(self) -> pd.DataFrame:
        """The contents of `front.csv`: the best formulas found. Empty for a loaded model."""
        return files.front_table(self._run.front if self._run else [], self.formula)

    def predict(self, table: pd.DataFrame | str | PathLike[str]) -> pd.DataFrame:
        """Predictions with their 50% and 95% intervals, for each row of a table or file.

        Columns are matched by name, and only those in the formula are needed. A row with a missing
        input, or outside the formula's domain, is left empty, and its `note` says why.
        """
        if isinstance(table, str | PathLike):
            return self._predict(read_table(Path(table)))
        return self._predict(Table.of(table, "The table")).set_axis(table.index)

    def _predict(self, table: Table) -> pd.DataFrame:
        from .predictive import predictive

        used = sorted(inputs(self._printed) | inputs(self._template))
        x = np.zeros((len(self._names), len(table.frame)))
        x[used] = table.numbers([self._names[i] for i in used])
        sigmas = np.array(self._chosen.draws["sigma"])
        constants = np.reshape([self._chosen.draws[c] for c in self._constants], (-1, len(sigmas)))
        columns = {"prediction": evaluate(self._printed, x)}
        columns |= predictive(self._template, constants.T, sigmas, x)
        defined = columns.pop("defined")
        complete = ~np.isnan(x[used]).any(axis=0)
        valid = complete & np.isfinite(columns["prediction"])
        notes = np.full(x.shape[1], "", dtype=object)

        def note(rows: NDArray[np.bool_], text: str) -> None:
            notes[rows] += np.where(notes[rows] == "", text, f"; {text}").astype(object)

        for i in used:
            column = self._record.inputs[i]
            note(np.isnan(x[i]), f"no prediction: {column.name} is missing")
            note(
                valid & ((x[i] < column.low) | (x[i] > column.high)),
                f"extrapolated: {column.name} is outside {column.low:.12g} to {column.high:.12g}",
            )
        note(complete & ~valid, "no prediction: the formula is undefined for this row")
        note(
            valid & (defined < 0.99), "interval unreliable: undefined for some plausible constants"
        )
        frame = pd.DataFrame({name: np.where(valid, v, np.nan) for name, v in columns.items()})
        return frame.assign(note=notes)[list(PREDICTION_COLUMNS)]

    def save(self, path: str | PathLike[str], force: bool = False) -> None:
        """Write the model to a `.json` file, or all result files to a folder.

        An existing result is replaced only with `force=True`.
        """
        path, content = Path(path), self._record.model_dump_json() + "\n"
        if path.suffix == ".json":
            if path.exists() and not force:
                raise BFSRError(f"{path} exists. Name another file, or pass force=True.")
            with files.replacing(path) as partial:
                partial.write_text(content, encoding="utf-8")
            return
        files.check_folder(path, force)
        with ExitStack() as stack:  # no file is replaced until all are written
            staged = {n: stack.enter_context(files.replacing(path / n)) for n in files.RESULT_FILES}
            staged[files.MODEL].write_text(content, encoding="utf-8")
            files.write_summary(staged[files.SUMMARY], self.summary())
            self.front().to_csv(staged[files.FRONT], index=False)
            files.write_posterior(staged[files.POSTERIOR], self._chosen)


def record_of(model: Model) -> ModelRecord:
    """For this package; a model's record is no part of its public interface."""
    return model._record


def _summarise(value: float, draws: Array) -> dict[str, float]:
    lower, upper = np.quantile(draws, [0.025, 0.975]).tolist()
    unit = float(np.abs(draws).max()) or 1.0  # so that no square overflows
    return {
        "value": value,
        "mean": unit * float((draws / unit).mean()),
        "sd": unit * float((draws / unit).std()),
        "lower_95": lower,
        "upper_95": upper,
    }


def load_model(path: str | PathLike[str]) -> Model:
    """Open a `model.json`, or the result folder that holds one. Nothing in it is executed."""
    path = Path(path)
    if path.is_dir():
        path /= files.MODEL
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise BFSRError(f"Cannot read the model {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise BFSRError(f"{path} is not valid JSON. Give the model.json of a result.") from None
    if not isinstance(content, dict) or "format_version" not in content:
        raise BFSRError(f"{path} is not a model. Give the model.json of a result.")
    if content["format_version"] != FORMAT_VERSION:
        raise BFSRError(
            f"{path} has format version {content['format_version']!r}, and this installation "
            f"reads {FORMAT_VERSION}. Upgrade bfsr-flower."
        )
    try:
        return Model(ModelRecord.model_validate(content))
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
    except BFSRError as error:
        cause = str(error)
    raise BFSRError(f"The model {path} is damaged. {cause}")
