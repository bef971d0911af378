"""What the command line shows. Names are printed as text, never as markup."""

import json
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.measure import Measurement
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from .formulas.parsing import columns_of
from .protocol.answers import Columns
from .results.evidence import records, verdict
from .results.files import FRONT, REPORT, SUMMARY
from .results.formula_text import digits_that_matter, rounded, unbroken_parts
from .results.model import load_model, record_of
from .results.rounding import beside_sd, contrast_text, effect_texts, group_text, p_text, short
from .study.monitor import Monitor

_FRONT_ROWS = 12
_MOST_SITES = 20  # that are listed; the report has them all
_WORDS = {"constant", "formula", "column", "read as", "holds", "input", "contrast", "site"}
_WORDS |= {"state", "since", "version", "unit"}
_CONTENTS = {"text": "categories", "unusable": "set aside"}
_FIGURES = {
    "r2": "R² {:.3f}",
    "auc": "AUC {:.3f}",
    "concordance": "concordance {:.3f}",
    "rmse": "RMSE {:.4g}",
    "log_loss": "log loss {:.3f}",
    "coverage_95": "{:.0%} in their 95% interval",
}
_QUIET = 4.0  # seconds


class ProgressBar(Monitor):
    """Shows the stage, its time left and the best formula so far, on standard error."""

    def __init__(self, logs: bool = False) -> None:
        """Without a terminal it writes a line every few seconds, or with `logs` at each step."""
        console = Console(stderr=True)
        self.shows_formulas, self._logs = console.is_terminal, logs and not console.is_terminal
        self._bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(bar_width=16),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[left]}"),
            TextColumn(
                "{task.fields[best]}", markup=False, table_column=Column(ratio=1, no_wrap=True)
            ),
            console=console,
            transient=True,
            expand=True,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("Starting", total=None, best="", left="")
        self._written = time.monotonic()
        self._stage = "", 0, self._written  # with the step and the time at which it began

    def __enter__(self) -> Self:
        if self.shows_formulas:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.shows_formulas:
            self._bar.stop()

    def notice(self, text: str) -> None:
        self._bar.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def _time_left(self, stage: str, done: int, total: int) -> str:
        """At the stage's pace so far. A search may end before its last generation."""
        name, first, began = self._stage
        if stage != name or done <= first:
            self._stage = stage, done, time.monotonic()
            return ""
        seconds = (time.monotonic() - began) * (total - done) / (done - first)
        left = f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
        return f"up to {left} left" * (done < total)

    def report(self, stage: str, done: int, total: int, best: str = "") -> None:
        left, now = self._time_left(stage, done, total), time.monotonic()
        if self._logs or (not self.shows_formulas and now - self._written > _QUIET):
            self.notice(
                " ".join(filter(None, [f"{stage} {done}/{total}", left and f"({left})", best]))
            )
            self._written = now
        if self.stop_requested:
            stage += " (Ctrl-C again aborts)"
        self._bar.update(self._task, description=stage, completed=done, total=total, left=left)
        if best:
            self._bar.update(self._task, best=best)


class _Formula:
    """A table's cell that ends a line at a space, or else where a long term may be broken."""

    def __init__(self, formula: str) -> None:
        self._formula = formula

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, cell_len(self._formula))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        def fits(text: str) -> bool:
            return cell_len(text.rstrip()) <= options.max_width

        lines = [""]
        for word in re.split("(?<= )", self._formula):
            for part in [word] if fits(word) else unbroken_parts(word):
                if lines[-1] and not fits(lines[-1] + part):
                    lines.append("")
                lines[-1] += part
        yield Text("\n".join(line.rstrip() for line in lines))


