"""Which family the rows prefer, and how well it suits them, around a fitted formula."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..families import suited
from ..families.family import Family
from ..families.gaussian import Gaussian
from ..families.links import IDENTITY
from ..families.numeric import NumericFamily
from ..fitting.problem import Candidate, Problem
from ..fitting.site_effects import site_curvatures
from ..formulas.evaluation import Array
from ..formulas.linear import linear_parts
from ..formulas.tree import branch, inputs, number
from ..phrases import NOISE
from ..protocol.dialogue import Dialogue, together
from ..protocol.questions import Compare, Rank
from ..sampling.blocks import Point
from ..search.reference.regression import Reference, fit_reference
from ..statistics.peaks import peak

# Another family must gain this much BIC, and this much for each row. The first keeps chance from
# deciding, and the second a difference that is certain but too small to show in any interval.
_CLEAR, _CLEAR_FOR_A_ROW = 10.0, 0.05
# The centre of skewed noise is not the expected outcome. So against a skewed family that suits the
# rows, one that gives only the centre must gain this much more for each row, as outliers make it.
_CENTRE_FOR_A_ROW = 0.15
_FAR_FROM_ZERO = 100  # SDs; the noise of such an outcome cannot be seen to grow with it
_MORE_ERROR, _MORE_ERROR_ROWS = 1.1, 20  # on few rows, least squares flatters its own errors
_MORE_ERROR_OF_A_CENTRE = 1.01  # if the noise is symmetric, its centre is the mean
# A centre is not the mean if they lie further apart than both so many standard errors of the mean,
# and this share of the noise's SD.
_CLEAR_BIAS, _HARMLESS_BIAS = 2.0, 0.1
_LEAST_MEAN = 0.1  # of the outcome's, where a fit starts in a family that needs one above zero
_MOST_FAMILIES = 2  # in which the reference is fitted
_WORTH_A_CHANGE = 1.005  # times the squared error
_CLEAR_ERRORS = 3.5  # by which the share of rows below an interval's end must be off, to move any
_HARMLESS_SHARE = 0.05  # of a row's SD in lying below that end or not
_LEAST_OPTIMISM = 1.06
_EXACT_WIDTH = 0.5  # SDs; rows that close together have less noise than the family's floor
_RANKS = np.linspace(-4, 4, 81)  # on the normal scale
_WIDTHS = np.arange(-12, 4.1, 0.25)  # tried for a family's first parameter, about its start


class Preference(NamedTuple):
    family: NumericFamily  # with the link of a search
    gain: float  # in BIC
    parameters: Array  # its best


def clear_gain(problem: Problem) -> float:
    return max(_CLEAR, _CLEAR_FOR_A_ROW * problem.schema.rows)


def alternatives(problem: Problem) -> list[NumericFamily]:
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
        [own[::-1] for own in product(*[family.tried] * (len(start) - 1), np.sort(widths))]
    )


def _best(trials: Array, log_likelihoods: Array) -> float:
    if len(trials) == 1:
        return float(log_likelihoods[0])
    start = int(log_likelihoods.argmax()) // len(_WIDTHS) * len(_WIDTHS)
    line = slice(start, start + len(_WIDTHS))
    return peak(trials[line, 0], log_likelihoods[line])[1]


def with_own_effects(
    problem: Problem, candidate: Candidate
) -> Dialogue[tuple[Point, dict[str, float]]]:
    """Its point, as it predicts each site's rows; and the share of a row that each effect uses.

    Until their spread has been estimated, each site puts in its own effect.
    """
    if candidate.spread and (sites := (yield from site_curvatures(problem, [candidate]))[0]):
        effects, sds = sites.effects(sites.means[:, -1], candidate.spread)
        used = zip(problem.federation.encoding.sites, sites.weights * sds**2, strict=True)
        return replace(candidate.point, effects=effects), dict(used)
    return candidate.point, {}


def noises(
    problem: Problem, point: Point, kinds: Sequence[NumericFamily]
) -> Dialogue[list[Preference]]:
    """Each family at its best around a point's predictions. Its gain is over a BIC of 0."""
    trials, price = list(map(_trials, kinds)), math.log(problem.schema.rows)
    question = Compare(point, tuple(kinds), tuple(trials))
    totals = (yield from problem.federation.total(question, "evaluate")).values
    return [
        Preference(kind, 2 * _best(tried, total) - tried.shape[1] * price, tried[total.argmax()])
        for kind, tried, total in zip(kinds, trials, totals, strict=True)
    ]


