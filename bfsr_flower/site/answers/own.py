"""What a site works out for itself, so that the coordinator needs none of its own sums."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...fitting.leaving_out import Refit, refit_without
from ...protocol import questions as q
from ...protocol.answers import Counts, Move, Vetted
from ...statistics.changes import Alarm, Batch, alarms
from ...statistics.peaks import peak
from ...statistics.site_curvatures import SiteCurvatures

Ask = Callable[[q.Question], Any]  # the site's plain answer, under its policy

_OVERFLOWED = 1e100  # a deviance


def vetted(question: q.Vet, ask: Ask) -> Vetted:
    found = ask(q.Score(question.points))
    return Vetted(found.defined & (found.deviances < _OVERFLOWED), found.objection)


def own_noise(question: q.Gauge, ask: Ask) -> Counts:
    (heights,), (trials,) = ask(question.about).values, question.about.trials
    return Counts(np.array([peak(trials[:, 0], heights)[0]]))


def own_alarms(question: q.Watch, request: q.Request, site: str, ask: Ask) -> tuple[Alarm, ...]:
    assert request.encoding
    assert request.family
    earlier, sites = question.earlier, request.encoding.sites
    if not (new := ask(question.about).parts[0]):
        return ()
    new = new.rescaled(request.power_of(site))
    if sites:
        new = SiteCurvatures.of(new, new.level, [sites.index(site)], len(sites))
    summary, rows = ask(q.Summarise()), ask(q.Describe()).rows
    outside = ask(q.CountOutside(earlier.lows, earlier.highs)).values / rows
    batch = Batch(new, summary.patients, summary.means, summary.spreads, outside)
    variance = request.family.dispersion if request.family.has_scale else None
    return alarms(earlier, batch, variance, question.chance)


def _refit(pooled: q.Pooled, request: q.Request, site: str, ask: Ask) -> Refit | None:
    assert request.encoding
    assert request.family
    sites, power = request.encoding.sites, request.power_of(site)
    (own,), place = ask(pooled.about).parts, sites.index(site) if sites else None
    return refit_without(pooled, own.weighted(power), place, request.family) if own else None


def own_move(question: q.Approach, request: q.Request, site: str, ask: Ask) -> Move:
    for pooled in question.refits:
        if site in pooled.sites and (refit := _refit(pooled, request, site, ask)):
            return Move(refit.roughly())
    return Move(None)


def with_refit(question: q.Validate, request: q.Request, site: str, ask: Ask) -> q.Validate:
    """With the formula, and any baseline, as the other sites' rows would have them."""
    named = [pooled for pooled in question.refits if site in pooled.sites]
    if not named:
        return question
    formula, *others = (_refit(pooled, request, site, ask) for pooled in named)
    if not formula:
        return replace(question, left_out="the other sites do not determine every constant")
    baseline = next((own.predictor().point for own in others if own), None)
    return replace(question, left_out=replace(formula.predictor(), baseline=baseline))
