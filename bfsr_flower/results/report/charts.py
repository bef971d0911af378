"""The report's charts. The page sets their titles and legends, so that those stay text."""

import base64
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...formulas.evaluation import Array
from ..evidence.records import BandRecord, CurveRecord, DecisionRecord, SchemeRecord
from ..records import FormulaRecord

_INK, _ACCENT, _FAINT = "#1f5f8b", "#c2410c", "#8a949e"
_POINTS = 72  # in an inch
_SETTINGS: Any = {
    "axes.edgecolor": _FAINT,
    "axes.formatter.limits": (-4, 7),
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": "#e9edf0",
    "svg.fonttype": "none",
    "svg.hashsalt": "bfsr",
}


class Chart(NamedTuple):
    svg: str
    width: float  # in points, as is the next
    height: float
    x: str
    y: str
    legend: Sequence[tuple[str, "Mark"]] = ()

    @property
    def image(self) -> str:
        """Its address, for a page."""
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()

    @property
    def drawing(self) -> str:
        """What lies within its outermost element, for another SVG."""
        return self.svg.partition("<svg")[2].partition(">")[2].rpartition("</svg>")[0]


class Mark(NamedTuple):
    colour: str
    marker: str
    glyph: str


_MARKS = (  # Okabe and Ito's colours, and shapes for print in grey
    Mark("#0072b2", "o", "●"),
    Mark("#d55e00", "s", "■"),
    Mark("#009e73", "^", "▲"),
    Mark("#cc79a7", "D", "◆"),
    Mark("#e69f00", "v", "▼"),
    Mark("#333333", "*", "★"),
)
_OTHERS = Mark("#b4bcc4", ".", "•")


def _chart(
    draw: Callable[[Axes], None],
    x: str,
    y: str,
    height: float = 2.5,
    legend: Iterable[tuple[str, Mark]] = (),
) -> Chart:
    with mpl.rc_context():
        mpl.rcdefaults()  # the user's own style may need LaTeX, or fonts
        mpl.rcParams.update(_SETTINGS)
        figure, file = Figure((3.4, height), layout="constrained"), io.BytesIO()
        axes = figure.add_subplot()
        axes.locator_params(nbins=5)
        draw(axes)
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(file, format="svg", metadata=blank)
    size = (_POINTS * figure.get_size_inches()).round(1).tolist()
    return Chart(file.getvalue().decode(), size[0], size[1], x, y, list(legend))


def curve(
    x: Array, band: Array, typical: float, plausible: tuple[float, float], name: str, label: str
) -> Chart:
    """Where the band leaves the `plausible` values it is cut off, or it would flatten the rest."""

    def draw(axes: Axes) -> None:
        axes.fill_between(x, band[1], band[2], color=_INK, alpha=0.18, linewidth=0)
        axes.plot(x, band[0], color=_INK)
        axes.axvline(typical, color=_FAINT, linestyle=":", linewidth=1)
        low, high = np.clip(axes.get_ylim(), *plausible)
        if low < high:
            axes.set_ylim(low, high)

    return _chart(draw, name, label, 2.3)


def calibration_by_site(scheme: SchemeRecord, x: str, y: str) -> Chart | None:
    """Of more sites than marks, those furthest from the diagonal get one and the rest are grey."""
    groups = {
        site: np.array([(own.predicted, own.observed, own.rows) for own in found])
        for site, figures in scheme.sites.items()
        if (found := figures.calibration_groups)
    }

    def distance(site: str) -> float:
        """Of the site's level, with a weight that keeps a tiny site's chance from leading."""
        predicted, observed, rows = groups[site].T
        return abs(rows @ (observed - predicted)) / np.sqrt(rows.sum())

    named = list(groups)
    if len(named) > len(_MARKS):
        named = sorted(named, key=distance, reverse=True)[: len(_MARKS) - 1]
    legend = list(zip(named, _MARKS, strict=False))
    points = [groups[site] for site in named]
    if rest := [own for site, own in groups.items() if site not in named]:
        legend.append((f"{len(rest)} sites whose level is nearer", _OTHERS))
        points.append(np.vstack(rest))

    def draw(axes: Axes) -> None:
        for (_, mark), own in reversed([*zip(legend, points, strict=True)]):
            axes.plot(*own.T[:2], mark.marker, color=mark.colour, markersize=4.5, alpha=0.85)
        _diagonal(axes, np.vstack(points)[:, :2])

    return _chart(draw, x, y, 3, legend) if groups else None


