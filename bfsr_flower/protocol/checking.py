"""Checks an answer's type, shapes and numbers against its question, before anything uses it."""

import dataclasses
import math
import re
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin, get_type_hints

import numpy as np

from ..bayes.estimates import Estimates
from ..bayes.moments import Moments
from ..bayes.performance import Performance
from ..formulas.tree import parameters
from . import messages as m


class MalformedError(ValueError):
    """The message says what is wrong, and holds nothing of the reply."""


def check_reply(request: m.Request, reply: object) -> m.Reply:
    if not isinstance(reply, m.Reply) or not _conforms(reply, m.Reply):
        raise MalformedError("it has a field of the wrong type, or a number that is not finite")
    if not (isinstance(reply.answer, m.Refusal) or _fits(request, reply.answer, reply.site)):
        raise MalformedError("its type or shape does not fit the question")
    return reply


@cache
def _fields(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind)


def _conforms(value: Any, kind: Any, least: float = -np.finfo(float).max) -> bool:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(_conforms(value, option) for option in arguments)
    if origin is Literal:
        return isinstance(value, str) and value in arguments
    if origin is tuple:
        return isinstance(value, tuple) and all(_conforms(v, arguments[0], least) for v in value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        least = -math.inf if kind is m.LogLikelihoods else least  # where a formula is undefined
        return type(value) is kind and all(
            _conforms(getattr(value, name), own, least)
            for name, own in _fields(cast(Any, kind)).items()
        )
    if kind is float:
        return isinstance(value, int | float) and abs(value) < math.inf
    if kind is int:
        return isinstance(value, int) and 0 <= value < 2**62
    if kind in (str, bool, type(None)):
        return isinstance(value, kind)
    return isinstance(value, np.ndarray) and bool(((value >= least) & (value < math.inf)).all())


def _shaped(*pairs: tuple[Any, tuple[int, ...]]) -> bool:
    return all(array.shape == shape for array, shape in pairs)


def _fits_moments(question: m.Measure, answer: Moments) -> bool:
    layout = question.layout
    return (
        answer.rows > 0
        and answer.defined.dtype == bool
        and _shaped(
            (answer.defined, (layout.width,)),
            (answer.means, (layout.width,)),
            (answer.crossed, (len(layout.base), layout.width)),
            (answer.paired, layout.pairs.shape),
            (answer.cubes, (layout.terms,)),
            (answer.fourths, (layout.terms,)),
        )
    )


def _fits_estimates(count: int, own: Estimates) -> bool:
    arrays = own.values, own.errors, own.one_step, own.steps, own.step_errors
    return own.sigma > 0 and _shaped(*((array, (count,)) for array in arrays))


def _is_possible(figures: Performance | str) -> bool:
    return isinstance(figures, str) or (
        figures.rows > 0
        and figures.groups.shape[1:] == (3,)
        and len(figures.covered) in (0, 2)
        and min(figures.outcome_variance, figures.squared_error, figures.misfit) >= 0
        and min(figures.intercept_weight, figures.slope_weight) >= 0
    )


def _fits(request: m.Request, answer: m.Answer, site: str) -> bool:
    q, a = request.question, answer
    match q, a:
        case m.Survey(), m.Columns():
            reports = a.target, *a.inputs
            return a.rows > 0 and all(
                len(r.levels) == len(r.counts) and r.missing <= a.rows for r in reports
            )
        case m.Describe(), m.Description() if request.encoding:
            arrays = a.means, a.spreads, a.lows, a.highs, a.covariances, a.imputed, a.unknown
            return (
                _shaped(*((array, (len(request.encoding.inputs) + 1,)) for array in arrays))
                and a.rows > 0
                and bool((a.spreads >= 0).all() and (a.lows <= a.highs).all())
                and all(i < len(request.encoding.inputs) for i in a.refused)
                and all(i < len(q.absorbed) for i in a.repeats)
                and bool(re.fullmatch("[0-9a-f]{16}", a.fingerprint))
            )
        case m.FitLocally(), m.LocalFits():
            counts = [len(parameters(tree)) for tree in q.formulas]
            return a.rows > 0 and _shaped(
                (a.defined, (len(counts),)),
                (a.constants, (sum(counts),)),
                (a.precisions, (q.with_precision * sum(k * k for k in counts),)),
            )
        case m.Score(), m.Scores():
            count = len(q.formulas)
            shapes = (a.defined, (count,)), (a.rss, (count,)), (a.figures, (len(q.figures), count))
            return (
                a.rows > 0
                and a.defined.dtype == bool
                and _shaped(*shapes)
                and bool((a.rss >= 0).all())
            )
        case m.CountOutside(), m.Counts():
            return _shaped((a.values, q.lows.shape))
        case m.Measure(), Moments():
            return _fits_moments(q, a)
        case m.MeasureEach(), m.EachMeasured():
            return len(q.parts) == len(a.parts) and all(map(_fits_moments, q.parts, a.parts))
        case m.Sample(), m.Samples():
            return len(q.priors) == len(a.chains) and all(
                _shaped((c.points, (q.chains, q.draws, len(p.mean))), (c.log_evidence, (q.chains,)))
                for p, c in zip(q.priors, a.chains, strict=True)
                if c
            )
        case m.Weigh(), m.LogLikelihoods():
            return [(len(draws),) for draws in q.draws] == [values.shape for values in a.values]
        case m.Validate(), m.Validation():
            e = a.estimates
            return (
                len(a.refits) == sum(refit.left_out == site for refit in q.refits)
                and all(map(_is_possible, (a.in_sample, a.held_out, *a.refits)))
                and _fits(m.Request(request.encoding, q.undecided), a.undecided, site)
                and (e is None or _fits_estimates(len(parameters(q.formula)), e))
            )
    return False
