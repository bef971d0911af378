"""Which family the rows prefer, and how well it suits them, around a fitted formula."""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ..families import FAMILIES, suited
from ..families.family import Family
from ..families.links import IDENTITY
from ..families.numeric import NumericFamily
from ..fitting.finishing import refitted
from ..fitting.problem import Candidate, Findings, Problem
from ..fitting.site_effects import own_curvatures, site_curvatures
from ..formulas.evaluation import Array
from ..formulas.linear import linear_parts
from ..formulas.ranges import Box
from ..formulas.tree import inputs
from ..phrases import NOISE
from ..protocol.dialogue import Dialogue, together
from ..protocol.questions import Compare, Rank
from ..sampling.blocks import Point
from ..statistics.curvature import Curvature

# Another family must gain this much BIC, and this much for each row. The first keeps chance from
# deciding, and the second a difference that is certain but too small to show in any interval.
_CLEAR, _CLEAR_FOR_A_ROW = 10.0, 0.05
# The centre of skewed noise is not the expected outcome. So against a skewed family that suits the
# rows, one that gives only the centre must gain this much more for each row, as outliers make it.
_CENTRE_FOR_A_ROW = 0.15
_FAR_FROM_ZERO = 100  # SDs; the noise of such an outcome cannot be seen to grow with it
_MORE_ERROR, _MORE_ERROR_ROWS = 1.1, 20  # on few rows, least squares flatters its own errors
_MORE_ERROR_OF_A_CENTRE = 1.01  # if the noise is symmetric, its centre is the mean
# Means that are off by this much, as a chi-square: in all, for each constant and for each row.
_OFF, _OFF_FOR_A_CONSTANT, _OFF_FOR_A_ROW = 10.0, 4.0, 0.005
_WORTH_A_CHANGE = 1.01  # times the squared error
_CLEAR_ERRORS = 3.5  # by which the share of rows below an interval's end must be off, to move any
_HARMLESS_SHARE = 0.05  # of a row's SD in lying below that end or not
_LEAST_OPTIMISM = 1.06
_RANKS = np.linspace(-4, 4, 81)  # on the normal scale
_WIDTHS = np.arange(-12, 4.1, 0.25)  # tried for a family's first parameter, about its start
_OTHERS = np.array([-2.0, -1.2, -0.5, 0.3, 1.2])  # likewise, for each further one


class Preference(NamedTuple):
    family: NumericFamily  # with the link of a search
    gain: float  # in BIC


def clear_gain(problem: Problem) -> float:
    return max(_CLEAR, _CLEAR_FOR_A_ROW * problem.schema.rows)


def _alternatives(problem: Problem) -> list[NumericFamily]:
    own, roles = problem.family, [role.key for role in problem.federation.encoding.roles]
    kinds = (kind for kind in suited(roles) if issubclass(kind, NumericFamily))
    return [
        kind(kind.links[0].name, own.mean, own.sd, own.exposure)
        for kind in kinds
        if kind.name != own.name
        and (0 < own.mean < _FAR_FROM_ZERO * own.sd or not kind.is_positive)
    ]


def _trials(family: NumericFamily) -> Array:
    """Parameters on a grid, along which the first varies fastest."""
    start = np.append(family.ancillary_start(), [math.log(family.sd)] * family.has_scale)
    if not len(start):
        return np.empty((1, 0))
    widths = _WIDTHS * (-2 if family.powers_of_width[:1] == (-1.0,) else 1)
    return start + np.array(
        [own[::-1] for own in product(*[_OTHERS] * (len(start) - 1), np.sort(widths))]
    )


def peak(values: Array, heights: Array) -> tuple[float, float]:
    """Where a log likelihood is highest, between the points of its grid, and its height there."""
    from scipy.interpolate import CubicSpline  # slow to import

    best = int(heights.argmax())
    around = slice(max(best - 2, 0), best + 3)
    if not np.isfinite(heights[around]).all():
        return float(values[best]), float(heights[best])
    fine = np.linspace(values[around][0], values[around][-1], 1000)
    between = CubicSpline(values[around], heights[around])(fine)
    return float(fine[between.argmax()]), float(between.max())


