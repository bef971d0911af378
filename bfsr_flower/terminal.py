"""What the command line shows. Names are printed as text, never as markup."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import pandas as pd
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from .formulas.parsing import columns_of
from .protocol.messages import Columns
from .results.files import FRONT, REPORT, SUMMARY
from .results.records import SCHEME_TITLES
from .results.rounding import beside_sd
from .study.plan import Monitor

_FRONT_ROWS = 12
_FIGURES = {
    "r2": "R² {:.3f}",
    "auc": "AUC {:.3f}",
    "rmse": "RMSE {:.4g}",
    "log_loss": "log loss {:.3f}",
    "coverage_95": "{:.0%} in their 95% interval",
}


class ProgressBar(Monitor):
    """Shows the stage and the best formula so far, on standard error if that is a terminal."""

    def __init__(self, logs: bool = False) -> None:
        """A long run `logs` each step where there is no terminal."""
        console = Console(stderr=True)
        self.shows_formulas, self._logs = console.is_terminal, logs and not console.is_terminal
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(bar_width=16),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn(
                "{task.fields[best]}", markup=False, table_column=Column(ratio=1, no_wrap=True)
            ),
            console=console,
            transient=True,
            expand=True,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("Starting", total=None, best="")

    def __enter__(self) -> Self:
        if self.shows_formulas:
            self._bar.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if self.shows_formulas:
            self._bar.stop()

    def notice(self, text: str) -> None:
        self._bar.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def report(self, stage: str, done: int, total: int, best: str = "") -> None:
        if self._logs:
            self.notice(f"{stage} {done}/{total} {best}".rstrip())
        if self.stop_requested:
            stage += " (Ctrl-C again aborts)"
        self._bar.update(self._task, description=stage, completed=done, total=total)
        if best:
            self._bar.update(self._task, best=best)


def _table(*headers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for header in headers:
        left = header in ("constant", "formula", "column", "read as", "holds")
        table.add_column(header, justify="left" if left else "right", overflow="fold")
    return table


def _show_front(console: Console, front: pd.DataFrame, sites: list[str]) -> None:
    """The rows that gain most on a smaller formula. A Pareto front is shown at its worst sites."""
    kind, label = ("rmse", "RMSE") if "rmse" in front else ("log_loss", "log loss")
    title, heads, loss, error = "The best formula at each size", "", front["bic"], front[kind]
    if f"loss_{sites[0]}" in front:
        title, heads = f"From the Pareto front of {len(front)} formulas", "worst "
        loss, error = (front[[f"{k}_{s}" for s in sites]].max(axis=1) for k in ("loss", kind))
    table = _table("size", f"{heads}BIC", f"{heads}{label}", "formula")
    gains = (loss.cummin().shift() - loss).fillna(math.inf).mask(front["recommended"], math.inf)
    for row in front.loc[gains.nlargest(_FRONT_ROWS).index.sort_values()].itertuples():
        cells = (
            str(row.complexity),
            f"{loss[row.Index]:.1f}",
            f"{error[row.Index]:.4g}",
            row.formula.removeprefix("'"),
        )
        table.add_row(*map(Text, cells), style="bold" if row.recommended else None)
    console.print(title, table, "", sep="\n")


def _validation_lines(validation: dict[str, Any]) -> Iterator[str]:
    for key, title in SCHEME_TITLES.items():
        if (scheme := validation[key]) and (own := scheme["overall"]):
            figures = [
                text.format(own[name]) for name, text in _FIGURES.items() if own[name] is not None
            ]
            optimistic = ", optimistic" * (key == "leave_site_out" and scheme["optimistic"])
            line = (
                f"{title} ({scheme['label']}{optimistic}, n = {own['rows']}): {', '.join(figures)}"
            )
            yield line.replace("AUC", "within-site AUC") if len(scheme["sites"]) > 1 else line


def show(folder: Path, remarks: tuple[str, ...] = ()) -> None:
    """The result that a run has left in this folder."""
    console = Console(markup=False, highlight=False, emoji=False)
    summary = json.loads((folder / SUMMARY).read_bytes())
    front, formula = (
        pd.read_csv(folder / FRONT, dtype={"formula": str}, na_filter=False),
        summary["formula"],
    )
    if len(front) > 1:
        _show_front(console, front, [site["name"] for site in summary["sites"]])

    console.print(f"{summary['outcome']} = {formula}", style="bold", soft_wrap=True)
    console.print(f"{' ' * len(summary['outcome'])} = {summary['template']}\n", soft_wrap=True)
    table = _table("constant", "value", "95% interval")
    offsets = {f"offset at {site}": figures for site, figures in summary["site_offsets"].items()}
    for name, figures in (summary["parameters"] | offsets).items():
        value, low, high = (
            beside_sd(figures[k], figures["sd"]) for k in ("value", "lower_95", "upper_95")
        )
        table.add_row(Text(name), value, f"{low} to {high}")
    console.print(table, "")

    used = [name for name in columns_of(formula) if name in summary["imputed"]]
    if fills := ", ".join(f"{name} = {summary['imputed'][name]['value']}" for name in used):
        console.print(f"A missing value counts as: {fills}", soft_wrap=True)
    sites = ", ".join(f"{site['name']} ({site['rows']} rows)" for site in summary["sites"])
    console.print(f"Sites: {sites}", soft_wrap=True)
    for line in _validation_lines(summary["validation"]):
        console.print(line, soft_wrap=True)
    if "divergences" in (figures := summary["diagnostics"]):
        line = "R-hat {r_hat:.3f}, bulk ESS {ess_bulk:.0f}, tail ESS {ess_tail:.0f}"
        line = line.format_map(defaultdict(lambda: math.nan, figures))
        console.print(f"{line}, {figures['divergences']:.0f} divergences")
    console.print(f"{summary['round_trips']} round trips in {summary['seconds']['total']:.0f} s")
    for remark in remarks:
        console.print(remark, soft_wrap=True)
    if "drift" in summary and not summary["drift"]["detected"]:
        console.print("No drift was found.")
    for warning in summary["warnings"]:
        console.print(f"Warning: {warning}", style="yellow", soft_wrap=True)
    console.print(f"Results are in {folder.absolute()}", soft_wrap=True)
    console.print(f"Report: {(folder / REPORT).absolute()}", soft_wrap=True)


def show_columns(source: str, remarks: list[str], columns: Columns) -> None:
    """How a site's file was read."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{source}: {columns.rows} rows. {' '.join(remarks)}\n", soft_wrap=True)
    table = _table("column", "read as", "missing", "holds")
    for report in (columns.target, *columns.inputs):
        holds = ", ".join(map("{} ({})".format, report.levels, report.counts))
        if report.content == "numbers":
            holds = f"mean {beside_sd(report.mean, report.spread)}, SD {report.spread:.4g}"
        elif report.content in ("faulty", "unusable"):
            holds = report.remark
        content = {"text": "categories", "unusable": "set aside"}.get(
            report.content, report.content
        )
        role = " (outcome)" * (report is columns.target)
        table.add_row(*map(Text, (report.name + role, content, str(report.missing or ""), holds)))
    console.print(table, "")
