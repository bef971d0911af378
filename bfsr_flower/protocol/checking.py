"""Checks an answer's type, shapes and numbers against its question, before anything uses it."""

import dataclasses
import math
import re
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin, get_type_hints

import numpy as np

from ..formulas.evaluation import Array
from ..formulas.linear import with_free_weights
from ..formulas.tree import parameters
from ..sampling.blocks import Point
from ..statistics.curvature import Curvature
from ..statistics.follow_up import RISK_GROUPS, OverTime
from ..statistics.judging import bins
from ..statistics.judging.performance import MEASURES, Performance
from ..statistics.moments import Layout, Moments
from . import answers as a
from . import questions as q
from .totals import counts_shape


class MalformedError(ValueError):
    """The message says what is wrong, and holds nothing of the reply."""


def check_reply(request: q.Request, reply: object, secure: bool = False) -> a.Reply:
    if not isinstance(reply, a.Reply) or not _conforms(reply, a.Reply):
        raise MalformedError("it has a field of the wrong type, or a number that is not finite")
    answer = reply.answer
    if not (isinstance(answer, a.Refusal) or _fits(request, answer, reply.site, secure)):
        raise MalformedError("its type or shape does not fit the question")
    return reply


_fields = cache(get_type_hints)


def _conforms(value: Any, kind: Any, least: float = -np.finfo(float).max) -> bool:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return any(_conforms(value, option) for option in arguments)
    if origin is Literal:
        return isinstance(value, str) and value in arguments
    if origin is tuple:
        return isinstance(value, tuple) and all(_conforms(v, arguments[0], least) for v in value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        least = -math.inf if kind is a.LogLikelihoods else least  # where a formula is undefined
        return type(value) is kind and all(
            _conforms(getattr(value, name), own, least)
            for name, own in _fields(cast(Any, kind)).items()
        )
    if kind is float:
        return isinstance(value, int | float) and abs(value) < math.inf
    if kind is int:
        return isinstance(value, int) and 0 <= value < 2**62
    if kind in (str, bytes, bool, type(None)):
        return isinstance(value, kind)
    return isinstance(value, np.ndarray) and bool(((value >= least) & (value < math.inf)).all())


def _shaped(*pairs: tuple[Any, tuple[int, ...]]) -> bool:
    return all(array.shape == shape for array, shape in pairs)


def _fits_moments(layout: Layout, moments: Moments) -> bool:
    return (
        moments.rows > 0
        and moments.defined.dtype == bool
        and _shaped(
            (moments.defined, (layout.width,)),
            (moments.means, (layout.width,)),
            (moments.crossed, (len(layout.base), layout.width)),
            (moments.paired, layout.pairs.shape),
            (moments.cubes, (layout.terms,)),
            (moments.fourths, (layout.terms,)),
        )
    )


def _fits_measurement(part: q.Terms, own: a.Measurement) -> bool:
    count = len(part.reference.ancillary) if part.reference else 0
    return (
        _fits_moments(part.layout, own.moments)
        and (own.scatter is None or _fits_moments(part.alone, own.scatter))
        and _shaped((own.ancillary_score, (count,)), (own.ancillary_information, (count, count)))
    )


def _fits_curvature(point: Point, own: Curvature | None) -> bool:
    width = len(point.vector) + 1
    return own is None or (
        min(own.rows, own.weight) >= 0
        and _shaped((own.root, (width, width)), (own.means, (width,)), (own.errors, (2,)))
    )


def _fits_levels(asked: q.Question, levels: tuple[Array, ...]) -> bool:
    points = asked.points if isinstance(asked, q.Expand) and asked.has_levels else ()
    shapes = [(1, len(point.vector) + 2) for point in points]
    return [own.shape for own in levels] == shapes and all(own[0, 0] >= 0 for own in levels)


def _fits_estimates(count: int, own: a.Estimates) -> bool:
    arrays = own.values, own.errors, own.one_step, own.steps, own.step_errors
    return own.sigma > 0 and _shaped(*((array, (count,)) for array in arrays))


def _fits_over_time(point: Point, own: OverTime) -> bool:
    count = len(point.ancillary) + 1
    return _shaped(
        (own.schoenfeld, (5, point.blocks.constants.stop)),
        (own.life_tables, (RISK_GROUPS, 4, count)),
        (own.ends, (count,)),
    )


def _is_possible(figures: Performance | str) -> bool:
    if isinstance(figures, str):
        return True
    other, paired, square = figures.baseline, figures.paired, (MEASURES, MEASURES)
    return (
        0 < figures.patients <= figures.rows
        and (figures.events or 0) <= figures.rows
        and figures.groups.shape[1:] == (3 + len(figures.covered),)
        and len(figures.covered) in (0, 2)
        and figures.bins.shape[1:] == (bins.COLUMNS,)
        and figures.bins[:, bins.ROWS].sum() == figures.rows
        and figures.bins[:, bins.ROWS].min() > 0
        and figures.bins[:, [bins.VARIANCE, bins.ODDS_VARIANCE]].min() >= 0
        and _shaped((figures.calibration, (3, 3)), (figures.scatter, square))
        and min(figures.outcome_variance, figures.squared_error, figures.pairs) >= 0
        and min(figures.calibration[:, 1:].min(), figures.scatter.diagonal().min()) >= 0
        and (other is None or (other.rows == figures.rows and _is_possible(other)))
        and len(figures.subgroups) == len(figures.subgroup_names)
        and all(_is_possible(own) for own in figures.subgroups if own)
        and (other is None) == (paired is None)
        and (paired is None or (paired.shape == square and paired.diagonal().min() >= 0))
    )


def _fits(request: q.Request, answer: a.Answer, site: str, secure: bool) -> bool:
    asked, own = request.question, answer
    if secure and isinstance(asked, q.Summable):
        return isinstance(own, a.Masked) and _fits_levels(asked, own.levels)
    match asked, own:
        case q.Propose(), a.Offer():
            return own.site == site
        case q.Bundle(), a.Bundled() if len(asked.parts) == len(own.parts):
            return all(
                _fits(part, given, site, secure) if part and given else not (part or given)
                for part, given in zip(asked.parts_for(site), own.parts, strict=True)
            )
        case q.Survey(), a.Columns():
            reports = own.target, *own.inputs, *filter(None, [own.event])
            return (
                own.rows > 0
                and bool(own.event) == bool(asked.event)
                and all(len(r.levels) == len(r.counts) and r.missing <= own.rows for r in reports)
            )
        case q.Describe(), a.Description() if request.encoding:
            arrays = own.means, own.spreads, own.lows, own.highs, own.covariances, own.whole
            count = len(request.encoding.inputs)
            return (
                _shaped(*((array, (count + 1,)) for array in (*arrays, own.imputed, own.unknown)))
                and _shaped((own.losses, (3,)), (own.gaps, (len(request.encoding.columns),)))
                and own.incomplete <= own.rows
                and min(*own.losses, *own.gaps) >= 0
                and min(own.patients, own.weight, own.exposure) > 0
                and own.patients <= own.rows
                and own.associations.shape in ((0,), (count + 1,))
                and bool((own.spreads >= 0).all() and (own.lows <= own.highs).all())
                and all(i < count for i in own.refused)
                and all(i < len(asked.absorbed) for i in own.repeats)
                and all(re.fullmatch("([0-9a-f]{16})?", d) for d in (own.fingerprint, own.outline))
            )
        case q.Inspect(), a.Inspection():
            return all(i < len(asked.absorbed) for i in own.repeats)
        case q.Tally(), a.Counts():
            return own.values.shape == counts_shape(request) and bool(
                (own.values >= 0).all() and (np.diff(own.values[:2]) >= 0).all()
            )
        case q.Tabulate() | q.CountTotals() | q.Discriminate(), a.Counts():
            counted = own.values[:1] if isinstance(asked, q.CountTotals) else own.values
            return own.values.shape == counts_shape(request) and bool((counted >= 0).all())
        case q.FitLocally(), a.LocalFits():
            counts = [len(parameters(tree)) for tree in asked.formulas]
            return own.rows > 0 and _shaped(
                (own.defined, (len(counts),)),
                (own.constants, (sum(counts),)),
                (own.precisions, (asked.with_precision * sum(k * k for k in counts),)),
            )
        case q.Score(), a.Scores() if request.family:
            count = len(asked.points)
            shapes = (own.defined, (count,)), (own.deviances, (count,))
            return (
                own.rows > 0
                and own.defined.dtype == bool
                and _shaped(*shapes, (own.figures, (len(asked.figures), count)))
                and bool((own.deviances >= request.family.least_deviance).all())
            )
        case q.CountOutside() | q.Rank() | q.Regress() | q.Redraw(), a.Counts():
            return own.values.shape == counts_shape(request)
        case q.Measure(), a.Measurements() if len(asked.parts) == len(own.parts):
            return all(map(_fits_measurement, asked.parts, own.parts))
        case q.Expand(), a.Curvatures() if len(asked.points) == len(own.parts):
            fitting = all(map(_fits_curvature, asked.points, own.parts))
            return fitting and _fits_levels(asked, own.levels)
        case q.Vet(), a.Vetted():
            return own.defined.dtype == bool and own.defined.shape == (len(asked.points),)
        case q.Reshape(), a.Counts():
            return own.values.shape == asked.point.ancillary.shape
        case q.Gauge(), a.Counts():
            return own.values.shape == (1,)
        case q.Approach(), a.Move():
            allowed = [p.about.points[0].vector.shape for p in asked.refits if site in p.sites]
            return own.to is None or own.to.shape in allowed
        case q.Watch(), a.Alarms():
            return all(alarm.input in (None, *asked.earlier.used) for alarm in own.raised)
        case q.Sample(), a.Samples() if len(asked.priors) == len(own.chains):
            return all(
                _shaped(
                    (chains.points, (asked.chains, asked.draws, len(prior.mean))),
                    (chains.log_evidence, (asked.chains,)),
                )
                for prior, chains in zip(asked.priors, own.chains, strict=True)
                if chains
            )
        case q.Weigh(), a.LogLikelihoods():
            return [(len(p.draws),) for p in asked.predictors] == [v.shape for v in own.values]
        case q.Compare(), a.LogLikelihoods():
            return [(len(tried),) for tried in asked.trials] == [v.shape for v in own.values]
        case q.Validate(), a.Validation():
            count = len(parameters(with_free_weights(asked.model.point.formula)))
            return (
                all(map(_is_possible, (own.in_sample, own.held_out, own.left_out)))
                and (own.estimates is None or _fits_estimates(count, own.estimates))
                and (own.over_time is None or _fits_over_time(asked.model.point, own.over_time))
            )
    return False
