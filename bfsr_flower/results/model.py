"""A fitted model: its formula, its predictions, and its files."""

import hashlib
import json
import os
from collections import Counter
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from ..errors import BFSRError
from ..formulas import typesetting
from ..formulas.evaluation import evaluate
from ..formulas.tree import constant_names, with_constants
from ..tables.encoding import MISSING_LEVEL
from ..tables.reading import Table, read_table
from . import exports, files
from .contrasts import contrasts
from .evidence.paper_tables import paper_tables
from .evidence.sample_size import sample_size
from .evidence.verdict import headline
from .folder import claim
from .migrations import MIGRATIONS, migrated
from .prediction import predict
from .records import DIGESTS, FORMAT_VERSION, ModelRecord, RunRecord
from .rounding import effect_rows

_LARGEST_FILE = 2**29  # bytes
_EVIDENCE = "validation", "agreement", "stability", "confirmation", "patients", "baseline"


class Model:
    """A formula with a posterior over its constants. Get one from `fit` or `load_model`."""

    def __init__(self, record: ModelRecord, run: RunRecord | None = None) -> None:
        self._record, self._run, self._chosen = record, run, record.formulas[0]
        printed, template = record.printed, record.template
        for text in record.profile.columns if record.profile else ():
            if record.tree(text).free:
                raise BFSRError("A column of the profile has a constant.")
        constants = constant_names(template)
        own = self._chosen.draws.keys() - set(record.family.reported_names)
        if printed.free or {*constants} != own:
            raise BFSRError("The formula, its template and its draws do not agree.")
        values = [self._chosen.values[name] for name in constants]
        self._fitted = with_constants(template, values)
        typical = np.reshape([column.mean for column in record.inputs], (-1, 1))
        ours, shown = (evaluate(tree, typical) for tree in (self._fitted, printed))
        with np.errstate(all="ignore"):
            scale = max(record.target_spread / record.family.exposure, 5 * record.family.spread)
            apart = np.abs(ours - shown) > 1e-3 * scale + 1e-6 * np.abs(ours)
        if apart:
            raise BFSRError("The formula and its template's values do not agree.")

    def __repr__(self) -> str:
        return f"<bfsr_flower.Model {self._record.outcome} = {self.formula}>"

    def _repr_html_(self) -> str:
        formula = typesetting.mathml(self._record.printed, self._record.names, self._record.outcome)
        warnings = (f"<p>Warning: {escape(text)}</p>" for text in self._warnings())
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

        For a yes/no outcome it gives the log odds of the positive class, with an exposure the
        rate, and for survival the log hazard ratio.
        """
        return self._chosen.formula

    def sympy(self) -> Any:
        """The formula as a SymPy expression, with a symbol for each column."""
        from ..formulas.symbolic import to_sympy  # slow to import

        return to_sympy(self._fitted, self._record.names)

    def latex(self) -> str:
        """The formula as LaTeX, for maths mode."""
        return typesetting.latex(self._record.printed, self._record.names)

    def export(self, format: str, *, site: str | None = None) -> str:
        """The prediction as "text", "latex", "python", "r", "sql" or an "excel" formula.

        A model with site intercepts gives the average site's, unless a `site` is named.
        """
        return exports.export(self._record, format, site)

    def summary(self) -> dict[str, Any]:
        """The contents of `summary.json`. A loaded model lacks the figures of its run."""
        record, chosen = self._record, self._chosen
        run = self._run and {"round_trips": self._run.round_trips, "seconds": {**self._run.seconds}}
        encoding, imputed = record.encoding, Counter[str]()
        for batch in record.batches:
            imputed.update(batch.imputed)
        positive = encoding.classes[-1] if record.family.classes == 2 else None
        is_external = record.validation and record.validation.external
        earlier = [warning.text for warning in record.development_warnings]
        stored = record.model_dump(exclude={"formulas": True, "baseline": {"memory"}})
        return {
            "method": record.settings.get("method"),
            "seed": record.settings.get("seed"),
            "secure_sums": record.secure_sums,
            "target": record.target,
            "likelihood": record.family.name,
            "link": record.family.link_name,
            "positive_class": positive,
            "outcome": record.outcome,
            "prediction": record.worded(record.words.prediction),
            "horizon": record.stored_family.details.get("horizon"),
            "formula": chosen.formula,
            "template": chosen.template,
            "complexity": chosen.complexity,
            "bic": chosen.bic,
            "log_evidence": chosen.log_evidence,
            **(run or {}),
            "headline": headline(record),
            "sample_size": sample_size(record),
            "parameters": {
                name: {**_summarise(value, chosen.draws[name]), "p_value": chosen.p_value(name)}
                for name, value in chosen.values.items()
            },
            "units": stored["units"],
            "site_offsets": {
                s: _summarise(x.value, x.draws) for s, x in chosen.site_offsets.items()
            },
            "site_sd": (sd := chosen.site_sd) and _summarise(sd.value, sd.draws),
            "site_noise": {s: _summarise(x.value, x.draws) for s, x in chosen.site_noise.items()},
            "effects": contrasts(record),
            "points": record.score
            and [x.model_dump(include={"condition", "points"}) for x in record.score.items],
            "imputed": {
                x.name: {"value": x.fill, "rows": imputed[x.column]}
                for x in record.predicting.inputs
                if x.level != MISSING_LEVEL and (x.fill is not None or imputed[x.column])
            },
            "diagnostics": dict(chosen.diagnostics),
            "rivals": [
                rival.model_dump(include={"formula", "complexity", "bic", "log_evidence"})
                for rival in record.formulas[1:]
            ],
            "sites": stored["sites"],
            # A summary is passed around, and needs no digest. Its released keys stay.
            "batches": [
                batch.model_dump(exclude={*DIGESTS}) | {"fingerprint": None}
                for batch in record.batches
            ],
            **({"drift": stored["drift"]} if record.drift else {}),
            **{key: stored[key] for key in _EVIDENCE},
            "no_baseline": record.no_baseline or None,
            "survival": stored["survival"],
            "warnings": self._warnings(),
            "warning_codes": [warning.code for warning in record.warnings],
            **({"development_warnings": earlier} if is_external else {}),
            "details": [detail.text for detail in record.details],
            "detail_codes": [detail.code for detail in record.details],
        }

    def _warnings(self) -> list[str]:
        return [warning.text for warning in self._record.warnings]

    def front(self) -> pd.DataFrame:
        """The contents of `front.csv`: the best formulas found. Empty for a loaded model."""
        error = self._record.family.error_figure
        return files.front_table(self._run.front if self._run else [], self.formula, error)

    def predict(
        self,
        table: pd.DataFrame | str | PathLike[str],
        *,
        site: str | None = None,
        site_column: str | None = None,
        at: float | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """Predictions with their 50% and 95% intervals, for each row of a table or file.

        Columns are matched by name, and only those in the formula are needed. A row with a missing
        input, or outside the formula's domain, is left empty, and its `note` says why.

        A model with site intercepts or site noise takes the rows' `site`, or a `site_column` that
        names each row's. Without them, or for a new site, it gives the average with a wider
        interval. A survival model gives the risk by the time `at`, or else by its horizon.

        A text file's `encoding`, such as `windows-1250`, is detected unless it is given.
        """
        if isinstance(table, str | PathLike):
            return predict_table(self, read_table(Path(table), encoding), site, site_column, at=at)
        predictions = predict_table(self, Table.of(table, "The table"), site, site_column, at=at)
        return predictions.set_axis(table.index) if isinstance(table, pd.DataFrame) else predictions

    def save(self, path: str | PathLike[str], force: bool = False) -> None:
        """Write the model to a `.json` file, or all result files to a folder.

        An existing result is replaced only with `force=True`.
        """
        if (path := Path(path)).suffix != ".json":
            with claim(path, force) as folder:
                folder.replace(result_files(self))
            return
        if path.exists() and not force:
            raise BFSRError(f"{path} exists. Name another file, or pass force=True.")
        with files.replacing(path) as partial:
            partial.write_text(_model_text(self._record), encoding="utf-8")


def _model_text(record: ModelRecord) -> str:
    text = record.model_dump_json(by_alias=True)
    return f'{text[:-1]},"checksum":"{_checksum(text)}"}}\n'


def result_files(model: Model) -> dict[str, bytes]:
    """By their paths in a result folder."""
    from .report import render  # slow to import

    record, summary = model._record, model.summary()
    schemes = {kind: own for kind, own in record.validation or () if own}
    tables = paper_tables(schemes, record.patients, effect_rows(summary["effects"]))
    texts = {
        files.MODEL: _model_text(record),
        files.SUMMARY: json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False) + "\n",
        files.FRONT: files.spreadsheet_text(model.front()),
        **render(record, model._run, summary),
        **{f"{files.TABLES}/{name}": files.spreadsheet_text(own) for name, own in tables.items()},
    }
    contents = {name: text.encode() for name, text in texts.items()}
    return contents | {files.POSTERIOR: files.posterior_bytes(model._chosen)}


def predict_table(
    model: Model,
    table: Table,
    site: str | None = None,
    site_column: str | None = None,
    lenient: bool = False,
    at: float | None = None,
) -> pd.DataFrame:
    if site is not None and site_column is not None:
        raise BFSRError("Give the site or the site column, not both.")
    if not ((site is None and site_column is None) or model._record.known_sites):
        raise BFSRError("This model has no site intercepts or site noise, so leave the site out.")
    sites = pd.Series("" if site is None else str(site), index=table.frame.index, dtype=str)
    sites = sites if site_column is None else table.site_names(site_column)
    return predict(model._record, table, sites, lenient, at)


def record_of(model: Model) -> ModelRecord:
    """For this package; a model's record is no part of its public interface."""
    return model._record


def _summarise(value: float, sample: list[float]) -> dict[str, float]:
    draws = np.array(sample)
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
    if content["format_version"] not in (*MIGRATIONS, FORMAT_VERSION):
        raise BFSRError(
            f"{path} has format version {content['format_version']!r}, and this installation "
            f"reads up to {FORMAT_VERSION}. Upgrade bfsr-flower."
        )
    try:
        checksum = content.pop("checksum", None)
        model = Model(ModelRecord.model_validate(migrated(content)))
        if checksum == _checksum(text):
            return model
        cause = "It was edited, since its checksum does not match. Use the file as it was written."
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
    except BFSRError as error:
        cause = str(error)
    raise BFSRError(f"The model {path} is damaged. {cause}")
