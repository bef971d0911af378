"""Means, standard deviations and paired t-tests over seeds, as Markdown, LaTeX and CSV."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd
from scipy import stats

from bfsr_flower.formulas.typesetting import latex_escaped
from bfsr_flower.results.files import spreadsheet_text

from .sweeps import FIGURES

_LEVEL = 0.05
_HEADS = {"r2": "R²", "complexity": "Size", "w95": "W95", "w50": "W50"}
_BETTER = {"r2": 1, "complexity": -1}
_IN_TABLES = str.maketrans({"²": "$^2$", "±": r"$\pm$", "[": "{[}", "]": "{]}"})


def summarise(jobs: pd.DataFrame) -> pd.DataFrame:
    """One row for each setting, dataset and method. Each is tested against the first method."""
    rows = []
    for (setting, dataset), cell in jobs.groupby(["setting", "dataset"], sort=False):
        runs = {name: own.set_index("seed") for name, own in cell.groupby("method", sort=False)}
        reference = next(iter(runs))
        for method, own in runs.items():
            row = {"setting": setting, "dataset": dataset, "method": method, "seeds": len(own)}
            for name in FIGURES:
                row |= {f"{name}_{how}": own[name].agg(how) for how in ("mean", "std", "median")}
            row["reference"] = reference
            for name in _BETTER:
                changes = (own[name] - runs[reference][name]).dropna()
                row |= {f"{name}_change": changes.mean(), f"{name}_p": _paired_p(changes)}
            rows.append(row)
    return pd.DataFrame(rows)


def _paired_p(changes: pd.Series) -> float:
    """Two-sided. Without two pairs that differ from each other there is no test."""
    return float(stats.ttest_1samp(changes, 0).pvalue) if changes.nunique() > 1 else math.nan


class _Cell(NamedTuple):
    text: str
    best: bool = False
    mark: str = ""


def _cells(summary: pd.DataFrame, figures: Sequence[str]) -> list[list[_Cell]]:
    methods = list(summary["method"].unique())
    heads = ["Setting", "Dataset", "Seeds", *(f"{_HEADS[f]} {m}" for f in figures for m in methods)]
    lines = [list(map(_Cell, heads))]
    for (setting, dataset), rows in summary.groupby(["setting", "dataset"], sort=False):
        seeds = " to ".join(map(str, sorted({rows["seeds"].min(), rows["seeds"].max()})))
        line, rows = [_Cell(setting), _Cell(dataset), _Cell(seeds)], rows.set_index("method")
        for name in figures:
            line += [_figure(rows, m, name) if m in rows.index else _Cell("") for m in methods]
        lines.append(line)
    return lines


def _figure(rows: pd.DataFrame, method: str, name: str) -> _Cell:
    row, digits = rows.loc[method], 1 if name == "complexity" else 3
    numbers = [x for x in (row[f"{name}_mean"], row[f"{name}_std"]) if not math.isnan(x)]
    text = " ± ".join(f"{x:.{digits}f}" if abs(x) < 1e4 else f"{x:.1e}" for x in numbers)
    if not (sign := _BETTER.get(name)):
        return _Cell(text)
    best = len(rows) > 1 and sign * numbers[0] == (sign * rows[f"{name}_mean"]).max()
    mark = ("+" if sign * row[f"{name}_change"] > 0 else "-") * bool(row[f"{name}_p"] < _LEVEL)
    return _Cell(text, best, mark)


def _rendered(cell: _Cell, escape: Callable[[str], str], bold: str) -> str:
    text = escape(" ".join(cell.text.split()))
    return (bold % text if cell.best else text) + (f" ({cell.mark})" if cell.mark else "")


def _caption(summary: pd.DataFrame) -> str:
    return (
        "Mean ± SD over seeds, with the best mean in bold. (+) is better and (-) worse than "
        f"{' or '.join(summary['reference'].unique())}, the row's first method, by a paired "
        f"two-sided t-test at {_LEVEL}."
    )


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])", r"\\\g<0>", text)


def _escape_latex(text: str) -> str:
    return latex_escaped(text).translate(_IN_TABLES)


def _markdown(cells: list[list[_Cell]], caption: str) -> str:
    lines = [[_rendered(cell, _escape_markdown, "**%s**") for cell in line] for line in cells]
    lines.insert(1, ["---"] * len(cells[0]))
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{table}\n{_escape_markdown(caption)}\n"


def _latex(cells: list[list[_Cell]], caption: str) -> str:
    head, *body = (
        " & ".join(_rendered(cell, _escape_latex, r"\textbf{%s}") for cell in line) + r" \\"
        for line in cells
    )
    lines = [r"\begin{table*}", rf"\caption{{{_escape_latex(caption)}}}"]
    lines += [rf"\begin{{tabular}}{{ll{'r' * (len(cells[0]) - 2)}}}", r"\hline", head, r"\hline"]
    return "\n".join([*lines, *body, r"\hline", r"\end{tabular}", r"\end{table*}", ""])


def markdown(summary: pd.DataFrame, figures: Sequence[str]) -> str:
    return _markdown(_cells(summary, figures), _caption(summary))


def latex(summary: pd.DataFrame, figures: Sequence[str]) -> str:
    return _latex(_cells(summary, figures), _caption(summary))


def plain(table: pd.DataFrame, caption: str) -> dict[str, str]:
    """A table without tests, by the suffix of each format."""
    cells = [
        [_Cell("" if pd.isna(x) else f"{x:.4g}" if isinstance(x, float) else str(x)) for x in row]
        for row in [table.columns, *table.itertuples(index=False)]
    ]
    return {
        "md": _markdown(cells, caption),
        "tex": _latex(cells, caption),
        "csv": spreadsheet_text(table),
    }
