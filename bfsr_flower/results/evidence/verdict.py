"""What a model's validation comes to, in the words that the report and the terminal share."""

import math
from collections.abc import Iterator
from typing import Any

from ...cautions import Caution
from ..records import ModelRecord
from ..rounding import short
from .records import FIGURE_TITLES, SCHEME_TITLES, FiguresRecord, SchemeRecord, ValidationRecord

CHANCE = {"r2": 0.0, "auc": 0.5, "concordance": 0.5}  # the headline figures, without any skill
HOW_TO_VALIDATE = (
    "For an honest one, fit again with `--set validation.folds=5` or "
    "`--set validation.fraction=0.2`, or run `bfsr validate` on other sites' rows."
)
_OUTCOMES = {
    "formula": "A regression on all inputs does worse than the formula",
    "baseline": "A regression on all inputs does better than the formula",
    None: "A regression on all inputs does about as well, as far as these rows can tell",
}
_LEAST_GAP = 0.1  # in skill; a site that is nearer to all sites, or to chance, is not singled out
_FAR_ODDS = math.log(1.5)  # a site's risks are off if its odds or hazard surely differ by this much
FEWEST_ROWS = 20  # at a site, for its intervals to be trusted with a verdict
_MOST_NAMED = 4


def schemes_of(validation: ValidationRecord | None) -> dict[str, SchemeRecord]:
    """Those that it has, by key, with the most honest first."""
    kinds = ((key, dict(validation or {}).get(key)) for key in reversed(SCHEME_TITLES))
    return {key: own for key, own in kinds if own and (own.judges or own.withheld)}


def leading(schemes: dict[str, SchemeRecord]) -> str | None:
    """The key of the most honest scheme that has figures. Nothing stands in for an external one."""
    return next((key for key, own in schemes.items() if own.overall or key == "external"), None)


def observed(schemes: dict[str, SchemeRecord]) -> str | None:
    """The same among those that rows were judged in, which have curves and a baseline."""
    return leading({key: scheme for key, scheme in schemes.items() if key != "corrected"})


def headline(record: ModelRecord) -> dict[str, Any] | None:
    """The one figure that the terminal and the report lead with."""
    schemes, name = schemes_of(record.validation), record.family.figures[0]
    if not (key := leading(schemes)) or not (figures := schemes[key].overall):
        return None
    low, high = figures.intervals.get(name, (None, None))
    value = getattr(figures, name)
    return {"kind": key, "figure": name, "value": value, "lower_95": low, "upper_95": high}


def title_of(name: str) -> str:
    """A figure's, within a sentence."""
    title = FIGURE_TITLES[name]
    return title if title.isupper() else title[0].lower() + title[1:]


def figure_text(name: str, value: float | None, places: int = 3) -> str:
    if value is None or name == "rmse" or abs(value) >= 1e4:
        return short(value)
    if name.startswith("coverage"):
        return f"{value:.0%}"
    return f"{round(value, places) + 0.0:.{places}f}"


def with_interval(figures: FiguresRecord, name: str, places: int = 2) -> str:
    text = f"{title_of(name)} {figure_text(name, getattr(figures, name), places)}"
    ends = " to ".join(figure_text(name, end, places) for end in figures.intervals.get(name, ()))
    return f"{text}, 95% interval {ends}" if ends else text


def against_baseline(scheme: SchemeRecord, name: str) -> str:
    """A sentence; empty if the scheme has no baseline with this figure."""
    if not (own := scheme.baseline) or getattr(own.overall, name) is None:
        return ""
    text = f"{_OUTCOMES[own.better]}. Its {title_of(name)} is "
    if undecided := scheme.optimistic and not own.better:
        text = f"For a regression on all inputs, {title_of(name)} is "
    text += figure_text(name, getattr(own.overall, name), 2)
    if gap := own.difference.get(name):
        ends = " to ".join(figure_text(name, end) for end in (gap.lower_95, gap.upper_95))
        text += f", and the formula's differs by {gap.value:+.3f} (95% interval {ends})"
    if scheme.overall and own.overall.rows < scheme.overall.rows:
        text += f", on the {own.overall.rows:,} of {scheme.overall.rows:,} rows that judged both"
    return text + "." + " Optimistic figures cannot show which is better." * undecided


def _listed(sites: dict[str, str]) -> str:
    named = [f"{site!r} ({detail})" for site, detail in [*sites.items()][:_MOST_NAMED]]
    if more := len(sites) - len(named):
        named.append(f"{more} more site" + "s" * (more > 1))
    return " and ".join(filter(None, (", ".join(named[:-1]), named[-1])))


def _way(shift: float) -> str:
    return "low" if shift > 0 else "high"


def poor_sites(record: ModelRecord) -> Iterator[Caution]:
    """Where the model has no skill, surely under half of its usual skill, or risks that are off.

    Skill runs from 0 at chance to 1 at perfection. A site with an offset is judged with it.
    """
    schemes = schemes_of(record.validation)
    family = record.family
    has_offsets = record.encoding.sites
    if has_offsets:
        schemes.pop("leave_site_out", None)
    key, name = observed(schemes), family.figures[0]
    if key is None or (together := getattr(schemes[key].overall, name, None)) is None:
        return

    def skill(value: float) -> float:
        return (value - CHANCE[name]) / (1 - CHANCE[name])

    usual, scheme, where = max(skill(together), 0), schemes[key], SCHEME_TITLES[key].lower()
    sure, unsure, off = {}, {}, {}
    for site, own in sorted(scheme.sites.items(), key=lambda item: -item[1].rows):
        intervals = own.intervals if own.rows >= FEWEST_ROWS else {}
        low, high = intervals.get("calibration_intercept", (0, 0))
        shift = own.calibration_intercept or 0.0
        if (value := getattr(own, name)) is not None and skill(value) < usual - _LEAST_GAP:
            detail = f"{own.rows:,} rows; {with_interval(own, name)}"
            if skill(intervals.get(name, [1.0])[-1]) < usual / 2:
                if family.is_least_squares and low * high > 0:
                    detail += f"; predictions {short(abs(shift), 2)} too {_way(shift)} on average"
                sure[site] = detail
            elif skill(value) <= 0 < usual:
                unsure[site] = f"{own.rows:,} rows; {title_of(name)} {figure_text(name, value, 2)}"
        if family.predicts_risk and (low > _FAR_ODDS or high < -_FAR_ODDS):
            factor, scale = math.exp(min(abs(shift), 700)), record.words.contrast.split()[0]
            off[site] = f"{scale} {short(factor, 2)} times too {_way(shift)}"
    overall = f"Over all sites {title_of(name)} is {figure_text(name, together, 2)} ({where})."
    overall = f" {overall}" * (len(scheme.sites) > 1)
    if sure:
        yield Caution("poor_at_site", f"The model does badly at {_listed(sure)}.{overall}")
    if unsure:
        text = f"The model shows no skill at {_listed(unsure)}, but with so few rows or events "
        yield Caution("poor_at_site", f"{text}that may be chance.{overall}")
    if off:
        advice = "Set model.site_intercepts=true to give each site a level of its own."
        if has_offsets or key == "external":
            advice = "They need recalibration before they are used there."
        text = f"The predicted risks ({where}) are clearly off at {_listed(off)}. "
        yield Caution("poor_at_site", text + advice)