def calibration(groups: Sequence[BandRecord], x: str, y: str) -> Chart | None:
    def draw(axes: Axes) -> None:
        points = np.array([(g.predicted, g.observed, g.lower_95, g.upper_95) for g in groups])
        axes.vlines(points[:, 0], *points.T[2:], color=_INK, linewidth=1)
        axes.plot(*points.T[:2], "o-", color=_INK, markersize=4, linewidth=0.6)
        _diagonal(axes, points[:, :2])

    return _chart(draw, x, y, 3) if groups else None


def decisions(curve: DecisionRecord) -> Chart:
    """Far below zero a policy is only harmful, so the axis stops."""
    lines = {
        ("Formula", Mark(_INK, "-", "━━")): curve.formula,
        ("Regression", Mark(_ACCENT, "--", "- -")): curve.baseline,
        ("Treat all", Mark(_FAINT, "-", "──")): curve.treat_all,
        ("Treat none", Mark("#333333", ":", "····")): [0.0] * len(curve.thresholds),
    }
    drawn = {entry: benefits for entry, benefits in lines.items() if benefits}

    def draw(axes: Axes) -> None:
        for (_, mark), benefits in reversed(drawn.items()):
            axes.plot(curve.thresholds, benefits, mark.marker, color=mark.colour, linewidth=1.3)
        if (top := max(map(max, drawn.values()), default=0)) > 0:
            axes.set_ylim(-0.15 * top, 1.08 * top)

    return _chart(draw, "Threshold of risk", "Net benefit", 3, drawn)


def _diagonal(axes: Axes, points: Array) -> None:
    axes.plot(*[[points.min(), points.max()]] * 2, "--", color=_FAINT, linewidth=1, zorder=1)


def survival(curves: Sequence[CurveRecord], time: str) -> Chart | None:
    marks = _MARKS[0], _MARKS[2], _MARKS[1]
    risks = {1: ["All"], 2: ["Lower risk", "Higher risk"]}.get(
        len(curves), ["Low risk", "Middle risk", "High risk"]
    )
    names = (f"{risk} ({own.rows:,} rows)" for risk, own in zip(risks, curves, strict=False))

    def draw(axes: Axes) -> None:
        for own, mark in zip(curves, marks, strict=False):
            axes.plot([0, *own.times], [1, *own.predicted], color=mark.colour, linewidth=1)
            axes.plot(own.times, own.observed, mark.marker, color=mark.colour, markersize=4)
        axes.set_xlim(left=0)

    legend = zip(names, marks, strict=False)
    return _chart(draw, time, "Share without the event", 3, legend) if curves else None


def _formulas(axes: Axes, points: Array, chosen: Sequence[bool], line: str) -> None:
    axes.plot(*points.T, f"o{line}", color=_INK, markersize=4, linewidth=1)
    axes.plot(*points[list(chosen)].T, "*", color=_ACCENT, markersize=13)


def sizes(front: Sequence[FormulaRecord], chosen: FormulaRecord, error: str) -> Chart:
    def draw(axes: Axes) -> None:
        points = np.array([(own.complexity, own.error) for own in front])
        line = "" if chosen.objectives else "-"
        _formulas(axes, points, [own.formula == chosen.formula for own in front], line)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))

    return _chart(draw, "Size in nodes", f"{error}, in-sample")


def growth(by_size: Mapping[int, float], of_formula: float | None, figure: str) -> Chart:
    """Of a score. The dotted line is the formula's."""

    def draw(axes: Axes) -> None:
        axes.plot([*by_size], [*by_size.values()], "o-", color=_INK, markersize=4)
        if of_formula is not None:
            axes.axhline(of_formula, color=_INK, linestyle=":")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))

    return _chart(draw, "Items", figure)


def pareto(front: Sequence[FormulaRecord], chosen: FormulaRecord, names: Sequence[str]) -> Chart:
    def draw(axes: Axes) -> None:
        losses = np.array([[own.objectives[name] for name in names] for own in front])
        points = np.column_stack([losses.mean(axis=1), losses.max(axis=1)])
        _formulas(axes, points, [own.formula == chosen.formula for own in front], "")

    return _chart(draw, "Mean loss over sites", "Loss at the worst site")


def progress(scores: Sequence[tuple[int, float]]) -> Chart:
    def draw(axes: Axes) -> None:
        axes.step(*np.transpose(scores), where="post", color=_INK)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))

    return _chart(draw, "Generation", "Score of the leading formula")
