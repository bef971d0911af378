"""The mode finder over all sites' rows, with one round trip for each step of all formulas."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..errors import BFSRError
from ..formulas.linear import linear_parts
from ..protocol.dialogue import Dialogue
from ..protocol.questions import Expand, Vet
from ..sampling.blocks import Point
from ..sampling.coordinates import Coordinates
from ..statistics.curvature import Curvature
from ..statistics.site_curvatures import SiteCurvatures
from .mode import Mode, Objective, find_modes
from .problem import Candidate, Problem
from .site_effects import integrated, site_curvatures
from .spread import first_spread, peak, restricted_posterior

_BLURRED = 1.0  # a smaller gain is lost in the blur of new inner constants, so it goes unchecked
_MOST_SPREADS = 12  # that are tried in turn
_SAME_SPREAD = 0.01  # a relative change, which is below its standard error at any number of sites


class Fit(NamedTuple):
    candidate: Candidate  # at the mode
    mode: Mode


def curvatures(problem: Problem, points: Sequence[Point]) -> Dialogue[Sequence[Curvature | None]]:
    """Of all sites' rows."""
    return (yield from problem.federation.total(Expand(tuple(points)), "fit")).parts


def of_all_rows(
    problem: Problem, candidates: Sequence[Candidate]
) -> Dialogue[Sequence[Curvature | SiteCurvatures | None]]:
    """At each candidate's point, with the remembered rows; None where a formula is undefined."""
    if problem.effects:
        return (yield from site_curvatures(problem, candidates))
    found = yield from curvatures(problem, [candidate.point for candidate in candidates])
    return [
        own.memory.added_to(new, own.point.vector) if new and own.memory else new
        for own, new in zip(candidates, found, strict=True)
    ]


def objective_of(
    problem: Problem, candidate: Candidate, starts: Sequence[Point] = (), bend: bool = True
) -> Objective:
    """It starts from the candidate by default. Without `bend`, the inner constants stay."""
    point, beliefs = candidate.point, problem.beliefs(candidate)
    others = range(point.blocks.constants.stop, len(point.vector))
    limits, plain, starts = problem.limits(candidate), problem.plain(candidate), starts or [point]
    starts = [
        own if limits.hold(own.vector) else own.at(limits.clipped(own.vector)) for own in starts
    ]
    objective = Objective(
        [Coordinates(start, problem.schema.anchors, plain) for start in starts],
        problem.family,
        beliefs,
        None if problem.effects else candidate.memory,  # `site_curvatures` hold it
        free=None if bend else [*linear_parts(candidate.tree).outer, *others],
        least_power=min(filter(None, problem.federation.powers.values())),
        limits=limits,
    )
    if problem.is_limited and linear_parts(candidate.tree).bends:
        return replace(objective, tolerance=_BLURRED)
    return objective


def fit_pooled(
    problem: Problem, candidates: Sequence[Candidate], objectives: Sequence[Objective]
) -> Dialogue[list[Fit | None]]:
    """Each candidate at the mode of its objective, or None if it is undefined at every start."""
    if problem.effects:
        return (yield from _fit_with_effects(problem, candidates, objectives))
    modes = yield from find_modes(
        objectives, lambda trials: curvatures(problem, [point for _, point in trials])
    )
    fits: list[Fit | None] = []
    for candidate, mode in zip(candidates, modes, strict=True):
        if mode:
            deviance = mode.curvature.deviance
            bic = float(problem.bic(deviance, mode.point.blocks.constants.stop))
            candidate = replace(candidate, point=mode.point, deviance=deviance, bic=bic)
        fits.append(mode and Fit(candidate, mode))
    return fits


def _fit_with_effects(
    problem: Problem, candidates: Sequence[Candidate], objectives: Sequence[Objective]
) -> Dialogue[list[Fit | None]]:
    """Finds the mode at a spread of the effects, and the spread at that mode, until they agree."""
    fits: list[Fit | None] = [None] * len(candidates)
    open_ = {
        i: (replace(candidate, spread=candidate.spread or first_spread(problem.family)), objective)
        for i, (candidate, objective) in enumerate(zip(candidates, objectives, strict=True))
    }
    for _ in range(_MOST_SPREADS):
        tried, open_ = open_, {}
        found = yield from _modes_at_spreads(problem, list(tried.values()))
        for (i, (candidate, objective)), own in zip(tried.items(), found, strict=True):
            if own is None:
                continue
            mode, sites = own
            fits[i] = fit = _scored(problem, candidate, mode, sites)
            spread = peak(*restricted_posterior(problem.family, sites))
            if abs(math.log(spread / candidate.spread)) > _SAME_SPREAD and not mode.runs_off:
                start = Coordinates(mode.point, problem.schema.anchors, mode.coordinates.plain)
                open_[i] = replace(fit.candidate, spread=spread), replace(objective, starts=[start])
        if not open_:
            break
    return fits


def _modes_at_spreads(
    problem: Problem, tasks: Sequence[tuple[Candidate, Objective]]
) -> Dialogue[list[tuple[Mode, SiteCurvatures] | None]]:
    """Each mode, with the sites' curvatures about it."""

    def expand(trials: list[tuple[int, Point]]) -> Dialogue[list[Curvature | None]]:
        asked = [replace(tasks[n][0], point=point) for n, point in trials]
        found = yield from site_curvatures(problem, asked)
        return [
            integrated(problem.family, sites, own.spread) if sites else None
            for own, sites in zip(asked, found, strict=True)
        ]

    modes = yield from find_modes([objective for _, objective in tasks], expand)
    reached = {i: replace(tasks[i][0], point=mode.point) for i, mode in enumerate(modes) if mode}
    found = (yield from site_curvatures(problem, [*reached.values()])) if reached else []
    there = dict(zip(reached, found, strict=True))
    return [(mode, sites) if mode and (sites := there[i]) else None for i, mode in enumerate(modes)]


def _scored(problem: Problem, candidate: Candidate, mode: Mode, sites: SiteCurvatures) -> Fit:
    """The height takes in the spread's part, so that it compares between fits."""
    spread, rest = candidate.spread, problem.family.has_scale * sites.volume(candidate.spread)
    bic = float(problem.bic(mode.curvature.deviance, mode.point.blocks.constants.stop)) + rest
    fitted = replace(candidate, point=mode.point, deviance=sites.deviance(spread), bic=bic)
    return Fit(fitted, mode._replace(height=mode.height + rest))


def warn_unless_converged(fit: Fit, problem: Problem) -> None:
    if not fit.mode.converged:
        problem.warn(
            "not_converged",
            "The fit did not converge, so the constants and their intervals are rough. Start them "
            "nearer with search.initial_values, and check that the rows can determine them all.",
        )


def undefined(problem: Problem, point: Point) -> Dialogue[BFSRError]:
    """The error that says where a formula has no value, or is refused."""
    answers = yield from problem.federation.each(Vet((point,)), "evaluate")
    for site, answer in answers.items():
        if answer.objection:
            return refusal(site, answer.objection)
    where = ", ".join(repr(site) for site, answer in answers.items() if not answer.defined[0])
    return BFSRError(
        f"The formula is undefined on some rows{f' of {where}' if where else ''}: look for a "
        "division by zero, a logarithm or root of a value that is not positive, or a value that "
        "the outcome cannot have on average. Change the formula, or give its constants a start "
        "with --set search.initial_values=c1=0.5,c2=3."
    )


def refusal(site: str, objection: str) -> BFSRError:
    return BFSRError(
        f"The policy of site {site!r} refuses the formula: {objection}. Change the "
        "formula or the policy, or leave the site out."
    )
