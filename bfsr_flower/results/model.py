"""A fitted model: its formula, its predictions, and its files."""

import hashlib
import json
import os
from collections import Counter
from contextlib import ExitStack
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from ..errors import BFSRError
from ..formulas import typesetting
from ..formulas.evaluation import Array, evaluate
from ..formulas.parsing import parse
from ..formulas.tree import constant_names, with_constants
from ..tables.reading import Table, read_table
from ..tables.schema import find_column
from . import exports, files
from .records import FORMAT_VERSION, ModelRecord, RunRecord

_LARGEST_FILE = 2**29  # bytes


class Model:
    """A formula with a posterior over its constants. Get one from `fit` or `load_model`."""

    def __init__(self, record: ModelRecord, run: RunRecord | None = None) -> None:
        self._record, self._run, self._chosen = record, run, record.formulas[0]
        self._names = [column.name for column in record.inputs]
        self._printed, self._template = (
            parse(text, lambda name: find_column(name, self._names))
            for text in (self._chosen.formula, self._chosen.template)
        )
        self._constants = constant_names(self._template)
        if self._printed.free or {*self._constants} != self._chosen.draws.keys() - {"sigma"}:
            raise BFSRError("The formula, its template and its draws do not agree.")
        values = [self._chosen.values[name] for name in self._constants]
        self._fitted = with_constants(self._template, values)
        typical = np.reshape([column.mean for column in record.inputs], (-1, 1))
        ours, printed = (evaluate(tree, typical) for tree in (self._fitted, self._printed))
        with np.errstate(all="ignore"):
            scale = 10.0 if record.encoding.classes else record.target_spread
            apart = np.abs(ours - printed) > 1e-3 * scale + 1e-6 * np.abs(ours)
        if apart:
            raise BFSRError("The formula and its template's values do not agree.")

    def __repr__(self) -> str:
        return f"<bfsr_flower.Model {self._record.outcome} = {self.formula}>"

    def _repr_html_(self) -> str:
        formula = typesetting.mathml(self._printed, self._names, self._record.outcome)
        warnings = (f"<p>Warning: {escape(text)}</p>" for text in self._record.warnings)
        # The classes keep a notebook from taking dollar signs in names for LaTeX.
        return f'<div class="tex2jax_ignore mathjax_ignore">{formula}{"".join(warnings)}</div>'

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {typesetting.latex_text(self._record.outcome)} = {self.latex()}$"

    def __reduce__(self) -> tuple[Any, ...]:
        """Trees hold hashes that differ between processes, so they are parsed anew."""
        return Model, (self._record, self._run)

    @property
    def formula(self) -> str:
        """The formula in the user's names and units. `predict` evaluates exactly this text.

        For a yes/no outcome it gives the log odds of the positive class.
        """
        return self._chosen.formula

    def sympy(self) -> Any:
        """The formula as a SymPy expression, with a symbol for each column."""
        from ..formulas.symbolic import to_sympy  # slow to import

        return to_sympy(self._fitted, self._names)

    def latex(self) -> str:
        """The formula as LaTeX, for maths mode."""
        return typesetting.latex(self._printed, self._names)

    def export(self, format: str, *, site: str | None = None) -> str:
        """The prediction as "text", "latex", "python", "r", "sql" or an "excel" formula.

        A model with site intercepts gives the average site's, unless a `site` is named.
        """
        return exports.export(self._record, self._printed, format, site)

    def summary(self) -> dict[str, Any]:
        """The contents of `summary.json`. A loaded model lacks the figures of its run."""
        record, chosen = self._record, self._chosen
        run = self._run and {"round_trips": self._run.round_trips, "seconds": {**self._run.seconds}}
        encoding, imputed = record.encoding, Counter[str]()
        for batch in record.batches:
            imputed.update(batch.imputed)
        positive = encoding.classes[-1] if encoding.classes else None
        return {
            "method": record.settings.get("method"),
            "seed": record.settings.get("seed"),
            "target": record.target,
            "likelihood": "bernoulli" if positive else "gaussian",
            "positive_class": positive,
            "outcome": record.outcome,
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
            "site_offsets": {
                name: _summarise(site.value, np.array(site.draws))
                for name, site in chosen.site_offsets.items()
            },
            "imputed": {
                x.name: {"value": x.fill, "rows": imputed[x.column]}
                for x in encoding.inputs
                if x.fill is not None
            },
            "diagnostics": dict(chosen.diagnostics),
            "rivals": [
                rival.model_dump(include={"formula", "complexity", "bic", "log_evidence"})
                for rival in record.formulas[1:]
            ],
            "sites": [site.model_dump() for site in record.sites],
            "batches": [batch.model_dump() for batch in record.batches],
            **({"drift": record.drift.model_dump()} if record.drift else {}),
            "validation": record.validation and record.validation.model_dump(),
            "agreement": {name: own.model_dump() for name, own in record.agreement.items()},
            "warnings": list(record.warnings),
        }

    def front(self) -> pd.DataFrame:
        """The contents of `front.csv`: the best formulas found. Empty for a loaded model."""
        error = "log_loss" if self._record.encoding.classes else "rmse"
        return files.front_table(self._run.front if self._run else [], self.formula, error)

    def predict(
        self,
        table: pd.DataFrame | str | PathLike[str],
        *,
        site: str | None = None,
        site_column: str | None = None,
    ) -> pd.DataFrame:
        """Predictions with their 50% and 95% intervals, for each row of a table or file.

        Columns are matched by name, and only those in the formula are needed. A row with a missing
        input, or outside the formula's domain, is left empty, and its `note` says why.

        A model with site intercepts takes the rows' `site`, or a `site_column` that names each
        row's. Without them, or for a new site, it gives the average with a wider interval.
        """
        if isinstance(table, str | PathLike):
            return predict_table(self, read_table(Path(table)), site, site_column)
        predictions = predict_table(self, Table.of(table, "The table"), site, site_column)
        return predictions.set_axis(table.index)

    def save(self, path: str | PathLike[str], force: bool = False) -> None:
        """Write the model to a `.json` file, or all result files to a folder.

        An existing result is replaced only with `force=True`.
        """
        path, text = Path(path), self._record.model_dump_json()
        content = f'{text[:-1]},"checksum":"{_checksum(text)}"}}\n'
        if path.suffix == ".json":
            if path.exists() and not force:
                raise BFSRError(f"{path} exists. Name another file, or pass force=True.")
            with files.replacing(path) as partial:
                partial.write_text(content, encoding="utf-8")
            return
        from .report import render  # slow to import

        files.check_folder(path, force)
        summary = self.summary()
        page = render(self._record, self._run, summary)
        with ExitStack() as stack:  # no file is replaced until all are written
            staged = {n: stack.enter_context(files.replacing(path / n)) for n in files.RESULT_FILES}
            staged[files.MODEL].write_text(content, encoding="utf-8")
            files.write_summary(staged[files.SUMMARY], summary)
            files.write_table(staged[files.FRONT], self.front())
            staged[files.REPORT].write_text(page, encoding="utf-8")
            files.write_posterior(staged[files.POSTERIOR], self._chosen)


