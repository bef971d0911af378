"""Each answer that can be masked as one site's words, and the total of all sites' as an answer."""

from typing import Any

import numpy as np

from ...families.observations import Observations
from .. import answers as a
from .. import questions as q
from .columns import read_summary, write_summary
from .curvatures import read_curvature, write_curvature
from .figures import read_validation, write_validation
from .moments import read_measurement, write_measurement
from .words import NARROW, WIDE, Reader, Writer

_OBJECTED = "its audit log says why"


def write(to: Writer, request: q.Request, own: Any) -> bytes:
    match question := request.question:
        case q.Measure():
            for part, measurement in zip(question.parts, own.parts, strict=True):
                write_measurement(to, part, measurement)
        case q.Expand():
            for point, curvature in zip(question.points, own.parts, strict=True):
                write_curvature(to, len(point.vector) + 1, curvature)
        case q.Score():
            to.floats(np.array([own.rows, bool(own.objection)]), NARROW)
            to.floats(own.deviances, WIDE, ~own.defined)
        case q.Weigh() | q.Compare():
            for values in own.values:
                to.floats(values, NARROW)
        case q.Summarise():
            write_summary(to, own)
        case q.Appraise() if request.family:
            write_validation(to, question, request.family, own)
        case _:
            to.floats(own.values, WIDE)
    return to.words()


def unmasked(request: q.Request, answers: list[a.Masked]) -> a.Answer:
    """Raises a `MismatchError` unless these are all sites' answers to the request."""
    total = Reader([own.words for own in answers])
    found = _read(total, request)
    total.close()
    return found


def _read(total: Reader, request: q.Request) -> a.Answer:
    def log_likelihoods(counts: list[int]) -> a.LogLikelihoods:
        values = (total.floats((count,), NARROW) for count in counts)
        return a.LogLikelihoods(tuple(np.nan_to_num(own, nan=-np.inf) for own in values))

    match question := request.question:
        case q.Measure():
            return a.Measurements(tuple(read_measurement(total, own) for own in question.parts))
        case q.Expand():
            widths = (len(point.vector) + 1 for point in question.points)
            return a.Curvatures(tuple(read_curvature(total, width) for width in widths))
        case q.Score():
            rows, objections = total.floats((2,), NARROW).tolist()
            deviances = total.floats((count := len(question.points),), WIDE)
            sums = np.isfinite(deviances), np.nan_to_num(deviances), np.empty((0, count))
            return a.Scores(rows, *sums, _OBJECTED * (objections > 0))
        case q.Weigh():
            return log_likelihoods([len(own.draws) for own in question.predictors])
        case q.Compare():
            return log_likelihoods([len(own) for own in question.trials])
        case q.Summarise() if request.encoding:
            return read_summary(total, len(request.encoding.inputs) + 1)
        case q.Appraise() if request.family:
            return read_validation(total, question, request.family)
    return a.Counts(total.floats(counts_shape(request), WIDE))


def counts_shape(request: q.Request) -> tuple[int, ...]:
    match question := request.question:
        case q.Rank():
            return question.levels.shape
        case q.CountOutside():
            return question.lows.shape
        case q.AddUp():
            return (len(question.columns),)
    assert request.family
    return request.family.tally(Observations(np.empty((0, 0)), np.empty((2, 0))), 1).shape
