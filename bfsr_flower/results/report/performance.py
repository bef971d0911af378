"""Each way to validate as the page shows it: a table of the sites, and charts."""

from typing import NamedTuple

from ..evidence.records import FIGURE_TITLES, SCHEME_TITLES, FiguresRecord, SchemeRecord
from ..evidence.verdict import CHANCE, figure_text
from ..records import ModelRecord
from ..rounding import beside
from . import charts
from .intervals import MOST_SITES, Interval, Plot, of_usual_width, on_one_axis

TITLES = FIGURE_TITLES | {
    "calibration_intercept": "Calibration intercept",
    "calibration_slope": "Calibration slope",
    "predicted": "Mean predicted",
    "observed": "Mean observed",
}


class View(NamedTuple):
    title: str
    scheme: SchemeRecord
    names: list[str]  # of the figures that some site has, or all together
    has_events: bool
    forest: Plot | None
    calibration: charts.Chart | None
    by_site: charts.Chart | None
    decisions: charts.Chart | None
    subgroups: Plot | None

    def of_subgroups(self) -> "View":
        """With the columns of their table: discrimination, and then calibration."""
        groups = self.scheme.subgroups.values()
        wanted = (
            *self.names[:1],
            "calibration_intercept",
            "calibration_slope",
            "predicted",
            "observed",
        )
        names = [n for n in wanted if any(getattr(own, n) is not None for own in groups)]
        return self._replace(names=[*dict.fromkeys(names)])


def number(value: float | None, name: str, figures: FiguresRecord) -> str:
    """A value of the figure `name`, or an end of its interval."""
    if name in ("predicted", "observed") and value is not None:
        return beside(value, figures.rmse) if figures.brier is None else f"{value:.1%}"
    if name == "calibration_intercept" and figures.r2 is not None and value:
        return beside(value, figures.rmse)
    return figure_text(name, value, 2 if name.startswith("calibration") else 3)


def _forest(scheme: SchemeRecord, name: str) -> Plot | None:
    """The headline figure at the largest sites."""
    known = [site for site, own in scheme.sites.items() if name in own.intervals]
    shown = set(sorted(known, key=lambda site: -scheme.sites[site].rows)[:MOST_SITES])
    sites = [
        Interval(site, "point", value, *own.intervals[name])
        for site, own in scheme.sites.items()
        if site in shown and (value := getattr(own, name)) is not None
    ]
    if len(sites) < 2:
        return None
    pooled = []
    if (own := scheme.overall) and name in own.intervals:
        pooled.append(Interval("Together", "pooled", getattr(own, name), *own.intervals[name]))
    spanned = [*of_usual_width(sites), *pooled]
    if (between := scheme.between_sites.get(name)) and between.new_site:
        mean = between.mean, between.lower_95, between.upper_95
        pooled.append(Interval("Average site", "pooled random", *mean))
        pooled.append(Interval("A new site", "pooled random", between.mean, *between.new_site))

    return _plot([*sites, *pooled], spanned, name)


def _subgroups(scheme: SchemeRecord, name: str) -> Plot | None:
    groups = [
        Interval(group, "point", getattr(own, name), *own.intervals[name])
        for group, own in scheme.subgroups.items()
        if name in own.intervals
    ]
    if not (groups and (own := scheme.overall) and name in own.intervals):
        return None
    pooled = Interval("All", "pooled", getattr(own, name), *own.intervals[name])
    return _plot([*groups, pooled], [*groups, pooled], name)


def _plot(intervals: list[Interval], spanned: list[Interval], name: str) -> Plot:
    def texts(*figures: float) -> tuple[str, ...]:
        return tuple(figure_text(name, own, 2) for own in figures)

    return on_one_axis(intervals, spanned, TITLES[name], CHANCE[name], texts)


def _axes(record: ModelRecord) -> tuple[str, str]:
    if record.family.predicts_risk:
        return "Predicted risk", "Observed risk"
    return f"Mean predicted {record.target}", f"Mean observed {record.target}"


def by_site(record: ModelRecord, scheme: SchemeRecord) -> charts.Chart | None:
    return charts.calibration_by_site(scheme, *_axes(record))


def view(record: ModelRecord, key: str, scheme: SchemeRecord, charted: bool) -> View:
    family, every = record.family, [*scheme.sites.values(), *filter(None, [scheme.overall])]
    order = [*family.figures, "calibration_intercept", "calibration_slope"]
    names = [name for name in order if any(getattr(own, name) is not None for own in every)]
    table = SCHEME_TITLES[key], scheme, names, any(own.events is not None for own in every)
    if not charted:
        return View(*table, None, None, None, None, None)
    pooled = charts.calibration(scheme.calibration_curve, *_axes(record))
    return View(
        *table,
        _forest(scheme, family.figures[0]),
        pooled,
        None if pooled and len(scheme.sites) < 2 else by_site(record, scheme),
        charts.decisions(scheme.decision_curve) if scheme.decision_curve else None,
        _subgroups(scheme, family.figures[0]),
    )