def _table(*headers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for header in headers:
        table.add_column(header, justify="left" if header in _WORDS else "right", overflow="fold")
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
        figures = f"{loss[row.Index]:.1f}", f"{error[row.Index]:.4g}"
        cells = str(row.complexity), *figures, _Formula(row.formula.removeprefix("'"))
        table.add_row(*cells, style="bold" if row.recommended else None)
    console.print(title, table, "", sep="\n")


def _show_effects(console: Console, effects: list[dict[str, Any]]) -> None:
    """Differences can be read from the constants, unless a level interacts."""
    level_interacts = any(line["where"] and isinstance(line["from"], str) for line in effects)
    if not effects or (effects[0]["measure"] == "difference" and not level_interacts):
        return
    has_p = any(line["p_value"] for line in effects)
    heads = effects[0]["measure"], "95% interval", *["p"] * has_p
    table = _table("input", "contrast", *heads)
    for line in effects:
        value, low, high = effect_texts(line)
        contrast = contrast_text(line)
        if line["where"]:
            contrast += f"\nwhere {group_text(line['where'])}"
        figures = value, f"{low} to {high}", *[p_text(line["p_value"])] * has_p
        table.add_row(*map(Text, (line["input"], contrast, *figures)))
    console.print(table, "")


def _validation_lines(validation: records.ValidationRecord) -> Iterator[str]:
    """The most honest figures, and how the regression compares. The report has all others."""
    schemes = verdict.schemes_of(validation)
    if not (key := verdict.leading(schemes)):
        return
    scheme, title = schemes[key], records.SCHEME_TITLES[key]
    if not (overall := scheme.overall):
        yield f"{title}: no site gave figures."
        return
    name = _first_figure(overall)
    figures = [
        text.format(value)
        for figure, text in _FIGURES.items()
        if (value := getattr(overall, figure)) is not None
    ]
    if ends := overall.intervals.get(name):
        figures[0] += " ({:.3f} to {:.3f})".format(*ends)
    label = scheme.label + (", optimistic" if scheme.optimistic else "")
    line = f"{title} ({label}, n = {overall.rows}): {', '.join(figures)}"
    yield re.sub("AUC|concordance", r"within-site \g<0>", line) if scheme.judges > 1 else line
    compared = schemes[verdict.observed(schemes) or key]
    # Where the regression wins, a warning says so.
    if (
        name
        and compared.baseline
        and not (compared.optimistic or compared.baseline.better == "baseline")
    ):
        yield from filter(None, [verdict.against_baseline(compared, name)])
    if scheme.optimistic and key != "external":
        yield f"That figure is optimistic. {verdict.HOW_TO_VALIDATE}"


def _first_figure(figures: records.FiguresRecord) -> str:
    return next((name for name in verdict.CHANCE if getattr(figures, name) is not None), "")


def _show_sites(console: Console, scheme: records.SchemeRecord) -> None:
    """Of an external validation."""
    if scheme.sites and scheme.overall and (name := _first_figure(scheme.overall)):
        table = _table(
            "site", "rows", records.FIGURE_TITLES[name], "95% interval", "shift", "slope"
        )
        for site, own in sorted(scheme.sites.items(), key=lambda x: -x[1].rows)[:_MOST_SITES]:
            ends = " to ".join(
                verdict.figure_text(name, end) for end in own.intervals.get(name, ())
            )
            calibration = short(own.calibration_intercept, 2), short(own.calibration_slope, 2)
            value = verdict.figure_text(name, getattr(own, name))
            table.add_row(Text(site), str(own.rows), value, ends, *calibration)
        console.print(table, "")
    if len(scheme.sites) > _MOST_SITES:
        console.print(f"These are the largest of {len(scheme.sites)} sites.")
    for site, reason in [*scheme.withheld.items()][:_MOST_SITES]:
        console.print(f"No figures for {site}: {reason}.", soft_wrap=True)


def _equation(folder: Path) -> str:
    record = record_of(load_model(folder))
    return f"{record.outcome} = {rounded(record.formulas[0].formula, digits_that_matter(record))}"


def _show_fit(console: Console, folder: Path, summary: dict[str, Any]) -> None:
    front = pd.read_csv(folder / FRONT, dtype={"formula": str}, na_filter=False)
    formula = summary["formula"]
    if len(front) > 1:
        _show_front(console, front, [site["name"] for site in summary["sites"]])

    console.print(_equation(folder), style="bold", soft_wrap=True)
    console.print(f"{' ' * len(summary['outcome'])} = {summary['template']}\n", soft_wrap=True)
    confirmed = summary["confirmation"] or {}
    units = summary.get("units")
    further = ["unit"] * bool(units) + ["from held-out rows"] * bool(confirmed)
    has_p = any(figures["p_value"] for figures in summary["parameters"].values())
    table = _table("constant", "value", "95% interval", *["p"] * has_p, *further)
    offsets = {f"offset at {site}": figures for site, figures in summary["site_offsets"].items()}
    offsets |= {f"noise at {site}": own for site, own in summary["site_noise"].items()}
    between = {"SD between sites": summary["site_sd"]} if summary["site_sd"] else {}
    offsets = offsets if len(offsets) <= _MOST_SITES else {}
    # The report has a baseline's many parameters.
    shown = {n: own for n, own in summary["parameters"].items() if not n.startswith("log_hazard")}
    for name, figures in (shown | between | offsets).items():
        value, low, high = (
            beside_sd(figures[k], figures["sd"]) for k in ("value", "lower_95", "upper_95")
        )
        cells = [value, f"{low} to {high}", *[p_text(figures.get("p_value"))] * has_p]
        if units:
            cells.append(units["parameters"].get(name, ""))
        if own := confirmed.get(name):
            ends = (beside_sd(own[k], figures["sd"]) for k in ("lower_95", "upper_95"))
            cells.append(" to ".join(ends))
        table.add_row(*map(Text, (name, *cells)))
    console.print(table, "")
    if units and units["notes"]:
        console.print(*units["notes"], "", sep="\n", soft_wrap=True)

    if items := summary["points"]:
        table = _table("item", "points")
        for item in items:
            table.add_row(Text(item["condition"]), Text(f"{item['points']:+d}"))
        console.print(table, "")
    else:
        _show_effects(console, summary["effects"])
    if summary["horizon"]:
        console.print(f"The prediction is {summary['prediction']}.", soft_wrap=True)
    fills = {name for name, own in summary["imputed"].items() if own["value"] is not None}
    if filled := ", ".join(name for name in columns_of(formula) if name in fills):
        console.print(f"A prediction fills in a missing value of: {filled}", soft_wrap=True)
    if stability := summary["stability"]:
        chosen = sorted(stability["inputs"].items(), key=lambda own: -own[1])
        inputs = columns_of(formula)
        if shares := ", ".join(f"{name} {part:.0%}" for name, part in chosen if name in inputs):
            console.print(f"Share of repeats that keep each input: {shares}", soft_wrap=True)
    sites = ", ".join(f"{site['name']} ({site['rows']} rows)" for site in summary["sites"])
    if len(summary["sites"]) > _MOST_SITES:
        sites = f"{len(summary['sites'])}, with {sum(s['rows'] for s in summary['sites'])} rows"
    console.print(f"Sites: {sites}", soft_wrap=True)


def show(folder: Path, remarks: tuple[str, ...] = ()) -> None:
    """The result that a run has left in this folder."""
    console = Console(markup=False, highlight=False, emoji=False)
    summary = json.loads((folder / SUMMARY).read_bytes())
    validation = records.ValidationRecord.model_validate(summary["validation"])
    if external := validation.external:
        console.print(_equation(folder) + "\n", style="bold", soft_wrap=True)
        _show_sites(console, external)
    else:
        _show_fit(console, folder, summary)
    for line in _validation_lines(validation):
        console.print(line, soft_wrap=True)
    if not external and "divergences" in (figures := summary["diagnostics"]):
        line = "R-hat {r_hat:.3f}, bulk ESS {ess_bulk:.0f}, tail ESS {ess_tail:.0f}"
        line = line.format_map(defaultdict(lambda: math.nan, figures))
        console.print(f"{line}, {figures['divergences']:.0f} divergences")
    console.print(f"{summary['round_trips']} round trips in {summary['seconds']['total']:.0f} s")
    for remark in remarks:
        console.print(remark, soft_wrap=True)
    if not external and "drift" in summary and not summary["drift"]["detected"]:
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
    for report in filter(None, (columns.target, columns.event, *columns.inputs)):
        holds = ", ".join(map("{} ({})".format, report.levels, report.counts))
        if report.content == "numbers":
            holds = f"mean {beside_sd(report.mean, report.spread)}, SD {report.spread:.4g}"
        elif report.content in ("faulty", "unusable"):
            holds = report.remark
        content = _CONTENTS.get(report.content, report.content)
        role = " (outcome)" * (report is columns.target) + " (event)" * (report is columns.event)
        table.add_row(*map(Text, (report.name + role, content, str(report.missing or ""), holds)))
    console.print(table, "")


def show_status(lines: list[str], sites: list[tuple[str, str, str, str]]) -> None:
    """Of a served study."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(*lines, sep="\n", soft_wrap=True)
    table = _table("site", "state", "since", "version")
    for cells in sites:
        table.add_row(*map(Text, cells))
    console.print("", table if sites else "The roster is empty.", sep="\n")