def predict_table(
    model: Model,
    table: Table,
    site: str | None = None,
    site_column: str | None = None,
    lenient: bool = False,
) -> pd.DataFrame:
    from .prediction import predict  # SciPy is slow to import

    if site is not None and site_column is not None:
        raise BFSRError("Give the site or the site column, not both.")
    if not ((site is None and site_column is None) or model._record.encoding.sites):
        raise BFSRError("This model has no site intercepts, so leave the site out.")
    sites = pd.Series("" if site is None else str(site), index=table.frame.index, dtype=str)
    sites = sites if site_column is None else table.site_names(site_column)
    return predict(model._record, model._printed, model._template, table, sites, lenient)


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


def _checksum(text: str | bytes) -> str:
    """Of the values and not of their layout, so that a JSON formatter does no harm."""
    content = json.loads(text, parse_int=float)
    content.pop("checksum", None)
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def load_model(path: str | PathLike[str]) -> Model:
    """Open a `model.json`, or the result folder that holds one. Nothing in it is executed."""
    path = Path(path)
    if path.is_dir():
        path /= files.MODEL
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > _LARGEST_FILE:
                raise OSError(0, f"it is past the limit of {_LARGEST_FILE:,} bytes")
            content = json.loads(text := file.read(_LARGEST_FILE))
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
        checksum = content.pop("checksum", None)
        model = Model(ModelRecord.model_validate(content))
        if checksum == _checksum(text):
            return model
        cause = "It was edited, since its checksum does not match. Use the file as it was written."
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
    except BFSRError as error:
        cause = str(error)
    raise BFSRError(f"The model {path} is damaged. {cause}")
