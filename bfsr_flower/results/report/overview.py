"""The first screen: how well the model does, in sentences for a reader who is no statistician."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..evidence import verdict
from ..evidence.records import FIGURE_TITLES, SCHEME_TITLES, SchemeRecord
from ..evidence.verdict import CHANCE, FEWEST_ROWS, figure_text
from ..records import ModelRecord
from ..rounding import short

_JUDGED_ON = {
    "in_sample": "the {rows} rows that it was fitted to",
    "leave_site_out": "{rows} rows, with each site left out of the fit in turn",
    "held_out": "{rows} rows that were held out",
    "cross_validated": "{rows} rows, by cross-validation",
    "external": "{rows} rows at the validating sites",
}
_RANKINGS = {
    "auc": "Of two rows{within}, one with the outcome and one without, it gives the higher risk to "
    "the first {share} of the time",
    "concordance": "Of two rows{within} with different outcomes, it puts them in the right order "
    "{share} of the time",
}


class Line(NamedTuple):
    title: str
    text: str
    alert: bool = False


def _skill(scheme: SchemeRecord, name: str, target: str) -> Line:
    assert scheme.overall
    if (value := getattr(scheme.overall, name)) is None:
        return Line("How well", f"These rows do not determine {verdict.title_of(name)}.")
    figure, poor = verdict.with_interval(scheme.overall, name), value <= CHANCE[name]
    share = f"{value:.0%}" if value < 0.995 else "over 99%"
    if name in _RANKINGS:
        within = " at one site" * (scheme.judges > 1)
        text = f"{_RANKINGS[name].format(within=within, share=share)} ({figure}). Chance is 50%."
    elif poor:
        text = f"It predicts {target} no better than these rows' own average does ({figure})."
    else:
        text = f"It explains {share} of the variation in {target} ({figure})."
    return Line("How well", text, poor)


def _error(scheme: SchemeRecord, record: ModelRecord) -> str:
    assert scheme.overall
    own, parts = scheme.overall, []
    if own.rmse is not None:
        parts.append(f"A prediction is typically off by {short(own.rmse)} (RMSE).")
    elif curve := scheme.calibration_curve:
        gap = np.average([abs(g.observed - g.predicted) for g in curve], 0, [g.rows for g in curve])
        size = f"{100 * gap:.1f} percentage points" if record.family.predicts_risk else f"{gap:.2g}"
        parts.append(
            f"In groups of like prediction, predicted and observed differ by {size} on average, "
            "some of it by chance."
        )
    if own.coverage_95 is not None:
        parts.append(f"Of the outcomes, {own.coverage_95:.0%} lie in their 95% intervals.")
    if own.brier is not None:
        parts.append(f"The Brier score is {own.brier:.3f}, where 0 is perfect.")
    return " ".join(parts)


def _range(scheme: SchemeRecord, name: str) -> str:
    found = ((getattr(own, name), site) for site, own in scheme.sites.items())
    if len(values := sorted(own for own in found if own[0] is not None)) < 2:
        return ""
    among = ""
    large = [own for own in values if scheme.sites[own[1]].rows >= FEWEST_ROWS]
    if 1 < len(large) < len(values):  # or the ends would be those of chance at the smallest
        values, among = large, f", among the {len(large)} sites with {FEWEST_ROWS} rows or more"
    low, high = (
        f"{figure_text(name, value, 2)} at {site!r} ({scheme.sites[site].rows:,} rows)"
        for value, site in (values[0], values[-1])
    )
    text = f"{FIGURE_TITLES[name]} runs from {low} to {high}{among}."
    if (between := scheme.between_sites.get(name)) and between.new_site:
        low, high = (figure_text(name, end, 2) for end in between.new_site)
        if between.new_site[0] <= CHANCE[name]:
            low = "anything from no skill"
        text += f" At a new site, expect {low} to {high}"
        text += (
            f"; from {between.sites} sites, that is a rough guide." if between.sites < 10 else "."
        )
    return text


def _before(record: ModelRecord, name: str) -> str:
    """The figure to compare an external validation with."""
    schemes = verdict.schemes_of(record.validation)
    if not (schemes.pop("external", None) and (key := verdict.headline(schemes))):
        return ""
    if not (own := schemes[key].overall) or getattr(own, name) is None:
        return ""
    kind = SCHEME_TITLES[key].lower() + ", optimistic" * schemes[key].optimistic
    return f"It had {verdict.with_interval(own, name)} ({kind})."


def judged_on(key: str, scheme: SchemeRecord) -> str:
    rows = f"{scheme.overall.rows:,}" if scheme.overall else "no"
    text = f"Judged on {_JUDGED_ON[key].format(rows=rows)}."
    total = scheme.judges + len(scheme.withheld)
    if scheme.withheld:
        text += f" Only {scheme.judges} of the {total} sites gave figures."
    return text


def performance(record: ModelRecord, scheme: SchemeRecord) -> Iterator[Line]:
    """Some may have no text."""
    if not scheme.overall:
        yield Line("How well", "No site gave figures. The reasons are under Performance.", True)
        return
    name = record.family.figures[0]
    yield _skill(scheme, name, record.target)
    yield Line("In development", _before(record, name))
    yield Line("Typical error", _error(scheme, record))
    yield Line("Across sites", _range(scheme, name))
    yield Line("Weak spots", " ".join(own.text for own in verdict.poor_sites(record)), True)
    beaten = bool(scheme.baseline and scheme.baseline.better == "baseline")
    yield Line("Comparison", verdict.against_baseline(scheme, name), beaten)
