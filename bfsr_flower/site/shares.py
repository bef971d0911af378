"""What a site makes of its sums before they leave: its share of a total, or a verdict of its own.

The sums come from `ask`, which answers a plain question under the site's policy. Masks or none, a
site gives the same.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..families.family import Family
from ..families.observations import Observations
from ..formulas.evaluation import evaluate
from ..formulas.tree import join, number
from ..protocol import answers as a
from ..protocol import questions as q
from ..sampling.blocks import Point
from ..sampling.effects import OwnPrior, best_effect, effect_sd
from ..statistics.curvature import Curvature
from .answers.measuring import undefined_measurement
from .answers.own import Ask, own_alarms, own_move, own_noise, vetted, with_refit


def share_of(
    request: q.Request, site: str, withholds: bool, answer: Callable[[q.Request], a.Answer]
) -> a.Answer:
    """A site that `withholds` its own figures gives none that it can do without."""

    def ask(question: q.Question) -> Any:
        return answer(replace(request, question=question))

    power = request.power_of(site)
    match question := request.question:
        case q.Bundle():
            subject = request.subject
            requests = (own and replace(own, subject=subject) for own in question.parts_for(site))
            shares = (share_of(own, site, withholds, answer) if own else None for own in requests)
            return a.Bundled(tuple(shares))
        case q.Measure():
            parts = zip(question.parts, ask(question).parts, strict=True)
            power = power if question.weighted else 1.0
            hides = withholds and not (request.encoding and request.encoding.sites)
            return a.Measurements(
                tuple(_measurement(*pair, hides).weighted(power) for pair in parts)
            )
        case q.Expand():
            return _curvatures(question, ask, power, withholds)
        case q.Score():
            found = ask(question)
            return replace(found, rows=power * found.rows, deviances=power * found.deviances)
        case q.Compare() | q.Weigh(spreads=()):
            return a.LogLikelihoods(tuple(power * own for own in ask(question).values))
        case q.Vet():
            return vetted(question, ask)
        case q.Gauge():
            return own_noise(question, ask)
        case q.Watch():
            return a.Alarms(() if withholds else own_alarms(question, request, site, ask))
        case q.Approach():
            return a.Move(None) if withholds else own_move(question, request, site, ask)
        case q.Validate():
            found = ask(with_refit(question, request, site, ask))
            return replace(found, is_withheld=withholds)
        case q.Appraise() if "left_out" in question.kinds:
            return ask(replace(question, about=with_refit(question.about, request, site, ask)))
    return answer(request)


def sets_apart(request: q.Request, withholds: bool) -> str:
    """Why a site refuses the request under secure sums; empty if it does not."""
    question, powers = request.question, [power for _, power in request.powers]
    if isinstance(question, q.FitLocally | q.Sample | q.Propose) or np.count_nonzero(powers) == 1:
        return "Under secure sums it answers no question that sets one site apart."
    has_effects = request.encoding and request.encoding.sites
    fits_effects = has_effects and isinstance(question, q.Measure | q.Expand)
    if withholds and (
        fits_effects or isinstance(question, q.Gauge | q.Reshape) or {*powers} - {0, 1}
    ):
        return (
            "A site's policy has withhold_own_figures, and a site's intercept or noise is such a "
            "figure. Leave out model.site_intercepts and model.site_noise, or set "
            "privacy.secure_sums=false if the sites allow that."
        )
    return ""


def _measurement(part: q.Terms, found: a.Measurement, hides_means: bool) -> a.Measurement:
    """Within sites, the effect's prior keeps the site's mean residual from being fitted."""
    if part.within and hides_means:  # beside the plain total, it would show them
        return undefined_measurement(part)
    if not (part.within and found.score):
        return found
    return replace(found, excess=found.excess + found.score**2 / found.moments.rows)


def _curvatures(question: q.Expand, ask: Ask, power: float, withholds: bool) -> a.Curvatures:
    def shared(own: Curvature) -> Curvature:
        if question.centred:
            own = own.centred()
        if question.rescaled:
            return own.rescaled(power)
        return own.weighted(power ** (1 + question.by_patient))

    question = replace(question, inverses=tuple(power**0.5 * own for own in question.inverses))
    blanks = [Curvature.empty(len(point.vector)) for point in question.points]
    parts: list[Curvature | None]
    if not power:
        ask(q.Expand(()))  # the reply still vouches for the rows
        parts = [*blanks]
    elif question.centred and withholds:  # beside the plain total, it would show the sites' means
        parts = [None for _ in ask(question).parts]
    else:
        parts = [own and shared(own) for own in ask(question).parts]
    given = (own or blank for own, blank in zip(parts, blanks, strict=True))
    levels = tuple(own.level for own in given) if question.has_levels else ()
    return a.Curvatures(tuple(parts), levels)


@np.errstate(all="ignore")
def with_own_effect(question: q.Question, family: Family, rows: Observations) -> q.Question:
    """A point of the search comes without the sites' effects. Each site puts in its own best."""
    if rows.site is None:
        return question
    sites = rows.site + 1  # no later site's effect is looked up
    # Under least squares no site's level can run off, so none needs a prior.
    prior = OwnPrior(0.0, math.inf if family.is_least_squares else effect_sd(family), 1.0)

    def best(point: Point) -> float:
        return best_effect(family, evaluate(point.formula, rows.x), point.ancillary, rows, prior)[0]

    def located(point: Point) -> Point:
        return point if len(point.effects) else replace(point, effects=np.full(sites, best(point)))

    def shifted(point: Point | None) -> Point | None:
        """The working outcome then holds the effect, so the intercept takes on their average."""
        return point and point.of(join("add", [point.formula, number(best(point))]))

    match question:
        case q.Measure():
            parts = (
                replace(part, reference=shifted(part.reference), leader=shifted(part.leader))
                for part in question.parts
            )
            return replace(question, parts=tuple(parts))
        case q.Score():
            return replace(question, points=tuple(map(located, question.points)))
        case q.Compare() | q.Rank():
            return replace(question, point=located(question.point))
    return question
