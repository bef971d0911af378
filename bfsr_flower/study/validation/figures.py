"""All that follows from the sites' verdicts: figures, intervals, curves and comparisons."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from ...families.family import Family
from ...protocol.answers import IN_SUMS_ONLY
from ...protocol.dialogue import TOGETHER
from ...results.evidence import records
from ...statistics.judging import performance
from ...statistics.judging.bins import FEWEST_IN_BIN, Risks, calibration_curve, calibration_point
from ...statistics.judging.intervals import Figure, between_sites
from ...statistics.judging.performance import Performance

_WORTH_TELLING = 0.005  # the least difference in R², the AUC or the concordance
_DIGITS = 6  # after the point, of a net benefit
Parts = Sequence[Performance]
Verdicts = Mapping[str, Performance | Parts | str]
Figures = Mapping[str, Figure]


def scheme(
    family: Family,
    verdicts: Verdicts,
    label: Literal["in-sample", "held-out"],
    optimistic: bool,
    note: str,
) -> records.SchemeRecord:
    """A site's verdict is why it gives no figures, or one or more parts, which share no patient.

    The parts may be of different formulas, and of different families of a numeric outcome. Under
    `TOGETHER` they are the totals of the sites that keep their own figures back.
    """
    given = {site: own for site, own in verdicts.items() if not isinstance(own, str)}
    sites = {site: [own] if isinstance(own, Performance) else own for site, own in given.items()}
    parts = _joined(sites)
    each = {site: _figures(family, {site: own}) for site, own in sites.items() if site != TOGETHER}
    reasons = {s: own for s, own in verdicts.items() if isinstance(own, str) and s != TOGETHER}
    together = [site for site in reasons if reasons[site] == IN_SUMS_ONLY and TOGETHER in sites]
    overall = _figures(family, sites) if sites else {}
    # A site's pooled AUC differs from its own only by pairs of rows in different parts.
    names = [*family.figures, "calibration_intercept", "calibration_slope"]
    summaries = {n: between_sites([own[n] for own in each.values() if n in own]) for n in names}
    return records.SchemeRecord(
        label=label,
        optimistic=optimistic,
        note=note,
        overall=_record(parts, overall, len(each) == 1) if sites else None,
        sites={site: _record(sites[site], own, True) for site, own in each.items()},
        withheld={site: own for site, own in reasons.items() if site not in together},
        together=together,
        baseline=_comparison(family, sites, overall, label == "held-out", optimistic),
        between_sites={
            n: records.BetweenSitesRecord(**own._asdict()) for n, own in summaries.items() if own
        },
        calibration_curve=_calibration_curve(family, parts) if sites else [],
        decision_curve=_decision_curve(parts) if sites and family.predicts_risk else None,
        subgroups=(subgroups := _subgroups(family, sites)),
        subgroups_withheld=[
            n for part in parts[:1] for n in part.subgroup_names if n not in subgroups
        ],
    )


def _subgroups(family: Family, sites: Mapping[str, Parts]) -> dict[str, records.SubgroupRecord]:
    """But for those of very few patients."""
    by_name: dict[str, dict[str, list[Performance]]] = {}
    for site, own in sites.items():
        for part in own:
            for name, group in zip(part.subgroup_names, part.subgroups, strict=True):
                by_site = by_name.setdefault(name, {})
                if group:
                    by_site.setdefault(site, []).append(group)
    found = {}
    for name, by_site in by_name.items():
        if performance.patients_in(parts := _joined(by_site)) >= FEWEST_IN_BIN:
            bins, visits = performance.pooled_bins(parts), performance.visits_in(parts)
            _, predicted, observed = calibration_point(bins, visits, family.predicts_risk)
            figures = dict(_record(parts, _figures(family, by_site), False))
            if ends := observed.interval():
                figures["intervals"] |= {"observed": ends}
            found[name] = records.SubgroupRecord(
                **figures, predicted=predicted, observed=observed.value
            )
    return found


def _joined(sites: Mapping[str, Parts]) -> Parts:
    return [part for own in sites.values() for part in own]


def _figures(family: Family, sites: Mapping[str, Parts]) -> Figures:
    parts = _joined(sites)
    found = performance.averaged_calibration(parts) if len(sites) == 1 else {}
    found |= family.pooled_figures(parts)
    if family.has_level:  # the line would be of the formula plus that level, which is not printed
        found.pop("recalibration_intercept", None)
    if any(part.link != family.link_name for part in parts):
        found = {name: own for name, own in found.items() if "calibration" not in name}
    return {name: own for name, own in found.items() if own and math.isfinite(own.value)}


def _record(parts: Parts, figures: Figures, with_groups: bool) -> records.FiguresRecord:
    events = [part.events for part in parts if part.events is not None]
    intervals = {name: own.interval() for name, own in figures.items()}
    return records.FiguresRecord(
        rows=sum(part.rows for part in parts),
        rows_undefined=sum(part.rows_undefined for part in parts),
        events=sum(events) if events else None,
        calibration_groups=_groups(parts) if with_groups else [],
        intervals={name: ends for name, ends in intervals.items() if ends},
        **{name: own.value for name, own in figures.items()},
    )


def _groups(parts: Parts) -> list[records.GroupRecord]:
    groups = parts[0].groups[:, :3].tolist()
    if len(parts) > 1:
        curve = calibration_curve(performance.pooled_bins(parts), 1.0, False)
        groups = [(n, p, seen.value) for n, p, seen in curve if any(len(p.groups) for p in parts)]
    return [records.GroupRecord(rows=round(n), predicted=p, observed=o) for n, p, o in groups]


def _calibration_curve(family: Family, parts: Parts) -> list[records.BandRecord]:
    bins, visits, points = performance.pooled_bins(parts), performance.visits_in(parts), []
    for rows, predicted, seen in calibration_curve(bins, visits, family.predicts_risk):
        low, high = seen.interval() or (seen.value, seen.value)
        observed = {"observed": seen.value, "lower_95": low, "upper_95": high}
        points.append(records.BandRecord(rows=rows, predicted=predicted, **observed))
    return points


def _decision_curve(parts: Parts) -> records.DecisionRecord | None:
    risks = Risks.of(performance.pooled_bins(parts))
    if not 1e-12 < (share := risks.prevalence) < 1 - 1e-12:
        return None
    thresholds, others = risks.thresholds, [part.baseline for part in parts if part.baseline]

    def listed(own: Risks) -> list[float]:
        return own.net_benefit(thresholds).round(_DIGITS).tolist()

    everyone = share - (1 - share) * thresholds / (1 - thresholds)
    is_complete = len(others) == len(parts)
    return records.DecisionRecord(
        thresholds=thresholds.tolist(),
        formula=listed(risks),
        treat_all=np.round(everyone, _DIGITS).tolist(),
        baseline=listed(Risks.of(performance.pooled_bins(others))) if is_complete else None,
    )


def _comparison(
    family: Family,
    sites: Mapping[str, Parts],
    overall: Figures,
    is_held_out: bool,
    optimistic: bool,
) -> records.ComparisonRecord | None:
    """Only held-out rows can tell which is better, since more constants always fit more closely.

    Rows that helped to choose the formula can still tell against it.
    """
    paired = {site: [part for part in own if part.baseline] for site, own in sites.items()}
    if not (paired := {site: own for site, own in paired.items() if own}):
        return None
    others = {site: [p.baseline for p in own if p.baseline] for site, own in paired.items()}
    parts, theirs = _joined(paired), _figures(family, others)
    ours = overall if len(parts) == len(_joined(sites)) else _figures(family, paired)
    errors, difference = performance.difference_errors(parts), {}
    for name in (n for n in family.figures if n in errors and n in ours and n in theirs):
        value = ours[name].value - theirs[name].value
        if ends := Figure(value, errors[name], ours[name].patients).interval():
            difference[name] = records.IntervalRecord(
                value=value, lower_95=ends[0], upper_95=ends[1]
            )
    better: Literal["formula", "baseline"] | None = None
    gap = difference.get(family.figures[0])
    if is_held_out and gap and gap.lower_95 * gap.upper_95 > 0 and abs(gap.value) > _WORTH_TELLING:
        better = "baseline" if gap.value < 0 else None if optimistic else "formula"
    return records.ComparisonRecord(
        overall=_record(_joined(others), theirs, False),
        sites={
            n: _record(own, _figures(family, {n: own}), False)
            for n, own in others.items()
            if n != TOGETHER
        },
        difference=difference,
        better=better,
    )
