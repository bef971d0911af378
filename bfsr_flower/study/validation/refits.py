"""What sites need to refit a formula without their own rows, as in `fitting/leaving_out.py`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ...fitting.constraints import safe_ranges, within_safe_ranges
from ...fitting.pooled import of_all_rows
from ...fitting.problem import Candidate, Problem
from ...fitting.site_effects import expansion
from ...formulas.linear import linear_parts
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Approach, Pooled
from ...statistics.curvature import Curvature
from ...statistics.site_curvatures import SiteCurvatures

MOST_SITES = 50  # with site effects, each refit works through every other site's
_MOST_MOVES = 8  # each takes two round trips, and most refits need one or two
_STREAM = 2


class Fitted(NamedTuple):
    candidate: Candidate
    curvature: Curvature | SiteCurvatures  # of all rows, at its point
    is_baseline: bool = False
    fewest_rows: int = 0  # that a refit needs
    is_searched: bool = False  # so that it has to stay as safe as the search left it


def largest_sites(sizes: Mapping[str, int]) -> tuple[str, ...]:
    """Those that are left out in turn."""
    return tuple(sorted(sizes, key=lambda site: -sizes[site])[:MOST_SITES])


def is_exact(problem: Problem, candidate: Candidate) -> bool:
    """Whether its curvature at one point holds at every other."""
    return problem.family.is_least_squares and not linear_parts(candidate.tree).bends


def near_refits(
    problem: Problem, fitted: Fitted | None, sites: tuple[str, ...]
) -> Dialogue[list[Pooled]]:
    """For each of these sites, the curvature of all rows near the fit without it."""
    if not (fitted and sites):
        return []
    first, candidate, moved = _pooled(problem, fitted, sites), fitted.candidate, dict[str, Pooled]()
    latest = [] if is_exact(problem, candidate) else [first]
    for _ in range(_MOST_MOVES):
        if not latest:
            break
        answers = yield from problem.federation.each(Approach(tuple(latest)), "evaluate")
        moves = {
            site: replace(candidate, point=candidate.point.at(move.to))
            for site, move in answers.items()
            if move.to is not None
        }
        found = (yield from of_all_rows(problem, [*moves.values()])) if moves else []
        latest = [
            replace(first, sites=(site,), about=expansion(problem, [there]), curvature=whole)
            for (site, there), whole in zip(moves.items(), found, strict=True)
            if whole
        ]
        moved |= {own.sites[0]: own for own in latest}
    return [replace(first, sites=tuple(s for s in sites if s not in moved)), *moved.values()]


def _pooled(problem: Problem, fitted: Fitted, sites: tuple[str, ...]) -> Pooled:
    candidate, whole = fitted.candidate, fitted.curvature
    is_safe = fitted.is_searched and within_safe_ranges(problem.schema)(candidate.tree)
    return Pooled(
        sites=sites,
        about=expansion(problem, [candidate]),
        curvature=whole,
        anchors=problem.schema.anchors,
        plain=tuple(problem.plain(candidate)),
        beliefs=tuple(problem.beliefs(candidate).items()),
        limits=problem.limits(candidate),
        ranges=safe_ranges(problem.schema) if is_safe else (),
        to_any_row=problem.to_any_row(whole if isinstance(whole, Curvature) else whole.within),
        seed=(problem.seed, _STREAM, problem.updates),
        is_baseline=fitted.is_baseline,
        fewest_rows=fitted.fewest_rows,
    )