def _best(trials: Array, log_likelihoods: Array) -> float:
    if len(trials) == 1:
        return float(log_likelihoods[0])
    start = int(log_likelihoods.argmax()) // len(_WIDTHS) * len(_WIDTHS)
    line = slice(start, start + len(_WIDTHS))
    return peak(trials[line, 0], log_likelihoods[line])[1]


def with_own_effects(
    problem: Problem, candidate: Candidate
) -> Dialogue[tuple[Point, dict[str, float]]]:
    """Its point, as it predicts each site's rows; and the share of a row that each effect uses."""
    if problem.effects and (sites := (yield from site_curvatures(problem, [candidate]))[0]):
        effects, sds = sites.effects(sites.means[:, -1], candidate.spread)
        used = zip(problem.federation.encoding.sites, sites.weights * sds**2, strict=True)
        return replace(candidate.point, effects=effects), dict(used)
    return candidate.point, {}


def preferred_family(problem: Problem, candidate: Candidate) -> Dialogue[Preference | None]:
    """One that fits clearly better around the candidate's own predictions."""
    own, rows = problem.family, problem.schema.rows
    if not isinstance(own, NumericFamily) or not (others := _alternatives(problem)):
        return None
    trials = list(map(_trials, others))
    point, _ = yield from with_own_effects(problem, candidate)
    question = Compare(point, tuple(others), tuple(trials))
    totals = (yield from problem.federation.total(question, "evaluate")).values
    now = own.profile(candidate.deviance, rows) + len(own.parameter_names) * math.log(rows)
    found = []
    for other, tried, total in zip(others, trials, totals, strict=True):
        gain = now + 2 * _best(tried, total) - tried.shape[1] * math.log(rows)
        found.append(Preference(other, float(gain)))
    clear = [preference for preference in found if preference.gain > clear_gain(problem)]
    if own.is_positive or any(preference.family.is_positive for preference in clear):
        handicap = _CENTRE_FOR_A_ROW * rows
        clear = [p if p.family.gives_mean else p._replace(gain=p.gain - handicap) for p in clear]
    best = max(clear, key=lambda preference: preference.gain, default=None)
    return best if best and best.gain > clear_gain(problem) else None


def predicts_as_well(
    problem: Problem, candidate: Candidate, before: Problem, earlier: Candidate
) -> Dialogue[bool]:
    """Or nearly, by squared errors. A family may suit the many rows by giving up on the large."""
    new, old = yield from together(
        _squared_error(problem, candidate), _squared_error(before, earlier)
    )
    gives_mean = not isinstance(family := problem.family, NumericFamily) or family.gives_mean
    most = _MORE_ERROR if gives_mean else _MORE_ERROR_OF_A_CENTRE
    return bool(new <= old * (most + _MORE_ERROR_ROWS / problem.schema.rows))


def predicts_every_row(problem: Problem, candidate: Candidate) -> bool:
    """Within the inputs' ranges. A positive outcome has no prediction where a sum is below zero."""
    family, schema = problem.family, problem.schema
    if not (family.is_positive and family.link is IDENTITY):
        return True
    ends = Box([*zip(schema.lows, schema.highs, strict=True)]).reached(candidate.tree)
    return ends is not None and ends[0] > 0


def _squared_error(problem: Problem, candidate: Candidate) -> Dialogue[float]:
    (sites,) = yield from own_curvatures(problem, [candidate])
    return sum(site.errors[0] for site in sites.values()) if sites else math.inf