def preferences(problem: Problem, point: Point, deviance: float) -> Dialogue[list[Preference]]:
    """The families that fit clearly better around a point's own predictions, best first."""
    own, rows = problem.family, problem.schema.rows
    if not isinstance(own, NumericFamily) or not (others := alternatives(problem)):
        return []
    now = own.profile(deviance, rows) + len(own.parameter_names) * math.log(rows)
    found = [
        p._replace(gain=float(now + p.gain)) for p in (yield from noises(problem, point, others))
    ]
    clear = [preference for preference in found if preference.gain > clear_gain(problem)]
    if own.is_positive or any(preference.family.is_positive for preference in clear):
        handicap = _CENTRE_FOR_A_ROW * rows
        clear = [p if p.family.gives_mean else p._replace(gain=p.gain - handicap) for p in clear]
    return sorted((p for p in clear if p.gain > clear_gain(problem)), key=lambda p: -p.gain)


def preferred_family(problem: Problem, candidate: Candidate) -> Dialogue[list[Preference]]:
    if not isinstance(problem.family, NumericFamily):
        return []
    point, _ = yield from with_own_effects(problem, candidate)
    return (yield from preferences(problem, point, candidate.deviance))


def best_reference(
    first: Reference, preferred: Sequence[Preference], carriers: float
) -> Dialogue[Reference]:
    """The reference is fitted in those families and their links, and the lowest AIC wins.

    A family may suit the many rows by giving up on the large, so its squared error counts too.
    """
    # Where a signed outcome is near zero, a reference is too rough to tell what noise is left.
    if not (preferred := [own for own in preferred if own.family.has_one_shape]):
        return first
    problem, rows, tried = first.problem, first.problem.schema.rows, preferred[:_MOST_FAMILIES]
    steadier = [own for own in preferred if own.family.name == tried[0].family.steadier]
    means = problem.family.link.formula(first.point.formula)
    above_zero = branch("max", means, number(_LEAST_MEAN * problem.family.mean))
    fits = []
    for family, _, parameters in {own.family.name: own for own in [*tried, *steadier]}.values():
        for link in family.links if family.is_positive else family.links[:1]:
            own = with_family(problem, replace(family, link_name=link.name))
            predictor = link.predictor(above_zero if family.is_positive else means)
            start = Point(predictor, ancillary=parameters[: len(family.ancillary)])
            fits.append(fit_reference(own, first.columns, start))
    found = yield from together(*fits)
    rivals = [own for own in found if own and own.aic < first.aic - clear_gain(problem)]
    if not rivals:
        return first
    least, *errors = yield from together(
        *(_squared_error(own.problem, own.point) for own in [first, *rivals])
    )
    error = dict(zip(rivals, errors, strict=True))
    rivals = [own for own in rivals if error[own] <= least * _most_error(own.problem, carriers)]
    is_skewed = any(own.problem.family.is_positive for own in rivals)
    best = min(rivals, key=lambda own: _height(own, is_skewed), default=first)
    # A lognormal fit gives the mean only if the noise has that very shape, and a gamma fit always.
    for own in rivals:
        chosen, other = best.problem.family, own.problem.family
        is_steadier = isinstance(chosen, NumericFamily) and other.name == chosen.steadier
        gains = error[best] > error[own] * (_WORTH_A_CHANGE + _MORE_ERROR_ROWS / 2 / rows)
        if is_steadier and other.link is chosen.link and gains:
            return own
    return best


def is_better(
    problem: Problem, new: Candidate, before: Problem, old: Candidate, carriers: float
) -> Dialogue[bool]:
    """Whether a formula of another family has the better score, and predicts about as well."""

    def error(own: Problem, candidate: Candidate) -> Dialogue[float]:
        return (yield from _squared_error(own, (yield from with_own_effects(own, candidate))[0]))

    if new.score >= old.score:
        return False
    after, earlier = yield from together(error(problem, new), error(before, old))
    return bool(after <= earlier * _most_error(problem, carriers))


