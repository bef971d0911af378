"""Fits a formula that the user gave, from many starts at once."""

from collections.abc import Mapping
from dataclasses import replace
from random import Random

import numpy as np

from ..formulas.evaluation import Array
from ..formulas.linear import linear_constants, linear_parts
from ..formulas.tree import Node, constant_names, constants
from ..protocol.dialogue import Dialogue
from ..statistics.curvature import lengths
from .finishing import kept_finite
from .mode import TIE
from .pooled import Fit, fit_pooled, objective_of, undefined
from .problem import SUPPORT, Candidate, Priors, Problem
from .starts import PERIODS, Starts

_STARTS = 120
_MOST_RESTARTS = 4  # rounds of them
_CLEAR_WAVE = 5.5  # standard errors; the best of a thousand frequencies has about 4 in noise
_NUDGE = 0.02  # standard errors, by which a knot is moved to either side
_SMOOTH = 1e-6  # the most height that the slopes promise at a mode which is not on a kink
_SETTLED = 0.01  # a round of restarts that gains less height is the last


def fit_given(problem: Problem, tree: Node, priors: Priors) -> Dialogue[Candidate]:
    """The mode from the user's start, unless another start leads to a clearly better one."""
    candidate = Candidate(problem.start(tree), priors=priors)
    initial = problem.config.initial_values
    starts = Starts(tree, problem.schema, problem.family, bounds=problem.bounds)
    # The rows alone may leave a constant anywhere, so the priors' means are a start too.
    believed = {name: mean for name, (mean, _) in priors.items()}
    trees = starts.many(_STARTS) + (starts.many(_STARTS // 4, believed) if priors else [])
    races = [trees, starts.many(_STARTS // 4, believed | initial)] if initial else [trees]
    own, *guided = yield from _raced(problem, candidate, races)
    if own and not initial:
        own = yield from _with_faster_waves(problem, tree, own, starts)
    if own:
        own = yield from _restarted(problem, own, starts)
    best = _chosen(problem, own, guided[0] if guided else None)
    if best is None:
        raise (yield from undefined(problem, problem.start(races[-1][0])))
    best = yield from _settled_on_kinks(problem, best, starts.knots())
    return (yield from kept_finite(problem, [best], bend=True))[0].candidate


def _raced(
    problem: Problem, candidate: Candidate, races: list[list[Node]]
) -> Dialogue[list[Fit | None]]:
    objectives = [objective_of(problem, candidate, [*map(problem.start, own)]) for own in races]
    return fit_pooled(problem, [candidate] * len(races), objectives)


def _standard_errors(problem: Problem, fit: Fit) -> Array:
    slopes = fit.mode.slopes
    sizes = lengths(slopes)
    dispersion = problem.family.dispersion(fit.mode.curvature.deviance, problem.schema.rows)
    return np.linalg.norm(np.linalg.pinv(slopes / sizes), axis=1) / sizes * dispersion**0.5


def _settled_on_kinks(problem: Problem, fit: Fit, knots: list[int]) -> Dialogue[Fit]:
    """The best knot is often some rows' very value, where every step of all constants fails.

    So the others are fitted with the knots held, there and a little to either side. The fit has
    converged if no side is better.
    """
    for _ in range(_MOST_RESTARTS if knots else 0):
        if fit.mode.gain < _SMOOTH or fit.mode.runs_off:
            break
        point, nudges = fit.candidate.point, _NUDGE * np.diag(_standard_errors(problem, fit))[knots]
        points = [point, *(point.at(point.vector + own) for own in (*nudges, *-nudges))]
        free = [i for i in range(len(point.vector)) if i not in knots]
        held = [replace(objective_of(problem, fit.candidate, [own]), free=free) for own in points]
        there, *sides = yield from fit_pooled(problem, [fit.candidate] * len(held), held)
        if there is None:
            break
        better = [own for own in sides if own and own.mode.height < there.mode.height - TIE]
        if not better:
            return there
        trees = [own.candidate.tree for own in better]
        fit = (yield from _raced(problem, fit.candidate, [trees]))[0] or fit
    return fit


def _with_faster_waves(problem: Problem, tree: Node, fit: Fit, starts: Starts) -> Dialogue[Fit]:
    """Tries higher frequencies, for as long as a wave is no clearer than noise would give."""
    for most in (*PERIODS[1:], None):
        errors = _standard_errors(problem, fit)
        if all(abs(fit.mode.estimate[i]) > _CLEAR_WAVE * errors[i] for i in starts.waves()):
            break
        faster = Starts(
            tree, problem.schema, problem.family, most or PERIODS[-1], bounds=problem.bounds
        )
        if faster.periods == starts.periods:
            problem.warn(
                "faint_wave",
                f"No clear wave was found with up to {starts.periods:.0f} periods over the inputs' "
                "range, so the frequency may be wrong. If you know it roughly, give it in "
                "search.initial_values.",
            )
            break
        starts = faster
        (other,) = yield from _raced(problem, fit.candidate, [starts.many(_STARTS)])
        fit = other if other and other.mode.height < fit.mode.height - TIE else fit
    return fit


def _restarted(problem: Problem, fit: Fit, starts: Starts) -> Dialogue[Fit]:
    """Draws one part of the best fit's constants afresh, for as long as that finds better modes.

    Among several peaks or waves, a start rarely has all in place at once.
    """
    names, linear = constant_names(fit.candidate.tree), linear_constants(fit.candidate.tree)
    inner = [name for i, name in enumerate(names) if i not in linear]
    parts, rng = linear_parts(fit.candidate.tree), Random(0)
    by_term = (tuple(n for n in constant_names(term) if n in inner) for term in parts.terms)
    groups = [group for group in dict.fromkeys([*by_term, *zip(inner)]) if group]
    for _ in range(_MOST_RESTARTS if len(inner) > 1 else 0):
        values = dict(zip(names, constants(fit.candidate.tree), strict=True))
        trees = []
        for group in groups:
            kept: Mapping[str, float] = {name: values[name] for name in inner if name not in group}
            trees += starts.many(_STARTS // len(groups) + 2, kept, rng)[1:]
        (other,) = yield from _raced(problem, fit.candidate, [trees])
        gain = fit.mode.height - other.mode.height if other else 0.0
        if other and gain > TIE:
            fit = other
        if gain < _SETTLED:
            break
    return fit


def _chosen(problem: Problem, own: Fit | None, guided: Fit | None) -> Fit | None:
    if not (own and guided):
        return own or guided
    gap = guided.mode.height - own.mode.height
    if (
        not guided.mode.converged
        or guided.mode.curvature.least()[1] < own.mode.curvature.least()[1]
    ):
        return own if gap > TIE else guided
    if gap > SUPPORT:
        problem.warn(
            "start_replaced",
            "The start in search.initial_values leads to a clearly worse fit than another start "
            "does, so this is the other's.",
        )
        return own
    return guided
