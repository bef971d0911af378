"""The report's charts, each as the address of an inline SVG image."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...formulas.evaluation import Array
from ..records import FormulaRecord, SchemeRecord

_INK, _ACCENT, _FAINT = "#1f5f8b", "#c2410c", "#8a949e"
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


def site_marks(sites: Sequence[str]) -> dict[str, Mark]:
    """Empty if there are too many sites to tell apart."""
    return dict(zip(sites, _MARKS, strict=False)) if len(sites) <= len(_MARKS) else {}


def _chart(draw: Callable[[Axes], None], x: str = "", y: str = "", height: float = 2.6) -> str:
    with mpl.rc_context():
        mpl.rcdefaults()  # the user's own style may need LaTeX, or fonts
        mpl.rcParams.update(_SETTINGS)
        figure, file = Figure((3.7, height), layout="constrained"), io.BytesIO()
        axes = figure.add_subplot(xlabel=x, ylabel=y)
        axes.locator_params(nbins=5)
        draw(axes)
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(file, format="svg", metadata=blank)
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def curve(x: Array, band: Array, typical: float, plausible: tuple[float, float]) -> str:
    """Where the band leaves the `plausible` values it is cut off, or it would flatten the rest."""

    def draw(axes: Axes) -> None:
        axes.fill_between(x, band[1], band[2], color=_INK, alpha=0.18, linewidth=0)
        axes.plot(x, band[0], color=_INK)
        axes.axvline(typical, color=_FAINT, linestyle=":", linewidth=1)
        low, high = np.clip(axes.get_ylim(), *plausible)
        if low < high:
            axes.set_ylim(low, high)

    return _chart(draw, height=2.3)


def calibration(scheme: SchemeRecord, marks: Mapping[str, Mark]) -> str | None:
    points: dict[Mark, list[tuple[float, float]]] = {}
    for site, figures in scheme.sites.items():
        for group in figures.calibration_groups:
            points.setdefault(marks.get(site, _MARKS[0]), []).append(
                (group.predicted, group.observed)
            )

    def draw(axes: Axes) -> None:
        for mark, own in points.items():
            axes.plot(
                *np.transpose(own), mark.marker, color=mark.colour, markersize=4.5, alpha=0.85
            )
        ends = np.concatenate(list(points.values()))
        axes.plot(*[[ends.min(), ends.max()]] * 2, "--", color=_FAINT, linewidth=1, zorder=1)

    return _chart(draw, "Mean prediction", "Mean outcome", 3.2) if points else None


def _formulas(axes: Axes, points: Array, chosen: Sequence[bool], line: str) -> None:
    axes.plot(*points.T, f"o{line}", color=_INK, markersize=4, linewidth=1)
    axes.plot(*points[list(chosen)].T, "*", color=_ACCENT, markersize=13)


def sizes(front: Sequence[FormulaRecord], chosen: FormulaRecord, binary: bool) -> str:
    def draw(axes: Axes) -> None:
        points = np.array([(own.complexity, own.error) for own in front])
        line = "" if chosen.objectives else "-"
        _formulas(axes, points, [own.formula == chosen.formula for own in front], line)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))

    return _chart(draw, "Size in nodes", f"In-sample {'log loss' if binary else 'RMSE'}")


def pareto(front: Sequence[FormulaRecord], chosen: FormulaRecord, names: Sequence[str]) -> str:
    def draw(axes: Axes) -> None:
        losses = np.array([[own.objectives[name] for name in names] for own in front])
        points = np.column_stack([losses.mean(axis=1), losses.max(axis=1)])
        _formulas(axes, points, [own.formula == chosen.formula for own in front], "")

    return _chart(draw, "Mean loss over sites", "Loss at the worst site")


def progress(scores: Sequence[tuple[int, float]]) -> str:
    def draw(axes: Axes) -> None:
        axes.step(*np.transpose(scores), where="post", color=_INK)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))

    return _chart(draw, "Generation", "Score of the leading formula")
