"""How the sites' shares add up to the answer that all their rows together would give.

Most answers are one additive `vector`, in which NaN stands for what a site cannot give. Moments and
curvatures would lose digits as plain sums of floats. They are pooled by their own rules, and under
masks as wide integers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..families.observations import Observations
from ..formulas.evaluation import Array
from ..statistics.curvature import Curvature
from . import answers as a
from . import questions as q
from .figures import figures_of, figures_vector

_ROUNDING = 1e-14  # a constant column's SD may come out as this share of its mean


def total(request: q.Request, shares: Sequence[Any]) -> a.Answer:
    """Of shares that came without masks, in the order of the sites' names."""
    match question := request.question:
        case q.Measure():
            by_part = zip(question.parts, *(share.parts for share in shares), strict=True)
            return a.Measurements(
                tuple(a.Measurement.total(own, p.layout, p.alone, p.within) for p, *own in by_part)
            )
        case q.Expand():
            by_point = zip(*(share.parts for share in shares), strict=True)
            parts = tuple(Curvature.total(own) if all(own) else None for own in by_point)
            return a.Curvatures(parts, levels_of(shares))
    return answer_of(request, np.sum([vector(request, share) for share in shares], axis=0))


def levels_of(shares: Sequence[a.Curvatures | a.Masked]) -> tuple[Array, ...]:
    """They are not added up: each site's stays a row of its own."""
    return tuple(map(np.vstack, zip(*(share.levels for share in shares), strict=True)))


def vector(request: q.Request, share: Any) -> Array:
    match question := request.question:
        case q.Score():
            return np.append(share.rows, np.where(share.defined, share.deviances, np.nan))
        case q.Weigh() | q.Compare():
            return np.concatenate([np.empty(0), *share.values])
        case q.Summarise():
            gaps = share.means - question.centres
            means = gaps, share.spreads**2 + gaps**2, share.covariances + gaps * gaps[-1]
            sums = share.patients * np.concatenate([[1, share.exposure], *means])
            return np.append(share.weight, sums)
        case q.Appraise() if request.family:
            return figures_vector(question, request.family, share)
    return share.values.ravel()


def answer_of(request: q.Request, sums: Array) -> a.Answer:
    """From the sum of all sites' vectors."""
    match question := request.question:
        case q.Score():
            rows, deviances = float(sums[0]), sums[1:]
            figures = np.empty((0, len(deviances)))
            return a.Scores(rows, np.isfinite(deviances), np.nan_to_num(deviances), figures)
        case q.Weigh():
            return _log_likelihoods(sums, [own.draws for own in question.predictors])
        case q.Compare():
            return _log_likelihoods(sums, question.trials)
        case q.Summarise():
            return _summary(sums, question.centres)
        case q.Appraise() if request.family:
            return figures_of(question, request.family, sums)
    return a.Counts(sums.reshape(counts_shape(request)))


def _log_likelihoods(sums: Array, points: Sequence[Array]) -> a.LogLikelihoods:
    values = np.where(np.isnan(sums), -np.inf, sums)
    return a.LogLikelihoods(tuple(np.split(values, np.cumsum([len(own) for own in points]))[:-1]))


def _summary(sums: Array, centres: Array) -> a.Summary:
    weight, patients, exposure = sums[:3].tolist()
    gaps, squares, products = sums[3:].reshape(3, -1) / patients
    means, spreads = centres + gaps, np.sqrt(np.maximum(squares - gaps**2, 0))
    spreads[spreads <= _ROUNDING * np.abs(means)] = 0
    covariances = products - gaps * gaps[-1]
    return a.Summary(round(patients), weight, exposure / patients, means, spreads, covariances)


def counts_shape(request: q.Request) -> tuple[int, ...]:
    match question := request.question:
        case q.Rank():
            return question.levels.shape
        case q.CountOutside():
            return question.lows.shape
        case q.Tabulate() if request.encoding:
            return sum(question.bins), request.encoding.strata
        case q.Regress() if request.encoding and request.encoding.imputation:
            return (sum(question.sizes(request.encoding.imputation)),)
        case q.CountTotals():
            return 2, question.count
        case q.Discriminate():
            return len(question.points), 2
        case q.Redraw():
            return (sum(question.sizes),)
    assert request.family
    return request.family.tally(Observations(np.empty((0, 0)), np.empty((2, 0))), 1).shape