def steadier_family(problem: Problem, candidate: Candidate) -> Dialogue[NumericFamily | None]:
    """One to take instead, if the formula's means are off because the noise has another shape.

    That shows in how far a refit in that family would move them, as in Hausman's test, and
    matters if the refit also has smaller errors.
    """
    own = problem.family
    if not (isinstance(own, NumericFamily) and own.steadier):
        return None
    other = FAMILIES[own.steadier](own.link_name, own.mean, own.sd, own.exposure)
    assert isinstance(other, NumericFamily)
    width = candidate.point.ancillary * own.variance_power / other.variance_power
    there = replace(candidate, point=replace(candidate.point, ancillary=width))
    (sites,) = yield from own_curvatures(with_family(problem, other), [there])
    if not sites:
        return None
    total, count = Curvature.total([*sites.values()]), candidate.tree.free
    moved = total.through(np.eye(len(there.point.vector))[:, :count])
    least = max(_OFF + _OFF_FOR_A_CONSTANT * count, _OFF_FOR_A_ROW * problem.schema.rows)
    if moved.deviance - moved.least()[0] <= least:
        return None
    found = yield from refitted(with_family(problem, other), Findings([there], []), bend=False)
    error = yield from _squared_error(with_family(problem, other), found.supported[0])
    return other if total.errors[0] > _WORTH_A_CHANGE * error else None


def parameters_of(problem: Problem, candidate: Candidate) -> Array:
    """The family's, with the scale at its best."""
    family = problem.family
    scale = [math.log(family.dispersion(candidate.deviance, problem.schema.rows)) / 2]
    return np.append(candidate.point.ancillary, scale * family.has_scale)


def with_adjusted_intervals(problem: Problem, candidate: Candidate, rows: int) -> Dialogue[Problem]:
    """Their ends move to the levels that the right shares of rows lie below, if clearly others.

    That is the recalibration of Kuleshov, Fenner and Ermon (2018). On few rows they also widen.
    """
    from scipy.special import ndtr, ndtri

    if not isinstance(family := problem.family, NumericFamily) or family.is_count:
        return problem
    (point, _), levels = (yield from with_own_effects(problem, candidate)), np.array(family.levels)
    question = Rank(point, parameters_of(problem, candidate), ndtr(_RANKS))
    shares = (yield from problem.federation.total(question, "evaluate")).values / rows
    off = np.abs(np.interp(levels, question.levels, shares) - levels) / np.sqrt(
        levels * (1 - levels)
    )
    errors = off * math.sqrt(problem.schema.rows)
    ends = ndtri(levels)
    if shares[-1] > 0.9 and ((errors > _CLEAR_ERRORS) & (off > _HARMLESS_SHARE)).any():
        ends = np.interp(levels, shares, _RANKS)
        problem.warn(
            "intervals_adjusted",
            f"The noise has not quite the shape of a {family.name} model, so the ends of the "
            "prediction intervals were moved to where they hold on the training rows.",
        )
    moved = ndtr(np.clip(ends * _optimism(problem, candidate), _RANKS[0], _RANKS[-1]))
    if np.allclose(moved, levels):
        return problem
    return with_family(problem, replace(family, levels=tuple(moved.tolist())))


def _optimism(problem: Problem, candidate: Candidate) -> float:
    """By what factor a search has made the noise look smaller, where that matters.

    Its choices fit noise as constants do. An input counts by how many there were to choose from,
    and each node of a term that is not plain counts half.
    """
    rows, count = problem.schema.rows, candidate.tree.free
    terms = [term for term in linear_parts(candidate.tree).terms if term.args]
    chosen = max(len(inputs(candidate.tree)), 1)
    choices = chosen * math.log(max(len(problem.varying) / chosen, 1))
    choices += sum(term.size for term in terms) / 2
    used, known = (min(own / rows, 0.5) for own in (count + choices, count))
    factor = math.sqrt((1 + used) / (1 - used) * (1 - known) / (1 + known))
    return factor if factor > _LEAST_OPTIMISM and not candidate.priors else 1.0


def with_family(problem: Problem, family: Family) -> Problem:
    return replace(problem, federation=replace(problem.federation, family=family))


def advise(problem: Problem, preference: Preference | None) -> None:
    if preference and all(own.code != "time_without_event" for own in problem.warnings):
        other = preference.family
        problem.warn(
            "family_fits_better",
            f"The noise {NOISE[other.name]}, so the intervals of a {problem.family.name} model may "
            f"mislead. Try model.likelihood={other.name}: it lowers the BIC by about "
            f"{preference.gain:.0f}.",
        )