def _height(reference: Reference, is_skewed: bool) -> float:
    """With a handicap for a link that is not the usual one, and for giving only the centre."""
    family = reference.problem.family
    if isinstance(family, NumericFamily) and not family.gives_mean:
        return reference.aic + _CENTRE_FOR_A_ROW * reference.problem.schema.rows * is_skewed
    return reference.aic + _CLEAR * (family.link is not family.links[0])


def _most_error(problem: Problem, carriers: float) -> float:
    """Times that of least squares, which flatters its own errors where few rows carry them."""
    family, rows = problem.family, problem.schema.rows
    if isinstance(family, NumericFamily) and not family.gives_mean:
        return _MORE_ERROR_OF_A_CENTRE + _MORE_ERROR_ROWS / rows
    return _MORE_ERROR + _MORE_ERROR_ROWS / min(rows, 3 * carriers)  # a normal's kurtosis is 3


def _squared_error(problem: Problem, point: Point) -> Dialogue[float]:
    """In the outcome's variances. It is infinite for a centre of the noise that is not its mean."""
    family, rows = problem.family, problem.schema.rows
    normal = Gaussian(IDENTITY.name, family.mean, family.sd)

    def shifted(by: float) -> Dialogue[float]:
        """It is read off a normal log likelihood."""
        formula = branch("add", point.formula, number(by)) if by else point.formula
        question = Compare(replace(point, formula=formula), (normal,), (np.log([[family.sd]]),))
        ((height,),) = (yield from problem.federation.total(question, "evaluate")).values
        return -2 * float(height) - rows * math.log(math.tau * family.sd**2)

    if not isinstance(family, NumericFamily) or family.gives_mean:
        return (yield from shifted(0))
    error, up, down = yield from together(*map(shifted, (0, family.sd, -family.sd)))
    bias, sd = (up - down) / 4 / rows, math.sqrt(max(error, 0) / rows)
    is_biased = abs(bias) > sd * max(_HARMLESS_BIAS, _CLEAR_BIAS / math.sqrt(rows))
    return math.inf if is_biased else float(error)


def parameters_of(problem: Problem, candidate: Candidate) -> Array:
    """The family's, with the scale at its best."""
    family = problem.family
    scale = [math.log(family.dispersion(candidate.deviance, problem.schema.rows)) / 2]
    return np.append(candidate.point.ancillary, scale * family.has_scale)


def with_adjusted_intervals(problem: Problem, candidate: Candidate, rows: int) -> Dialogue[Problem]:
    """Their ends move to the levels that the right shares of rows lie below, if clearly others.

    That is the recalibration of Kuleshov, Fenner and Ermon (2018). On few rows they also widen.
    """
    if not isinstance(family := problem.family, NumericFamily) or family.is_count:
        return problem
    noise, least = (family.dispersion(own, rows) for own in (candidate.deviance, 0))
    if family.has_scale and noise < 2 * least:
        return problem  # an exact law leaves only rounding
    (point, _), levels = (yield from with_own_effects(problem, candidate)), np.array(family.levels)
    question = Rank(point, parameters_of(problem, candidate), ndtr(_RANKS))
    shares = (yield from problem.federation.total(question, "evaluate")).values / rows
    found = np.interp(levels, question.levels, shares)
    off = np.abs(found - levels) / np.sqrt(levels * (1 - levels))
    errors = off * math.sqrt(problem.schema.rows)
    ends = ndtri(levels)
    if shares[-1] > 0.9 and ((errors > _CLEAR_ERRORS) & (off > _HARMLESS_SHARE)).any():
        ends = np.interp(levels, shares, _RANKS)
        if np.ptp(ends) < _EXACT_WIDTH:
            return problem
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


def advise(problem: Problem, preferred: Sequence[Preference]) -> None:
    if preferred:
        other, gain, _ = preferred[0]
        caveat = "" if other.gives_mean else " It predicts the mean only if the noise is symmetric."
        problem.warn(
            "family_fits_better",
            f"The noise {NOISE[other.name]}, so the intervals of a {problem.family.name} model may "
            f"mislead. Try model.likelihood={other.name}: it lowers the BIC by about "
            f"{gain:.0f}.{caveat}",
        )
